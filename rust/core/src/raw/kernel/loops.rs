//! The loops that take a kernel along a walk, and give the background its turns.

use super::{
    Background, Lanes, Places,
    vector::{Vector, stepped},
};
use crate::plan::{Offsets, Walk, tuning::TURN};

impl Places<'_> {
    /// Runs a small kernel that writes `size` bytes at each place, and the background after each
    /// track.
    ///
    /// # Safety
    ///
    /// As for [`Background::advance`].
    #[inline(always)]
    pub unsafe fn by_tracks<V: Vector>(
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
    /// track in bursts, between turns of the background, and `end` what is left of it. There, a spare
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
                let vectors = longest.min(left / V::LANES);
                most(Burst { first: self.at(at), step, vectors });
                (at, left) = (at + step.times(vectors * V::LANES), left - vectors * V::LANES);
                // SAFETY: the same contract.
                unsafe { background.advance::<V>(vectors * size) };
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
}

/// Part of a track: a place for each lane, `vectors` times.
pub(super) struct Burst {
    first: (*mut u8, *const u8),
    step: Offsets,
    vectors: usize,
}

impl Burst {
    /// The lanes of each vector are neighbours on the track.
    #[inline(always)]
    pub fn for_each<V: Vector>(self, kernel: impl Fn(Lanes)) {
        let next = |(dst, src): (*mut u8, *const u8), places: usize| {
            let by = self.step.times(places);
            (stepped(dst, by.dst).cast_mut(), stepped(src, by.src))
        };
        let mut at = self.first;
        for _ in 0..self.vectors {
            let second = next(at, V::LANES - 1);
            kernel([at, second]);
            at = next(second, 1);
        }
    }
}
