//! NEON, which every AArch64 CPU has.
//!
//! Each unsafe block here is one intrinsic or a few, whose needs (the instruction set, and valid
//! pointers) are exactly what [`Vector`] asks of the method's caller.

use std::{
    arch::{aarch64::*, asm},
    mem::transmute,
};

use super::vector::Vector;
use crate::plan::Caps;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Neon(uint8x16_t);

/// Interleaves two vectors of bytes as vectors of `$type`, which has the same 16 plain bytes.
macro_rules! zip_as {
    ($a:expr, $b:expr, $type:ty, $low:ident, $high:ident) => {{
        let [a, b] = transmute::<[uint8x16_t; 2], [$type; 2]>([$a, $b]);
        transmute::<[$type; 2], [uint8x16_t; 2]>([$low(a, b), $high(a, b)])
    }};
}

impl Vector for Neon {
    // Arm cores stop allocating cache lines by themselves when they see a run of whole-line stores.
    const CAPS: Caps = Caps { lanes: 1, shuffles: true, non_temporal: false, braids: false };
    type Lane = Self;

    #[inline(always)]
    unsafe fn peek_lanes(at: impl Fn(usize) -> *const u8, offset: isize) -> Self {
        let bytes;
        // SAFETY: the caller's promise, and the argument on the trait's method.
        unsafe {
            asm!(
                "ldr {bytes:q}, [{at}, {offset}]",
                bytes = out(vreg) bytes,
                at = in(reg) at(0),
                offset = in(reg) offset,
                options(pure, readonly, nostack, preserves_flags),
            )
        };
        Self(bytes)
    }

    #[inline(always)]
    unsafe fn zip(self, Self(b): Self, size: usize) -> [Self; 2] {
        let a = self.0;
        // SAFETY: the caller's promise.
        let [low, high] = unsafe {
            match size {
                1 => [vzip1q_u8(a, b), vzip2q_u8(a, b)],
                2 => zip_as!(a, b, uint16x8_t, vzip1q_u16, vzip2q_u16),
                4 => zip_as!(a, b, uint32x4_t, vzip1q_u32, vzip2q_u32),
                8 => zip_as!(a, b, uint64x2_t, vzip1q_u64, vzip2q_u64),
                _ => [a, b],
            }
        };
        [Self(low), Self(high)]
    }

    #[inline(always)]
    unsafe fn shuffle(self, mask: Self) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { vqtbl1q_u8(self.0, mask.0) })
    }

    #[inline(always)]
    unsafe fn or(self, other: Self) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { vorrq_u8(self.0, other.0) })
    }
}
