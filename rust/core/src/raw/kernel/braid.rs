//! The transpose of whole cache lines, by AVX-512's byte masks and permutes.
//!
//! With two loads and two stores there is one round. For vectors of 4 bytes, in which indices 4 to 7
//! name the second of the pair:
//!
//! ```text
//! loads     a0 b0 a1 b1    a2 b2 a3 b3
//! indices   0  2  4  6     1  3  5  7
//! stores    a0 a1 a2 a3    b0 b1 b2 b3
//! ```
//!
//! `plan::braid` shows several rounds, and works out the indices.

use std::arch::x86_64::*;

use super::{Background, Places, x86::Avx512};
use crate::plan::Braid;

/// A loop that is always spelled out, so that the vectors stay in registers and unused ones are
/// never computed.
macro_rules! unrolled {
    ($i:ident < $end:expr => $body:block) => {
        unrolled!($i, $end, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    ($i:ident, $end:expr, $body:block, $($n:literal)*) => {$(
        if const { $n < $end } {
            let $i = std::convert::identity::<usize>($n);
            $body
        }
    )*};
}

/// # Safety
///
/// A checked pass of this kernel, on a CPU that has [`Avx512`].
pub(super) unsafe fn run(places: Places, braid: &Braid, background: &mut Background) {
    macro_rules! by_counts {
        ($([$($loads:literal)*] => $stores:tt)*) => {
            match braid.loads.len() {
                $($($loads => by_counts!($loads, $stores),)*)*
                loads => unreachable!("no braid has {loads} loads"),
            }
        };
        ($loads:literal, [$($stores:literal)*]) => {
            match braid.stores.len() {
                $($stores => tracks::<$loads, $stores, { Braid::vectors($loads, $stores) }>(
                    places, braid, background,
                ),)*
                stores => unreachable!("no braid has {} loads and {stores} stores", $loads),
            }
        };
    }
    // SAFETY: the same contract.
    unsafe {
        by_counts! {
            [1 2 3 4 5 6 7 8] => [1 2 3 4 5 6 7 8 12 16]
            [12 16] => [1 2 3 4 5 6 7 8]
        }
    }
}

/// # Safety
///
/// As for [`run`].
#[inline(never)]
#[target_feature(enable = "avx512bw,avx512vl,avx512vbmi")]
unsafe fn tracks<const LOADS: usize, const STORES: usize, const N: usize>(
    places: Places,
    braid: &Braid,
    background: &mut Background,
) {
    let loads: [isize; LOADS] = std::array::from_fn(|i| braid.loads[i]);
    let stores: [isize; STORES] = std::array::from_fn(|i| braid.stores[i]);
    let ([written, read], count) = (braid.masks, Braid::rounds(N));
    // SAFETY: a vector is 64 plain bytes.
    let rounds: [[__m512i; 2]; 4] =
        std::array::from_fn(|i| unsafe { std::mem::transmute(braid.rounds[i % count]) });
    // SAFETY: at every place, the bytes in each mask are valid at each load's or store's offset.
    // Bytes outside a mask are not accessed, and cannot fault.
    unsafe {
        places.by_turns::<Avx512>(
            STORES * written.count_ones() as usize,
            background,
            #[inline(always)]
            |dst, src| {
                let mut vectors = [_mm512_setzero_si512(); N];
                unrolled!(i < LOADS => {
                    let at = src.wrapping_offset(loads[i]).cast();
                    vectors[i] = match LOADS {
                        ..=Braid::WHOLE => _mm512_maskz_loadu_epi8(read, at),
                        _ => _mm512_castsi256_si512(_mm256_maskz_loadu_epi8(read as u32, at)),
                    };
                });
                unrolled!(round < Braid::rounds(N) => {
                    let live = Braid::live(LOADS, STORES, round);
                    let distance = Braid::distance(LOADS, STORES, round);
                    vectors = traded(vectors, live, distance, rounds[round]);
                });
                unrolled!(i < STORES => {
                    let at = dst.wrapping_offset(stores[i]).cast();
                    let half = _mm512_castsi512_si256(vectors[i]);
                    match STORES {
                        ..=Braid::WHOLE => _mm512_mask_storeu_epi8(at, written, vectors[i]),
                        _ => _mm256_mask_storeu_epi8(at, written as u32, half),
                    }
                });
            },
        )
    }
}

/// One round. Only the first `live` vectors hold cells.
///
/// # Safety
///
/// The CPU has [`Avx512`].
#[inline(always)]
unsafe fn traded<const N: usize>(
    before: [__m512i; N],
    live: usize,
    distance: usize,
    indices: [__m512i; 2],
) -> [__m512i; N] {
    let mut after = before;
    unrolled!(i < N => {
        let (a, b) = (i & !distance, i | distance);
        let indices = indices[usize::from(i == b)];
        // SAFETY: the same contract.
        after[i] = unsafe {
            if b < live {
                _mm512_permutex2var_epi8(before[a], indices, before[b])
            } else {
                _mm512_permutexvar_epi8(indices, before[a])
            }
        };
    });
    after
}
