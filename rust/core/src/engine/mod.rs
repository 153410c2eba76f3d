//! Runs operations on host memory that the caller has leased.
//!
//! A strided source is one *planned* copy. Any other has a *producer*, which the *driver* runs.

mod deal;
mod driver;
mod explain;
mod planned;
mod plans;
mod producers;
mod room;
mod scheme;
mod target;
#[cfg(test)]
mod tests;
mod threads;
mod trials;
mod worker;

use driver::{Threads, drive};
use plans::Remember;
use producers::Blocks;
pub(crate) use producers::{Join, Members, Picks, Resizing, pad};
pub(crate) use scheme::{Codec, Scheme};
pub(crate) use target::{Encoding, Operand, Operation, Target};
pub use threads::{num_threads, set_num_threads};

use crate::{
    error::Result,
    raw::{blocking, kernel::Isa},
};

/// The name of the instruction set that copies use: the best that the CPU has and
/// `STRIDEVIEW_SIMD` allows. It is an error if that variable names none.
pub fn instruction_set() -> Result<&'static str> {
    Ok(Isa::chosen()?.name())
}

/// Writes the destination's elements. A record's holes are not written, since a hole may be another
/// view's field.
#[inline]
pub(crate) fn run(operation: &Operation) -> Result<()> {
    by_fields(operation, Remember::WhenRepaid)
}

/// Like [`run`], and allocates nothing for a geometry that this thread has just copied.
#[inline]
pub(crate) fn run_borrowed(operation: &Operation) -> Result<()> {
    by_fields(operation, Remember::AtOnce)
}

/// [`run`], with no factors.
#[inline]
pub(crate) fn copy(dst: Operand, src: Operand) -> Result<()> {
    run(&Operation::copy(dst, src))
}

/// Like [`copy`], holes and all.
#[inline]
pub(crate) fn copy_with_holes(dst: Operand, src: Operand) -> Result<()> {
    by_items(&Operation::copy(dst, src), Remember::WhenRepaid)
}

#[inline(always)]
fn by_fields(operation: &Operation, remember: Remember) -> Result<()> {
    if operation.dst.dtype.has_holes() {
        // Records nest, and each level takes a frame.
        blocking::with_stack(|| each_field(operation, remember))
    } else {
        by_items(operation, remember)
    }
}

#[cold]
#[inline(never)]
fn each_field(&Operation { dst, src, .. }: &Operation, remember: Remember) -> Result<()> {
    dst.dtype.as_opaque().iter().flat_map(|record| &record.fields).try_for_each(|field| {
        let dtype = &field.dtype;
        let part = |of: Operand| of.layout.part(field.offset, &field.shape, dtype.itemsize());
        let (to, from) = (&part(dst)?, &part(src)?);
        let (dst, src) =
            (Operand { layout: to, dtype, ..dst }, Operand { layout: from, dtype, ..src });
        by_fields(&Operation::copy(dst, src), remember)
    })
}

/// Lists the kinds of source. Every operation and every piece of a batch comes this way.
#[inline(always)]
fn by_items(operation: &Operation, remember: Remember) -> Result<()> {
    let threads =
        if let Remember::Piece(caching) = remember { Threads::One(caching) } else { Threads::Any };
    if let Some(encoding) = operation.src.encoding {
        return blocking::with_stack(|| {
            producers::decode(operation.src, encoding, Target::of(operation), threads)
        });
    }
    match Blocks::of(operation) {
        Some(blocks) => blocking::with_stack(|| drive(&blocks, Target::of(operation), threads)),
        None => planned::run(operation, remember),
    }
}

impl Target<'_> {
    /// Copies `src`, of the same shape, as a job of its own.
    pub fn write_whole(&self, src: Operand) -> Result<()> {
        self.write(src, Remember::WhenRepaid)
    }

    /// Fills it as a job of its own.
    pub fn fill_whole(&self, item: Operand) -> Result<()> {
        self.fill(item, Remember::WhenRepaid)
    }

    fn write(&self, src: Operand, remember: Remember) -> Result<()> {
        by_fields(&self.with_source(src), remember)
    }

    /// Sets every element to `item`, which is of the output's type and is not scaled.
    fn fill(&self, item: Operand, remember: Remember) -> Result<()> {
        let layout = &item.layout.broadcast_to(self.dst.layout.shape())?;
        Target::from(self.dst).write(Operand { layout, ..item }, remember)
    }
}
