//! Passes: a kernel, and where it is applied.

use std::ops::Add;

use smallvec::SmallVec;

use super::{Axis, Braid, Shuffle, Transpose, Weave, spread};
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

    /// Does the whole walk again for each `group` of items along `axis`. The last group overlaps the
    /// one before it.
    pub(super) fn repeat(&mut self, axis: Axis, group: usize) {
        let inner = self.starts.len();
        self.starts.reserve(inner * ((axis.len - 1) / group));
        for index in (group..axis.len).step_by(group) {
            let by = Offsets::from(axis.strides).times(index.min(axis.len - group));
            (0..inner).for_each(|i| self.starts.push(self.starts[i] + by));
        }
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
    Weave(Box<Weave>),
    Braid(Box<Braid>),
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
    /// Whether `to` is an `F32` that will be rounded again, and so must not be rounded to nearest.
    pub to_odd: bool,
    /// Whether a scaled row of half floats may go past the cache.
    pub streams: bool,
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

impl Pass {
    /// About how long it takes within the cache, in tenths of a cycle. It only ranks plans.
    pub(super) fn cost(&self) -> usize {
        let item = |size: usize| match size {
            1 | 2 | 4 | 8 | 16 => 11 + size / 4,
            _ => 16 + size * 3 / 4,
        };
        let (per_place, per_line) = match &self.kernel {
            &Kernel::Move(size) | &Kernel::Stream(size) => (item(size), 80),
            &Kernel::Repeat { size, count } => (item(size * count), 30),
            Kernel::Gather { size, items } => (110 + (item(*size) + 7) * items.len(), 30),
            Kernel::Convert(row) => (item(row.count * row.to.size()), 30),
            Kernel::Transpose(matrix) => (matrix.cost(), 30),
            Kernel::Braid(braid) => return braid.cost(&self.walk),
            Kernel::Shuffle(shuffle) => return shuffle.cost(&self.walk),
            Kernel::Weave(weave) => return weave.cost(&self.walk),
        };
        per_place * self.walk.places() + per_line * self.walk.starts.len()
    }
}
