//! Copies between the caller's own slices and arrays.

mod random;

use fastrand::Rng;
use random::positions;
use strideview::{Casting, DType, ErrorKind, Layout, Order, SliceView, SliceViewMut, View};

fn matrix(shape: &[usize], itemsize: usize) -> Layout {
    Layout::contiguous(shape, itemsize, Order::C).unwrap()
}

#[test]
fn copies_casts_and_scales_write_each_element_and_nothing_else() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..600 {
        let longest = rng.choice([3, 6, 13]).unwrap();
        let shape = random::shape(&mut rng, longest);
        let (to, from) = (random::tame(&mut rng, &shape, 4), random::tame(&mut rng, &shape, 2));
        let items = Vec::from_iter((0..from.span().end / 2).map(|_| rng.i16(..)));
        let src = SliceView::new(&items, from.clone()).unwrap();
        let expected = |to: &Layout, value: fn(i16) -> f32| {
            let mut all = vec![7.0; to.span().end / to.itemsize()];
            for (dst, src) in positions(to).into_iter().zip(positions(&from)) {
                all[dst / to.itemsize()] = value(items[src / 2]);
            }
            all
        };
        let mut floats = vec![7_f32; to.span().end / 4];
        SliceViewMut::new(&mut floats, to.clone()).unwrap().copy_from(&src).unwrap();
        assert_eq!(floats, expected(&to, f32::from));
        let (scale, bias) = (SliceView::scalar(&0.5_f32), SliceView::scalar(&3_u8));
        SliceViewMut::new(&mut floats, to.clone())
            .unwrap()
            .scale_from(&src, &scale, &bias)
            .unwrap();
        assert_eq!(floats, expected(&to, |x| f32::from(x) * 0.5 + 3.0));

        let to = random::tame(&mut rng, &shape, 2);
        let mut same = vec![7_i16; to.span().end / 2];
        SliceViewMut::new(&mut same, to.clone()).unwrap().copy_from(&src).unwrap();
        assert_eq!(Vec::from_iter(same.into_iter().map(f32::from)), expected(&to, f32::from));
    }
}

#[test]
fn what_does_not_fit_is_refused_in_rusts_words() {
    let (floats, mut ints) = ([1.5_f32; 6], [0_i32; 6]);
    assert_eq!(SliceView::new(&floats, matrix(&[7], 4)).unwrap_err().kind(), ErrorKind::Layout);
    assert_eq!(SliceView::new(&floats, matrix(&[6], 2)).unwrap_err().kind(), ErrorKind::Layout);
    let repeats = matrix(&[3], 4).broadcast_to(&[2, 3]).unwrap();
    assert_eq!(SliceViewMut::new(&mut ints, repeats).unwrap_err().kind(), ErrorKind::ReadOnly);
    let mut dst = SliceViewMut::new(&mut ints, matrix(&[2, 3], 4)).unwrap();
    let (row, pair) = (
        SliceView::new(&floats, matrix(&[3], 4)).unwrap(),
        SliceView::new(&floats, matrix(&[2], 4)).unwrap(),
    );
    assert!(dst.copy_from(&row).unwrap_err().to_string().contains("Use cast_from"));
    assert_eq!(dst.cast_from(&pair, Casting::Unsafe).unwrap_err().kind(), ErrorKind::Layout);
    dst.cast_from(&row, Casting::Unsafe).unwrap();
    assert_eq!(ints, [1; 6]);
}

#[test]
fn nothing_is_allocated_for_a_few_items_for_one_run_or_for_a_geometry_that_repeats() {
    for (len, transposed, is_planned) in
        [(8, true, false), (100, false, false), (100, true, true), (1500, true, true)]
    {
        let (from, mut to) = (vec![1_f32; len * len], vec![0_f32; len * len]);
        let mut copy = || {
            let layout = matrix(&[len, len], 4);
            let src = SliceView::new(
                &from,
                if transposed { layout.t().unwrap() } else { layout.clone() },
            );
            SliceViewMut::new(&mut to, layout).unwrap().copy_from(&src.unwrap()).unwrap();
        };
        // Another thread may be the first to meet a kind of tile, and allocates its program then.
        strideview::set_num_threads(1).unwrap();
        strideview::instruction_set().unwrap();
        assert_eq!(allocation_counter::measure(&mut copy).count_total > 0, is_planned, "{len}");
        assert_eq!(allocation_counter::measure(&mut copy).count_total, 0, "{len}");
    }
}

#[test]
fn into_vec_gives_back_the_same_allocation_or_the_view() {
    let items = vec![1_u16, 2, 3, 4];
    let (address, view) = (items.as_ptr(), View::from_vec(items, &[2, 2]).unwrap());
    let other = view.t().unwrap();
    let view = view.into_vec::<u16>().unwrap_err();
    drop(other);
    let view = view.into_vec::<i16>().unwrap_err();
    let items = view.into_vec::<u16>().unwrap();
    assert_eq!((items.as_ptr(), &items[..]), (address, &[1, 2, 3, 4][..]));

    let transposed = View::from_vec(items, &[2, 2]).unwrap().t().unwrap();
    assert_eq!(transposed.into_vec::<u16>().unwrap_err().to_vec::<u16>().unwrap(), [1, 3, 2, 4]);
    let exported = View::from_vec(vec![1_u8], &[1]).unwrap();
    exported.data_ptr().unwrap();
    assert!(exported.into_vec::<u8>().is_err());
    assert!(View::zeros(&[2], DType::of::<u8>()).unwrap().into_vec::<u8>().is_err());
}

#[cfg(feature = "ndarray")]
mod arrays {
    use ndarray::{ArrayD, IxDyn, Slice};
    use strideview::{Mode, ndarray::assign};

    use super::*;

    fn array(rng: &mut Rng, shape: &[usize]) -> ArrayD<u32> {
        let doubled = Vec::from_iter(shape.iter().rev().map(|len| 2 * len));
        let mut array =
            ArrayD::from_shape_simple_fn(IxDyn(&doubled), || rng.u32(..)).reversed_axes();
        array.slice_each_axis_inplace(|axis| match rng.u8(..3) {
            0 => Slice::from(axis.len / 2..),
            1 => Slice::from(..).step_by(2),
            _ => Slice::from(..axis.len / 2).step_by(-1),
        });
        array
    }

    #[test]
    fn assign_and_both_conversions_agree_with_ndarray() {
        let mut rng = Rng::with_seed(2);
        for _ in 0..300 {
            let shape = random::shape(&mut rng, 7);
            let skipped = rng.usize(..=shape.len());
            let (mut ours, src) = (array(&mut rng, &shape), array(&mut rng, &shape[skipped..]));
            let mut theirs = ours.clone();
            assign(&mut ours, &src).unwrap();
            theirs.assign(&src);
            assert_eq!(ours, theirs);

            let (address, view) = (ours.as_ptr(), View::try_from(ours).unwrap());
            let mut window = view.map(Mode::Write).unwrap();
            assert_eq!(window.as_array::<u32>().unwrap(), theirs);
            assert!(theirs.is_empty() || window.as_array::<u32>().unwrap().as_ptr() == address);
            window.as_array_mut::<u32>().unwrap().mapv_inplace(|x| !x);
            drop(window);
            assert_eq!(view.to_vec::<u32>().unwrap(), Vec::from_iter(theirs.iter().map(|x| !x)));
        }
    }
}
