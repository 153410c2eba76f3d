//! Plans braids: transposes of whole cache lines, for CPUs that can mask and permute any bytes.
//!
//! A load holds a *patch* of the source, and a store a patch of the destination. What the two have
//! in common is a *cell*, and all that one set of loads and stores moves is a *brick*. To split four
//! byte channels, a load takes 16 pixels, a store 64 of one channel, and a cell is 16 of one
//! channel. Below, `b2` is the cell of channel `b` in load 2. Each cell has a *slot* in its vector.
//!
//! ```text
//! vector       0             1             2             3
//! loaded       a0 b0 c0 d0   a1 b1 c1 d1   a2 b2 c2 d2   a3 b3 c3 d3
//! round 0      a0 a1 c0 c1   b0 b1 d0 d1   a2 a3 c2 c3   b2 b3 d2 d3   pairs 1 apart trade
//! round 1      a0 a1 a2 a3   b0 b1 b2 b3   c0 c1 c2 c3   d0 d1 d2 d3   pairs 2 apart trade
//! ```
//!
//! In a *round*, each vector is one permute of the bytes of its pair. Any permute costs the same, so
//! the first round also gathers the loaded bytes into slots, and the last puts them in the
//! destination's order. Loads and stores are masked to their patches, and so can skip gaps.

mod covering;
#[cfg(test)]
mod tests;

use smallvec::SmallVec;

use super::{Axis, LINE, Walk, patch::Patch, tuning::costs};
use covering::Covering;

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

    /// Up to this many loads, or stores, may span a whole line. One side may have more, of half a
    /// line each.
    pub const WHOLE: usize = 8;

    /// How many vectors trade cells.
    pub const fn vectors(loads: usize, stores: usize) -> usize {
        (if loads > stores { loads } else { stores }).next_power_of_two()
    }

    /// A single vector has one round with itself.
    pub const fn rounds(vectors: usize) -> usize {
        if vectors == 1 { 1 } else { vectors.ilog2() as usize }
    }

    /// How far apart the vectors of a round's pairs are. With more loads than stores the distance
    /// shrinks, and otherwise it grows. Either way, few of the vectors are needed in most rounds.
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

    pub(super) fn cost(&self, walk: &Walk) -> usize {
        let spans = self.spans();
        walk.places() * brick_cost([self.stores.len(), self.loads.len()], spans)
            + walk.starts.len() * costs::BRAID_TRACK
    }

    /// How many bytes a store spans, and a load.
    pub fn spans(&self) -> [usize; 2] {
        self.masks.map(|mask| mask.ilog2() as usize + 1)
    }
}

/// Of one brick, given the numbers of stores and of loads, and what each spans.
fn brick_cost([stores, loads]: [usize; 2], spans: [usize; 2]) -> usize {
    let early = 0..Braid::rounds(Braid::vectors(loads, stores)) - 1;
    // A round computes only the vectors that hold cells and that some store needs.
    let computed = early.map(|round| match Braid::distance(loads, stores, round) {
        distance if loads > stores => stores.next_multiple_of(distance),
        _ => Braid::live(loads, stores, round + 1),
    });
    costs::PERMUTE * (computed.sum::<usize>() + stores)
        + stores * costs::braid_access(0, spans[0])
        + loads * costs::braid_access(1, spans[1])
}

/// The best braid, if it costs less than `limit`. Units are shorter than a line.
pub(super) fn plan(
    size: usize,
    axes: &[Axis],
    origin: [isize; 2],
    limit: usize,
) -> Option<(Braid, Walk)> {
    let units: usize = axes.iter().map(|axis| axis.len).product();
    let [stored, loaded] = patches(size, axes);
    // The least that a side can cost with this patch. It rises as patches shrink, so the search
    // goes from the largest down, and stops once the bound is too high.
    let bound =
        |side, patch: &Patch| units / patch.units * (costs::braid_access(side, patch.span) + 2);
    let loading: SmallVec<[_; 32]> = loaded.iter().map(|src| bound(1, src)).collect();
    let (mut best, mut least) = (None, limit);
    for dst in stored.iter().rev() {
        let storing = bound(0, dst);
        for (src, loading) in loaded.iter().zip(&loading).rev() {
            if storing + loading >= least {
                break;
            }
            if let Some(covering) = Covering::new(size, axes, [dst, src]).filter(|b| b.cost < least)
            {
                (least, best) = (covering.cost, Some(covering));
            }
        }
    }
    Some(best?.build(origin))
}

/// Those of a store and those of a load that are worth trying, from the smallest up.
fn patches(size: usize, axes: &[Axis]) -> [Vec<Patch>; 2] {
    [0, 1].map(|side| {
        let mut all = Patch::all(size, axes, side, LINE as u8, true);
        all.retain(|patch| {
            let take = patch.take(patch.edge);
            let Axis { len, strides } = axes[patch.edge];
            // Slots and vectors are a power of two long, so keep the patches that nearly fill one.
            let is_full = |bytes: usize, step: usize| bytes + 2 * step > bytes.next_power_of_two();
            take == len
                || Braid::COUNTS.contains(&take)
                || is_full(patch.units * size, patch.units / take * size)
                || is_full(patch.span, strides[side].unsigned_abs())
        });
        all
    })
}
