//! One way to cover a box with blocks that a braid can move.

use smallvec::SmallVec;

use super::{Braid, place_cost};
use crate::{
    layout::Dims,
    plan::{Axis, Kernel, LINE, Offsets, Pass, Walk, cache, spread, window::Window},
};

/// A block is the smallest box that holds a window of each side. What the two have in common is a
/// cell; the rest of the destination's picks a load, and the rest of the source's a store.
pub(super) struct Blocks<'a> {
    size: usize,
    axes: &'a [Axis],
    windows: [&'a Window; 2],
    /// Of stores and of loads.
    counts: [usize; 2],
    pub cost: usize,
}

impl<'a> Blocks<'a> {
    pub fn new(size: usize, axes: &'a [Axis], windows: [&'a Window; 2]) -> Option<Self> {
        let [dst, src] = windows;
        let (mut cell, mut loads, mut stores, mut in_one_set) = (size, 1, 1, 1);
        for ((stored, loaded), axis) in dst.takes().zip(src.takes()).zip(axes) {
            let both = stored.min(loaded);
            let cells = |take: usize| if both == 1 { take } else { take.div_ceil(both) };
            (cell, loads, stores) = (cell * both, loads * cells(stored), stores * cells(loaded));
            if cache::shares_a_set(axis.strides[1]) {
                in_one_set *= cells(stored);
            }
        }
        let rounded = |count: usize, window: &Window| {
            let fits = count <= Braid::WHOLE || 2 * window.span <= LINE;
            Braid::COUNTS.into_iter().find(|&known| fits && known >= count)
        };
        let counts @ [stores, loads] = [rounded(stores, dst)?, rounded(loads, src)?];
        if loads.min(stores) > Braid::WHOLE || Braid::vectors(loads, stores) * cell > LINE {
            return None;
        }
        let takes = dst.takes().zip(src.takes()).map(|(stored, loaded)| stored.max(loaded));
        let count = |(take, axis): (usize, &Axis)| {
            if take == 1 { axis.len } else { axis.len.div_ceil(take) }
        };
        let places: usize = takes.zip(axes).map(count).product();
        let mut cost = places * place_cost(counts, [dst.span, src.span]);
        // Such loads evict each other's lines, half used.
        if in_one_set > cache::WAYS {
            cost += cost / 4;
        }
        Some(Self { size, axes, windows, counts, cost })
    }

    pub fn build(&self, origin: [isize; 2]) -> Pass {
        let &Self { axes, windows: [dst, src], .. } = self;
        let take = |i: usize| dst.take(i).max(src.take(i));
        let count = |i: usize| axes[i].len.div_ceil(take(i));
        // The walk follows the destination, and then the source, whose lines it has half used.
        let mut order: Dims<_> = (0..axes.len()).filter(|&i| count(i) > 1).collect();
        let hop = |&k: &usize| axes[order[k]].strides[1].unsigned_abs().wrapping_sub(1);
        if let Some(innermost @ 2..) = (0..order.len()).min_by_key(hop) {
            order[1..=innermost].rotate_right(1);
        }
        if let [first, second, ..] = order[..]
            && self.follows_the_source(axes[first].strides[1], axes[second].strides[0])
        {
            order.swap(0, 1);
        }
        // A very short line is mostly overhead.
        if let [first, second, ..] = order[..]
            && count(first) < count(second).min(4)
        {
            order.swap(0, 1);
        }
        let line = order.first().copied().unwrap_or(0);
        let mut walk = Walk::new(origin.into(), axes[line], take(line), &[]);
        order.iter().skip(1).for_each(|&i| walk.repeat(axes[i], take(i)));
        Pass { kernel: Kernel::Braid(self.braid().into()), walk }
    }

    /// Whether the source's lines, `columns` apart, would be evicted half used if the walk followed
    /// the destination, and the destination's, `rows` apart, fare better the other way.
    fn follows_the_source(&self, columns: isize, rows: isize) -> bool {
        let [halves_rows, halves_columns] = self.counts.map(|count| count > Braid::WHOLE);
        let rows_spread = cache::capacity(rows) >= cache::capacity(2 * LINE as isize);
        if cache::shares_a_set(columns) {
            rows_spread || !(halves_rows || cache::shares_a_set(rows))
        } else {
            rows_spread && halves_columns
        }
    }

    fn braid(&self) -> Braid {
        let &Self { size, axes, windows: [dst, src], counts: [stores, loads], .. } = self;
        let (all, both) = (0..axes.len(), |i: usize| dst.take(i).min(src.take(i)));
        // The bytes of a cell, and the cells of each window. Spare cells repeat the first.
        let within = all.clone().map(|i| (both(i), axes[i].strides.into()));
        let bytes: SmallVec<[_; LINE]> =
            spread(Offsets::default(), [(size, [1, 1].into())].into_iter().chain(within));
        let [columns, rows] = [(dst, loads), (src, stores)].map(|(window, count)| {
            let mut cells = Walk::over(Offsets::default(), &[]);
            all.clone()
                .for_each(|i| cells.repeat(Axis { len: window.take(i), ..axes[i] }, both(i)));
            cells.starts.resize(count, Offsets::default());
            cells.starts
        });
        let lowest = |cells: &[Offsets]| cells.iter().map(|at| at.src).min().unwrap_or(0);
        let start = lowest(&bytes) + lowest(&rows);

        // Between the rounds, each cell has a slot of its own.
        let vectors = Braid::vectors(loads, stores);
        let (slot, mut sort, mut unsort) = (LINE / vectors, [0; LINE], [0; LINE]);
        let (mut written, mut read) = (0, 0);
        for (i, byte) in bytes.iter().enumerate() {
            for (cell, row) in rows.iter().enumerate() {
                sort[cell * slot + i] = (row.src + byte.src - start) as u8;
                read |= 1 << (row.src + byte.src - start);
            }
            for (cell, column) in columns.iter().enumerate() {
                unsort[(column.dst + byte.dst) as usize] = cell * slot + i;
                written |= 1 << (column.dst + byte.dst);
            }
        }
        // A round swaps one bit of a cell's slot with the same bit of its vector's number.
        let round = |round: usize| {
            let bit = slot * Braid::distance(loads, stores, round) % LINE;
            let from = |i: usize| if i & bit == 0 { i } else { i - bit + LINE };
            [0, bit].map(|own| std::array::from_fn(|i| (from(i) + own) as u8))
        };
        let mut rounds: Vec<[[u8; LINE]; 2]> = (0..Braid::rounds(vectors)).map(round).collect();
        // The first also sorts the loads' bytes into slots, and the last puts the stores' in order.
        for index in rounds[0].as_flattened_mut() {
            *index = *index & LINE as u8 | sort[usize::from(*index) % LINE];
        }
        for indices in rounds.last_mut().into_iter().flatten() {
            *indices = unsort.map(|at| indices[at]);
        }
        Braid {
            loads: columns.iter().map(|column| column.src + start).collect(),
            stores: rows.iter().map(|row| row.dst).collect(),
            masks: [written, read],
            rounds,
        }
    }
}
