//! The places at which a kernel is applied.

use std::ops::Add;

use smallvec::SmallVec;

use super::{Axis, spread};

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

/// A track from each of `starts`: `count` places `step` apart, and then one at `last`.
///
/// `last` is apart so that a kernel which takes several units at once needs no code for remainders.
/// Taking 4 of 10 units at a time, the places are at units 0, 4 and 6: units 6 and 7 move twice.
#[derive(Clone, Debug)]
pub(crate) struct Walk {
    pub starts: SmallVec<[Offsets; 8]>,
    pub count: usize,
    pub step: Offsets,
    pub last: Offsets,
}

impl Walk {
    /// Takes `group` units at a time along `track`, for every index of `outer`.
    #[inline(always)]
    pub(super) fn new(origin: Offsets, track: Axis, group: usize, outer: &[Axis]) -> Self {
        let step = Offsets::from(track.strides);
        let count = if group == 1 { track.len - 1 } else { (track.len - 1) / group };
        Self {
            starts: spread(origin, outer.iter().map(|axis| (axis.len, axis.strides.into()))),
            count,
            step: step.times(group.min(track.len - 1)),
            last: step.times(track.len - group),
        }
    }

    /// Visits every index of `axes`, the first fastest.
    #[inline]
    pub(super) fn over(origin: Offsets, axes: &[Axis]) -> Self {
        let (track, outer) = axes.split_first().unwrap_or((&Axis { len: 1, strides: [0; 2] }, &[]));
        Self::new(origin, *track, 1, outer)
    }

    /// Does the whole walk again for each `group` of units along `axis`. The last group overlaps the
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
