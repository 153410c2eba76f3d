//! Copies one run of bytes, with no loop over single bytes.
//!
//! A size that is no power of two is two pieces that overlap: 13 bytes are `0..8` and `5..13`.

use std::mem::MaybeUninit;

use super::{
    Cursor, Runner,
    isa::with_vector,
    vector::{self, Vector},
};
use crate::plan::{LINE, tuning::MEMCPY_FROM};

impl Runner {
    /// Copies `size` bytes, past the cache if it is `non_temporal`. Panics if they would leave a span.
    #[inline]
    pub fn copy_run(&mut self, [dst, src]: [Cursor; 2], size: usize, non_temporal: bool) {
        if size == 0 {
            return;
        }
        let reach = 0..size as i128;
        let (dst, src) = (dst.0.pointer(dst.1, &reach, true), src.0.pointer(src.1, &reach, false));
        self.needs_fence |= non_temporal;
        // SAFETY: `Isa` proves the instruction set, `pointer` has checked both runs, and `drop`
        // fences the non-temporal stores.
        unsafe {
            with_vector!(self.isa, V => enter!(V, match size {
                ..LINE => short(dst, src, size),
                _ if non_temporal => non_temporal_run::<V>(dst, src, size),
                _ => long(dst, src, size),
            }))
        }
    }
}

/// # Safety
///
/// `N` bytes are valid at both pointers.
#[inline(always)]
pub(super) unsafe fn fixed<const N: usize>(dst: *mut u8, src: *const u8) {
    // SAFETY: the caller's promise; the type has alignment 1 and no invalid values.
    unsafe { dst.cast::<MaybeUninit<[u8; N]>>().write(src.cast::<MaybeUninit<[u8; N]>>().read()) }
}

/// Copies `size` bytes as two pieces of `N` that meet or overlap.
///
/// # Safety
///
/// `size` bytes are valid at both pointers, and `N <= size <= 2 * N`.
#[inline(always)]
pub(super) unsafe fn ends<const N: usize>(dst: *mut u8, src: *const u8, size: usize) {
    // SAFETY: both pieces lie within `size`.
    unsafe {
        fixed::<N>(dst, src);
        fixed::<N>(dst.add(size - N), src.add(size - N));
    }
}

/// Copies `size` bytes, fewer than a cache line.
///
/// # Safety
///
/// `size` bytes are valid at both pointers.
#[inline(always)]
unsafe fn short(dst: *mut u8, src: *const u8, size: usize) {
    // SAFETY: each arm's range is what `ends` needs.
    unsafe {
        if size == 0 {
            return;
        }
        match size {
            1 => fixed::<1>(dst, src),
            2..4 => ends::<2>(dst, src, size),
            4..8 => ends::<4>(dst, src, size),
            8..16 => ends::<8>(dst, src, size),
            16..32 => ends::<16>(dst, src, size),
            _ => ends::<32>(dst, src, size),
        }
    }
}

/// Evaluates `$body` with `$unit` as a function that copies `$size` bytes, at most a cache line.
macro_rules! by_size {
    ($size:ident, $unit:ident => $body:expr) => {
        by_size!(@ $size, $unit, $body,
            1 => fixed 1 (), 2 => fixed 2 (), 3 => fixed 3 (), 4 => fixed 4 (),
            5..8 => ends 4 ($size), 8 => fixed 8 (), 9..16 => ends 8 ($size), 16 => fixed 16 (),
            17..=32 => ends 16 ($size), 33..=LINE => ends 32 ($size))
    };
    (@ $size:ident, $unit:ident, $body:expr,
        $($sizes:pat => $copy:ident $n:literal ($($more:expr)?)),*) => {
        match $size {
            $($sizes => {
                let $unit = move |dst, src| $copy::<$n>(dst, src $(, $more)?);
                $body
            })*
            size => unreachable!("units of {size} bytes are not short"),
        }
    };
}

pub(super) use by_size;

/// Copies `size` bytes, at least a cache line.
///
/// # Safety
///
/// `size` bytes are valid at both pointers.
#[inline(always)]
pub(super) unsafe fn long(dst: *mut u8, src: *const u8, size: usize) {
    // SAFETY: every piece lies within `size`.
    unsafe {
        // The string instruction that `memcpy` uses can be ten times slower if the sides differ in
        // alignment.
        if size >= MEMCPY_FROM && (dst.addr() ^ src.addr()).is_multiple_of(LINE / 2) {
            return dst.copy_from(src, size);
        }
        fixed::<LINE>(dst, src);
        let mut at = if size > 4 * LINE { LINE - dst.addr() % LINE } else { LINE };
        while at < size - LINE {
            fixed::<LINE>(dst.add(at), src.add(at));
            at = vector::opaque(at + LINE);
        }
        fixed::<LINE>(dst.add(size - LINE), src.add(size - LINE));
    }
}

/// Stores the whole cache lines of a run past the cache, and its ragged ends normally.
///
/// # Safety
///
/// The CPU has the instruction set, `size` bytes are valid at both pointers, and a fence follows.
#[inline(always)]
pub(super) unsafe fn non_temporal_run<V: Vector>(dst: *mut u8, src: *const u8, size: usize) {
    let head = (dst.addr().wrapping_neg() % LINE).min(size);
    let tail = size - (size - head) % LINE;
    // A plain store that misses the cache holds up those after it.
    if tail < size {
        vector::prefetch::<1>(dst.wrapping_add(tail));
    }
    // SAFETY: the head, the lines and the tail divide the `size` valid bytes between them, and
    // the lines are aligned in the destination.
    unsafe {
        short(dst, src, head);
        for line in (0..(tail - head) / LINE).map(|i| head + i * LINE) {
            for at in (0..LINE / V::BYTES).map(|i| line + i * V::BYTES) {
                V::load(src.add(at)).store_non_temporal(dst.add(at));
            }
        }
        short(dst.add(tail), src.add(tail), size - tail);
    }
}
