//! One way to cover a box with a braid's bricks: the one that follows from a pair of patches.
//!
//! On each axis, a cell takes the fewer indices of the two patches, and a brick the more. The cells
//! of the destination's patch each come from a different load, and those of the source's patch each
//! go to a different store. Where cells do not divide a patch, the last overlaps the one before.

use smallvec::SmallVec;

use super::{Braid, brick_cost};
use crate::{
    layout::Dims,
    plan::{
        Axis, LINE, Offsets, Walk,
        patch::Patch,
        spread,
        tuning::{caches, costs},
    },
};

pub(super) struct Covering<'a> {
    /// The bytes in a unit.
    size: usize,
    axes: &'a [Axis],
    patches: [&'a Patch; 2],
    /// The numbers of stores and of loads, rounded up to ones that have a kernel.
    counts: [usize; 2],
    pub cost: usize,
}

impl<'a> Covering<'a> {
    /// `None` if no kernel has that many loads and stores, or a cell does not fit its slot.
    pub fn new(size: usize, axes: &'a [Axis], patches: [&'a Patch; 2]) -> Option<Self> {
        let [dst, src] = patches;
        let (mut cell_bytes, mut loads, mut stores, mut loads_in_one_set) = (size, 1, 1, 1);
        for ((stored, loaded), axis) in dst.takes().zip(src.takes()).zip(axes) {
            let both = stored.min(loaded);
            // Most axes have 1 here, and dividing is slow.
            let cells = |take: usize| if both == 1 { take } else { take.div_ceil(both) };
            (cell_bytes, loads, stores) =
                (cell_bytes * both, loads * cells(stored), stores * cells(loaded));
            if caches::shares_a_set(axis.strides[1]) {
                loads_in_one_set *= cells(stored);
            }
        }
        let rounded = |count: usize, patch: &Patch| {
            let fits = count <= Braid::WHOLE || 2 * patch.span <= LINE;
            Braid::COUNTS.into_iter().find(|&known| fits && known >= count)
        };
        let counts @ [stores, loads] = [rounded(stores, dst)?, rounded(loads, src)?];
        if loads.min(stores) > Braid::WHOLE || Braid::vectors(loads, stores) * cell_bytes > LINE {
            return None;
        }
        let brick = dst.takes().zip(src.takes()).map(|(stored, loaded)| stored.max(loaded));
        let count = |(take, axis): (usize, &Axis)| {
            if take == 1 { axis.len } else { axis.len.div_ceil(take) }
        };
        let bricks: usize = brick.zip(axes).map(count).product();
        let cost = bricks * brick_cost(counts, [dst.span, src.span]);
        let cost =
            if loads_in_one_set > caches::ways() { costs::with_conflicts(cost) } else { cost };
        Some(Self { size, axes, patches, counts, cost })
    }

    pub fn build(&self, origin: [isize; 2]) -> (Braid, Walk) {
        let &Self { axes, patches: [dst, src], .. } = self;
        let brick = |i: usize| dst.take(i).max(src.take(i));
        let count = |i: usize| axes[i].len.div_ceil(brick(i));
        // The walk's loops, innermost first. Tracks follow the destination. The next loop follows
        // the source, to use up the cache lines that a track has read only part of.
        let mut order: Dims<_> = (0..axes.len()).filter(|&i| count(i) > 1).collect();
        // A stride of zero wraps round, and so comes last.
        let src_stride = |&k: &usize| axes[order[k]].strides[1].unsigned_abs().wrapping_sub(1);
        if let Some(innermost @ 2..) = (0..order.len()).min_by_key(src_stride) {
            order[1..=innermost].rotate_right(1);
        }
        if let [first, second, ..] = order[..]
            && self.should_follow_the_source(axes[first].strides[1], axes[second].strides[0])
        {
            order.swap(0, 1);
        }
        // A very short track is mostly overhead.
        if let [first, second, ..] = order[..]
            && count(first) < count(second).min(4)
        {
            order.swap(0, 1);
        }
        let track = order.first().copied().unwrap_or(0);
        let mut walk = Walk::new(origin.into(), axes[track], brick(track), &[]);
        order.iter().skip(1).for_each(|&i| walk.repeat(axes[i], brick(i)));
        (self.braid(), walk)
    }

    /// Whether tracks should run along the source, striding through the destination by `dst_stride`,
    /// rather than along the destination, striding through the source by `src_stride`. The strided side
    /// must keep its partly used lines cached until the next track, so pick the side that can.
    fn should_follow_the_source(&self, src_stride: isize, dst_stride: isize) -> bool {
        let [stores_halves, loads_halves] = self.counts.map(|count| count > Braid::WHOLE);
        let dst_stays = caches::capacity(dst_stride) >= caches::capacity(2 * LINE as isize);
        if caches::shares_a_set(src_stride) {
            dst_stays || !(stores_halves || caches::shares_a_set(dst_stride))
        } else {
            dst_stays && loads_halves
        }
    }

    fn braid(&self) -> Braid {
        let &Self { size, axes, patches: [dst, src], counts: [stores, loads], .. } = self;
        let (all, cell) = (0..axes.len(), |i: usize| dst.take(i).min(src.take(i)));
        // Where each byte of a cell lies, from the cell's first.
        let within = all.clone().map(|i| (cell(i), axes[i].strides.into()));
        let bytes: SmallVec<[_; LINE]> =
            spread(Offsets::default(), [(size, [1, 1].into())].into_iter().chain(within));
        // Where each cell of a patch lies. Those that round the count up repeat the first.
        let [in_store, in_load] = [(dst, loads), (src, stores)].map(|(patch, count)| {
            let mut cells = Walk::over(Offsets::default(), &[]);
            all.clone().for_each(|i| cells.repeat(Axis { len: patch.take(i), ..axes[i] }, cell(i)));
            cells.starts.resize(count, Offsets::default());
            cells.starts
        });
        // A load starts at its patch's lowest byte.
        let lowest = |all: &[Offsets]| all.iter().map(|at| at.src).min().unwrap_or(0);
        let start = lowest(&bytes) + lowest(&in_load);

        // The loaded byte that each byte of the slots takes, and the slots' byte that each stored
        // byte takes.
        let vectors = Braid::vectors(loads, stores);
        let (slot_bytes, mut into_slots, mut out_of_slots) = (LINE / vectors, [0; LINE], [0; LINE]);
        let (mut written, mut read) = (0, 0);
        for (i, byte) in bytes.iter().enumerate() {
            for (slot, cell) in in_load.iter().enumerate() {
                into_slots[slot * slot_bytes + i] = (cell.src + byte.src - start) as u8;
                read |= 1 << (cell.src + byte.src - start);
            }
            for (slot, cell) in in_store.iter().enumerate() {
                out_of_slots[(cell.dst + byte.dst) as usize] = slot * slot_bytes + i;
                written |= 1 << (cell.dst + byte.dst);
            }
        }
        // A round swaps one bit of a cell's slot with the same bit of its vector's number. Indices
        // from `LINE` up name the second vector of the pair.
        let round = |round: usize| {
            let bit = slot_bytes * Braid::distance(loads, stores, round) % LINE;
            let from = |i: usize| if i & bit == 0 { i } else { i - bit + LINE };
            [0, bit].map(|own| std::array::from_fn(|i| (from(i) + own) as u8))
        };
        let mut rounds: Vec<[[u8; LINE]; 2]> = (0..Braid::rounds(vectors)).map(round).collect();
        for index in rounds[0].as_flattened_mut() {
            *index = *index & LINE as u8 | into_slots[usize::from(*index) % LINE];
        }
        for indices in rounds.last_mut().into_iter().flatten() {
            *indices = out_of_slots.map(|at| indices[at]);
        }
        Braid {
            loads: in_store.iter().map(|cell| cell.src + start).collect(),
            stores: in_load.iter().map(|cell| cell.dst).collect(),
            masks: [written, read],
            rounds,
        }
    }
}
