//! Passes, and the choice of kernel for moving a box of bytes.

use std::ops::Add;

use smallvec::SmallVec;

use super::{
    Axes, Axis, Caps, LANE, LINE, Shuffle, Transpose, normalise, shuffle, spread, transpose,
};
use crate::dtype::Scalar;

/// A position, or a step, in a pass's destination and source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Offsets {
    pub dst: isize,
    pub src: isize,
}

impl Add for Offsets {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { dst: self.dst + other.dst, src: self.src + other.src }
    }
}

impl Offsets {
    #[inline(always)]
    pub fn times(self, n: usize) -> Self {
        Self { dst: self.dst * n as isize, src: self.src * n as isize }
    }
}

impl From<[isize; 2]> for Offsets {
    #[inline]
    fn from([dst, src]: [isize; 2]) -> Self {
        Self { dst, src }
    }
}

/// Where a kernel is applied: from each of `starts`, `count` times `step` apart and then at `last`.
///
/// `last` is apart so that a kernel which takes several items at once can finish a line by going
/// over some of them again, and needs no code for remainders.
#[derive(Clone, Debug)]
pub(crate) struct Walk {
    pub starts: SmallVec<[Offsets; 8]>,
    pub count: usize,
    pub step: Offsets,
    pub last: Offsets,
}

impl Walk {
    /// Takes `group` items at a time along `line`, for every index of `outer`.
    #[inline(always)]
    pub(super) fn new(origin: Offsets, line: Axis, group: usize, outer: &[Axis]) -> Self {
        let step = Offsets::from(line.strides);
        let count = if group == 1 { line.len - 1 } else { (line.len - 1) / group };
        Self {
            starts: spread(origin, outer.iter().map(|axis| (axis.len, axis.strides.into()))),
            count,
            step: step.times(group.min(line.len - 1)),
            last: step.times(line.len - group),
        }
    }

    /// Visits every index of `axes`, the first fastest.
    #[inline]
    pub(super) fn over(origin: Offsets, axes: &[Axis]) -> Self {
        let (line, outer) = axes.split_first().unwrap_or((&Axis { len: 1, strides: [0; 2] }, &[]));
        Self::new(origin, *line, 1, outer)
    }

    pub fn places(&self) -> usize {
        self.starts.len() * (self.count + 1)
    }
}

/// What a pass does at each place.
#[derive(Clone, Debug)]
pub(crate) enum Kernel {
    /// Copies this many bytes.
    Move(usize),
    /// Copies this many bytes, past the cache.
    Stream(usize),
    /// Writes `count` copies of an item of `size` bytes.
    Repeat {
        size: usize,
        count: usize,
    },
    /// Copies `size` bytes, at most a cache line, at each of these offsets.
    Gather {
        size: usize,
        items: Vec<Offsets>,
    },
    Transpose(Box<Transpose>),
    Shuffle(Box<Shuffle>),
    Convert(Convert),
}

/// Casts a row of `count` native scalars.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Convert {
    pub from: Scalar,
    pub to: Scalar,
    pub count: usize,
    /// If set, the result is `x * scale + bias`, with factors packed in walk order: `F64`s if
    /// `to` is that, and otherwise `F32`s.
    pub factors: Option<Factors>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Factors {
    PerRow,
    PerElement,
}

#[derive(Clone, Debug)]
pub(crate) struct Pass {
    pub kernel: Kernel,
    pub walk: Walk,
}

/// Below this many items, moving them one by one costs less than planning anything better.
const WORTH_PLANNING: usize = 512;

/// Moves the items of a matrix one by one, if it has too few to repay even putting its axes in
/// order.
#[inline(always)]
pub(crate) fn tiny(size: usize, [outer, line]: [Axis; 2]) -> Option<Pass> {
    let is_run = line.strides == [size as isize; 2];
    (size <= LANE && line.len * outer.len <= 100 && !is_run).then(|| Pass {
        kernel: Kernel::Move(size),
        walk: Walk::new(Offsets::default(), line, 1, &[outer]),
    })
}

/// Normalises axes that count bytes, and splits off the run that both sides hold in one piece.
#[inline]
pub(super) fn fold(
    axes: impl IntoIterator<Item = Axis>,
    mut origin: [isize; 2],
) -> (usize, Axes, [isize; 2]) {
    let mut axes = normalise(axes, &mut origin);
    let folds = axes.first().is_some_and(|axis| axis.strides == [1, 1]);
    (if folds { axes.remove(0).len } else { 1 }, axes, origin)
}

/// Plans a copy of one byte for every index of `axes`. The box should fit in the cache.
#[inline]
pub(crate) fn permute(
    axes: impl IntoIterator<Item = Axis>,
    origin: [isize; 2],
    caps: Caps,
    mut emit: impl FnMut(Pass),
) {
    let (size, mut axes, origin) = fold(axes, origin);
    let items: usize = axes.iter().map(|axis| axis.len).product();
    if let Some(&Axis { len: count, strides }) = axes.first()
        && strides == [size as isize, 0]
        && count * size >= if size.is_power_of_two() { 2 * LANE } else { 16 * LANE }
    {
        let walk = Walk::over(origin.into(), &axes[1..]);
        return emit(Pass { kernel: Kernel::Repeat { size, count }, walk });
    }
    if items >= WORTH_PLANNING && size <= LANE {
        let transposed = |lanes| transpose::plan(size, &axes, origin, lanes, caps);
        if let Some(pass) = transposed(caps.lanes).or_else(|| transposed(1)) {
            return emit(pass);
        }
        if caps.shuffles
            && let Some(passes) = shuffle::plan(size, &axes, origin, caps)
        {
            return passes.into_iter().for_each(emit);
        }
    }
    // A short line of small items is mostly loop overhead. Several short axes become one table.
    if size <= LINE && axes.first().is_some_and(|axis| axis.len < 16) {
        let (mut inner, mut count) = (0, 1);
        while let Some(axis) =
            axes.get(inner).filter(|axis| count < 24 && count * axis.len <= 256.min(items / 3))
        {
            (inner, count) = (inner + 1, count * axis.len);
        }
        if count >= 10 {
            let steps = axes[..inner].iter().map(|axis| (axis.len, axis.strides.into()));
            let kernel = Kernel::Gather {
                size,
                items: spread::<_, [_; 0]>(Offsets::default(), steps).into_vec(),
            };
            return emit(Pass { kernel, walk: Walk::over(origin.into(), &axes[inner..]) });
        }
        if size < LANE {
            let longest = (0..axes.len()).max_by_key(|&i| axes[i].len).unwrap_or(0);
            axes[..=longest].rotate_right(1);
        }
    }
    emit(Pass { kernel: Kernel::Move(size), walk: Walk::over(origin.into(), &axes) });
}
