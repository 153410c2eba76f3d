//! Prefetches and non-temporal stores, interleaved with a tile's kernels on the same thread.
//!
//! A core can have only a few cache lines in flight. Fetching a tile, rearranging it and writing it
//! out in turn would leave the memory idle for much of the time. So as the kernels work, they prefetch
//! the next tile and write out the last tile's result, past the cache.
//!
//! For a tile of 64 KiB there are 1,024 lines to prefetch and as many to write. The kernels stop for a
//! *turn* after each 2 KiB of their own output, and a turn does 32 of each.

use super::{
    Cursor, Measured, Places, runs,
    vector::{self, Vector},
};
use crate::plan::{
    Kernel, LINE, Offsets, Seams, Walk,
    tuning::{ENDS_AHEAD, TURN},
};

#[derive(Default)]
pub(crate) struct Background<'a> {
    /// For each side, an address, and the offsets from it of the lines that are left to prefetch.
    ahead: [(usize, &'a [isize]); 2],
    draining: Option<Draining<'a>>,
    /// The lines to prefetch on each side, and to write, for each 2^16 bytes of the kernels' output.
    rates: [usize; 3],
    /// The output since the last turn.
    since_turn: usize,
}

/// The previous tile's checked pass of `NonTemporal(size, seams)`, partly done.
struct Draining<'a> {
    places: Places<'a>,
    size: usize,
    seams: Seams,
    /// The next run to write, and the next whose ends are to be prefetched.
    next: Position,
    ahead: Position,
    /// Where the current run has got to, and how many of its bytes are left.
    at: (*mut u8, *const u8),
    left: usize,
}

/// A place in a walk: which start, and how far along its track.
#[derive(Clone, Copy, Default)]
struct Position(usize, usize);

impl Position {
    /// Its offsets, unless the walk is over. It moves on to the next.
    #[inline(always)]
    fn take(&mut self, walk: &Walk) -> Option<Offsets> {
        let Self(start, i) = *self;
        let first = *walk.starts.get(start)?;
        *self = if i < walk.count { Self(start, i + 1) } else { Self(start + 1, 0) };
        Some(first + if i < walk.count { walk.step.times(i) } else { walk.last })
    }
}

impl<'a> Background<'a> {
    /// Spreads two tasks over `work` bytes of kernel output: prefetching the lines `ahead`, and the
    /// `deferred` non-temporal pass. That pass is complete only after [`Runner::finish`](super::Runner).
    pub fn new(
        ahead: [(usize, &'a [isize]); 2],
        deferred: Option<(&'a Measured, [Cursor<'a>; 2])>,
        work: usize,
    ) -> Self {
        let draining = deferred.map(|(measured, ends)| {
            let &Kernel::NonTemporal(size, seams) = measured.kernel() else {
                panic!("only a non-temporal pass can wait")
            };
            let (places, first) = (measured.places(ends), Position::default());
            let at = (places.dst, places.src);
            let mut draining =
                Draining { places, size, seams, next: first, ahead: first, at, left: 0 };
            (0..ENDS_AHEAD).for_each(|_| draining.prefetch_ends());
            draining
        });
        let writes = draining
            .as_ref()
            .map_or(0, |draining| draining.places.walk.places() * draining.size.div_ceil(LINE));
        let rates = [ahead[0].1.len(), ahead[1].1.len(), writes]
            .map(|count| (count << 16).div_ceil(work.max(1)));
        Self { ahead, draining, rates, since_turn: 0 }
    }

    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        self.ahead.iter().all(|(_, lines)| lines.is_empty()) && self.draining.is_none()
    }

    /// Notes `bytes` of output.
    ///
    /// # Safety
    ///
    /// The CPU has `V`'s instruction set, and a fence follows.
    #[inline(always)]
    pub(super) unsafe fn advance<V: Vector>(&mut self, bytes: usize) {
        self.since_turn += bytes;
        if self.since_turn >= TURN && !self.is_idle() {
            let [dst, src, write] =
                self.rates.map(|rate| (self.since_turn * rate).div_ceil(1 << 16));
            self.since_turn = 0;
            // SAFETY: the same contract.
            unsafe { self.turn::<V>([dst, src], write) }
        }
    }

    /// Prefetches up to `prefetch` lines of each side, and writes up to `write`.
    ///
    /// # Safety
    ///
    /// As for [`advance`](Self::advance).
    #[inline(always)]
    pub(super) unsafe fn turn<V: Vector>(&mut self, prefetch: [usize; 2], write: usize) {
        // SAFETY: the caller has the instruction set, and will fence.
        unsafe {
            enter!(V, {
                for ((base, lines), count) in self.ahead.iter_mut().zip(prefetch) {
                    let (now, later) = lines.split_at(count.min(lines.len()));
                    for &line in now {
                        vector::prefetch::<2>(std::ptr::without_provenance(
                            base.wrapping_add_signed(line),
                        ));
                    }
                    *lines = later;
                }
                if self.draining.as_mut().is_some_and(
                    #[inline(always)]
                    |draining| !draining.write::<V>(write),
                ) {
                    self.draining = None;
                }
            })
        }
    }
}

impl Draining<'_> {
    /// Prefetches a later run's partial lines. They take plain stores, whose misses stall later stores.
    #[inline(always)]
    fn prefetch_ends(&mut self) {
        if let Some(run) = self.ahead.take(self.places.walk) {
            let start = self.places.at(run).0;
            let part = self.seams.part(start.addr(), self.size);
            for end in [part.start, part.end].map(|at| start.wrapping_add(at)) {
                if !end.addr().is_multiple_of(LINE) {
                    vector::prefetch::<1>(end);
                }
            }
        }
    }

    /// Writes about that many lines. Returns whether there may be more.
    #[inline(always)]
    unsafe fn write<V: Vector>(&mut self, mut lines: usize) -> bool {
        while lines > 0 {
            if self.left == 0 {
                let Some(run) = self.next.take(self.places.walk) else { return false };
                let (dst, src) = self.places.at(run);
                let part = self.seams.part(dst.addr(), self.size);
                self.at = (dst.wrapping_add(part.start), src.wrapping_add(part.start));
                self.left = part.len();
                self.prefetch_ends();
            }
            // Stopping on a line of the destination leaves the rest of the run aligned.
            let (dst, src) = self.at;
            let len = self
                .left
                .min(lines.saturating_mul(LINE).saturating_add(dst.addr().wrapping_neg() % LINE));
            // SAFETY: these bytes are part of one run of a checked pass.
            unsafe { runs::non_temporal_run::<V>(dst, src, len) };
            (self.at, self.left) =
                ((dst.wrapping_add(len), src.wrapping_add(len)), self.left - len);
            lines = lines.saturating_sub(len.div_ceil(LINE));
        }
        true
    }
}
