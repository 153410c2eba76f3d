//! One side of a copy.

use crate::{
    dtype::DType,
    layout::Layout,
    raw::{Span, kernel::Cursor},
};

/// Elements in memory, already broadcast to the destination's shape.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub span: Span<'a>,
    pub layout: &'a Layout,
    pub dtype: &'a DType,
}

impl<'a> Operand<'a> {
    /// The first element, in a span that is no wider than the elements'.
    #[inline]
    pub(super) fn cursor(&self) -> Cursor<'a> {
        (self.span.within(self.layout.span()), self.layout.offset() as isize)
    }
}
