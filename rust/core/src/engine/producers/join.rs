//! Lays sources end to end along an axis, and pads those that are short on the others.
//!
//! A source's *slot* is its range of the joined axis, and all of the other axes. A *piece* is the
//! part of a source that falls in one chunk.

use std::ops::Range;

use smallvec::SmallVec;

use crate::{
    dtype::DType,
    engine::{
        Operand, Remember, Target,
        driver::{Chunks, Needs, Path, Producer, Task, Threads, drive},
    },
    error::Result,
    layout::Layout,
    plan::{
        self, Axis, Caching, Chunk, Effort, Kernel, LANE, Seams, Side,
        tuning::{DIRECT_CHUNK, INTERLEAVED, JOINED_RUN, NEAR_CHUNK, OWN_COPY},
    },
    raw::{
        Span,
        kernel::{Background, Measured},
    },
};

/// The sources of a join. Those that lie alike have the very same layout.
pub(crate) trait Members: Sync {
    fn get(&self, number: usize) -> Operand<'_>;
}

pub(crate) struct Join<'a, M> {
    pub members: &'a M,
    pub axis: usize,
    /// Where each source starts on that axis, and then where the last ends.
    pub edges: &'a [usize],
    /// The sources' type, if they have only one, as they must if it is a block type.
    pub dtype: Option<&'a DType>,
    /// One item of the output's type, if any source does not fill its slot.
    pub padding: Option<Operand<'a>>,
    /// The output's shape, if a short source ends its slot, with the padding before it.
    pub pads_left_in: Option<&'a [usize]>,
}

/// One visit to the slots of a chunk.
struct Visit<'a, M> {
    join: &'a Join<'a, M>,
    /// It has the chunk's shape.
    target: Target<'a>,
    chunk: &'a Chunk,
    /// What is written of each slot.
    pieces: bool,
    padding: Option<Operand<'a>>,
}

/// A plain piece and its padding, planned once for all the neighbours that lie alike.
#[derive(Default)]
struct Passes {
    /// Each with whether it reads the padding.
    list: SmallVec<[(Measured, bool); 2]>,
    /// The piece's first byte in its source, if it starts with the source on the joined axis.
    origin: isize,
}

/// A piece that needs no plan: `bytes` from `origin` in its source, and padding in the rest of `slot`.
#[derive(Clone, Copy)]
struct Run {
    origin: isize,
    bytes: usize,
    slot: usize,
}

/// The padding many times over, made when it is first needed.
#[derive(Default)]
struct Filler(Vec<u8>);

impl Filler {
    #[inline]
    fn of(&mut self, item: Operand) -> &[u8] {
        if self.0.is_empty() {
            let mut one = vec![0; item.dtype.itemsize()];
            item.span.read(0, &mut one);
            self.0 = one.repeat(OWN_COPY.div_ceil(one.len()));
        }
        &self.0
    }
}

impl<M: Members> Producer for Join<'_, M> {
    fn can_write(&self, _: &Target) -> bool {
        true
    }

    fn needs<'a>(&'a self, target: &Target<'a>) -> Needs<'a> {
        let (layout, axis, count) = (target.dst.layout, self.axis, self.edges.len() - 1);
        // The longest of the first few stands for how they all lie.
        let first = (0..count.min(8)).map(|i| self.members.get(i));
        let sample = first.max_by_key(|src| src.layout.size()).expect("there is a source");
        let mut source = Side { shape: layout.shape().into(), ..Side::of(sample.layout) };
        source.shape[axis] = source.shape[axis].div_ceil(count);
        let block = layout.block_size().max(sample.layout.block_size());
        let widest = layout.itemsize().max(source.itemsize);

        // Unless the joined axis is the outermost, the sources take turns in the output.
        let step = layout.strides()[axis].unsigned_abs();
        let is_inner = layout.axes().any(|(len, stride)| len > 1 && stride.unsigned_abs() > step);
        let [shares_lines, shares_lanes] = INTERLEAVED
            .map(|most| is_inner && count > 1 && step.saturating_mul(source.shape[axis]) < most);
        let is_plain = self.dtype.is_some() && target.takes_bytes_of(sample);
        let casts_small_pieces = !is_plain && (shares_lines || layout.nbytes() / count < OWN_COPY);
        let scratch = match self.dtype {
            _ if block > 1 || widest > OWN_COPY || sample.encoding.is_some() => None,
            Some(dtype) if shares_lanes || casts_small_pieces => Some(dtype),
            None if shares_lanes && target.factors.is_none() => Some(target.dst.dtype),
            _ => None,
        };
        let (room, path) = match scratch {
            Some(dtype) => {
                // Each source gets planes of its own, which a transpose or a shuffle then interleaves.
                let mut order = source.order.clone();
                order.sort_by_key(|&i| shares_lanes && i == axis);
                (NEAR_CHUNK, Path::Scratch(dtype, order))
            }
            None if shares_lines => (NEAR_CHUNK, Path::Revisiting),
            None => (DIRECT_CHUNK, Path::Direct),
        };
        let read = layout.size() / block * source.itemsize;
        let chunks = Chunks::Grown { source, block, widest, room };
        Needs { sample, chunks, read, pieces: count, path }
    }

    #[inline]
    fn write(&self, task: &mut Task, target: Target) -> Result<()> {
        self.visit(task.chunk, target).run(task)
    }

    fn write_through(&self, task: &mut Task, scratch: Operand, target: Target) -> Result<()> {
        let to_scratch = self.visit(task.chunk, scratch.into());
        if self.padding.is_none() || target.takes_plainly(scratch.dtype) {
            to_scratch.run(&mut task.on_demand())?;
            return target.write(scratch, Remember::Piece(task.caching));
        }
        // The padding is neither cast nor scaled, so it goes in last, over what the scratch left there.
        Visit { padding: None, ..to_scratch }.run(&mut task.on_demand())?;
        target.write(scratch, Remember::Piece(Caching::OnDemand))?;
        Visit { pieces: false, ..self.visit(task.chunk, target) }.run(&mut task.on_demand())
    }
}

impl<M: Members> Join<'_, M> {
    #[inline]
    pub fn run(&self, target: Target) -> Result<()> {
        drive(self, target, Threads::Any)
    }

    fn visit<'a>(&'a self, chunk: &'a Chunk, target: Target<'a>) -> Visit<'a, M> {
        Visit { join: self, target, chunk, pieces: true, padding: self.padding }
    }
}

impl<M: Members> Visit<'_, M> {
    #[inline]
    fn run(&self, task: &mut Task) -> Result<()> {
        let &Self { join: &Join { members, axis, edges, .. }, target, chunk, .. } = self;
        let (low, high) = (chunk.starts[axis], chunk.starts[axis] + chunk.lens[axis]);
        let ((out, corner), stride) = (target.dst.cursor(), target.dst.layout.strides()[axis]);
        let padding = self.padding.map_or((Span::of(&[]), 0), |item| item.cursor());
        let (mut known, mut passes) = ((std::ptr::null::<Layout>(), 0), Passes::default());
        let (mut run, mut is_planned) = (None, false);
        let mut filler = Filler::default();
        let non_temporal = task.is_non_temporal();
        let first = edges.partition_point(|&edge| edge <= low) - 1;
        for (number, ends) in
            edges.windows(2).enumerate().skip(first).take_while(|(_, ends)| ends[0] < high)
        {
            let (start, end) = (ends[0].max(low), ends[1].min(high));
            if start == end {
                continue;
            }
            let (src, skipped) = (members.get(number), start - ends[0]);
            if known != (src.layout, end - start) {
                known = (src.layout, end - start);
                run = self.as_run(src, end - start);
                is_planned = run.is_none() && self.plan(src, end - start, task, &mut passes);
            }
            let dst = (out, corner + (start - low) as isize * stride);
            let further = skipped as isize * src.layout.strides()[axis];
            if let Some(Run { origin, bytes, slot }) = run {
                let non_temporal = non_temporal && slot >= JOINED_RUN;
                let (place, gap) = match self.join.pads_left_in {
                    Some(_) => (slot - bytes, 0..slot - bytes),
                    None => (0, bytes..slot),
                };
                let ends = [(out, dst.1 + place as isize), (src.span, origin + further)];
                task.runner.copy_run(ends, bytes, non_temporal);
                if let Some(item) = self.padding.filter(|_| bytes < slot) {
                    let row = Span::of(filler.of(item));
                    for at in gap.clone().step_by(row.len()) {
                        let ends = [(out, dst.1 + at as isize), (row, 0)];
                        task.runner.copy_run(ends, row.len().min(gap.end - at), non_temporal);
                    }
                }
            } else if is_planned {
                for (pass, pads) in &passes.list {
                    let src = if *pads { padding } else { (src.span, passes.origin + further) };
                    task.runner.run(pass, [dst, src], None, &mut Background::default());
                }
            } else {
                self.copy(src, skipped, start - low..end - low, task.caching)?;
            }
        }
        Ok(())
    }

    /// A plain piece of `len` on the joined axis, if both it and its slot are single runs.
    #[inline]
    fn as_run(&self, src: Operand, len: usize) -> Option<Run> {
        let (to, from, chunk) = (self.target.dst.layout, src.layout, self.chunk);
        if !self.pieces || !self.target.takes_bytes_of(src) || to.block_size() > 1 {
            return None;
        }
        let mut run =
            Run { origin: from.offset() as isize, bytes: to.itemsize(), slot: to.itemsize() };
        for (i, (whole, stride)) in from.axes().enumerate().rev() {
            let (room, (start, has)) = match i == self.join.axis {
                true => (len, (0, len)),
                false => (chunk.lens[i], self.overlap(i, whole)),
            };
            if (room > 1 && to.strides()[i] != run.slot as isize)
                || (has > 1 && (run.bytes != run.slot || stride != run.slot as isize))
            {
                return None;
            }
            let origin = run.origin + if has > 0 { start as isize * stride } else { 0 };
            run = Run { origin, bytes: run.bytes * has, slot: run.slot * room };
        }
        Some(run)
    }

    /// The start and the length of what the chunk has of a source's axis `i`, of length `whole`.
    #[inline]
    fn overlap(&self, i: usize, whole: usize) -> (usize, usize) {
        let before = self.join.pads_left_in.map_or(0, |shape| shape[i] - whole);
        let [start, end] = [self.chunk.starts[i], self.chunk.starts[i] + self.chunk.lens[i]]
            .map(|at| at.saturating_sub(before).min(whole));
        (start, end - start)
    }

    /// Where a box goes in its slot, given where it would if the padding came last.
    #[inline]
    fn placed(&self, part: Chunk) -> Chunk {
        let mut part =
            if self.join.pads_left_in.is_some() { part.mirrored(&self.chunk.lens) } else { part };
        part.starts[self.join.axis] = 0;
        part
    }

    /// The part of `src` in `chunk`, from the source's start on the joined axis.
    #[inline]
    fn piece(&self, src: &Layout, len: usize) -> Chunk {
        let mut piece = Chunk::whole(&self.chunk.lens);
        for (i, &whole) in src.shape().iter().enumerate() {
            (piece.starts[i], piece.lens[i]) = self.overlap(i, whole);
        }
        (piece.starts[self.join.axis], piece.lens[self.join.axis]) = (0, len);
        piece
    }

    /// The boxes that a piece of `lens` leaves of its slot, counted from the slot's corner.
    #[inline]
    fn gaps(&self, lens: &[usize]) -> impl Iterator<Item = Chunk> {
        let (chunk, axis) = (self.chunk, self.join.axis);
        let short = (0..lens.len()).filter(move |&i| i != axis && lens[i] < chunk.lens[i]);
        short.filter(|&i| !lens[..i].contains(&0)).map(move |i| {
            let mut gap = Chunk::whole(&chunk.lens);
            gap.lens[..i].copy_from_slice(&lens[..i]);
            (gap.starts[i], gap.lens[i]) = (lens[i], chunk.lens[i] - lens[i]);
            gap.lens[axis] = lens[axis];
            self.placed(gap)
        })
    }

    /// Plans a piece that needs neither conversion nor tiles. Returns whether it is such a one.
    fn plan(&self, src: Operand, len: usize, task: &Task, passes: &mut Passes) -> bool {
        let (target, to, from) = (self.target, self.target.dst.layout, src.layout);
        let piece = self.piece(from, len);
        let bytes = piece.lens.iter().product::<usize>().saturating_mul(to.itemsize());
        let is_rows = || shared_run(&piece.lens, [to, from]) >= LANE;
        let is_easy = target.takes_bytes_of(src) && (bytes <= OWN_COPY || is_rows());
        if to.block_size() > 1 || target.dst.dtype.has_holes() || (self.pieces && !is_easy) {
            return false;
        }
        let offset = |starts: &[usize], layout: &Layout| -> isize {
            starts.iter().zip(layout.strides()).map(|(&at, stride)| at as isize * stride).sum()
        };
        passes.list.clear();
        let mut push = |lens: &[usize], origin: isize, pads: bool| {
            let strides = |i: usize| [to.strides()[i], if pads { 0 } else { from.strides()[i] }];
            let axes = (0..lens.len()).rev().map(|i| Axis { len: lens[i], strides: strides(i) });
            let axes = [Axis { len: to.itemsize(), strides: [1, 1] }].into_iter().chain(axes);
            for mut pass in plan::permute(axes, [origin, 0], task.runner.caps(), Effort::Hasty) {
                if let Kernel::Move(size @ JOINED_RUN..) = pass.kernel
                    && task.is_non_temporal()
                {
                    pass.kernel = Kernel::NonTemporal(size, Seams::default());
                }
                passes.list.push((Measured::new(pass), pads));
            }
        };
        let has_piece = self.pieces && bytes > 0;
        if has_piece {
            push(&piece.lens, offset(&self.placed(Chunk::whole(&piece.lens)).starts, to), false);
        }
        if self.padding.is_some() {
            self.gaps(&piece.lens).for_each(|gap| push(&gap.lens, offset(&gap.starts, to), true));
        }
        passes.origin =
            if has_piece { from.offset() as isize + offset(&piece.starts, from) } else { 0 };
        true
    }

    /// Writes `slot` of the chunk by whole copies, from `skipped` into the source.
    #[inline(never)]
    fn copy(
        &self,
        src: Operand,
        skipped: usize,
        slot: Range<usize>,
        caching: Caching,
    ) -> Result<()> {
        let (target, remember) = (self.target, Remember::Piece(caching));
        let mut piece = self.piece(src.layout, slot.len());
        piece.starts[self.join.axis] = skipped;
        let in_slot = |mut part: Chunk| {
            part.starts[self.join.axis] = slot.start;
            part
        };
        if self.pieces {
            let layout = &src.layout.cut(&piece.starts, &piece.lens);
            let place = in_slot(self.placed(Chunk::whole(&piece.lens)));
            target.cut(&place, |target| target.write(Operand { layout, ..src }, remember))?;
        }
        let Some(item) = self.padding else { return Ok(()) };
        let mut gaps = self.gaps(&piece.lens).map(in_slot);
        gaps.try_for_each(|gap| target.cut(&gap, |target| target.fill(item, remember)))
    }
}

/// The bytes that a box of `lens` has in one piece, along its last axes, in both layouts.
fn shared_run(lens: &[usize], layouts: [&Layout; 2]) -> usize {
    let mut run = layouts[0].itemsize();
    for (i, &len) in lens.iter().enumerate().rev().filter(|&(_, &len)| len > 1) {
        if layouts.iter().any(|layout| layout.strides()[i] != run as isize) {
            break;
        }
        run *= len;
    }
    run
}
