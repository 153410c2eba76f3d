//! A small job's operand from a bare pointer.

use crate::{dtype::DType, raw::Span, view::Contiguous};

impl<'a> Contiguous<'a> {
    /// `None` if there are no elements.
    ///
    /// # Safety
    ///
    /// `dtype` is a scalar, and `shape` items of it start at `first`. For `'a` they are valid host
    /// memory, for writes too if `writable`, that no Rust reference is used to write, and that only
    /// their addresses identify.
    #[inline(always)]
    pub unsafe fn lent(
        first: *mut u8,
        dtype: DType,
        shape: &'a [usize],
        writable: bool,
    ) -> Option<Self> {
        let bytes =
            shape.iter().try_fold(dtype.itemsize(), |bytes, &len| bytes.checked_mul(len))?;
        // SAFETY: the caller's promise. Every job shuts out leases while it touches them.
        let span = unsafe { Span::new(first, bytes, writable) };
        (bytes > 0).then_some(Self { span, dtype, shape })
    }
}
