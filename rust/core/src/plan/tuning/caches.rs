//! What follows from the sizes of this CPU's caches.
//!
//! A line's address picks one of the first-level cache's sets, and a set has a few ways. Lines that
//! are a large power of two apart fall in the same sets, and evict each other while the rest of the
//! cache is idle. Of rows 4,096 bytes apart, a 32 KiB cache holds only eight.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::LINE;

/// The sets of every x86 CPU. Where there are more, this only underrates what fits.
const SETS: usize = 64;

/// Bytes, until the CPU's own sizes are known.
static FIRST_LEVEL: AtomicUsize = AtomicUsize::new(32 << 10);
static LAST_LEVEL: AtomicUsize = AtomicUsize::new(32 << 20);

/// Takes the bytes of the first-level data cache and of the last level, where they are known.
///
/// A virtual machine may report a cache that a hundred other cores share, so both are kept within
/// the range that the rules below make sense for.
pub(crate) fn set([first, last]: [Option<usize>; 2]) {
    first.inspect(|&bytes| FIRST_LEVEL.store(bytes.clamp(32 << 10, 48 << 10), Relaxed));
    last.inspect(|&bytes| LAST_LEVEL.store(bytes.clamp(8 << 20, 64 << 20), Relaxed));
}

/// Bytes in a tile that is read along its length: the largest power of two that the first level
/// holds.
pub(crate) fn tile() -> usize {
    1 << FIRST_LEVEL.load(Relaxed).ilog2()
}

/// Bytes. A larger source is unlikely to be in any cache, since the destination and the rest of the
/// program need their share.
#[inline]
pub(crate) fn far() -> usize {
    LAST_LEVEL.load(Relaxed) / 8 * 3
}

/// Bytes, read and written, from which the output would not stay in the cache anyway, and is
/// streamed past it.
#[inline]
pub(crate) fn stream_from() -> usize {
    LAST_LEVEL.load(Relaxed) / 8 * 11
}

/// Lines in each set.
#[inline]
pub(crate) fn ways() -> usize {
    FIRST_LEVEL.load(Relaxed) / (SETS * LINE)
}

/// How many lines fit if they are `stride` apart.
pub(crate) fn capacity(stride: isize) -> usize {
    let crowding = (1_usize << stride.trailing_zeros().min((SETS * LINE).ilog2())).div_ceil(LINE);
    SETS * ways() / if stride == 0 { 1 } else { crowding }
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
