//! Plans transposes of whole cache lines, for CPUs that can mask and permute any bytes of one.
//!
//! It is a [`Weave`](super::Weave) four times as wide. Masks take the place of junk and rims, and
//! let stores skip gaps.

mod blocks;
#[cfg(test)]
mod tests;

use smallvec::SmallVec;

use super::{Axis, LINE, Pass, Walk, window::Window};
use blocks::Blocks;

/// Loads some vectors, trades cells between pairs of them for some rounds, and stores the results.
#[derive(Clone, Debug)]
pub(crate) struct Braid {
    /// Source offsets: one of [`COUNTS`](Self::COUNTS).
    pub loads: SmallVec<[isize; 16]>,
    /// Destination offsets, likewise.
    pub stores: SmallVec<[isize; 16]>,
    /// The bytes that a store writes, and those that a load reads.
    pub masks: [u64; 2],
    /// For each round, and each vector of a pair: the byte of the pair that each of its own takes.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    pub rounds: Vec<[[u8; LINE]; 2]>,
}

impl Braid {
    /// The numbers of loads, and of stores, that have a kernel.
    const COUNTS: [usize; 10] = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16];

    /// Only one side may have more loads or stores than this, and they are then half a line each.
    pub const WHOLE: usize = 8;

    /// How many vectors trade cells.
    pub const fn vectors(loads: usize, stores: usize) -> usize {
        (if loads > stores { loads } else { stores }).next_power_of_two()
    }

    /// A single vector has one round with itself.
    pub const fn rounds(vectors: usize) -> usize {
        if vectors == 1 { 1 } else { vectors.ilog2() as usize }
    }

    /// How far apart the vectors of a round's pairs are. Merging comes first and splitting last, so
    /// that few vectors are live.
    pub const fn distance(loads: usize, stores: usize, round: usize) -> usize {
        if loads > stores { Self::vectors(loads, stores) >> (round + 1) } else { 1 << round }
    }

    /// How many of the first vectors hold cells when a round begins.
    pub const fn live(loads: usize, stores: usize, round: usize) -> usize {
        match round {
            0 => loads,
            _ => loads.next_multiple_of(2 * Self::distance(loads, stores, round - 1)),
        }
    }

    /// As [`Pass::cost`].
    pub(super) fn cost(&self, walk: &Walk) -> usize {
        let spans = self.spans();
        walk.places() * place_cost([self.stores.len(), self.loads.len()], spans)
            + walk.starts.len() * LINE_COST
    }

    /// How many bytes a store spans, and a load.
    pub fn spans(&self) -> [usize; 2] {
        self.masks.map(|mask| mask.ilog2() as usize + 1)
    }
}

const LINE_COST: usize = 50;

/// Of one store, or one load. The longer it is, the likelier to straddle two cache lines.
fn access_cost(side: usize, span: usize) -> usize {
    [12, 6][side] + ([18, 6][side] * span).div_ceil(LINE)
}

/// Of one block, given the numbers of stores and of loads, and what each spans.
fn place_cost([stores, loads]: [usize; 2], spans: [usize; 2]) -> usize {
    let early = 0..Braid::rounds(Braid::vectors(loads, stores)) - 1;
    // A round computes only the vectors that hold cells and that some store needs.
    let computed = early.map(|round| match Braid::distance(loads, stores, round) {
        distance if loads > stores => stores.next_multiple_of(distance),
        _ => Braid::live(loads, stores, round + 1),
    });
    5 * (computed.sum::<usize>() + stores)
        + stores * access_cost(0, spans[0])
        + loads * access_cost(1, spans[1])
}

/// The best braid, if it costs less than `limit`. Items are shorter than a line.
pub(super) fn plan(size: usize, axes: &[Axis], origin: [isize; 2], limit: usize) -> Option<Pass> {
    let items: usize = axes.iter().map(|axis| axis.len).product();
    let [stored, loaded] = windows(size, axes);
    // What a side costs at best. Smaller windows only cost more.
    let bound = |side, window: &Window| items / window.items * (access_cost(side, window.span) + 2);
    let loading: SmallVec<[_; 32]> = loaded.iter().map(|src| bound(1, src)).collect();
    let (mut best, mut least) = (None, limit);
    for dst in stored.iter().rev() {
        let storing = bound(0, dst);
        for (src, loading) in loaded.iter().zip(&loading).rev() {
            if storing + loading >= least {
                break;
            }
            if let Some(blocks) = Blocks::new(size, axes, [dst, src]).filter(|b| b.cost < least) {
                (least, best) = (blocks.cost, Some(blocks));
            }
        }
    }
    Some(best?.build(origin))
}

/// Those of a store and those of a load that are worth trying, from the smallest up.
fn windows(size: usize, axes: &[Axis]) -> [Vec<Window>; 2] {
    [0, 1].map(|side| {
        let mut all = Window::all(size, axes, side, LINE as u8, true);
        all.retain(|window| {
            let take = window.take(window.edge);
            let Axis { len, strides } = axes[window.edge];
            // Cells and windows are best just short of a power of two.
            let is_full = |bytes: usize, step: usize| bytes + 2 * step > bytes.next_power_of_two();
            take == len
                || Braid::COUNTS.contains(&take)
                || is_full(window.items * size, window.items / take * size)
                || is_full(window.span, strides[side].unsigned_abs())
        });
        all
    })
}
