//! Layouts against lists of their elements' positions.

mod random;

use fastrand::Rng;
use random::{bytes, indices, position, positions};
use strideview::{ErrorKind, Index, Layout, Order, Slice};

#[test]
fn the_span_is_from_the_lowest_byte_to_the_highest_and_contiguity_is_a_count() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..3000 {
        let layout = random::wild(&mut rng);
        let (all, start) = (bytes(&layout), layout.offset());
        let span = all.first().zip(all.last()).map_or(start..start, |(low, high)| *low..high + 1);
        assert_eq!(layout.span(), span, "{layout:?}");
        let packed = Vec::from_iter((0..layout.size()).map(|i| start + i * layout.itemsize()));
        assert_eq!(layout.is_contiguous(Order::C), positions(&layout) == packed, "{layout:?}");
        assert_eq!(layout.is_contiguous(Order::F), positions(&layout.t().unwrap()) == packed);
    }
}

/// What Python's `range(len)[start:stop:step]` holds, found by stepping.
fn picked(len: isize, Slice { start, stop, step }: Slice) -> Vec<usize> {
    let from_end = |at: isize| if at < 0 { at + len } else { at };
    let (start, stop) = (start.map(from_end), stop.map(from_end));
    let inside = |&i: &isize| match step > 0 {
        true => start.is_none_or(|start| i >= start) && stop.is_none_or(|stop| i < stop),
        false => start.is_none_or(|start| i <= start) && stop.is_none_or(|stop| i > stop),
    };
    let mut all = Vec::from_iter((0..len).filter(inside).map(|i| i as usize));
    if step < 0 {
        all.reverse();
    }
    all.into_iter().step_by(step.unsigned_abs()).collect()
}

#[test]
fn slices_pick_what_stepping_through_each_axis_does() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..3000 {
        let layout = random::wild(&mut rng);
        let mut slice = |_| {
            let [start, stop] = [(); 2].map(|()| rng.bool().then(|| rng.isize(-6..=6)));
            Slice { start, stop, step: rng.choice([1, 1, 2, 3, -1, -2, isize::MAX]).unwrap() }
        };
        let slices = Vec::from_iter(layout.shape().iter().map(&mut slice));
        let picks = Vec::from_iter(
            slices.iter().zip(layout.shape()).map(|(&s, &len)| picked(len as isize, s)),
        );
        let sliced = layout.index(&Vec::from_iter(slices.iter().map(|&s| Index::from(s)))).unwrap();
        assert_eq!(sliced.shape(), Vec::from_iter(picks.iter().map(Vec::len)));
        for index in indices(sliced.shape()) {
            let original = Vec::from_iter(index.iter().zip(&picks).map(|(&i, picks)| picks[i]));
            assert_eq!(
                position(&sliced, &index),
                position(&layout, &original),
                "{layout:?} {slices:?}"
            );
        }
    }
}

#[test]
fn reshape_succeeds_exactly_when_some_strides_give_the_same_order() {
    let (mut rng, mut outcomes) = (Rng::with_seed(3), [0; 2]);
    for _ in 0..3000 {
        let shape =
            Vec::from_iter((0..rng.usize(1..=3)).map(|_| rng.choice([1, 2, 4, 6]).unwrap()));
        let layout = random::tame(&mut rng, &shape, 2);
        let (mut left, mut lens) = (layout.size(), Vec::new());
        while left > 1 {
            lens.push(
                rng.choice(Vec::from_iter((1..=left).filter(|len| left % len == 0))).unwrap(),
            );
            left /= lens[lens.len() - 1];
        }
        // The only strides that could do are the distances to each axis's second element.
        let all = positions(&layout);
        let second = |axis: usize| {
            all.get(lens[axis + 1..].iter().product::<usize>())
                .map_or(0, |&at| at as isize - all[0] as isize)
        };
        let guess = Layout::new(&lens, 2, &Vec::from_iter((0..lens.len()).map(second)), all[0]);
        let exists = guess.is_ok_and(|guess| positions(&guess) == all);
        match layout.reshape(&Vec::from_iter(lens.iter().map(|&len| len as isize))) {
            Ok(reshaped) => assert_eq!((reshaped.shape(), positions(&reshaped)), (&lens[..], all)),
            Err(error) => {
                assert!(!exists && error.kind() == ErrorKind::NeedsCopy, "{layout:?} to {lens:?}")
            }
        }
        outcomes[usize::from(exists)] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 500));
}

#[test]
fn tiles_and_splits_have_each_element_once() {
    let mut rng = Rng::with_seed(4);
    for _ in 0..1000 {
        let shape = [&[rng.usize(1..9)][..], &random::shape(&mut rng, 5)].concat();
        let layout = random::tame(&mut rng, &shape, 3);
        let tile = Vec::from_iter((0..rng.usize(1..=shape.len())).map(|_| rng.usize(1..5)));
        let parts = layout.split(rng.usize(1..6), rng.isize(0..shape.len() as isize)).unwrap();
        for pieces in [Vec::from_iter(layout.tiles(&tile).unwrap()), parts.collect()] {
            let (mut found, mut all) =
                (Vec::from_iter(pieces.iter().flat_map(positions)), positions(&layout));
            found.sort_unstable();
            all.sort_unstable();
            assert_eq!(found, all, "{layout:?}");
        }
    }
}

#[test]
fn huge_numbers_are_refused_or_give_the_span_that_wide_arithmetic_does() {
    let (mut rng, mut accepted) = (Rng::with_seed(5), 0);
    for _ in 0..20_000 {
        let mut huge = || rng.u64(..) as isize >> rng.u32(..64);
        let (shape, strides, offset) = (
            [huge().unsigned_abs(), huge().unsigned_abs()],
            [huge(), huge()],
            huge().unsigned_abs(),
        );
        let Some(layout) = Layout::new(&shape, 1, &strides, offset).ok().filter(|l| !l.is_empty())
        else {
            continue;
        };
        let reach = [0, 1].map(|axis| (shape[axis] as i128 - 1) * strides[axis] as i128);
        let end =
            |side: fn(i128, i128) -> i128| offset as i128 + side(reach[0], 0) + side(reach[1], 0);
        assert_eq!(
            [layout.span().start as i128, layout.span().end as i128],
            [end(Ord::min), end(Ord::max) + 1]
        );
        accepted += 1;
    }
    assert!(accepted > 1000);
}
