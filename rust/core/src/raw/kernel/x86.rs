//! SSE2, AVX2 and AVX-512.
//!
//! Each unsafe block here is one intrinsic or a few, whose needs (the instruction set, and valid
//! pointers) are exactly what [`Vector`] asks of the method's caller.

use std::{
    arch::{asm, x86_64::*},
    mem::transmute,
};

use super::{
    element::BFLOAT_OVERFLOW,
    vector::{Portable, Vector},
};
use crate::plan::Caps;

/// One lane. With `SSSE3` it is the half of an [`Avx2`], and can shuffle.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Sse<const SSSE3: bool>(__m128i);

pub(super) type Sse2 = Sse<false>;

impl<const SSSE3: bool> Vector for Sse<SSSE3> {
    const CAPS: Caps = Caps { lanes: 1, shuffles: SSSE3, non_temporal: true, braids: false };
    type Lane = Self;

    #[inline(always)]
    unsafe fn store_non_temporal(self, at: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { _mm_stream_si128(at.cast(), self.0) }
    }

    #[inline(always)]
    unsafe fn zip(self, Self(b): Self, size: usize) -> [Self; 2] {
        let a = self.0;
        // SAFETY: the caller's promise.
        let [low, high] = unsafe {
            match size {
                1 => [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)],
                2 => [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)],
                4 => [_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)],
                8 => [_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)],
                _ => [a, b],
            }
        };
        [Self(low), Self(high)]
    }

    #[inline(always)]
    unsafe fn shuffle(self, mask: Self) -> Self {
        // SAFETY: the caller's promise; both vector types are 16 plain bytes.
        unsafe {
            if SSSE3 {
                return Self(_mm_shuffle_epi8(self.0, mask.0));
            }
            let [bytes, mask] = transmute::<[Self; 2], [Portable; 2]>([self, mask]);
            transmute::<Portable, Self>(bytes.shuffle(mask))
        }
    }

    #[inline(always)]
    unsafe fn or(self, other: Self) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { _mm_or_si128(self.0, other.0) })
    }
}

/// Two lanes. It also needs F16C. With `AVX512` there are twice as many registers, plain loops
/// compile to wider vectors, and braids can run.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Avx<const AVX512: bool>(__m256i);

pub(super) type Avx2 = Avx<false>;
pub(super) type Avx512 = Avx<true>;

impl<const AVX512: bool> Avx<AVX512> {
    /// Asking for VBMI also leaves out the early Xeons, which slow their clock for wide vectors.
    pub fn is_available() -> bool {
        let has_avx512 = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vbmi")
            && is_x86_feature_detected!("fma");
        is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("f16c")
            && (has_avx512 || !AVX512)
    }
}

impl<const AVX512: bool> Vector for Avx<AVX512> {
    const CAPS: Caps = Caps { lanes: 2, shuffles: true, non_temporal: true, braids: AVX512 };
    const HAS_HALVES: bool = true;
    type Lane = Sse<true>;

    #[inline(always)]
    unsafe fn enter(work: impl FnOnce()) {
        #[inline(never)]
        #[target_feature(enable = "avx2,f16c")]
        fn with_avx2(work: impl FnOnce()) {
            work()
        }
        #[inline(never)]
        #[target_feature(enable = "avx512bw,avx512dq,avx512vl,avx512vbmi")]
        fn with_avx512(work: impl FnOnce()) {
            work()
        }
        // SAFETY: the caller's promise.
        unsafe { if AVX512 { with_avx512(work) } else { with_avx2(work) } }
    }

    #[inline(always)]
    unsafe fn load_lanes(at: impl Fn(usize) -> *const u8) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { _mm256_loadu2_m128i(at(1).cast(), at(0).cast()) })
    }

    #[inline(always)]
    unsafe fn peek_lanes(at: impl Fn(usize) -> *const u8, offset: isize) -> Self {
        #[inline]
        #[target_feature(enable = "avx2")]
        unsafe fn halves(low: *const u8, high: *const u8, offset: isize) -> __m256i {
            let bytes;
            // SAFETY: the caller's promise, and the argument on the trait's method.
            unsafe {
                asm!(
                    "vmovdqu {bytes:x}, [{low} + {offset}]",
                    "vinserti128 {bytes}, {bytes}, [{high} + {offset}], 1",
                    bytes = out(ymm_reg) bytes,
                    low = in(reg) low,
                    high = in(reg) high,
                    offset = in(reg) offset,
                    options(pure, readonly, nostack, preserves_flags),
                )
            };
            bytes
        }
        // SAFETY: the caller's promise.
        Self(unsafe { halves(at(0), at(1), offset) })
    }

    #[inline(always)]
    unsafe fn peek(at: *const u8, offset: isize) -> Self {
        #[inline]
        #[target_feature(enable = "avx2")]
        unsafe fn whole(at: *const u8, offset: isize) -> __m256i {
            let bytes;
            // SAFETY: as for `peek_lanes`.
            unsafe {
                asm!(
                    "vmovdqu {bytes}, [{at} + {offset}]",
                    bytes = out(ymm_reg) bytes,
                    at = in(reg) at,
                    offset = in(reg) offset,
                    options(pure, readonly, nostack, preserves_flags),
                )
            };
            bytes
        }
        // SAFETY: the caller's promise.
        Self(unsafe { whole(at, offset) })
    }

    #[inline(always)]
    unsafe fn store_non_temporal(self, at: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { _mm256_stream_si256(at.cast(), self.0) }
    }

    #[inline(always)]
    unsafe fn store_run<const N: usize>(vectors: [Self; N], at: *mut u8) {
        for i in 0..N {
            let (a, b) = (vectors[2 * i % N].0, vectors[(2 * i + 1) % N].0);
            // SAFETY: the caller's promise, for `N` vectors.
            unsafe {
                let joined = match (2 * i < N, 2 * i + 1 < N) {
                    (true, true) => _mm256_permute2x128_si256::<0x20>(a, b),
                    (true, false) => _mm256_blend_epi32::<0xf0>(a, b),
                    _ => _mm256_permute2x128_si256::<0x31>(a, b),
                };
                Self(joined).store(at.add(32 * i));
            }
        }
    }

    #[inline(always)]
    unsafe fn zip_lanes(self, Self(b): Self) -> [Self; 2] {
        // SAFETY: the caller's promise.
        unsafe {
            [
                Self(_mm256_permute2x128_si256::<0x20>(self.0, b)),
                Self(_mm256_permute2x128_si256::<0x31>(self.0, b)),
            ]
        }
    }

    #[inline(always)]
    unsafe fn zip(self, Self(b): Self, size: usize) -> [Self; 2] {
        let a = self.0;
        // SAFETY: the caller's promise.
        let [low, high] = unsafe {
            match size {
                1 => [_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)],
                2 => [_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b)],
                4 => [_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)],
                8 => [_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b)],
                _ => [a, b],
            }
        };
        [Self(low), Self(high)]
    }

    #[inline(always)]
    unsafe fn shuffle(self, mask: Self) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { _mm256_shuffle_epi8(self.0, mask.0) })
    }

    #[inline(always)]
    unsafe fn or(self, other: Self) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { _mm256_or_si256(self.0, other.0) })
    }

    #[inline(always)]
    unsafe fn affine(codes: &[u8; 16], scale: f32, bias: f32) -> [f32; 16] {
        // SAFETY: the caller's promise; each load is half of the codes, and both types are 64 plain bytes.
        unsafe {
            let (scale, bias) = (_mm256_set1_ps(scale), _mm256_set1_ps(bias));
            let mut halves = [scale; 2];
            for (half, codes) in halves.iter_mut().zip(codes.chunks_exact(8)) {
                let wide = _mm256_cvtepi8_epi32(_mm_loadl_epi64(codes.as_ptr().cast()));
                *half = _mm256_add_ps(_mm256_mul_ps(_mm256_cvtepi32_ps(wide), scale), bias);
            }
            transmute::<[__m256; 2], [f32; 16]>(halves)
        }
    }

    #[inline(always)]
    unsafe fn narrow_halves(dst: *mut u8, src: *const u8, count: usize) -> usize {
        let wide = if AVX512 { count / 16 } else { 0 };
        for i in 0..wide {
            // SAFETY: the caller's promise; these sixteen elements are among the `count`.
            unsafe {
                let floats = _mm512_loadu_ps(src.add(64 * i).cast());
                Self(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(floats)).store(dst.add(32 * i));
            }
        }
        for i in 2 * wide..count / 8 {
            // SAFETY: the caller's promise; these eight elements are among the `count`.
            unsafe {
                let floats = _mm256_loadu_ps(src.add(32 * i).cast());
                Sse::<true>(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(floats))
                    .store(dst.add(16 * i));
            }
        }
        count / 8 * 8
    }

    #[inline(always)]
    unsafe fn narrow_bfloats(dst: *mut u8, src: *const u8, count: usize) -> usize {
        for i in 0..count / 16 {
            // SAFETY: the caller's promise; these sixteen elements are among the `count`.
            unsafe {
                if AVX512 {
                    let floats = _mm512_loadu_ps(src.add(64 * i).cast());
                    let limit = _mm512_set1_ps(f32::from_bits(BFLOAT_OVERFLOW));
                    if _mm512_cmp_ps_mask::<_CMP_NLT_UQ>(_mm512_abs_ps(floats), limit) != 0 {
                        return 16 * i;
                    }
                    let bits = _mm512_castps_si512(floats);
                    let odd = _mm512_test_epi32_mask(bits, _mm512_set1_epi32(0x10000));
                    let down = _mm512_add_epi32(bits, _mm512_set1_epi32(0x7fff));
                    let sum = _mm512_mask_add_epi32(down, odd, bits, _mm512_set1_epi32(0x8000));
                    let upper: [u16; 32] = std::array::from_fn(|i| 2 * i as u16 + 1);
                    let upper = _mm512_loadu_si512(upper.as_ptr().cast());
                    let rounded = _mm512_permutexvar_epi16(upper, sum);
                    Self(_mm512_castsi512_si256(rounded)).store(dst.add(32 * i));
                    continue;
                }
                let (a, b) = (Self::load(src.add(64 * i)).0, Self::load(src.add(64 * i + 32)).0);
                // Each lane becomes its four lower halves, and then its four upper ones.
                let apart = _mm256_broadcastsi128_si256(_mm_setr_epi8(
                    0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15,
                ));
                let apart = hidden(apart);
                let (a, b) = (_mm256_shuffle_epi8(a, apart), _mm256_shuffle_epi8(b, apart));
                let (low, high) = (_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
                let size = _mm256_and_si256(high, _mm256_set1_epi16(0x7fff));
                let safe = _mm256_set1_epi16((BFLOAT_OVERFLOW >> 16) as i16 - 1);
                if _mm256_movemask_epi8(_mm256_cmpgt_epi16(size, safe)) != 0 {
                    return 16 * i;
                }
                // It rounds up if `low` is above 0x8000, or is that and `high` is odd.
                let odd = _mm256_and_si256(high, _mm256_set1_epi16(1));
                let above = _mm256_xor_si256(
                    _mm256_or_si256(low, odd),
                    hidden(_mm256_set1_epi16(i16::MIN)),
                );
                let rounded =
                    _mm256_sub_epi16(high, _mm256_cmpgt_epi16(above, _mm256_setzero_si256()));
                Self(_mm256_permute4x64_epi64::<0xd8>(rounded)).store(dst.add(32 * i));
            }
        }
        count / 16 * 16
    }

    const TRUNCATES: bool = true;

    #[inline(always)]
    unsafe fn truncated(src: *const u8, are_doubles: bool) -> [i32; 8] {
        // SAFETY: the caller has the instruction set, and eight valid floats.
        bytemuck::must_cast(unsafe {
            if are_doubles {
                let four = |at: usize| _mm256_loadu_pd(src.add(at).cast());
                _mm256_set_m128i(_mm256_cvttpd_epi32(four(32)), _mm256_cvttpd_epi32(four(0)))
            } else {
                _mm256_cvttps_epi32(_mm256_loadu_ps(src.cast()))
            }
        })
    }

    #[inline(always)]
    unsafe fn widen_halves(dst: *mut u8, src: *const u8, count: usize) -> usize {
        for i in 0..count / 8 {
            // SAFETY: the caller's promise; these eight elements are among the `count`.
            unsafe {
                let halves = _mm_loadu_si128(src.add(16 * i).cast());
                _mm256_storeu_ps(dst.add(32 * i).cast(), _mm256_cvtph_ps(halves));
            }
        }
        count / 8 * 8
    }
}

/// Hides a constant from the optimiser, which would turn its uses into more instructions.
#[inline]
#[target_feature(enable = "avx")]
fn hidden(mut constant: __m256i) -> __m256i {
    // SAFETY: there are no instructions.
    unsafe {
        asm!("/* {0} */", inout(ymm_reg) constant, options(pure, nomem, nostack, preserves_flags))
    };
    constant
}
