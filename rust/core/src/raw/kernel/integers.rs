//! The integer arithmetic that the kernels for frames are written in, for each instruction set.

use super::vector::{Portable, Vector, WIDEST};

/// A number in a name is the bits of the items that it reads. Every set gives the same bits.
///
/// # Safety
///
/// As for [`Vector`].
pub(super) trait Integers: Vector {
    /// Has `word` in every four bytes.
    #[inline(always)]
    unsafe fn splat(word: [i16; 2]) -> Self {
        let words = [u32::from_ne_bytes(bytemuck::must_cast(word)); WIDEST / 4];
        // SAFETY: no vector is larger than they are.
        unsafe { Self::load(words.as_ptr().cast()) }
    }

    /// Loads the eight bytes of half lane `i` from `at(i)`.
    #[inline(always)]
    unsafe fn load_halves(at: impl Fn(usize) -> *const u8) -> Self {
        let mut halves = [0_u64; WIDEST / 8];
        // SAFETY: the caller's promise; no vector is larger than `halves`.
        unsafe {
            for (i, half) in halves[..2 * Self::LANES].iter_mut().enumerate() {
                *half = at(i).cast::<u64>().read_unaligned();
            }
            Self::load(halves.as_ptr().cast())
        }
    }

    unsafe fn and(self, other: Self) -> Self;
    unsafe fn xor(self, other: Self) -> Self;
    unsafe fn add16(self, other: Self) -> Self;
    unsafe fn add32(self, other: Self) -> Self;

    /// The high half of each signed product.
    unsafe fn multiply_high16(self, other: Self) -> Self;

    /// Each two neighbouring signed products, added up in 32 bits.
    unsafe fn multiply_add16(self, other: Self) -> Self;

    /// Each lane's signed items and then `other`'s, saturated to `u8`.
    unsafe fn pack16(self, other: Self) -> Self;

    /// Likewise to `i16`.
    unsafe fn pack32(self, other: Self) -> Self;

    unsafe fn shift_left16(self, bits: u32) -> Self;
    unsafe fn shift_right16(self, bits: u32) -> Self;
    unsafe fn shift_signed16(self, bits: u32) -> Self;
    unsafe fn shift_signed32(self, bits: u32) -> Self;
}

/// # Safety
///
/// Any bytes are a valid `B`.
#[inline(always)]
unsafe fn cast<A: Copy, B>(value: A) -> B {
    const { assert!(size_of::<A>() == size_of::<B>()) };
    // SAFETY: the caller's promise, and the sizes are equal.
    unsafe { std::mem::transmute_copy(&value) }
}

/// Implements each method by an expression, in which `$a` and `$b` have whichever vector type it needs.
macro_rules! integers {
    ([$($generics:tt)*] $V:ty, |$a:ident, $b:ident| { $($name:ident: $body:expr,)* }
        |$x:ident, $n:ident| { $($shift:ident: $shifted:expr,)* }) => {
        impl<$($generics)*> Integers for $V {
            $(#[inline(always)]
            unsafe fn $name(self, other: Self) -> Self {
                // SAFETY: the caller has the instruction set, and every type here is plain bytes.
                unsafe {
                    let ($a, $b) = (cast(self), cast(other));
                    cast($body)
                }
            })*
            $(#[inline(always)]
            unsafe fn $shift(self, bits: u32) -> Self {
                // SAFETY: as above.
                unsafe {
                    let ($x, $n) = (cast(self), bits as i32);
                    cast($shifted)
                }
            })*
        }
    };
}

#[inline(always)]
fn each<T: Copy, U, const N: usize>(a: [T; N], b: [T; N], both: impl Fn(T, T) -> U) -> [U; N] {
    std::array::from_fn(|i| both(a[i], b[i]))
}

#[inline(always)]
fn product(a: i16, b: i16) -> i32 {
    i32::from(a) * i32::from(b)
}

integers!([] Portable, |a, b| {
    and: each::<u64, _, 2>(a, b, |a, b| a & b),
    xor: each::<u64, _, 2>(a, b, |a, b| a ^ b),
    add16: each::<_, _, 8>(a, b, i16::wrapping_add),
    add32: each::<_, _, 4>(a, b, i32::wrapping_add),
    multiply_high16: each::<_, _, 8>(a, b, |a, b| (product(a, b) >> 16) as i16),
    multiply_add16: each::<[i16; 2], _, 4>(a, b, |a, b| product(a[0], b[0]).wrapping_add(product(a[1], b[1]))),
    pack16: [a, b].map(|all: [i16; 8]| all.map(|x| x.clamp(0, 255) as u8)),
    pack32: [a, b].map(|all: [i32; 4]| all.map(|x| x.clamp(-32768, 32767) as i16)),
} |a, n| {
    shift_left16: <[u16; 8]>::map(a, |x| x << n),
    shift_right16: <[u16; 8]>::map(a, |x| x >> n),
    shift_signed16: <[i16; 8]>::map(a, |x| x >> n),
    shift_signed32: <[i32; 4]>::map(a, |x| x >> n),
});

#[cfg(target_arch = "x86_64")]
const _: () = {
    use std::arch::x86_64::*;

    integers!([] super::x86::Sse2, |a, b| {
        and: _mm_and_si128(a, b),
        xor: _mm_xor_si128(a, b),
        add16: _mm_add_epi16(a, b),
        add32: _mm_add_epi32(a, b),
        multiply_high16: _mm_mulhi_epi16(a, b),
        multiply_add16: _mm_madd_epi16(a, b),
        pack16: _mm_packus_epi16(a, b),
        pack32: _mm_packs_epi32(a, b),
    } |a, n| {
        shift_left16: _mm_sll_epi16(a, _mm_cvtsi32_si128(n)),
        shift_right16: _mm_srl_epi16(a, _mm_cvtsi32_si128(n)),
        shift_signed16: _mm_sra_epi16(a, _mm_cvtsi32_si128(n)),
        shift_signed32: _mm_sra_epi32(a, _mm_cvtsi32_si128(n)),
    });

    integers!([const AVX512: bool] super::x86::Avx<AVX512>, |a, b| {
        and: _mm256_and_si256(a, b),
        xor: _mm256_xor_si256(a, b),
        add16: _mm256_add_epi16(a, b),
        add32: _mm256_add_epi32(a, b),
        multiply_high16: _mm256_mulhi_epi16(a, b),
        multiply_add16: _mm256_madd_epi16(a, b),
        pack16: _mm256_packus_epi16(a, b),
        pack32: _mm256_packs_epi32(a, b),
    } |a, n| {
        shift_left16: _mm256_sll_epi16(a, _mm_cvtsi32_si128(n)),
        shift_right16: _mm256_srl_epi16(a, _mm_cvtsi32_si128(n)),
        shift_signed16: _mm256_sra_epi16(a, _mm_cvtsi32_si128(n)),
        shift_signed32: _mm256_srav_epi32(a, _mm256_set1_epi32(n)),
    });

    integers!([] super::zmm::Zmm, |a, b| {
        and: _mm512_and_si512(a, b),
        xor: _mm512_xor_si512(a, b),
        add16: _mm512_add_epi16(a, b),
        add32: _mm512_add_epi32(a, b),
        multiply_high16: _mm512_mulhi_epi16(a, b),
        multiply_add16: _mm512_madd_epi16(a, b),
        pack16: _mm512_packus_epi16(a, b),
        pack32: _mm512_packs_epi32(a, b),
    } |a, n| {
        shift_left16: _mm512_sll_epi16(a, _mm_cvtsi32_si128(n)),
        shift_right16: _mm512_srl_epi16(a, _mm_cvtsi32_si128(n)),
        shift_signed16: _mm512_sra_epi16(a, _mm_cvtsi32_si128(n)),
        shift_signed32: _mm512_srav_epi32(a, _mm512_set1_epi32(n)),
    });
};

#[cfg(target_arch = "aarch64")]
const _: () = {
    use std::arch::aarch64::*;

    /// The products of the low halves, and those of the high halves.
    macro_rules! products {
        ($join:ident, $a:ident, $b:ident) => {
            $join(cast(vmull_s16(vget_low_s16($a), vget_low_s16($b))), cast(vmull_high_s16($a, $b)))
        };
    }

    integers!([] super::neon::Neon, |a, b| {
        and: vandq_u8(a, b),
        xor: veorq_u8(a, b),
        add16: vaddq_s16(a, b),
        add32: vaddq_s32(a, b),
        multiply_high16: products!(vuzp2q_s16, a, b),
        multiply_add16: products!(vpaddq_s32, a, b),
        pack16: vqmovun_high_s16(vqmovun_s16(a), b),
        pack32: vqmovn_high_s32(vqmovn_s32(a), b),
    } |a, n| {
        shift_left16: vshlq_u16(a, vdupq_n_s16(n as i16)),
        shift_right16: vshlq_u16(a, vdupq_n_s16(-n as i16)),
        shift_signed16: vshlq_s16(a, vdupq_n_s16(-n as i16)),
        shift_signed32: vshlq_s32(a, vdupq_n_s32(-n)),
    });
};
