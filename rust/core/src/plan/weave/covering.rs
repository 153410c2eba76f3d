//! One way to cover a box with a weave's bricks: the one that follows from a pair of patches.
//!
//! On each axis, a cell takes the fewer indices of the two patches, and a brick the more. The cells
//! of the destination's patch each come from a different load, and those of the source's patch each
//! go to a different store.

use smallvec::SmallVec;

use super::{Form, Leftover, Weave};
use crate::{
    layout::Dims,
    plan::{Axes, Axis, Caps, LANE, Offsets, Shuffle, Walk, patch::Patch, spread, tuning::costs},
};

pub(super) struct Covering<'a> {
    /// The bytes in a unit.
    size: usize,
    axes: &'a [Axis],
    patches: [&'a Patch; 2],
    /// Used only to estimate the cost. Which shuffles are really needed is known once `weave` has
    /// built the masks.
    form: Form,
    margin: Margin,
    /// The axis of the walk's tracks.
    track: usize,
    pub cost: usize,
}

/// The last `depth` indices of `axis` are left over, so that junk and spare bytes land in them.
#[derive(Clone, Copy)]
struct Margin {
    axis: usize,
    depth: usize,
}

impl<'a> Covering<'a> {
    /// Those whose stores are at least half full.
    pub fn all(
        size: usize,
        axes: &'a [Axis],
        [stored, loaded]: &'a [Vec<Patch>; 2],
        caps: Caps,
    ) -> impl Iterator<Item = Self> {
        let stored = stored.iter().filter(|dst| 2 * dst.span >= LANE);
        let pairs = stored.flat_map(move |dst| loaded.iter().map(move |src| [dst, src]));
        pairs.filter_map(move |patches| Self::new(size, axes, patches, caps))
    }

    /// `None` unless cells divide both patches evenly, a lane holds one for each load and store,
    /// and some axis has room for a margin.
    fn new(size: usize, axes: &'a [Axis], patches: [&'a Patch; 2], caps: Caps) -> Option<Self> {
        let [dst, src] = patches;
        let (mut cell_bytes, mut loads, mut stores) = (size, 1_usize, 1_usize);
        for (stored, loaded) in dst.takes().zip(src.takes()) {
            let both = stored.min(loaded);
            // Most axes have 1 here, and dividing is slow.
            if both > 1 && stored.max(loaded) % both != 0 {
                return None;
            }
            let [stored, loaded] = [stored, loaded].map(|n| if both > 1 { n / both } else { n });
            (cell_bytes, loads, stores) = (cell_bytes * both, loads * stored, stores * loaded);
        }
        let cells =
            Some(loads.max(stores).next_power_of_two()).filter(|n| n * cell_bytes <= LANE)?;
        let brick = |i: usize| dst.take(i).max(src.take(i));
        // The destination's innermost axis that needs more than one brick.
        let first_cut = (0..axes.len()).find(|&i| brick(i) < axes[i].len)?;

        // Junk is safe along the axes on which bricks follow each other up one gapless run of the
        // destination: a later store, or the leftover, overwrites it. The margin must be on one.
        let (junk, spare) = (LANE - dst.span, LANE - src.span);
        let mut run = size;
        let takes_junk = |&i: &usize| {
            let gapless = axes[i].strides[0] == run as isize;
            run *= axes[i].len;
            junk == 0 || (gapless && (i <= first_cut || brick(i) == 1))
        };
        let margins = (0..axes.len()).take_while(takes_junk).filter_map(|axis| {
            let [dst_stride, src_stride] = axes[axis].strides.map(isize::unsigned_abs);
            let depth = junk.div_ceil(dst_stride).max(spare.div_ceil(src_stride.max(1)));
            let fits = (src_stride > 0 || spare == 0) && depth + brick(axis) <= axes[axis].len;
            fits.then_some(Margin { axis, depth })
        });
        let units: usize = axes.iter().map(|axis| axis.len).product();
        let left_over = |margin: &Margin| units / axes[margin.axis].len * margin.depth;
        let margin = margins.min_by_key(left_over)?;

        let covered = |i: usize| axes[i].len - if i == margin.axis { margin.depth } else { 0 };
        let counts: Dims<_> = (0..axes.len()).map(|i| covered(i).div_ceil(brick(i))).collect();
        let bricks: usize = counts.iter().product();
        // A guess: cells of several units that do not fill their lane have to be moved apart.
        let shuffles = [stores, loads].map(|count| count < cells && cell_bytes > size);
        let form = Form { lanes: caps.lanes, cells, stores, leaves_junk: junk > 0, shuffles };
        let cost_along = |i: usize| {
            let step = Offsets::from(axes[i].strides).times(brick(i));
            bricks / counts[i] * form.cost(counts[i], step)
        };
        // Tracks that follow the destination are kinder to the cache, unless they are short. With
        // junk, only an axis beyond the margin's can be walked out of turn.
        let others = if junk == 0 { 0 } else { margin.axis + 1 }..axes.len();
        let longest = others.max_by_key(|&i| counts[i]);
        let is_better = |&i: &usize| costs::is_clearly_less(cost_along(i), cost_along(first_cut));
        let track = longest.filter(is_better).unwrap_or(first_cut);
        let cost = cost_along(track) + costs::LEFTOVER_UNIT * left_over(&margin);
        Some(Self { size, axes, patches, form, margin, track, cost })
    }

    pub fn build(&self, origin: [isize; 2]) -> ((Weave, Walk), Option<Leftover>) {
        let &Self {
            size, axes, patches: [dst, src], margin: Margin { axis, depth }, track, ..
        } = self;
        let (mut covered, mut leftover) = (Axes::from_slice(axes), Axes::from_slice(axes));
        (covered[axis].len, leftover[axis].len) = (axes[axis].len - depth, depth);
        let brick = |i: usize| dst.take(i).max(src.take(i));
        let mut walk = Walk::new(origin.into(), covered[track], brick(track), &[]);
        (0..axes.len()).filter(|&i| i != track).for_each(|i| walk.repeat(covered[i], brick(i)));

        leftover.push(Axis { len: size, strides: [1, 1] });
        let start =
            Offsets::from(origin) + Offsets::from(axes[axis].strides).times(covered[axis].len);
        ((self.weave(), walk), (depth > 0).then_some((leftover, [start.dst, start.src])))
    }

    fn weave(&self) -> Weave {
        let &Self { size, axes, patches: [dst, src], form, margin, .. } = self;
        let (all, step) = (0..axes.len(), |i: usize| Offsets::from(axes[i].strides));
        let cell = |i: usize| dst.take(i).min(src.take(i));
        // Where each byte of a cell lies, from the cell's first.
        let within =
            [(size, [1, 1].into())].into_iter().chain(all.clone().map(|i| (cell(i), step(i))));
        let bytes: SmallVec<[_; LANE]> = spread(Offsets::default(), within);
        // Where each cell of a patch lies, from the patch's first.
        let [in_store, in_load] = [dst, src].map(|patch| -> SmallVec<[_; LANE]> {
            let steps = all.clone().map(|i| (patch.take(i) / cell(i), step(i).times(cell(i))));
            spread(Offsets::default(), steps)
        });
        // A load starts at its patch's lowest byte, or lower if the margin lies that way.
        let lowest = |all: &[Offsets]| all.iter().map(|at| at.src).min().unwrap_or(0);
        let spare_below = if axes[margin.axis].strides[1] < 0 { LANE - src.span } else { 0 };
        let start = lowest(&bytes) + lowest(&in_load) - spare_below as isize;

        let mut masks = [[Shuffle::NOTHING; LANE]; 2];
        for (i, byte) in bytes.iter().enumerate() {
            // Where byte `i` of cell `number` is in its lane during the transpose.
            let slot = |number: usize| number * LANE / form.cells + i;
            for (number, cell) in in_load.iter().enumerate() {
                masks[0][slot(number)] = (cell.src + byte.src - start) as u8;
            }
            for (number, cell) in in_store.iter().enumerate() {
                masks[1][(cell.dst + byte.dst) as usize] = slot(number) as u8;
            }
        }
        let moves = |mask: [u8; LANE]| {
            (0..).zip(mask).any(|(to, from)| from != to && from != Shuffle::NOTHING)
        };
        Weave {
            form: Form { shuffles: masks.map(moves), ..form },
            loads: in_store.iter().map(|cell| cell.src + start).collect(),
            stores: in_load.iter().map(|cell| cell.dst).collect(),
            masks,
        }
    }
}
