//! Copies and small calls, beside the `ndarray` crate. Each copy's answer is checked first.

#![allow(missing_docs)]

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ndarray::{Array, ArrayD, Dimension, IntoDimension, s};
use strideview::{DEFAULT_MAX_WORK, DType, Element, Mode, Slice, SliceView, SliceViewMut, View};

fn permuted<T, D>(criterion: &mut Criterion, name: &str, shape: D, axes: D)
where
    T: Element + From<u8> + PartialEq,
    D: IntoDimension,
{
    let (shape, axes) = (shape.into_dimension(), axes.into_dimension());
    let items: Vec<T> =
        std::iter::repeat_with(|| fastrand::u8(..).into()).take(shape.size()).collect();
    let order: Vec<_> = axes.slice().iter().map(|&axis| axis as isize).collect();
    let src = View::from_vec(items.clone(), shape.slice()).unwrap().transpose(&order).unwrap();
    let theirs = Array::from_shape_vec(shape, items.clone()).unwrap().permuted_axes(axes);
    let (dst, mut out) = (
        View::zeros(src.shape(), DType::of::<T>()).unwrap(),
        theirs.as_standard_layout().into_owned(),
    );
    dst.copy_from(&src).unwrap();
    assert!(dst.to_vec::<T>().unwrap() == out.as_slice().unwrap());

    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Bytes(size_of_val(&items[..]) as u64)).sample_size(20);
    group.bench_function("plain copy", |b| {
        b.iter(|| out.as_slice_mut().unwrap().copy_from_slice(&items))
    });
    group.bench_function("strideview", |b| b.iter(|| dst.copy_from(&src).unwrap()));
    group.bench_function("strideview, slices", |b| {
        let from = SliceView::new(&items, src.layout().clone()).unwrap();
        let mut to = SliceViewMut::new(out.as_slice_mut().unwrap(), dst.layout().clone()).unwrap();
        b.iter(|| black_box(&mut to).copy_from(black_box(&from)).unwrap())
    });
    group.bench_function("strideview, assign", |b| {
        b.iter(|| strideview::ndarray::assign(black_box(&mut out), black_box(&theirs)).unwrap())
    });
    group.bench_function("ndarray", |b| b.iter(|| black_box(&mut out).assign(black_box(&theirs))));
}

fn copies(criterion: &mut Criterion) {
    permuted::<f32, _>(criterion, "transpose f32 4096 x 4096", [4096, 4096], [1, 0]);
    permuted::<f32, _>(criterion, "transpose f32 8 x 8", [8, 8], [1, 0]);
    permuted::<u8, _>(criterion, "HWC to CHW", [1080, 1920, 3], [2, 0, 1]);
    permuted::<f32, _>(criterion, "NCHW to NHWC", [16, 256, 56, 56], [0, 2, 3, 1]);
}

fn calls(criterion: &mut Criterion) {
    let view = View::zeros(&[64, 128, 256], DType::of::<f32>()).unwrap();
    let array = ArrayD::<f32>::zeros(view.shape());
    let index = [(1..30).into(), Slice::from(..).step(2).into(), 5.into()];
    let halves: Vec<_> = view.split(2, -1).unwrap().collect();
    let mut group = criterion.benchmark_group("calls");
    group.bench_function("slice", |b| b.iter(|| view.index(black_box(&index)).unwrap()));
    group.bench_function("slice, ndarray", |b| {
        b.iter(|| black_box(&array).slice(s![1..30, ..;2, 5]))
    });
    group.bench_function("map and unmap", |b| b.iter(|| halves[0].map(Mode::Write).unwrap()));
    group.bench_function("shares_memory", |b| {
        b.iter(|| halves[0].shares_memory(&halves[1], DEFAULT_MAX_WORK).unwrap())
    });
}

criterion_group!(benches, copies, calls);
criterion_main!(benches);
