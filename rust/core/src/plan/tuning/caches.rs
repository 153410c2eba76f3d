//! What follows from the size of the first-level cache. The last level's says too little to go by:
//! see `engine::trials`.
//!
//! A line's address picks one of the first-level cache's sets, and a set has a few ways. Lines that
//! are a large power of two apart fall in the same sets, and evict each other while the rest of the
//! cache is idle. Of rows 4,096 bytes apart, a 32 KiB cache holds only eight.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::LINE;

/// The sets of every x86 CPU. Where there are more, this only underrates what fits.
const SETS: usize = 64;

/// Bytes, until the CPU's own size is known.
static FIRST_LEVEL: AtomicUsize = AtomicUsize::new(32 << 10);

/// Takes the bytes of the first-level data cache, within the range that the rules below suit.
pub(crate) fn set(bytes: usize) {
    FIRST_LEVEL.store(bytes.clamp(32 << 10, 48 << 10), Relaxed);
}

/// Bytes in a tile that is read along its length: the largest power of two that the first level
/// holds.
pub(crate) fn tile() -> usize {
    1 << FIRST_LEVEL.load(Relaxed).ilog2()
}

/// Lines in each set.
#[inline]
pub(crate) fn ways() -> usize {
    FIRST_LEVEL.load(Relaxed) / (SETS * LINE)
}

/// How many lines fit if they are `stride` apart.
pub(crate) fn capacity(stride: isize) -> usize {
    let sharing = (1_usize << stride.trailing_zeros().min((SETS * LINE).ilog2())).div_ceil(LINE);
    SETS * ways() / if stride == 0 { 1 } else { sharing }
}

/// Whether lines that are `stride` apart all fall in one set.
pub(crate) fn shares_a_set(stride: isize) -> bool {
    capacity(stride) == ways()
}

/// How many of the first `offsets` have their lines fit in `ways` ways of each set.
pub(crate) fn fitting(offsets: &[isize], ways: usize) -> usize {
    let (mut taken, mut latest) = ([0_u8; SETS], [usize::MAX; SETS]);
    let fits = |&&at: &&isize| {
        let line = at as usize / LINE;
        taken[line % SETS] += u8::from(std::mem::replace(&mut latest[line % SETS], line) != line);
        usize::from(taken[line % SETS]) <= ways
    };
    offsets.iter().take_while(fits).count()
}
