//! Copies a few items one by one, straight from their layouts. Any plan would cost more.
//!
//! The last two axes are plain loops, and the others count up like an odometer: shape (2, 3, 4) is
//! two matrices of three rows of four items.

use super::runs::{by_size, ends, fixed};
use crate::{layout::Layout, plan::LINE, raw::Span};

/// Panics unless the layouts have one shape and items of at most a cache line, and fit their spans.
#[inline]
pub(crate) fn copy((dst, to): (Span, &Layout), (src, from): (Span, &Layout)) {
    let (size, rank) = (to.itemsize(), to.ndim());
    let item = |layout: &Layout| (layout.ndim(), layout.itemsize(), layout.block_size());
    assert!(item(to) == item(from) && to.shape().iter().zip(from.shape()).all(|(a, b)| a == b));
    if to.is_empty() {
        return;
    }
    let first = |span: Span, layout: &Layout, write| {
        let (at, bytes) = (layout.offset() as i128, layout.span());
        span.pointer(at as isize, &(bytes.start as i128 - at..bytes.end as i128 - at), write)
    };
    let (dst, src) = (first(dst, to, true), first(src, from, false).cast_const());
    let axis = |i: usize| (to.count(i), to.strides()[i], from.strides()[i]);
    let [(rows, dst_row, src_row), (columns, dst_column, src_column)] =
        [2, 1].map(|back| rank.checked_sub(back).map_or((1, 0, 0), axis));
    let outer = || (0..rank.saturating_sub(2)).map(axis);
    for mut number in 0..outer().map(|(len, ..)| len).product() {
        let (mut dst, mut src) = (dst, src);
        for (len, dst_stride, src_stride) in outer().rev() {
            let index = (number % len) as isize;
            (dst, src) =
                (dst.wrapping_offset(index * dst_stride), src.wrapping_offset(index * src_stride));
            number /= len;
        }
        // SAFETY: each pointer is that of an index within the shape, and so of an item in the span
        // that `first` checked.
        unsafe {
            by_size!(size, item => for _ in 0..rows {
                let step = |(dst, src): (*mut u8, *const u8)| {
                    item(dst, src);
                    (dst.wrapping_offset(dst_column), src.wrapping_offset(src_column))
                };
                let rest = (0..columns / 4).fold((dst, src), |at, _| step(step(step(step(at)))));
                (0..columns % 4).fold(rest, |at, _| step(at));
                (dst, src) = (dst.wrapping_offset(dst_row), src.wrapping_offset(src_row));
            })
        }
    }
}
