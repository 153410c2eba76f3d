//! About how long each kernel takes within the cache, in tenths of a cycle.
//!
//! The figures only rank plans, so what matters is how they compare.

use super::LINE;

/// Starting a track of a kernel that has nothing to set up, and of plain moves, whose unrolled loop
/// has a remainder to deal with.
pub const TRACK: usize = 30;
pub const MOVE_TRACK: usize = 80;

/// Each byte, at most, of a pass that is too good to be worth trying to beat.
pub const GOOD_BYTE: usize = 2;

/// Each byte whose cache line is evicted before it is used up. A pass that costs less than this
/// cannot gain from a detour.
pub const EVICTED_BYTE: usize = 3;

/// Moving one unit. Sizes that are no power of two take two overlapping moves.
pub fn unit(size: usize) -> usize {
    match size {
        1 | 2 | 4 | 8 | 16 => 11 + size / 4,
        _ => 16 + size * 3 / 4,
    }
}

/// One place of a gather, which also reads each unit's offsets from its table.
pub fn gather(size: usize, units: usize) -> usize {
    110 + (unit(size) + 7) * units
}

/// What a detour adds to its two passes: the second has to find the bytes in the cache again.
pub fn detour(bytes: usize) -> usize {
    bytes / 2 + 500
}

/// Starting on a matrix to transpose.
pub const MATRIX: usize = 170;

/// One brick of a transpose. Narrower units need more rounds of interleaving.
pub fn transposed_brick(size: usize, lanes: usize) -> usize {
    match size {
        1 => 130 + 270 * lanes,
        2 => 40 + 120 * lanes,
        3 => 900 - 280 * lanes,
        4 => 65 * lanes,
        5..=7 | 10 | 12 => 500,
        8 => 30 * lanes,
        _ => 33,
    }
}

/// Moving down a strip of a transpose, to `rows` new rows.
pub fn transposed_rows(rows: usize) -> usize {
    30 + 13 * rows
}

/// Starting a track of a shuffle.
pub const SHUFFLE_TRACK: usize = 150;

/// A shuffle of one place in each lane, which applies `masks` masks. Stores are `joined` if whole
/// vectors are stored, and otherwise each lane is stored by itself.
pub fn shuffle(lanes: usize, loads: usize, masks: usize, stores: usize, joined: bool) -> usize {
    6 + 6 * lanes * loads + 5 * masks + if joined { 6 * stores } else { 34 + 6 * lanes * stores }
}

/// Starting a track of a weave.
pub const WEAVE_TRACK: usize = 100;

/// Each unit that a weave leaves over for another kernel.
pub const LEFTOVER_UNIT: usize = 15;

/// A weave's work in registers. Sixteen vectors do not fit them, and spill.
pub fn weave(cells: usize, shuffles: bool) -> usize {
    (if cells == 16 { 260 } else { 8 })
        + 3 * cells * (cells.ilog2() as usize + usize::from(shuffles))
}

/// One of a weave's loads or stores.
pub fn weave_access(misses_cache: bool) -> usize {
    if misses_cache { 30 } else { 9 }
}

/// Starting a track of a braid.
pub const BRAID_TRACK: usize = 50;

/// One of a braid's permutes.
pub const PERMUTE: usize = 5;

/// One of a braid's stores (side 0) or loads (side 1). The more bytes it spans, the likelier it is
/// to straddle two cache lines.
pub fn braid_access(side: usize, span: usize) -> usize {
    [12, 6][side] + ([18, 6][side] * span).div_ceil(LINE)
}

/// A braid whose loads evict each other's lines, half used.
pub fn with_conflicts(cost: usize) -> usize {
    cost + cost / 4
}

/// Whether a walk that does not follow the destination is cheaper by enough to make up for that.
pub fn is_clearly_less(cost: usize, following: usize) -> bool {
    5 * cost < 4 * following
}
