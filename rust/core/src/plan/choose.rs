//! Chooses the kernel that moves a box of bytes soonest.

use smallvec::{SmallVec, smallvec};

use super::{
    Axes, Axis, Caps, Effort, Kernel, LANE, LINE, Offsets, Pass, Walk, braid, normalise, shuffle,
    spread, transpose,
    tuning::{SHORT_TRACK, TABLE_UNITS, WORTH_BRAIDING, WORTH_PLANNING, WORTH_WEAVING, costs},
    weave,
};

pub(crate) type Passes = SmallVec<[Pass; 1]>;

/// Moves one run of bytes.
#[inline(always)]
pub(crate) fn run(size: usize) -> Pass {
    Pass { kernel: Kernel::Move(size), walk: Walk::over(Offsets::default(), &[]) }
}

/// Normalises axes that count bytes. Returns the size of a unit, the other axes, and their origin.
#[inline]
pub(super) fn fold(
    axes: impl IntoIterator<Item = Axis>,
    mut origin: [isize; 2],
) -> (usize, Axes, [isize; 2]) {
    let mut axes = normalise(axes, &mut origin);
    let folds = axes.first().is_some_and(|axis| axis.strides == [1, 1]);
    (if folds { axes.remove(0).len } else { 1 }, axes, origin)
}

pub(super) fn cost(passes: &[Pass]) -> usize {
    passes.iter().map(Pass::cost).sum()
}

/// Plans a copy of one byte for every index of `axes`. The box should fit in the cache.
#[inline]
pub(crate) fn permute(
    axes: impl IntoIterator<Item = Axis>,
    origin: [isize; 2],
    caps: Caps,
    effort: Effort,
) -> Passes {
    let (size, axes, origin) = fold(axes, origin);
    let units: usize = axes.iter().map(|axis| axis.len).product();
    if let Some(&Axis { len: count, strides }) = axes.first()
        && strides == [size as isize, 0]
        && count * size >= if size.is_power_of_two() { 2 * LANE } else { 16 * LANE }
    {
        let walk = Walk::over(origin.into(), &axes[1..]);
        return smallvec![Pass { kernel: Kernel::Repeat { size, count }, walk }];
    }
    let (widest, is_thorough) =
        (if caps.braids { LINE - 1 } else { LANE }, effort == Effort::Thorough);
    if size > widest || axes.is_empty() || !(is_thorough || units >= WORTH_PLANNING) {
        return smallvec![one_by_one(size, axes, origin)];
    }
    // Little beats a transpose or a braid whose bricks are mostly full.
    let is_good = |pass: &Pass| !is_thorough || pass.cost() <= costs::GOOD_BYTE * units * size;
    let mut best = transpose::plan(size, &axes, origin, caps).map(Pass::from);
    // For units of 1 or 2 bytes, a braid has too few loads to beat a good transpose.
    if caps.braids
        && (is_thorough || units >= WORTH_BRAIDING)
        && (size > 2 || !best.as_ref().is_some_and(is_good))
    {
        let limit = best.as_ref().map_or(usize::MAX, Pass::cost);
        best = braid::plan(size, &axes, origin, limit).map(Pass::from).or(best);
    }
    // Stop at a good plan, unless units are so wide that moving them one by one may be as fast.
    if let Some(pass) = best.take_if(|pass| size <= LANE && is_good(pass)) {
        return smallvec![pass];
    }
    let shuffles = caps.shuffles && size <= LANE;
    let mut found: SmallVec<[Passes; 4]> = best.into_iter().map(|pass| smallvec![pass]).collect();
    if shuffles {
        found.extend(
            shuffle::plan(size, &axes, origin, caps, effort).map(|pass| smallvec![pass.into()]),
        );
    }
    if shuffles && (is_thorough || units >= WORTH_WEAVING) {
        found.extend(weave::plan(size, &axes, origin, caps).map(|(pass, leftover)| {
            let leftover =
                leftover.into_iter().flat_map(|(axes, at)| permute(axes, at, caps, Effort::Hasty));
            [pass.into()].into_iter().chain(leftover).collect()
        }));
    }
    found.push(smallvec![one_by_one(size, axes, origin)]);
    found.into_iter().min_by_key(|passes| cost(passes)).expect("one was just added")
}

#[inline]
fn one_by_one(size: usize, mut axes: Axes, origin: [isize; 2]) -> Pass {
    let [fewest, enough, most] = TABLE_UNITS;
    // Several short axes become one table, if that is used at least three times.
    if size <= LINE && axes.first().is_some_and(|axis| axis.len < SHORT_TRACK) {
        let units: usize = axes.iter().map(|axis| axis.len).product();
        let (mut inner, mut count) = (0, 1);
        while let Some(axis) =
            axes.get(inner).filter(|axis| count < enough && count * axis.len <= most.min(units / 3))
        {
            (inner, count) = (inner + 1, count * axis.len);
        }
        if count >= fewest {
            let steps = axes[..inner].iter().map(|axis| (axis.len, axis.strides.into()));
            let units = spread::<_, [_; 0]>(Offsets::default(), steps).into_vec();
            let walk = Walk::over(origin.into(), &axes[inner..]);
            return Pass { kernel: Kernel::Gather { size, units }, walk };
        }
        // Otherwise the longest axis is the track.
        if size < LANE {
            let longest = (0..axes.len()).max_by_key(|&i| axes[i].len).unwrap_or(0);
            axes[..=longest].rotate_right(1);
        }
    }
    Pass { kernel: Kernel::Move(size), walk: Walk::over(origin.into(), &axes) }
}
