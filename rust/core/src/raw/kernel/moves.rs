//! Kernels that copy items unchanged.

use std::mem::MaybeUninit;

use super::{
    Background, Places,
    vector::{self, Vector},
};
use crate::plan::{LINE, Offsets};

/// From this size the C library's `memcpy` repays its call.
const LONG: usize = 2048;

/// # Safety
///
/// `N` bytes are valid at both pointers.
#[inline(always)]
unsafe fn fixed<const N: usize>(dst: *mut u8, src: *const u8) {
    // SAFETY: the caller's promise; the type has alignment 1 and no invalid values.
    unsafe { dst.cast::<MaybeUninit<[u8; N]>>().write(src.cast::<MaybeUninit<[u8; N]>>().read()) }
}

/// Copies `size` bytes as two pieces of `N` that meet or overlap.
///
/// # Safety
///
/// `size` bytes are valid at both pointers, and `N <= size <= 2 * N`.
#[inline(always)]
unsafe fn ends<const N: usize>(dst: *mut u8, src: *const u8, size: usize) {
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

/// Evaluates `$body` with `$item` as a function that copies `$size` bytes, at most a cache line.
macro_rules! by_size {
    ($size:ident, $item:ident => $body:expr) => {
        by_size!(@ $size, $item, $body,
            1 => fixed 1 (), 2 => fixed 2 (), 3 => fixed 3 (), 4 => fixed 4 (),
            5..8 => ends 4 ($size), 8 => fixed 8 (), 9..16 => ends 8 ($size), 16 => fixed 16 (),
            17..=32 => ends 16 ($size), 33..=LINE => ends 32 ($size))
    };
    (@ $size:ident, $item:ident, $body:expr,
        $($sizes:pat => $copy:ident $n:literal ($($more:expr)?)),*) => {
        match $size {
            $($sizes => {
                let $item = move |dst, src| $copy::<$n>(dst, src $(, $more)?);
                $body
            })*
            size => unreachable!("items of {size} bytes are not short"),
        }
    };
}

/// # Safety
///
/// A checked pass of `Move(size)`.
pub(super) unsafe fn copy<V: Vector>(places: Places, size: usize, background: &mut Background) {
    // SAFETY: `size` bytes are valid at every place.
    unsafe {
        if size <= LINE {
            return by_size!(size, item => V::enter(#[inline(always)] move || {
                places.by_lines::<V>(size, background, item)
            }));
        }
        V::enter(
            #[inline(always)]
            move || {
                places.for_each(
                    #[inline(always)]
                    |dst, src| {
                        long(dst, src, size);
                        background.advance::<V>(size);
                    },
                )
            },
        )
    }
}

/// Copies `size` bytes, more than a cache line.
///
/// # Safety
///
/// `size` bytes are valid at both pointers.
#[inline(always)]
unsafe fn long(dst: *mut u8, src: *const u8, size: usize) {
    // SAFETY: every piece lies within `size`.
    unsafe {
        // The string instruction that `memcpy` uses can be ten times slower if the sides differ in
        // alignment.
        if size >= LONG && (dst.addr() ^ src.addr()).is_multiple_of(LINE / 2) {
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

/// # Safety
///
/// A checked pass of `Gather { size, items }`.
pub(super) unsafe fn gather<V: Vector>(
    places: Places,
    size: usize,
    items: &[Offsets],
    background: &mut Background,
) {
    // SAFETY: `size` bytes are valid at each of `items` from every place.
    unsafe {
        by_size!(size, item => V::enter(#[inline(always)] move || {
            places.for_each(#[inline(always)] |dst, src| {
                let each = |at: &Offsets| {
                    item(dst.wrapping_offset(at.dst), src.wrapping_offset(at.src))
                };
                let (fours, rest) = items.as_chunks::<4>();
                fours.iter().for_each(|four| four.iter().for_each(each));
                rest.iter().for_each(each);
                background.advance::<V>(size * items.len());
            })
        }))
    }
}

/// Streams the whole cache lines of a run, and stores its ragged ends normally.
///
/// # Safety
///
/// The CPU has the instruction set, `size` bytes are valid at both pointers, and a fence follows.
#[inline(always)]
pub(super) unsafe fn stream_run<V: Vector>(dst: *mut u8, src: *const u8, size: usize) {
    let head = (dst.addr().wrapping_neg() % LINE).min(size);
    let tail = size - (size - head) % LINE;
    // SAFETY: the head, the lines and the tail divide the `size` valid bytes between them, and
    // the lines are aligned in the destination.
    unsafe {
        short(dst, src, head);
        for line in (0..(tail - head) / LINE).map(|i| head + i * LINE) {
            for at in (0..LINE / V::BYTES).map(|i| line + i * V::BYTES) {
                V::load(src.add(at)).stream(dst.add(at));
            }
        }
        short(dst.add(tail), src.add(tail), size - tail);
    }
}

/// # Safety
///
/// A checked pass of `Stream(size)`, followed by a fence.
pub(super) unsafe fn stream<V: Vector>(places: Places, size: usize, background: &mut Background) {
    // SAFETY: the same contract.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                places.for_each(
                    #[inline(always)]
                    |dst, src| {
                        stream_run::<V>(dst, src, size);
                        background.advance::<V>(size);
                    },
                )
            },
        )
    }
}

/// # Safety
///
/// A checked pass of `Repeat { size, count }`.
pub(super) unsafe fn repeat<V: Vector>(places: Places, size: usize, count: usize) {
    #[inline(always)]
    unsafe fn splat<V: Vector, T: Copy>(places: Places, count: usize) {
        // SAFETY: one `T` is valid in the source, and `count` of them in the destination.
        unsafe {
            V::enter(
                #[inline(always)]
                move || {
                    places.for_each(
                        #[inline(always)]
                        |dst, src| {
                            let item = src.cast::<T>().read_unaligned();
                            (0..count).for_each(|i| dst.cast::<T>().add(i).write_unaligned(item));
                        },
                    )
                },
            )
        }
    }
    // SAFETY: each `T` has `size` bytes. The last arm copies the filled part of the run to the
    // part after it, and never past `count` items.
    unsafe {
        match size {
            1 => splat::<V, u8>(places, count),
            2 => splat::<V, u16>(places, count),
            4 => splat::<V, u32>(places, count),
            8 => splat::<V, u64>(places, count),
            16 => splat::<V, u128>(places, count),
            _ => places.for_each(|dst, src| {
                dst.copy_from(src, size);
                let mut done = 1;
                while done < count {
                    let more = done.min(count - done);
                    dst.add(done * size).copy_from_nonoverlapping(dst, more * size);
                    done += more;
                }
            }),
        }
    }
}
