//! Random layouts, and the brute force that the property tests compare with.

#![allow(dead_code, reason = "each test uses a part")]

use std::collections::BTreeSet;

use fastrand::Rng;
use strideview::{Index, Layout, Order, Slice};

/// Every index of a shape, in C order.
pub fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![vec![]], |outer, &len| {
        outer.iter().flat_map(|index| (0..len).map(move |i| [&index[..], &[i]].concat())).collect()
    })
}

pub fn position(layout: &Layout, index: &[usize]) -> usize {
    let steps = index.iter().zip(layout.strides()).map(|(&i, stride)| i as isize * stride);
    layout.offset().strict_add_signed(steps.sum())
}

/// Where each element starts, in C order.
pub fn positions(layout: &Layout) -> Vec<usize> {
    indices(layout.shape()).iter().map(|index| position(layout, index)).collect()
}

pub fn bytes(layout: &Layout) -> BTreeSet<usize> {
    positions(layout).into_iter().flat_map(|at| at..at + layout.itemsize()).collect()
}

pub fn shape(rng: &mut Rng, longest: usize) -> Vec<usize> {
    (0..rng.usize(..=4))
        .map(|_| if rng.u8(..30) == 0 { 0 } else { rng.usize(1..=longest) })
        .collect()
}

/// Any strides at all, within the first 1,000 bytes.
pub fn wild(rng: &mut Rng) -> Layout {
    let shape = shape(rng, 4);
    let strides = Vec::from_iter(shape.iter().map(|_| rng.isize(-30..=30)));
    Layout::new(&shape, rng.usize(1..=4), &strides, rng.usize(360..420)).unwrap()
}

/// Permuted, stepped and flipped, so that no byte is reached twice.
pub fn tame(rng: &mut Rng, shape: &[usize], itemsize: usize) -> Layout {
    let mut order = Vec::from_iter(0..shape.len());
    rng.shuffle(&mut order);
    let steps =
        Vec::from_iter(shape.iter().map(|_| rng.choice([1_isize, 1, 1, -1, 2, -2]).unwrap()));
    let lens = Vec::from_iter(order.iter().map(|&axis| shape[axis] * steps[axis].unsigned_abs()));
    let back = Vec::from_iter(
        (0..shape.len()).map(|axis| order.iter().position(|&i| i == axis).unwrap() as isize),
    );
    let index = Vec::from_iter(steps.iter().map(|&step| Index::from(Slice::from(..).step(step))));
    Layout::contiguous(&lens, itemsize, Order::C)
        .unwrap()
        .transpose(&back)
        .unwrap()
        .index(&index)
        .unwrap()
}
