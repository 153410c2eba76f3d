//! Takes rows from listed positions of an axis, or assigns to them.
//!
//! The *picked* side is the array that is indexed, and a *row* is all that it has at one position.
//! The *dense* side has one row for each entry of the list.

use crate::{
    engine::{
        self, Operand, Remember, Target,
        driver::{Chunks, Needs, Path, Producer, Task, Threads, drive},
    },
    error::Result,
    layout::{Dims, Layout},
    plan::{
        Axis, Caching, Chunk, LANE, Side,
        tuning::{DIRECT_CHUNK, NEAR_CHUNK, OWN_COPY, SMALL_BATCH},
    },
    raw::{Region, kernel::Pick},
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

/// How the rows of a chunk are moved.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// Unchanged, by the pick kernel.
    Units,
    /// Likewise, between the picked side and scratch.
    Scratch,
    /// Each by a planned copy of its own.
    Rows,
}

/// Its target is the dense side, which a scatter reads.
struct Picking<'a>(Picks<'a>, Way);

impl Producer for Picking<'_> {
    fn can_write(&self, _: &Target) -> bool {
        self.1 != Way::Scratch
    }

    fn needs<'a>(&'a self, dense: &Target<'a>) -> Needs<'a> {
        let (&Self(picks, way), layout) = (self, dense.dst.layout);
        let (sample, [shared, own]) = (picks.picked, picks.runs(layout));
        let source = Side { shape: layout.shape().into(), ..Side::of(sample.layout) };
        let block = layout.block_size().max(sample.layout.block_size());
        let cast = if dense.takes_plainly(sample.dtype) { 0 } else { 4 * block };
        let widest = layout.itemsize().max(source.itemsize).max(cast);
        let (room, path) = match way {
            Way::Scratch => (NEAR_CHUNK, Path::Scratch(sample.dtype, source.order.clone())),
            // The kernel goes through the list once for each piece of a row.
            Way::Units if shared < picks.row_bytes() && picks.is_outermost() => {
                (NEAR_CHUNK, Path::Direct)
            }
            _ => (DIRECT_CHUNK, Path::Direct),
        };
        let read = picks.row_bytes().saturating_mul(picks.positions.len());
        let chunks = Chunks::Grown { source, block, widest, room };
        Needs { sample, chunks, read, pieces: read / own, path }
    }

    #[inline]
    fn write(&self, task: &mut Task, dense: Target) -> Result<()> {
        if self.1 == Way::Rows {
            return self.0.by_rows(dense, task);
        }
        self.0.direct(dense.dst, task);
        Ok(())
    }

    fn write_through(&self, task: &mut Task, scratch: Operand, dense: Target) -> Result<()> {
        if self.0.scatters {
            Target::from(scratch).write(dense.dst, Remember::Piece(Caching::OnDemand))?;
            return self.write(task, scratch.into());
        }
        self.0.direct(scratch, &mut task.on_demand());
        dense.write(scratch, Remember::Piece(task.caching))
    }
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
            let (dtype, layout) =
                (self.picked.dtype, &self.picked.dtype.layout(from.shape(), None, 0)?);
            let region = Region::zeroed(layout.nbytes())?;
            let rows = Operand::new(region.span(), layout, dtype);
            return match self.scatters {
                true => engine::copy(rows, dense.dst).and_then(|()| self.run(rows.into())),
                false => self.run(rows.into()).and_then(|()| dense.write_whole(rows)),
            };
        }
        let lists = self.positions.chunks(self.positions.len() / from.shape()[axis]);
        lists.enumerate().try_for_each(|(i, positions)| {
            let slice = |layout: &Layout| row(layout, axis, i).squeeze(Some(&[axis as isize]));
            dense.derived(slice, |dense| Self { positions, ..self }.run(dense))
        })
    }

    fn run_flat(self, dense: Target) -> Result<()> {
        // Of the writes to one row, the last must be the one that stays.
        let is_ordered = self.scatters && self.repeats;
        let threads = if is_ordered { Threads::One(Caching::OnDemand) } else { Threads::Any };
        if dense.dst.layout.nbytes() <= SMALL_BATCH && dense.takes_bytes_of(self.picked) {
            return drive(&Picking(self, Way::Units), dense, threads);
        }
        match &self.as_slice() {
            Some(layout) => {
                self.exchange(dense, Operand { layout, ..self.picked }, Remember::WhenRepaid)
            }
            None => drive(&Picking(self, self.way(&dense)), dense, threads),
        }
    }

    fn way(&self, dense: &Target) -> Way {
        let (theirs, [shared, own]) = (self.picked.layout, self.runs(dense.dst.layout));
        let is_plain = dense.takes_plainly(self.picked.dtype);
        let is_long = self.row_bytes() >= OWN_COPY;
        if self.picked.encoding.is_some() {
            Way::Rows
        } else if is_plain && (shared >= LANE || (shared == own && !is_long)) {
            Way::Units
        } else if is_long && (self.is_outermost() || theirs.itemsize() >= OWN_COPY)
            || self.scatters && self.picked.dtype.has_holes()
        {
            Way::Rows
        } else if is_plain && shared == own {
            Way::Units
        } else {
            Way::Scratch
        }
    }

    /// The bytes that a row has in one piece on both sides, and on the picked side alone.
    fn runs(&self, dense: &Layout) -> [usize; 2] {
        let (theirs, whole) = (self.picked.layout, Chunk::whole(dense.shape()));
        [dense, theirs].map(|other| self.units([other, theirs], &whole).0)
    }

    fn row_bytes(&self) -> usize {
        self.picked.layout.nbytes() / self.picked.layout.shape()[self.axis]
    }

    /// Whether the picked side's rows lie apart, and do not interleave.
    fn is_outermost(&self) -> bool {
        let (theirs, step) = (self.picked.layout, self.picked.layout.strides()[self.axis]);
        theirs.axes().all(|(len, stride)| len == 1 || stride.unsigned_abs() <= step.unsigned_abs())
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
    fn exchange(&self, dense: Target, picked: Operand, remember: Remember) -> Result<()> {
        match self.scatters {
            true => Target::from(picked).write(dense.dst, remember),
            false => dense.write(picked, remember),
        }
    }

    /// Gives each row of the chunk a planned copy.
    fn by_rows(&self, dense: Target, &Task { chunk, caching, .. }: &Task) -> Result<()> {
        let (axis, mut one) = (self.axis, chunk.clone());
        let positions = &self.positions[chunk.starts[axis]..][..chunk.lens[axis]];
        let wanted =
            positions.iter().enumerate().filter(|&(_, &at)| at < self.picked.layout.shape()[axis]);
        for (i, &at) in wanted {
            (one.starts[axis], one.lens[axis]) = (at, 1);
            let picked =
                Operand { layout: &self.picked.layout.cut(&one.starts, &one.lens), ..self.picked };
            dense.derived(
                |all| Ok(row(all, axis, i)),
                |dense| self.exchange(dense, picked, Remember::Piece(caching)),
            )?;
        }
        Ok(())
    }

    /// The bytes that a row of `chunk` keeps in one piece in both layouts, and its other axes.
    #[inline]
    fn units(&self, layouts: [&Layout; 2], chunk: &Chunk) -> (usize, Dims<Axis>) {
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

    /// Moves the chunk's units unchanged. `dense` has the chunk's shape.
    fn direct(&self, dense: Operand, task: &mut Task) {
        let (axis, theirs, chunk) = (self.axis, self.picked.layout, task.chunk);
        let mut all = chunk.clone();
        (all.starts[axis], all.lens[axis]) = (0, theirs.shape()[axis]);
        let picked = Operand { layout: &theirs.cut(&all.starts, &all.lens), ..self.picked };
        let (size, mut outer) = self.units([dense.layout, theirs], chunk);
        let longest = (0..outer.len()).max_by_key(|&i| outer[i].len);
        let rows = longest.map_or(Axis { len: 1, strides: [0; 2] }, |i| outer.remove(i));
        let strides = [dense.layout, theirs].map(|layout| layout.strides()[axis]);
        let (scatters, non_temporal) = (self.scatters, task.is_non_temporal());
        let pick = Pick {
            size,
            axis: Axis { len: all.lens[axis], strides },
            rows,
            scatters,
            non_temporal,
        };
        let (start, corners) = (chunk.starts[axis], [dense.cursor(), picked.cursor()]);
        let range = start..start + chunk.lens[axis];
        super::for_each_corner(&outer, corners, |ends| {
            task.runner.pick(pick, self.positions, range.clone(), ends)
        });
    }
}

/// Position `at` of `axis`, which keeps a length of 1.
fn row(layout: &Layout, axis: usize, at: usize) -> Layout {
    layout.narrow(axis, at..at + 1)
}
