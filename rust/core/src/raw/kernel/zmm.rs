//! AVX-512's vectors of 64 bytes, for the kernels that arithmetic bounds and not memory.
//!
//! Each unsafe block here is one intrinsic or a few, whose needs (the instruction set, and valid
//! pointers) are exactly what [`Vector`] asks of the method's caller.

use std::arch::x86_64::*;

use super::{
    vector::Vector,
    x86::{Avx512, Sse},
};
use crate::plan::{Caps, LANE};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Zmm(__m512i);

impl Vector for Zmm {
    const CAPS: Caps = Caps { lanes: 4, non_temporal: false, ..Avx512::CAPS };
    const PERMUTES: bool = true;
    type Lane = Sse<true>;

    #[inline(always)]
    unsafe fn enter(work: impl FnOnce()) {
        // SAFETY: the caller's promise.
        unsafe { Avx512::enter(work) }
    }

    #[inline(always)]
    unsafe fn load_lanes(at: impl Fn(usize) -> *const u8) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let all = _mm512_broadcast_i32x4(_mm_loadu_si128(at(0).cast()));
            let all = _mm512_inserti32x4::<1>(all, _mm_loadu_si128(at(1).cast()));
            let all = _mm512_inserti32x4::<2>(all, _mm_loadu_si128(at(2).cast()));
            Self(_mm512_inserti32x4::<3>(all, _mm_loadu_si128(at(3).cast())))
        }
    }

    #[inline(always)]
    unsafe fn store_run<const N: usize>(vectors: [Self; N], at: *mut u8) {
        for (i, vector) in vectors.into_iter().enumerate() {
            // SAFETY: the caller's promise, for `N` vectors.
            unsafe { vector.store_lanes(|lane| at.wrapping_add((lane * N + i) * LANE)) }
        }
    }

    #[inline(always)]
    unsafe fn zip(self, Self(b): Self, size: usize) -> [Self; 2] {
        let a = self.0;
        // SAFETY: the caller's promise.
        let [low, high] = unsafe {
            match size {
                1 => [_mm512_unpacklo_epi8(a, b), _mm512_unpackhi_epi8(a, b)],
                2 => [_mm512_unpacklo_epi16(a, b), _mm512_unpackhi_epi16(a, b)],
                4 => [_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b)],
                8 => [_mm512_unpacklo_epi64(a, b), _mm512_unpackhi_epi64(a, b)],
                _ => [a, b],
            }
        };
        [Self(low), Self(high)]
    }

    #[inline(always)]
    unsafe fn shuffle(self, mask: Self) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { _mm512_shuffle_epi8(self.0, mask.0) })
    }

    #[inline(always)]
    unsafe fn permute(self, mask: Self, which: u64, others: Self) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { _mm512_mask_permutexvar_epi8(others.0, which, mask.0, self.0) })
    }

    #[inline(always)]
    unsafe fn or(self, other: Self) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { _mm512_or_si512(self.0, other.0) })
    }
}
