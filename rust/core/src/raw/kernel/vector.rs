//! The vector operations that the kernels are written in, and their portable form.

use crate::plan::{Caps, LANE};

/// The bytes of the largest vector.
pub(super) const WIDEST: usize = 4 * LANE;

/// [`LANES`](Self::LANES) lanes of 16 bytes. Operations act on each lane apart, unless they say otherwise.
///
/// # Safety
///
/// Every method needs a CPU with the implementor's instruction set. Pointers may have any
/// alignment unless the method says otherwise, and must be valid for the bytes that it names.
pub(super) trait Vector: Copy {
    const CAPS: Caps;
    const LANES: usize = Self::CAPS.lanes;
    const BYTES: usize = Self::LANES * LANE;

    /// Whether the methods that narrow floats do anything.
    const HAS_HALVES: bool = false;

    /// A vector of one lane in the same instruction set.
    type Lane: Vector;

    /// Runs `work`, which should be inlined, in a function compiled for the instruction set.
    #[inline(never)]
    unsafe fn enter(work: impl FnOnce()) {
        work()
    }

    /// Loads lane `i` from `at(i)`.
    #[inline(always)]
    unsafe fn load_lanes(at: impl Fn(usize) -> *const u8) -> Self {
        const { assert!(Self::LANES == 1) };
        // SAFETY: with one lane, this is the caller's promise.
        unsafe { Self::load(at(0)) }
    }

    /// Loads lane `i` from `at(i) + offset`, where only some bytes are the caller's. The others
    /// come out as arbitrary values, which must reach no result.
    ///
    /// The gaps between a source's elements are valid memory but not leased: another thread may
    /// be writing them through a `&mut [u8]`. A load in Rust would be a data race, whatever became
    /// of the value. So this is assembly, which Rust judges by its effects. Those are the effects of
    /// reading the caller's bytes and making up the rest, since a CPU's load changes nothing, and
    /// gives each byte that nobody is writing its true value. Every type that shuffles has it.
    #[inline(always)]
    unsafe fn peek_lanes(_at: impl Fn(usize) -> *const u8, _offset: isize) -> Self {
        unreachable!("only shuffles and weaves load gaps")
    }

    /// Like [`peek_lanes`](Self::peek_lanes), for lanes that follow on from each other.
    #[inline(always)]
    unsafe fn peek(at: *const u8, offset: isize) -> Self {
        // SAFETY: the same contract.
        unsafe { Self::peek_lanes(|lane| at.wrapping_add(lane * LANE), offset) }
    }

    /// Has `bytes` in every lane.
    #[inline(always)]
    unsafe fn broadcast(bytes: &[u8; LANE]) -> Self {
        // SAFETY: the caller has the instruction set, and the array is one lane.
        unsafe { Self::load_lanes(|_| bytes.as_ptr()) }
    }

    #[inline(always)]
    unsafe fn lane(self, i: usize) -> Self::Lane {
        // SAFETY: a vector is its lanes, back to back.
        unsafe { std::slice::from_raw_parts((&raw const self).cast(), Self::LANES)[i] }
    }

    /// Stores lane `i` at `at(i)`.
    #[inline(always)]
    unsafe fn store_lanes(self, at: impl Fn(usize) -> *mut u8) {
        for i in 0..Self::LANES {
            // SAFETY: the caller's promise.
            unsafe { self.lane(i).store(at(i)) }
        }
    }

    #[inline(always)]
    unsafe fn load(at: *const u8) -> Self {
        // SAFETY: the caller's promise; a vector is `BYTES` plain bytes.
        unsafe { at.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, at: *mut u8) {
        // SAFETY: as for `load`.
        unsafe { at.cast::<Self>().write_unaligned(self) }
    }

    /// Stores the first lane of each of `vectors`, then any second and so on, back to back.
    #[inline(always)]
    unsafe fn store_run<const N: usize>(vectors: [Self; N], at: *mut u8) {
        const { assert!(Self::LANES == 1) };
        // SAFETY: the caller's promise, for `N * BYTES` bytes.
        unsafe { at.cast::<[Self; N]>().write_unaligned(vectors) }
    }

    /// Stores past the cache. `at` is aligned to `BYTES`, and [`fence`] follows before anything
    /// else touches those bytes.
    #[inline(always)]
    unsafe fn store_non_temporal(self, at: *mut u8) {
        // SAFETY: the caller promises more than this needs.
        unsafe { self.store(at) }
    }

    /// The first lanes of both, and the second lanes of both if there are any.
    #[inline(always)]
    unsafe fn zip_lanes(self, other: Self) -> [Self; 2] {
        const { assert!(Self::LANES == 1) };
        [self, other]
    }

    /// Interleaves units of `size` bytes: those of the low halves, and those of the high halves.
    unsafe fn zip(self, other: Self, size: usize) -> [Self; 2];

    /// Byte `i` becomes byte `mask[i]` of its lane, or zero for `Shuffle::NOTHING`.
    unsafe fn shuffle(self, mask: Self) -> Self;

    /// Whether [`permute`](Self::permute) may be used.
    const PERMUTES: bool = false;

    /// Byte `i` becomes byte `mask[i]` of the whole vector if bit `i` of `which` is set, and else that of `others`.
    #[inline(always)]
    unsafe fn permute(self, _mask: Self, _which: u64, _others: Self) -> Self {
        unreachable!("it has no such instruction")
    }

    unsafe fn or(self, other: Self) -> Self;

    /// `code * scale + bias` for each signed byte, with a rounding each.
    #[inline(always)]
    unsafe fn affine(codes: &[u8; LANE], scale: f32, bias: f32) -> [f32; LANE] {
        let mut values = [0.0; LANE];
        for (value, &code) in values.iter_mut().zip(codes) {
            *value = f32::from(code as i8) * scale + bias;
        }
        values
    }

    /// Converts as many leading `f32`s of a row to `f16` as the hardware can; returns how many.
    #[inline(always)]
    unsafe fn narrow_halves(_dst: *mut u8, _src: *const u8, _count: usize) -> usize {
        0
    }

    /// Likewise to `bf16`, but it stops before any value that is not finite as one, or is nearly so.
    #[inline(always)]
    unsafe fn narrow_bfloats(_dst: *mut u8, _src: *const u8, _count: usize) -> usize {
        0
    }

    /// Whether [`truncated`](Self::truncated) may be used.
    const TRUNCATES: bool = false;

    /// Eight `f32`s, or `f64`s, as integers. One that does not fit is the lowest, and sets the CPU's flag.
    #[inline(always)]
    unsafe fn truncated(_src: *const u8, _are_doubles: bool) -> [i32; 8] {
        unreachable!("it has no such instruction")
    }

    /// The reverse of [`narrow_halves`](Self::narrow_halves).
    #[inline(always)]
    unsafe fn widen_halves(_dst: *mut u8, _src: *const u8, _count: usize) -> usize {
        0
    }
}

/// Orders this thread's non-temporal stores before its later ones.
#[inline]
pub(super) fn fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence()
    }
}

/// Hides a loop's counter from the optimiser, so that the loop stays as it is written.
#[inline(always)]
pub(super) fn opaque(#[allow(unused_mut)] mut counter: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: there are no instructions.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) counter, options(nomem, nostack, preserves_flags))
    };
    counter
}

/// `at + by`, hidden from the optimiser, which would keep a pointer for every offset from it.
#[inline(always)]
#[allow(clippy::pointers_in_nomem_asm_block)]
pub(super) fn stepped(at: *const u8, by: isize) -> *const u8 {
    #[allow(unused_mut)]
    let mut at = at.wrapping_offset(by);
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: there are no instructions, and the pointer comes back as it went in.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) at, options(nomem, nostack, preserves_flags))
    };
    at
}

/// Starts prefetching a cache line into the first or the second `LEVEL` of cache. Any address is allowed.
#[inline(always)]
pub(super) fn prefetch<const LEVEL: u8>(at: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 CPU has it.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match LEVEL {
            1 => _mm_prefetch::<_MM_HINT_T0>(at.cast()),
            _ => _mm_prefetch::<_MM_HINT_T1>(at.cast()),
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = at;
}

/// Plain Rust, for any CPU.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Portable(pub [u8; LANE]);

impl Vector for Portable {
    const CAPS: Caps = Caps { lanes: 1, shuffles: false, non_temporal: false, braids: false };
    type Lane = Self;

    #[inline(always)]
    unsafe fn zip(self, other: Self, size: usize) -> [Self; 2] {
        let byte = |i: usize| [self, other][i / size % 2].0[i / size / 2 * size + i % size];
        [Self(std::array::from_fn(byte)), Self(std::array::from_fn(|i| byte(LANE + i)))]
    }

    unsafe fn shuffle(self, mask: Self) -> Self {
        Self(mask.0.map(|i| self.0.get(usize::from(i)).copied().unwrap_or(0)))
    }

    #[inline(always)]
    unsafe fn or(self, other: Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i] | other.0[i]))
    }
}
