//! Plans weaves: small transposes between two byte shuffles, for runs too short to fill a lane.
//!
//! Splitting and merging many channels, rotating pixels, and transposing short or stepped axes are
//! all this one kernel. Here it splits channels `a` and `b`, with lanes of 4 bytes for brevity:
//!
//! ```text
//! load        a0 b0 a1 b1    a2 b2 a3 b3
//! shuffle     a0 a1|b0 b1    a2 a3|b2 b3    each cell's bytes come together
//! transpose   a0 a1|a2 a3    b0 b1|b2 b3    vector i takes cell i of every load
//! shuffle     a0 a1 a2 a3    b0 b1 b2 b3    into the destination's order; here, nothing to do
//! store
//! ```
//!
//! A load holds a *patch* of the source: both channels of two pixels. A store holds a patch of the
//! destination: one channel of four pixels. What the two have in common, one channel of two pixels,
//! is a *cell*, and moves as a unit. All that is shown, two channels of four pixels, is a *brick*.
//!
//! With `n` loads a weave takes `log n` operations a vector, where a plain shuffle takes `n`.
//!
//! A patch may be shorter than a lane, as five RGB pixels are. The store then ends in *junk*, which
//! the next store overwrites, and the load in *spare* bytes, which are dropped. Neither may leave
//! the box, so the last few indices of one axis are *left over* for another kernel.

mod covering;
#[cfg(test)]
mod tests;

use smallvec::SmallVec;

use super::{
    Axes, Axis, Caps, LANE, LINE, Offsets, Walk,
    patch::Patch,
    tuning::{caches, costs},
};
use covering::Covering;

/// The tables for one brick.
#[derive(Clone, Debug)]
pub(crate) struct Weave {
    pub form: Form,
    /// Source offsets.
    pub loads: SmallVec<[isize; LANE]>,
    /// Destination offsets, ascending, so that each overwrites the junk of the one before.
    pub stores: SmallVec<[isize; LANE]>,
    /// The shuffles before the transpose and after it.
    pub masks: [[u8; LANE]; 2],
}

/// What picks a weave's machine code and sets its cost. It is known before the tables are.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Form {
    /// The lanes in a vector, which each take one brick.
    lanes: usize,
    /// The cells in a lane: a power of two, and no fewer than the loads or the stores.
    pub cells: usize,
    stores: usize,
    leaves_junk: bool,
    /// Whether each of the two shuffles moves any byte. With one cell, the second never does.
    pub shuffles: [bool; 2],
}

/// The side, if any, on which neighbouring bricks lie back to back and need no shuffle. There a
/// whole vector moves at once, and not lane by lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Joined {
    Stores,
    /// The kernel also relies on there being a store for every cell.
    Loads,
    Neither,
}

impl Form {
    /// For bricks that are `step` apart.
    #[inline]
    pub fn joined(&self, step: Offsets) -> Joined {
        if step.dst == LANE as isize && !self.shuffles[1] && !self.leaves_junk {
            Joined::Stores
        } else if step.src == LANE as isize && !self.shuffles[0] && self.stores == self.cells {
            Joined::Loads
        } else {
            Joined::Neither
        }
    }

    /// Of a track of `bricks` that are `step` apart.
    fn cost(&self, bricks: usize, step: Offsets) -> usize {
        let &Self { lanes, cells, stores, shuffles, .. } = self;
        let accesses = |count: usize, step: isize, is_joined: bool| {
            // Where bricks are far apart, the next track wants the rest of their cache lines. A
            // long track has evicted those by then.
            let is_sparse = step.unsigned_abs() > LINE.max(count * LANE);
            let each = costs::weave_access(is_sparse && bricks >= caches::capacity(step));
            count * each * if is_joined { 1 } else { lanes }
        };
        let joined = self.joined(step);
        let per_vector = costs::weave(cells, shuffles.contains(&true))
            + accesses(cells, step.src, joined == Joined::Loads)
            + accesses(stores, step.dst, joined == Joined::Stores);
        costs::WEAVE_TRACK + per_vector * bricks.div_ceil(lanes)
    }
}

impl Weave {
    pub(super) fn cost(&self, walk: &Walk) -> usize {
        walk.starts.len() * self.form.cost(walk.count + 1, walk.step)
    }
}

/// The box that has to be copied after the weave: axes that count bytes, and an origin.
pub(super) type Leftover = (Axes, [isize; 2]);

/// Those of a store, which cannot skip a gap, and those of a load, which can.
fn patches(size: usize, axes: &[Axis]) -> [Vec<Patch>; 2] {
    [0, 1].map(|side| Patch::all(size, axes, side, LANE as u8, side == 1))
}

/// Tries every pair of patches, and builds the cheapest weave.
pub(super) fn plan(
    size: usize,
    axes: &[Axis],
    origin: [isize; 2],
    caps: Caps,
) -> Option<((Weave, Walk), Option<Leftover>)> {
    let patches = patches(size, axes);
    let best = Covering::all(size, axes, &patches, caps).min_by_key(|covering| covering.cost)?;
    Some(best.build(origin))
}
