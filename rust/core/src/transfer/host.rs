//! Copies between host memories. The caller holds the leases.

use super::{Elements, overlapping};
use crate::{
    engine::{self, Operand},
    error::Result,
    layout::Order,
    plan::Operation,
    raw::Span,
};

#[inline]
pub(super) fn run(operation: Operation<&Elements>) -> Result<()> {
    if operation.inputs().any(|input| operation.dst.may_change(input)) {
        return run_overlapping(operation);
    }
    broadcast(operation, engine::run)
}

/// Calls `then` with the operation as the engine takes it.
#[inline(always)]
fn broadcast<T>(
    Operation { dst, src, factors }: Operation<&Elements>,
    then: impl FnOnce(&engine::Operation) -> Result<T>,
) -> Result<T> {
    let src = Operand { layout: &*src.layout.as_source_for(&dst.layout)?, ..src.operand() };
    dst.as_target(factors, |target| then(&target.with_source(src)))
}

/// Sets aside what the writes could change before it is read.
#[inline(never)]
fn run_overlapping(operation: Operation<&Elements>) -> Result<()> {
    let Operation { dst, src, factors } = operation;
    if let Some([scale, bias]) = factors.filter(|both| both.iter().any(|it| dst.may_change(it))) {
        let aside = |factor| dst.may_change(factor).then(|| set_aside(factor)).transpose();
        let copies = [aside(scale)?, aside(bias)?];
        let factors =
            Some([copies[0].as_ref().unwrap_or(scale), copies[1].as_ref().unwrap_or(bias)]);
        return run(Operation { factors, ..operation });
    }
    let in_place = |it: &engine::Operation| {
        Ok(it.src.encoding.is_none()
            && (overlapping::shift(it)? || overlapping::by_boxes(dst, src, it)?))
    };
    if broadcast(operation, in_place)? {
        return Ok(());
    }
    broadcast(Operation { src: &set_aside(src)?, ..operation }, engine::run)
}

pub(super) fn set_aside(src: &Elements) -> Result<Elements> {
    let is_fortran = src.layout.is_contiguous(Order::F) && src.dtype.block_size() == 1;
    let aside = src.room_on_heap(if is_fortran { Order::F } else { Order::C })?;
    engine::copy_with_holes(aside.operand(), src.operand()).map(|()| aside)
}

/// Packs the items' bytes, holes and all.
#[inline]
pub(super) fn read_into(src: Operand, bytes: Span) -> Result<()> {
    if bytes.len() == src.layout.itemsize() && src.encoding.is_none() {
        bytes.move_from(0, src.span, src.layout.offset(), bytes.len());
        return Ok(());
    }
    let layout = &src.dtype.layout(src.layout.shape(), None, 0)?;
    engine::copy_with_holes(Operand::new(bytes, layout, src.dtype), src)
}
