//! The operands of the engine's operations.

use super::Scheme;
use crate::{
    dtype::DType,
    error::Result,
    layout::Layout,
    plan::{self, Chunk},
    raw::{Span, kernel::Cursor},
};

/// Elements in memory, already broadcast to the destination's shape.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub span: Span<'a>,
    pub layout: &'a Layout,
    pub dtype: &'a DType,
    /// If it has one, that gives the values, and the span is empty.
    pub encoding: Option<&'a dyn Encoding>,
}

impl<'a> Operand<'a> {
    #[inline(always)]
    pub fn new(span: Span<'a>, layout: &'a Layout, dtype: &'a DType) -> Self {
        Self { span, layout, dtype, encoding: None }
    }

    /// The first element, in a span that is no wider than the elements'.
    #[inline]
    pub(super) fn cursor(&self) -> Cursor<'a> {
        (self.span.within(self.layout.span()), self.layout.offset() as isize)
    }
}

/// What an encoded operand has in place of bytes. Its layout is one of the scheme's space.
pub(crate) trait Encoding: Sync {
    fn scheme(&self) -> &Scheme;

    /// Parts are plain operands.
    fn part(&self, number: usize) -> Operand<'_>;
}

/// Its destination shares no byte with the other operands, or with itself.
pub(crate) type Operation<'a> = plan::Operation<Operand<'a>>;

/// An operation that has yet to be given its source.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub dst: Operand<'a>,
    pub factors: Option<[Operand<'a>; 2]>,
}

impl<'a> From<Operand<'a>> for Target<'a> {
    fn from(dst: Operand<'a>) -> Self {
        Self { dst, factors: None }
    }
}

impl<'a> Target<'a> {
    #[inline(always)]
    pub fn of(&Operation { dst, factors, .. }: &Operation<'a>) -> Self {
        Self { dst, factors }
    }

    #[inline(always)]
    pub fn with_source(self, src: Operand<'a>) -> Operation<'a> {
        Operation { dst: self.dst, src, factors: self.factors }
    }

    /// Calls `then` with the same change made to each layout.
    #[inline]
    pub fn derived<T>(
        &self,
        derive: impl Fn(&Layout) -> Result<Layout>,
        then: impl FnOnce(Target) -> Result<T>,
    ) -> Result<T> {
        let dst = Operand { layout: &derive(self.dst.layout)?, ..self.dst };
        let Some([scale, bias]) = self.factors else { return then(dst.into()) };
        let scale = Operand { layout: &derive(scale.layout)?, ..scale };
        let bias = Operand { layout: &derive(bias.layout)?, ..bias };
        then(Target { dst, factors: Some([scale, bias]) })
    }

    #[inline]
    pub fn cut<T>(&self, chunk: &Chunk, then: impl FnOnce(Target) -> Result<T>) -> Result<T> {
        self.derived(|layout| Ok(layout.cut(&chunk.starts, &chunk.lens)), then)
    }

    /// Whether the bytes of `src` go here unchanged.
    #[inline]
    pub(super) fn takes_bytes_of(&self, src: Operand) -> bool {
        src.encoding.is_none() && self.takes_plainly(src.dtype)
    }

    /// Whether items of `dtype` go here whole and unchanged.
    #[inline]
    pub(super) fn takes_plainly(&self, dtype: &DType) -> bool {
        self.factors.is_none() && self.dst.dtype == dtype && !dtype.has_holes()
    }
}
