//! A batch's sources from bare pointers, for a binding that has thousands of them.

use crate::{
    dtype::DType,
    error::{Result, bail},
    raw::Span,
    transfer::Sources,
};

impl Sources<'_> {
    /// Adds the elements that start at `first`, unless `accept` refuses their addresses. Returns
    /// whether it did. Leases know them by those addresses.
    ///
    /// # Safety
    ///
    /// While the sources live, the elements and the bytes between them are valid host memory, which
    /// no Rust reference is used to write.
    #[inline(always)]
    pub unsafe fn push_lent(
        &mut self,
        first: *mut u8,
        dtype: &DType,
        (shape, strides): (&[usize], &[isize]),
        accept: impl FnOnce(std::ops::Range<usize>) -> bool,
    ) -> Result<bool> {
        assert_eq!(shape.len(), strides.len());
        let (below, extent) = self.describe(dtype, shape, strides)?;
        let start = first.addr().wrapping_sub(below);
        if start.saturating_add(extent) > isize::MAX as usize {
            bail!(Layout, "the elements at address {first:p} leave the address space");
        }
        let is_accepted = accept(start..start + extent);
        if is_accepted {
            // SAFETY: the caller's promise, for the span that the layout has.
            self.push_span(unsafe { Span::new(first.wrapping_sub(below), extent, false) });
        }
        Ok(is_accepted)
    }
}
