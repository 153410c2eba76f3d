//! Rows of bytes, as the kernels for frames read and write them.

use std::ops::Range;

use super::Cursor;

/// `count` rows of `len` bytes with no gaps, `pitch` apart.
#[derive(Clone, Copy)]
pub(crate) struct Band<'a> {
    /// The lowest byte of the first.
    pub first: Cursor<'a>,
    pub pitch: isize,
    pub count: usize,
    pub len: usize,
}

impl Band<'_> {
    #[inline]
    pub fn rows(self, rows: Range<usize>) -> Self {
        let first = (self.first.0, self.first.1 + rows.start as isize * self.pitch);
        Self { first, count: rows.len(), ..self }
    }

    #[inline]
    pub fn bytes(self, bytes: Range<usize>) -> Self {
        Self {
            first: (self.first.0, self.first.1 + bytes.start as isize),
            len: bytes.len(),
            ..self
        }
    }

    /// Panics unless it has rows, and all can be read, and written if `write`.
    #[inline]
    pub(super) fn checked(self, write: bool) -> Checked {
        let Self { first: (span, at), pitch, count, len } = self;
        assert!(count > 0);
        let far = (count - 1) as i128 * pitch as i128;
        let first = span.pointer(at, &(far.min(0)..far.max(0) + len as i128), write);
        Checked { first, pitch, count, len }
    }
}

/// A band that lies in its span.
#[derive(Clone, Copy)]
pub(super) struct Checked {
    first: *mut u8,
    pub pitch: isize,
    pub count: usize,
    pub len: usize,
}

impl Checked {
    /// Valid for `len` bytes. A number past the end gives the last row.
    #[inline(always)]
    pub fn row(self, number: usize) -> *mut u8 {
        self.first.wrapping_offset(number.min(self.count - 1) as isize * self.pitch)
    }
}
