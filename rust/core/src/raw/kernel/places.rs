//! The loops that take a kernel along a walk.

use super::{
    Background,
    background::TURN,
    vector::{Vector, stepped},
};
use crate::plan::{Offsets, Walk};

/// The destination and the source of each lane of a vector.
pub(super) type Lanes = [(*mut u8, *const u8); 2];

/// A walk, placed in memory.
#[derive(Clone, Copy)]
pub(super) struct Places<'a> {
    pub dst: *mut u8,
    pub src: *const u8,
    pub walk: &'a Walk,
}

impl Places<'_> {
    #[inline(always)]
    pub fn at(&self, offsets: Offsets) -> (*mut u8, *const u8) {
        (self.dst.wrapping_offset(offsets.dst), self.src.wrapping_offset(offsets.src))
    }

    /// Runs a small kernel that writes `size` bytes at each place, and the background after each
    /// line.
    ///
    /// # Safety
    ///
    /// As for [`Background::advance`].
    #[inline(always)]
    pub unsafe fn by_lines<V: Vector>(
        &self,
        size: usize,
        background: &mut Background,
        kernel: impl Fn(*mut u8, *const u8),
    ) {
        let &Walk { count, step, last, .. } = self.walk;
        let step_from = |(dst, src): (*mut u8, *const u8)| {
            kernel(dst, src);
            (dst.wrapping_offset(step.dst), src.wrapping_offset(step.src))
        };
        for &start in self.walk.starts.as_slice() {
            let at = (0..count / 4)
                .fold(self.at(start), |at, _| step_from(step_from(step_from(step_from(at)))));
            (0..count % 4).fold(at, |at, _| step_from(at));
            step_from(self.at(start + last));
            // SAFETY: the same contract.
            unsafe { background.advance::<V>(size * (count + 1)) };
        }
    }

    /// Runs a kernel that takes a place in each lane, and so writes `size` bytes. `most` gets each
    /// line in bursts, between turns of the background, and `end` what is left of it. There, a spare
    /// lane repeats the last place.
    ///
    /// # Safety
    ///
    /// As for [`Background::advance`].
    #[inline(always)]
    pub unsafe fn by_lanes<V: Vector>(
        &self,
        size: usize,
        background: &mut Background,
        most: impl Fn(Burst),
        end: impl Fn(Lanes),
    ) {
        const { assert!(V::LANES <= 2) };
        let &Walk { count, step, last, .. } = self.walk;
        let longest = if background.is_idle() { usize::MAX } else { TURN.div_ceil(size) };
        for &start in self.walk.starts.as_slice() {
            let (mut at, mut left) = (start, count);
            while left >= V::LANES {
                let rounds = longest.min(left / V::LANES);
                most(Burst { first: self.at(at), step, rounds });
                (at, left) = (at + step.times(rounds * V::LANES), left - rounds * V::LANES);
                // SAFETY: the same contract.
                unsafe { background.advance::<V>(rounds * size) };
            }
            end([self.at(if left > 0 { at } else { start + last }), self.at(start + last)]);
            // SAFETY: the same contract.
            unsafe { background.advance::<V>(size) };
        }
    }

    /// Runs a kernel that writes `size` bytes at each place, and the background every so often.
    ///
    /// # Safety
    ///
    /// As for [`Background::advance`].
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub unsafe fn by_turns<V: Vector>(
        &self,
        size: usize,
        background: &mut Background,
        kernel: impl Fn(*mut u8, *const u8),
    ) {
        /// A call spills every vector, so the loop must not be laid out around this one.
        #[cold]
        unsafe fn turn<V: Vector>(background: &mut Background, bytes: usize) {
            // SAFETY: the caller's contract.
            unsafe { background.advance::<V>(bytes) }
        }
        let &Walk { count, step, last, .. } = self.walk;
        let between = if background.is_idle() { usize::MAX } else { TURN.div_ceil(size) };
        let mut left = between;
        macro_rules! visit {
            ($at:expr) => {
                kernel($at.0, $at.1);
                left -= 1;
                if left == 0 {
                    left = between;
                    // SAFETY: the same contract.
                    unsafe { turn::<V>(background, between.saturating_mul(size)) };
                }
            };
        }
        for &start in self.walk.starts.as_slice() {
            let mut at = self.at(start);
            for _ in 0..count {
                visit!(at);
                at = (stepped(at.0, step.dst).cast_mut(), stepped(at.1, step.src));
            }
            visit!(self.at(start + last));
        }
    }

    #[inline(always)]
    pub fn for_each(&self, mut kernel: impl FnMut(*mut u8, *const u8)) {
        let &Walk { count, step, last, .. } = self.walk;
        for &start in self.walk.starts.as_slice() {
            let mut at = start;
            for i in 0..=count {
                let (dst, src) = self.at(if i < count { at } else { start + last });
                kernel(dst, src);
                at = at + step;
            }
        }
    }
}

/// Part of a line: a place for each lane, `rounds` times.
pub(super) struct Burst {
    first: (*mut u8, *const u8),
    step: Offsets,
    rounds: usize,
}

impl Burst {
    /// The lanes of each round are neighbours on the line.
    #[inline(always)]
    pub fn for_each<V: Vector>(self, kernel: impl Fn(Lanes)) {
        let next = |(dst, src): (*mut u8, *const u8), places: usize| {
            let by = self.step.times(places);
            (stepped(dst, by.dst).cast_mut(), stepped(src, by.src))
        };
        let mut at = self.first;
        for _ in 0..self.rounds {
            let second = next(at, V::LANES - 1);
            kernel([at, second]);
            at = next(second, 1);
        }
    }
}
