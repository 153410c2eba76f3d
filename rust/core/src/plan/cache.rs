//! Which lines the first-level cache can hold at once.
//!
//! A line's address picks one of its sets, and a set has a few ways. Lines that are a large power
//! of two apart fall in the same sets, and evict each other while the rest of the cache is idle.

use super::LINE;

/// Those of a 32 KiB cache, the smallest that is tuned for.
const SETS: usize = 64;
pub(super) const WAYS: usize = 8;

/// How many lines fit if they are `stride` apart.
pub(super) fn capacity(stride: isize) -> usize {
    let crowding = (1_usize << stride.trailing_zeros().min((SETS * LINE).ilog2())).div_ceil(LINE);
    SETS * WAYS / if stride == 0 { 1 } else { crowding }
}

/// Whether lines that are `stride` apart all fall in one set.
pub(super) fn shares_a_set(stride: isize) -> bool {
    capacity(stride) == WAYS
}

/// How many of the first `offsets` have their lines fit in `ways` ways of each set.
pub(super) fn fitting(offsets: &[isize], ways: usize) -> usize {
    let (mut taken, mut latest) = ([0_u8; SETS], [usize::MAX; SETS]);
    let fits = |&&at: &&isize| {
        let line = at as usize / LINE;
        taken[line % SETS] += u8::from(std::mem::replace(&mut latest[line % SETS], line) != line);
        usize::from(taken[line % SETS]) <= ways
    };
    offsets.iter().take_while(fits).count()
}
