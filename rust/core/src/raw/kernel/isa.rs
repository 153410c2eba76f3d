//! Which instruction set the kernels use.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::vector::{Vector, WIDEST};
use crate::{
    error::{Result, bail},
    plan::{Caps, tuning},
    raw::sys,
};

/// An instruction set. Holding one proves that this CPU has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Isa(pub(super) Set);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Set {
    Scalar,
    Sse2,
    Neon,
    Avx2,
    Avx512,
}

/// Every [`Set`] in order, with the name that `STRIDEVIEW_SIMD` takes for it, and its rank by width.
const SETS: [(Set, &str, u8); 5] = [
    (Set::Scalar, "scalar", 0),
    (Set::Sse2, "sse2", 1),
    (Set::Neon, "neon", 1),
    (Set::Avx2, "avx2", 2),
    (Set::Avx512, "avx512", 3),
];

/// An index into [`SETS`] once the choice is made. A lock could be caught by a fork.
static CHOSEN: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Evaluates `$body` with `$V` as the vector type of an [`Isa`]. For AVX-512 that has 32 bytes, or 64 if it
/// is to be the `widest`.
macro_rules! with_vector {
    ($isa:expr, $V:ident => $body:expr) => {
        with_vector!(x86::Avx512: $isa, $V, $body)
    };
    ($isa:expr, widest $V:ident => $body:expr) => {
        with_vector!(zmm::Zmm: $isa, $V, $body)
    };
    ($file:ident::$type:ident: $isa:expr, $V:ident, $body:expr) => {
        with_vector!(@ $isa, $V, $body, Scalar all() => vector::Portable,
            Sse2 target_arch = "x86_64" => x86::Sse2, Neon target_arch = "aarch64" => neon::Neon,
            Avx2 target_arch = "x86_64" => x86::Avx2, Avx512 target_arch = "x86_64" => $file::$type)
    };
    (@ $isa:expr, $V:ident, $body:expr, $($set:ident $on:meta => $file:ident::$type:ident),*) => {
        match $isa.0 {
            $(#[cfg($on)] $crate::raw::kernel::isa::Set::$set => {
                type $V = $crate::raw::kernel::$file::$type;
                $body
            })*
            _ => unreachable!("this CPU has no such instruction set"),
        }
    };
}

pub(super) use with_vector;

impl Isa {
    /// Those that this CPU has, the best last.
    pub fn available() -> Vec<Self> {
        let has = |set: &Set| match set {
            Set::Scalar => true,
            Set::Neon => cfg!(target_arch = "aarch64"),
            Set::Sse2 => cfg!(target_arch = "x86_64"),
            #[cfg(target_arch = "x86_64")]
            Set::Avx2 => super::x86::Avx2::is_available(),
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => super::x86::Avx512::is_available(),
            #[cfg(not(target_arch = "x86_64"))]
            _ => false,
        };
        SETS.into_iter().map(|(set, ..)| set).filter(has).map(Self).collect()
    }

    /// The best that `STRIDEVIEW_SIMD` allows. The variable is read until it has been valid once.
    #[inline]
    pub fn chosen() -> Result<Self> {
        match SETS.get(CHOSEN.load(Relaxed)) {
            Some(&(set, ..)) => Ok(Self(set)),
            None => Self::choose(),
        }
    }

    #[cold]
    fn choose() -> Result<Self> {
        let name = std::env::var("STRIDEVIEW_SIMD").unwrap_or_default();
        let named = SETS.iter().find(|(_, known, _)| known.eq_ignore_ascii_case(&name));
        let cap = if name.is_empty() { Some(u8::MAX) } else { named.map(|&(.., rank)| rank) };
        let is_allowed = |isa: &Self| Some(SETS[isa.0 as usize].2) <= cap;
        let Some(best) = Self::available().into_iter().rfind(is_allowed) else {
            let known = SETS.map(|(_, name, _)| name).join(", ");
            bail!(Layout, "STRIDEVIEW_SIMD is '{name}'; it must be one of {known}");
        };
        if let Some(bytes) = sys::cache_bytes() {
            tuning::caches::set(bytes);
        }
        CHOSEN.store(best.0 as usize, Relaxed);
        Ok(best)
    }

    /// Itself, or AVX2 where `bytes` would not fill AVX-512's widest vector. A CPU with that has both.
    #[inline]
    pub(super) fn filling(self, bytes: usize) -> Self {
        if self.0 == Set::Avx512 && bytes < WIDEST { Self(Set::Avx2) } else { self }
    }

    pub fn name(self) -> &'static str {
        SETS[self.0 as usize].1
    }

    #[inline]
    pub fn caps(self) -> Caps {
        with_vector!(self, V => V::CAPS)
    }
}
