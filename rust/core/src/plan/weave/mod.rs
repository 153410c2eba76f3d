//! Plans small transposes between two byte shuffles, for runs that do not fill a lane as they lie.
//!
//! Splitting and merging many channels, rotating pixels, and transposing short or stepped axes are
//! all this one kernel. Each byte costs the logarithm of the number of lanes that trade bytes,
//! where in a [`Shuffle`](super::Shuffle) it costs that number.

mod blocks;
#[cfg(test)]
mod tests;

use smallvec::SmallVec;

use super::{Axes, Axis, Caps, LANE, LINE, Offsets, Pass, Walk, cache, window::Window};
use blocks::Blocks;

/// Loads some lanes, sorts the bytes of each into `cells` cells, transposes the cells, and sorts
/// the bytes of each result into a run of the destination.
///
/// A run that is shorter than a lane is followed by junk, which a later store overwrites.
#[derive(Clone, Debug)]
pub(crate) struct Weave {
    pub round: Round,
    /// Source offsets.
    pub loads: SmallVec<[isize; LANE]>,
    /// Destination offsets, ascending.
    pub stores: SmallVec<[isize; LANE]>,
    /// The shuffles before the transpose and after it.
    pub masks: [[u8; LANE]; 2],
}

/// The shape of the work on one place in each lane.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Round {
    lanes: usize,
    /// A power of two, and no less than the number of loads or of stores.
    pub cells: usize,
    stores: usize,
    leaves_junk: bool,
    /// Whether each of the two shuffles moves any byte. With one cell, the second never does.
    pub shuffles: [bool; 2],
}

/// The side on which neighbouring places lie back to back and need no shuffle, so that whole
/// vectors move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Joined {
    Stores,
    /// There is also a store for every cell.
    Loads,
    Neither,
}

impl Round {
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

    /// As [`Pass::cost`], for one line.
    fn cost(&self, places: usize, step: Offsets) -> usize {
        let &Self { lanes, cells, stores, shuffles, .. } = self;
        let access = |side, step: isize, count: usize| {
            // Where places are far apart, the walk's next line wants the rest of their cache lines.
            let is_sparse = step.unsigned_abs() > LINE.max(count * LANE);
            let each = if is_sparse && places >= cache::capacity(step) { 30 } else { 9 };
            count * each * if side { 1 } else { lanes }
        };
        let joined = self.joined(step);
        // Sixteen vectors do not fit the registers.
        let round = (if cells == 16 { 260 } else { 8 })
            + 3 * cells * (cells.ilog2() as usize + usize::from(shuffles.contains(&true)))
            + access(joined == Joined::Loads, step.src, cells)
            + access(joined == Joined::Stores, step.dst, stores);
        100 + round * places.div_ceil(lanes)
    }
}

impl Weave {
    /// As [`Pass::cost`].
    pub(super) fn cost(&self, walk: &Walk) -> usize {
        walk.starts.len() * self.round.cost(walk.count + 1, walk.step)
    }
}

/// The part of a box that has to be copied after the pass: axes that count bytes, and an origin.
pub(super) type Rim = (Axes, [isize; 2]);

/// Those of a store, which cannot skip a gap, and those of a load.
fn windows(size: usize, axes: &[Axis]) -> [Vec<Window>; 2] {
    [0, 1].map(|side| Window::all(size, axes, side, LANE as u8, side == 1))
}

pub(super) fn plan(
    size: usize,
    axes: &[Axis],
    origin: [isize; 2],
    caps: Caps,
) -> Option<(Pass, Option<Rim>)> {
    let windows = windows(size, axes);
    let best = Blocks::all(size, axes, &windows, caps).min_by_key(|blocks| blocks.cost)?;
    Some(best.build(origin))
}
