//! Takes rows from listed positions of an axis, or assigns to them.
//!
//! The *picked* side is the array that is indexed, and a *row* is all that it has at one position.
//! The *dense* side has one row for each entry of the list.

use super::{Load, Stage, Target};
use crate::{
    engine::Operand,
    error::Result,
    layout::{Dims, Layout},
    plan::{
        Axis, Chunk, Grid, LANE, Side,
        tuning::{NEAR_CHUNK, OWN_COPY, SMALL_BATCH},
    },
    raw::kernel::{Isa, Pick, Runner},
};

#[derive(Clone, Copy)]
pub(crate) struct Picks<'a> {
    pub picked: Operand<'a>,
    pub axis: usize,
    /// One that is beyond the axis is skipped.
    pub positions: &'a [usize],
    /// Whether the picked side is written.
    pub scatters: bool,
    /// Whether positions may repeat, which makes a scatter keep to one thread so that the last wins.
    pub repeats: bool,
}

impl Picks<'_> {
    /// `dense` has the indices' axes in place of the picked one. A scatter reads its `dst`.
    pub fn run(self, dense: Target) -> Result<()> {
        let (axis, from) = (self.axis, dense.dst.layout);
        if from.is_empty() {
            return Ok(());
        } else if from.ndim() == self.picked.layout.ndim() {
            return self.run_flat(dense);
        }
        let mut flat = Dims::from_slice(self.picked.layout.shape());
        flat[axis] = self.positions.len();
        let mut all = [dense.dst].into_iter().chain(dense.factors.into_iter().flatten());
        if all.all(|operand| operand.layout.reshaped(&flat).is_ok()) {
            return dense.derived(|layout| layout.reshaped(&flat), |dense| self.run_flat(dense));
        }
        // The indices' axes have no one stride between them. Unless the first has only a few long
        // lists, which are then taken one at a time, that needs a packed copy of the rows.
        if from.nbytes() / from.shape()[axis] < OWN_COPY {
            return Stage::packed(self.picked.dtype, from.shape())?.with(from.shape(), |rows| {
                match self.scatters {
                    true => Target::from(rows)
                        .write_whole(dense.dst)
                        .and_then(|()| self.run(rows.into())),
                    false => self.run(rows.into()).and_then(|()| dense.write_whole(rows)),
                }
            });
        }
        let lists = self.positions.chunks(self.positions.len() / from.shape()[axis]);
        lists.enumerate().try_for_each(|(i, positions)| {
            let slice = |layout: &Layout| row(layout, axis, i).squeeze(Some(&[axis as isize]));
            dense.derived(slice, |dense| Self { positions, ..self }.run(dense))
        })
    }

    fn run_flat(self, dense: Target) -> Result<()> {
        let (layout, theirs, isa) = (dense.dst.layout, self.picked.layout, Isa::chosen()?);
        let (bytes, is_plain) = (layout.nbytes(), dense.takes_plainly(self.picked.dtype));
        if is_plain && bytes <= SMALL_BATCH {
            self.direct(dense.dst, &Chunk::whole(layout.shape()), false, &mut Runner::new(isa));
            return Ok(());
        }
        if let Some(layout) = &self.as_slice() {
            return self.exchange(dense, Operand { layout, ..self.picked }, |to, from| {
                to.write_whole(from)
            });
        }
        let whole = Chunk::whole(layout.shape());
        let [shared, own] = [layout, theirs].map(|other| self.items([other, theirs], &whole).0);
        let row_bytes = theirs.nbytes() / theirs.shape()[self.axis];
        let is_direct = is_plain && (shared >= LANE || (shared == own && row_bytes < OWN_COPY));
        let is_outer = || {
            theirs.axes().all(|(len, stride)| {
                len == 1 || stride.unsigned_abs() <= theirs.strides()[self.axis].unsigned_abs()
            })
        };
        let by_rows = !is_direct
            && (row_bytes >= OWN_COPY && (is_outer() || theirs.itemsize() >= OWN_COPY)
                || self.scatters && self.picked.dtype.has_holes());
        let is_direct = is_direct || (is_plain && !by_rows && shared == own);

        let picked_bytes = row_bytes.saturating_mul(self.positions.len());
        let mut load = Load::new(bytes.saturating_add(picked_bytes), picked_bytes / own)?;
        // The last of the writes to a row must be the one that stays.
        let is_ordered = self.scatters && self.repeats;
        if is_ordered {
            load.threads = 1;
        }
        let sides =
            [layout, theirs].map(|of| Side::new(of.itemsize(), layout.shape(), of.strides()));
        let room = if by_rows || (is_direct && (shared == row_bytes || !is_outer())) {
            load.direct_chunk()
        } else {
            NEAR_CHUNK
        };
        let block = layout.block_size().max(theirs.block_size());
        let widest =
            sides[0].itemsize.max(sides[1].itemsize).max(4 * block * usize::from(!is_plain));
        let grid = Grid::new([&sides[0], &sides[1]], block, room * block / widest);
        let fill = |load: Load| {
            load.share(&grid, |chunks| {
                let runner = &mut Runner::new(isa);
                let stage = || Stage::new(self.picked.dtype, &grid.lens, &sides[1].order);
                let stage = (!is_direct && !by_rows).then(stage).transpose()?;
                for chunk in chunks {
                    dense.cut(&chunk, |dense| match &stage {
                        Some(stage) => stage.with(&chunk.lens, |staged| {
                            self.stage(dense, &chunk, staged, load, runner)
                        }),
                        None if by_rows => self.by_rows(dense, &chunk, load),
                        None => {
                            self.direct(dense.dst, &chunk, load.streams(), runner);
                            Ok(())
                        }
                    })?;
                }
                Ok(())
            })
        };
        if is_ordered { fill(load) } else { load.timed([dense.dst, self.picked], fill) }
    }

    /// The picked rows as one layout, if the positions are evenly spaced.
    fn as_slice(&self) -> Option<Layout> {
        let (layout, first) = (self.picked.layout, self.positions[0]);
        let step = self.positions.get(1).map_or(1, |second| second.wrapping_sub(first));
        let is_inside = |at: usize| at < layout.shape()[self.axis];
        let is_even = self
            .positions
            .windows(2)
            .all(|two| two[1].wrapping_sub(two[0]) == step && is_inside(two[1]));
        if !is_even || !is_inside(first) || (step == 0 && self.scatters) {
            return None;
        }
        let (mut shape, mut strides) =
            (Dims::from_slice(layout.shape()), Dims::from_slice(layout.strides()));
        shape[self.axis] = self.positions.len();
        strides[self.axis] *= step as isize;
        self.picked
            .dtype
            .layout(&shape, Some(&strides), row(layout, self.axis, first).offset())
            .ok()
    }

    /// Copies between the dense side and what stands for the picked one, whichever way it goes.
    fn exchange(
        &self,
        dense: Target,
        picked: Operand,
        write: impl FnOnce(&Target<'_>, Operand) -> Result<()>,
    ) -> Result<()> {
        if self.scatters { write(&picked.into(), dense.dst) } else { write(&dense, picked) }
    }

    fn stage(
        &self,
        dense: Target,
        chunk: &Chunk,
        staged: Operand,
        load: Load,
        runner: &mut Runner,
    ) -> Result<()> {
        if self.scatters {
            Target::from(staged).write(dense.dst, Load::SMALL.pieces())?;
            self.direct(staged, chunk, load.streams(), runner);
            return Ok(());
        }
        self.direct(staged, chunk, false, runner);
        dense.write(staged, load.pieces())
    }

    /// Gives each row of the chunk a planned copy.
    fn by_rows(&self, dense: Target, chunk: &Chunk, load: Load) -> Result<()> {
        let (axis, mut one) = (self.axis, chunk.clone());
        let positions = &self.positions[chunk.starts[axis]..][..chunk.lens[axis]];
        let wanted =
            positions.iter().enumerate().filter(|&(_, &at)| at < self.picked.layout.shape()[axis]);
        for (i, &at) in wanted {
            (one.starts[axis], one.lens[axis]) = (at, 1);
            let picked =
                Operand { layout: &self.picked.layout.cut(&one.starts, &one.lens), ..self.picked };
            let write = |to: &Target<'_>, from: Operand| to.write(from, load.pieces());
            dense.derived(
                |all| Ok(row(all, axis, i)),
                |dense| self.exchange(dense, picked, write),
            )?;
        }
        Ok(())
    }

    /// The bytes that a row of `chunk` keeps in one piece in both layouts, and its other axes.
    #[inline]
    fn items(&self, layouts: [&Layout; 2], chunk: &Chunk) -> (usize, Dims<Axis>) {
        let (mut axes, block) = (Dims::<Axis>::new(), layouts[1].block_size());
        for (i, &len) in chunk.lens.iter().enumerate().rev().filter(|&(i, _)| i != self.axis) {
            let len = if block > 1 && i + 1 == chunk.lens.len() { len / block } else { len };
            axes.push(Axis { len, strides: layouts.map(|layout| layout.strides()[i]) });
        }
        axes.retain(|axis| axis.len > 1);
        let mut size = layouts[1].itemsize();
        while let Some(i) = axes.iter().position(|axis| axis.strides == [size as isize; 2]) {
            size *= axes.remove(i).len;
        }
        (size, axes)
    }

    /// Moves the chunk's items unchanged. `dense` has the chunk's shape.
    fn direct(&self, dense: Operand, chunk: &Chunk, streams: bool, runner: &mut Runner) {
        let (axis, theirs) = (self.axis, self.picked.layout);
        let mut all = chunk.clone();
        (all.starts[axis], all.lens[axis]) = (0, theirs.shape()[axis]);
        let picked = Operand { layout: &theirs.cut(&all.starts, &all.lens), ..self.picked };
        let (size, mut outer) = self.items([dense.layout, theirs], chunk);
        let longest = (0..outer.len()).max_by_key(|&i| outer[i].len);
        let rows = longest.map_or(Axis { len: 1, strides: [0; 2] }, |i| outer.remove(i));
        let strides = [dense.layout, theirs].map(|layout| layout.strides()[axis]);
        let (scatters, streams) = (self.scatters, streams && runner.caps().streams);
        let pick =
            Pick { size, axis: Axis { len: all.lens[axis], strides }, rows, scatters, streams };
        let (start, corners) = (chunk.starts[axis], [dense.cursor(), picked.cursor()]);
        let range = start..start + chunk.lens[axis];
        super::for_each_corner(&outer, corners, |ends| {
            runner.pick(pick, self.positions, range.clone(), ends)
        });
    }
}

/// Position `at` of `axis`, which keeps a length of 1.
fn row(layout: &Layout, axis: usize, at: usize) -> Layout {
    layout.narrow(axis, at..at + 1)
}
