//! Aligned bytes from the global allocator, or from the spares.

use std::{alloc, mem::ManuallyDrop, ptr::NonNull};

use super::{
    spares::{self, Buffer},
    sys,
};

/// Allocations start on a cache line, which also suits every vector width and JAX.
const ALIGN: usize = 64;

/// From this size allocations ask for huge pages, as NumPy's do.
const HUGE_FROM: usize = 4 << 20;

/// Bytes. Clearing a smaller buffer takes no longer than finding a spare one.
const SPARE_FROM: usize = 8 << 10;

/// What new memory must hold.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Contents {
    Zeros,
    /// Zeros, or what an array of this process left.
    Any,
    /// The caller writes every element before anything can read one. Any gaps are zero.
    Overwritten,
}

/// Owns a buffer, and frees it or leaves it as a spare.
pub(super) struct Owner {
    buffer: ManuallyDrop<Buffer>,
    is_kept: bool,
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let buffer = unsafe { ManuallyDrop::take(&mut self.buffer) };
        if self.is_kept {
            spares::keep(buffer);
        }
    }
}

/// The first of `len` bytes, which are valid while the owner lives.
#[inline]
pub(super) fn allocate(len: usize, contents: Contents) -> Option<(NonNull<u8>, Owner)> {
    // Aligning by hand keeps the request on `calloc`, which need not touch fresh pages. The largest
    // start on a huge page, so that none of their pages has to be small.
    let align = if len >= 8 * HUGE_FROM { 2 << 20 } else { ALIGN };
    let size = len.checked_next_multiple_of(align)?.checked_add(align)?;
    let (layout, zeroed) =
        (alloc::Layout::array::<u8>(size).ok()?, contents != Contents::Overwritten);
    // A request for zeros never reuses a spare, so keeping its buffers would only pile them up.
    let is_kept = len >= SPARE_FROM && contents != Contents::Zeros;
    let spare = if is_kept { spares::take(size, zeroed) } else { None };
    let is_new = spare.is_none();
    let buffer = spare.or_else(|| Buffer::new(layout, zeroed)).or_else(|| {
        spares::give_back();
        Buffer::new(layout, zeroed)
    })?;
    // SAFETY: this moves less than `align` bytes, and that many were added.
    let first =
        unsafe { buffer.start().add(buffer.start().addr().get().wrapping_neg() & (align - 1)) };
    if is_new && len >= HUGE_FROM {
        sys::advise_huge_pages(first.as_ptr(), size - align);
    }
    Some((first, Owner { buffer: ManuallyDrop::new(buffer), is_kept }))
}
