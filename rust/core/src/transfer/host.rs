//! Copies between host memories. The caller holds the leases.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::{Elements, overlapping};
use crate::{
    engine::{self, Operand},
    error::Result,
    layout::{Layout, Order},
    raw::Span,
};

/// `layouts` are those of `sources`, broadcast to `dst`.
#[inline]
pub(super) fn copy(dst: &Elements, sources: &[&Elements], layouts: &[Cow<Layout>]) -> Result<()> {
    if sources.iter().any(|src| dst.may_change(src)) {
        return copy_overlapping(dst, sources, layouts);
    }
    engine::copy_fields(&operands(dst, sources.iter().copied(), layouts))
}

#[inline(always)]
fn operands<'a>(
    dst: &'a Elements,
    sources: impl Iterator<Item = &'a Elements>,
    layouts: &'a [Cow<Layout>],
) -> SmallVec<[Operand<'a>; 4]> {
    let mut operands = SmallVec::new();
    operands.push(dst.operand());
    operands.extend(sources.zip(layouts).map(|(src, layout)| Operand { layout, ..src.operand() }));
    operands
}

/// Sets aside what the writes could change before it is read.
#[inline(never)]
fn copy_overlapping(dst: &Elements, sources: &[&Elements], layouts: &[Cow<Layout>]) -> Result<()> {
    let (src, factors) = (sources[0], &sources[1..]);
    if let Some(i) = factors.iter().position(|factor| dst.may_change(factor)) {
        let (aside, mut sources, mut layouts) =
            (set_aside(factors[i])?, sources.to_vec(), layouts.to_vec());
        (sources[1 + i], layouts[1 + i]) = (&aside, aside.layout.as_source_for(&dst.layout)?);
        return copy(dst, &sources, &layouts);
    }
    let operands = operands(dst, sources.iter().copied(), layouts);
    if overlapping::shift(&operands)? || overlapping::by_boxes(dst, src, &operands)? {
        return Ok(());
    }
    let aside = set_aside(src)?;
    let layout = &aside.layout.as_source_for(&dst.layout)?;
    let mut operands = SmallVec::<[_; 4]>::from_slice(&operands);
    operands[1] = Operand { layout, ..aside.operand() };
    engine::copy_fields(&operands)
}

pub(super) fn set_aside(src: &Elements) -> Result<Elements> {
    let is_fortran = src.layout.is_contiguous(Order::F) && src.dtype.block_size() == 1;
    let aside = src.room_on_heap(if is_fortran { Order::F } else { Order::C })?;
    engine::copy(&[aside.operand(), src.operand()]).map(|()| aside)
}

/// Packs the items' bytes, holes and all.
#[inline]
pub(super) fn read_into(src: Operand, bytes: Span) -> Result<()> {
    if bytes.len() == src.layout.itemsize() {
        bytes.move_from(0, src.span, src.layout.offset(), bytes.len());
        return Ok(());
    }
    let layout = &src.dtype.layout(src.layout.shape(), None, 0)?;
    engine::copy(&[Operand { span: bytes, layout, dtype: src.dtype }, src])
}
