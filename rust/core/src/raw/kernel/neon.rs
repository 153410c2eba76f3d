//! NEON, which every AArch64 CPU has.
//!
//! Each unsafe block here is one intrinsic or a few, whose needs (the instruction set, and valid
//! pointers) are exactly what [`Vector`] asks of the method's caller.

use std::arch::{aarch64::*, asm};

use super::vector::Vector;
use crate::plan::Caps;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Neon(uint8x16_t);

/// Interleaves the items of two vectors of bytes, seen as another type.
macro_rules! zip_as {
    ($a:expr, $b:expr, $from:ident, $low:ident, $high:ident, $back:ident) => {
        [$back($low($from($a), $from($b))), $back($high($from($a), $from($b)))]
    };
}

impl Vector for Neon {
    // Arm cores stop allocating cache lines by themselves when they see a run of whole-line stores.
    const CAPS: Caps = Caps { lanes: 1, shuffles: true, non_temporal: false, braids: false };
    type Lane = Self;

    #[inline(always)]
    unsafe fn lane(self, _: usize) -> Self {
        self
    }

    #[inline(always)]
    unsafe fn load_lanes(at: impl Fn(usize) -> *const u8) -> Self {
        // SAFETY: with one lane, this is the caller's promise.
        unsafe { Self::load(at(0)) }
    }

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
                2 => zip_as!(
                    a,
                    b,
                    vreinterpretq_u16_u8,
                    vzip1q_u16,
                    vzip2q_u16,
                    vreinterpretq_u8_u16
                ),
                4 => zip_as!(
                    a,
                    b,
                    vreinterpretq_u32_u8,
                    vzip1q_u32,
                    vzip2q_u32,
                    vreinterpretq_u8_u32
                ),
                8 => zip_as!(
                    a,
                    b,
                    vreinterpretq_u64_u8,
                    vzip1q_u64,
                    vzip2q_u64,
                    vreinterpretq_u8_u64
                ),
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
