//! Kernels that copy items unchanged.

use std::mem::MaybeUninit;

use super::{Background, Places, vector::Vector};
use crate::plan::LINE;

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

/// # Safety
///
/// A checked pass of `Move(size)`.
pub(super) unsafe fn copy<V: Vector>(places: Places, size: usize, background: &mut Background) {
    macro_rules! each {
        (|$dst:ident, $src:ident| $body:expr) => {
            V::enter(
                #[inline(always)]
                move || {
                    places.by_lines::<V>(
                        size,
                        background,
                        #[inline(always)]
                        |$dst, $src| $body,
                    )
                },
            )
        };
    }
    // SAFETY: `size` bytes are valid at every place, and each arm stays within them.
    unsafe {
        match size {
            0 => {}
            1 => each!(|dst, src| fixed::<1>(dst, src)),
            2 => each!(|dst, src| fixed::<2>(dst, src)),
            3 => each!(|dst, src| fixed::<3>(dst, src)),
            4 => each!(|dst, src| fixed::<4>(dst, src)),
            5..8 => each!(|dst, src| ends::<4>(dst, src, size)),
            8 => each!(|dst, src| fixed::<8>(dst, src)),
            9..16 => each!(|dst, src| ends::<8>(dst, src, size)),
            16 => each!(|dst, src| fixed::<16>(dst, src)),
            17..=32 => each!(|dst, src| ends::<16>(dst, src, size)),
            33..=LINE => each!(|dst, src| ends::<32>(dst, src, size)),
            LONG.. => places.for_each(|dst, src| dst.copy_from(src, size)),
            _ => V::enter(
                #[inline(always)]
                move || {
                    places.for_each(
                        #[inline(always)]
                        |dst, src| {
                            let mut at = 0;
                            while at < size - LINE {
                                fixed::<LINE>(dst.add(at), src.add(at));
                                // Hidden from the optimiser, which would turn the loop back into a call.
                                at = std::hint::black_box(at + LINE);
                            }
                            fixed::<LINE>(dst.add(size - LINE), src.add(size - LINE));
                            background.advance::<V>(size);
                        },
                    )
                },
            ),
        }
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
