//! The ways to cover a box with blocks that a weave can move.

use smallvec::SmallVec;

use super::{Rim, Round, Weave};
use crate::{
    layout::Dims,
    plan::{Axes, Axis, Caps, Kernel, LANE, Offsets, Pass, Shuffle, Walk, spread, window::Window},
};

/// A block is the smallest box that holds a window of each side. What the two have in common is a
/// cell; the rest of the destination's picks a load, and the rest of the source's a store.
pub(super) struct Blocks<'a> {
    size: usize,
    axes: &'a [Axis],
    windows: [&'a Window; 2],
    /// Its shuffles are a guess.
    round: Round,
    /// An axis, and how many of its last indices are left out, so that the lanes' spare bytes stay
    /// inside the box.
    rim: (usize, usize),
    /// The axis that the walk goes along.
    line: usize,
    pub cost: usize,
}

impl<'a> Blocks<'a> {
    /// Those whose stores are at least half full.
    pub fn all(
        size: usize,
        axes: &'a [Axis],
        [stored, loaded]: &'a [Vec<Window>; 2],
        caps: Caps,
    ) -> impl Iterator<Item = Self> {
        let stored = stored.iter().filter(|dst| 2 * dst.span >= LANE);
        let pairs = stored.flat_map(move |dst| loaded.iter().map(move |src| [dst, src]));
        pairs.filter_map(move |windows| Self::new(size, axes, windows, caps))
    }

    fn new(size: usize, axes: &'a [Axis], windows: [&'a Window; 2], caps: Caps) -> Option<Self> {
        let [dst, src] = windows;
        let (mut cell, mut loads, mut stores) = (size, 1_usize, 1_usize);
        for (stored, loaded) in dst.takes().zip(src.takes()) {
            let both = stored.min(loaded);
            if both > 1 && stored.max(loaded) % both != 0 {
                return None;
            }
            let [stored, loaded] = [stored, loaded].map(|n| if both > 1 { n / both } else { n });
            (cell, loads, stores) = (cell * both, loads * stored, stores * loaded);
        }
        let cells = Some(loads.max(stores).next_power_of_two()).filter(|n| n * cell <= LANE)?;
        let take = |i: usize| dst.take(i).max(src.take(i));
        let first_cut = (0..axes.len()).find(|&i| take(i) < axes[i].len)?;

        // Junk is overwritten as long as blocks follow each other up a gapless run.
        let (junk, spare) = (LANE - dst.span, LANE - src.span);
        let mut run = size;
        let ascends = |&i: &usize| {
            let gapless = axes[i].strides[0] == run as isize;
            run *= axes[i].len;
            junk == 0 || (gapless && (i <= first_cut || take(i) == 1))
        };
        let rims = (0..axes.len()).take_while(ascends).filter_map(|i| {
            let [there, here] = axes[i].strides.map(isize::unsigned_abs);
            let depth = junk.div_ceil(there).max(spare.div_ceil(here.max(1)));
            ((here > 0 || spare == 0) && depth + take(i) <= axes[i].len).then_some((i, depth))
        });
        let items: usize = axes.iter().map(|axis| axis.len).product();
        let left_out = |&(i, depth): &(usize, usize)| items / axes[i].len * depth;
        let rim = rims.min_by_key(left_out)?;

        let inside = |i: usize| axes[i].len - if i == rim.0 { rim.1 } else { 0 };
        let counts: Dims<_> = (0..axes.len()).map(|i| inside(i).div_ceil(take(i))).collect();
        let places: usize = counts.iter().product();
        let shuffles = [stores < cells && cell > size, loads < cells && cell > size];
        let round = Round { lanes: caps.lanes, cells, stores, leaves_junk: junk > 0, shuffles };
        let cost = |i: usize| {
            let step = Offsets::from(axes[i].strides).times(take(i));
            places / counts[i] * round.cost(counts[i], step)
        };
        // Following the destination is kinder to the cache, unless the lines are short.
        let longest =
            (if junk == 0 { 0 } else { rim.0 + 1 }..axes.len()).max_by_key(|&i| counts[i]);
        let line = longest.filter(|&i| 5 * cost(i) < 4 * cost(first_cut)).unwrap_or(first_cut);
        let cost = cost(line) + 15 * left_out(&rim);
        Some(Self { size, axes, windows, round, rim, line, cost })
    }

    pub fn build(&self, origin: [isize; 2]) -> (Pass, Option<Rim>) {
        let &Self { size, axes, windows: [dst, src], rim: (rim, depth), line, .. } = self;
        let (mut inside, mut rest) = (Axes::from_slice(axes), Axes::from_slice(axes));
        (inside[rim].len, rest[rim].len) = (axes[rim].len - depth, depth);
        let take = |i: usize| dst.take(i).max(src.take(i));
        let mut walk = Walk::new(origin.into(), inside[line], take(line), &[]);
        (0..axes.len()).filter(|&i| i != line).for_each(|i| walk.repeat(inside[i], take(i)));

        rest.push(Axis { len: size, strides: [1, 1] });
        let start = Offsets::from(origin) + Offsets::from(axes[rim].strides).times(inside[rim].len);
        let pass = Pass { kernel: Kernel::Weave(self.weave().into()), walk };
        (pass, (depth > 0).then_some((rest, [start.dst, start.src])))
    }

    fn weave(&self) -> Weave {
        let &Self { size, axes, windows: [dst, src], round, rim: (rim, _), .. } = self;
        let (all, step) = (0..axes.len(), |i: usize| Offsets::from(axes[i].strides));
        let both = |i: usize| dst.take(i).min(src.take(i));
        // The bytes of a cell, and the cells of each window.
        let within =
            [(size, [1, 1].into())].into_iter().chain(all.clone().map(|i| (both(i), step(i))));
        let bytes: SmallVec<[_; LANE]> = spread(Offsets::default(), within);
        let [columns, rows] = [dst, src].map(|window| -> SmallVec<[_; LANE]> {
            let steps = all.clone().map(|i| (window.take(i) / both(i), step(i).times(both(i))));
            spread(Offsets::default(), steps)
        });
        let lowest = |cells: &[Offsets]| cells.iter().map(|at| at.src).min().unwrap_or(0);
        // A load's spare bytes lie towards the rim.
        let spare = if axes[rim].strides[1] < 0 { LANE - src.span } else { 0 };
        let start = lowest(&bytes) + lowest(&rows) - spare as isize;
        let mut masks = [[Shuffle::NOTHING; LANE]; 2];
        for (i, byte) in bytes.iter().enumerate() {
            let sorted = |cell: usize| cell * LANE / round.cells + i;
            for (cell, row) in rows.iter().enumerate() {
                masks[0][sorted(cell)] = (row.src + byte.src - start) as u8;
            }
            for (cell, column) in columns.iter().enumerate() {
                masks[1][(column.dst + byte.dst) as usize] = sorted(cell) as u8;
            }
        }
        let moves = |mask: [u8; LANE]| {
            (0..).zip(mask).any(|(to, from)| from != to && from != Shuffle::NOTHING)
        };
        Weave {
            round: Round { shuffles: masks.map(moves), ..round },
            loads: columns.iter().map(|column| column.src + start).collect(),
            stores: rows.iter().map(|row| row.dst).collect(),
            masks,
        }
    }
}
