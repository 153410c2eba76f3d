//! Copies between host memories. The caller holds the leases.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::Elements;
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
        return copy_overlapping(dst, sources);
    }
    copy_apart(dst, sources.iter().copied(), layouts)
}

#[inline(always)]
fn copy_apart<'a>(
    dst: &'a Elements,
    sources: impl Iterator<Item = &'a Elements>,
    layouts: &'a [Cow<Layout>],
) -> Result<()> {
    let mut operands = SmallVec::<[_; 4]>::new();
    operands.push(dst.operand());
    operands.extend(sources.zip(layouts).map(|(src, layout)| Operand { layout, ..src.operand() }));
    engine::copy_fields(&operands)
}

/// Sets aside each source that the writes could change.
fn copy_overlapping(dst: &Elements, sources: &[&Elements]) -> Result<()> {
    if let [src] = sources
        && (dst.address(), &dst.dtype, dst.layout.shape())
            == (src.address(), &src.dtype, src.layout.shape())
        && dst.layout.axes().zip(src.layout.strides()).all(|((n, a), &b)| n == 1 || a == b)
    {
        return Ok(());
    }
    let safe =
        |&src: &&Elements| if dst.may_change(src) { set_aside(src) } else { Ok(src.clone()) };
    let sources = sources.iter().map(safe).collect::<Result<Vec<_>>>()?;
    let layouts = sources
        .iter()
        .map(|src| src.layout.as_source_for(&dst.layout))
        .collect::<Result<Vec<_>>>()?;
    copy_apart(dst, sources.iter(), &layouts)
}

pub(super) fn set_aside(src: &Elements) -> Result<Elements> {
    let is_fortran = src.layout.is_contiguous(Order::F) && src.dtype.block_size() == 1;
    let aside = src.room_on_heap(if is_fortran { Order::F } else { Order::C })?;
    engine::copy(&[aside.operand(), src.operand()]).map(|()| aside)
}

/// Packs the items' bytes, holes and all.
#[inline]
pub(super) fn read_into(src: Operand, bytes: &mut [u8]) -> Result<()> {
    if bytes.len() == src.layout.itemsize() {
        src.span.read(src.layout.offset(), bytes);
        return Ok(());
    }
    let layout = &src.dtype.layout(src.layout.shape(), None, 0)?;
    engine::copy(&[Operand { span: Span::of_mut(bytes), layout, dtype: src.dtype }, src])
}
