//! Kernels that copy units unchanged.
//!
//! For RGB pixels, `x[:, ::2]` is a move of 3 bytes at places that are 3 apart in the destination
//! and 6 in the source. If a row has only four of them, several rows become one gather, with a table
//! of offsets. A source stride of zero makes it a repeat, and long rows can go past the cache,
//! by non-temporal stores.

use super::{
    Background, Places,
    runs::{by_size, ends, fixed, long, non_temporal_run},
    vector::Vector,
};
use crate::plan::{LINE, Offsets, Seams};

/// # Safety
///
/// A checked pass of `Move(size)`.
pub(super) unsafe fn copy<V: Vector>(places: Places, size: usize, background: &mut Background) {
    // SAFETY: `size` bytes are valid at every place.
    unsafe {
        if size <= LINE {
            return by_size!(size, unit => enter!(V, {
                places.by_tracks::<V>(size, background, unit)
            }));
        }
        enter!(V, {
            each_place!(places, |dst, src| {
                long(dst, src, size);
                background.advance::<V>(size);
            })
        })
    }
}

/// # Safety
///
/// A checked pass of `Gather { size, units }`.
pub(super) unsafe fn gather<V: Vector>(
    places: Places,
    size: usize,
    units: &[Offsets],
    background: &mut Background,
) {
    // SAFETY: `size` bytes are valid at each of `units` from every place.
    unsafe {
        by_size!(size, unit => enter!(V, {
            each_place!(places, |dst, src| {
                let each = |at: &Offsets| {
                    unit(dst.wrapping_offset(at.dst), src.wrapping_offset(at.src))
                };
                let (fours, rest) = units.as_chunks::<4>();
                fours.iter().for_each(|four| four.iter().for_each(each));
                rest.iter().for_each(each);
                background.advance::<V>(size * units.len());
            })
        }))
    }
}

/// # Safety
///
/// A checked pass of `NonTemporal(size, seams)`, followed by a fence.
pub(super) unsafe fn non_temporal<V: Vector>(
    places: Places,
    size: usize,
    seams: Seams,
    background: &mut Background,
) {
    // SAFETY: the same contract, and the part lies within `size`.
    unsafe {
        enter!(V, {
            each_place!(places, |dst, src| {
                let part = seams.part(dst.addr(), size);
                non_temporal_run::<V>(dst.add(part.start), src.add(part.start), part.len());
                background.advance::<V>(size);
            })
        })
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
            enter!(V, {
                each_place!(places, |dst, src| {
                    let unit = src.cast::<T>().read_unaligned();
                    (0..count).for_each(|i| dst.cast::<T>().add(i).write_unaligned(unit));
                })
            })
        }
    }
    // SAFETY: each `T` has `size` bytes. The last arm copies the filled part of the run to the
    // part after it, and never past `count` units.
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
