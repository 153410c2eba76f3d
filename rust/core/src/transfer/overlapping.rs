//! Copies between host elements that overlap, without setting the whole source aside.
//!
//! Each way returns whether it applied. Only the source overlaps the destination.

use super::Elements;
use crate::{
    engine::{self, Operand, Operation, Target},
    error::Result,
    layout::{Dims, Layout},
    overlap::{self, Placed},
    plan::{
        Chunk, Grid, LINE, Side,
        schedule::{Action, Schedule},
        tuning::{OVERLAPPING_BOX, OVERLAPPING_BOXES},
    },
    raw::{Region, blocking},
};

/// Solver steps for each pair of boxes. A pair that needs more is taken to overlap.
const WORK_PER_PAIR: u64 = 64;

/// Bytes that are moved between two looks at whether the copy is still wanted.
const PIECE: usize = 16 << 20;

/// Moves the source's runs by one distance, starting at the end that it moves towards.
pub(super) fn shift(operation: &Operation) -> Result<bool> {
    let Operation { dst, src, factors: None } = operation else { return Ok(false) };
    let (to, from) = (dst.layout, src.layout);
    let is_alike = to.axes().zip(from.strides()).all(|((len, a), &b)| len == 1 || a == b);
    if dst.dtype != src.dtype || !is_alike {
        return Ok(false);
    }
    let (written, read) = (to.span(), from.span());
    let [target, origin] = [dst.span.address() + written.start, src.span.address() + read.start];
    if target == origin {
        return Ok(true);
    }
    let mut outer: Dims<_> =
        to.axes().filter(|axis| axis.0 > 1).map(|(len, by)| (len, by.unsigned_abs())).collect();
    outer.sort_unstable_by_key(|&(_, stride)| stride);
    let mut run = to.itemsize();
    while outer.first().is_some_and(|&(_, stride)| stride == run) {
        run *= outer.remove(0).0;
    }
    let past =
        |reach: usize, &(len, by): &(usize, usize)| (by >= reach).then(|| reach + by * (len - 1));
    let is_ascending = outer.iter().try_fold(run, past).is_some();
    // Two mappings of one file overlap though their addresses do not. From far enough, whole boxes can
    // go with all the threads. Short runs are quicker by way of the engine's vectors.
    let is_near = target.abs_diff(origin) < written.len().min(2 * OVERLAPPING_BOX);
    if !is_ascending || !is_near || dst.dtype.has_holes() || (run < LINE && !outer.is_empty()) {
        return Ok(false);
    }
    outer.insert(0, (run.div_ceil(PIECE), PIECE));
    let (mut index, mut at, mut unchecked) = (Dims::from_elem(0, outer.len()), 0, 0);
    loop {
        let len = PIECE.min(run - index[0] * PIECE);
        // The runs lie the same from either end of the span.
        let start = if target < origin { at } else { written.len() - at - len };
        dst.span.move_from(written.start + start, src.span, read.start + start, len);
        unchecked += len;
        if unchecked >= PIECE {
            unchecked = blocking::check_stop().map(|()| 0)?;
        }
        let Some(i) = (0..outer.len()).find(|&i| index[i] + 1 < outer[i].0) else {
            return Ok(true);
        };
        (0..i).for_each(|i| at -= std::mem::take(&mut index[i]) * outer[i].1);
        (index[i], at) = (index[i] + 1, at + outer[i].1);
    }
}

/// Copies box by box, in an order that leaves few boxes of the source to be set aside at a time.
pub(super) fn by_boxes(dst: &Elements, src: &Elements, operation: &Operation) -> Result<bool> {
    let (to, from) = (operation.dst.layout, operation.src.layout);
    let is_large = src.layout.nbytes() > 2 * OVERLAPPING_BOX;
    let Some(placed) =
        dst.placed_with(src).filter(|_| is_large && to.block_size() * from.block_size() == 1)
    else {
        return Ok(false);
    };
    let sides = [to, from].map(Side::of);
    let elements = (OVERLAPPING_BOX / from.itemsize()).max(to.size() / OVERLAPPING_BOXES);
    let grid = Grid::new(to.shape(), [&sides[0], &sides[1]], 1, elements);
    let boxes = Vec::from_iter((0..grid.chunks()).map(|number| grid.chunk(number)));
    let cut = |of: &Layout, part: &Chunk| of.cut(&part.starts, &part.lens);
    let [written, read] =
        [to, from].map(|of| Vec::from_iter(boxes.iter().map(|part| cut(of, part))));
    let spans = [(&written, placed[0].base), (&read, placed[1].base)]
        .map(|(all, base)| Vec::from_iter(all.iter().map(|layout| Placed { layout, base }.span())));
    let schedule = Schedule::new(boxes.len(), |i, j| {
        let [a, b] =
            [Placed { layout: &written[i], ..placed[0] }, Placed { layout: &read[j], ..placed[1] }];
        overlap::intersection(&spans[0][i], &spans[1][j]).is_some()
            && overlap::shares(a, b, WORK_PER_PAIR) != Ok(false)
    });

    // A slot has the source's order of axes, so that filling it rearranges nothing.
    let (mut strides, mut size) = (Dims::from_elem(0, to.ndim()), from.itemsize());
    for &axis in &sides[1].order {
        strides[axis] = size as isize;
        size *= grid.lens[axis];
    }
    if size.saturating_mul(schedule.slots) >= src.layout.nbytes() {
        return Ok(false);
    }
    let room = Region::unwritten(size * schedule.slots)?;
    let in_slot = |number: usize, slot: usize| {
        src.dtype.layout(&boxes[number].lens, Some(&strides), slot * size)
    };
    for action in schedule.actions {
        blocking::check_stop()?;
        let (Action::SetAside { number, .. } | Action::Write { number, .. }) = action;
        let source = Operand { layout: &read[number], ..operation.src };
        let write =
            |src: Operand| Target::of(operation).cut(&boxes[number], |it| it.write_whole(src));
        match action {
            Action::SetAside { slot, .. } => {
                let aside =
                    Operand { span: room.span(), layout: &in_slot(number, slot)?, ..source };
                engine::copy_with_holes(aside, source)?
            }
            Action::Write { slot: Some(slot), .. } => {
                write(Operand { span: room.span(), layout: &in_slot(number, slot)?, ..source })?
            }
            Action::Write { slot: None, .. } => write(source)?,
        }
    }
    Ok(true)
}
