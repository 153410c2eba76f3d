//! Which instruction set the kernels use.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[cfg(target_arch = "aarch64")]
use super::neon::Neon;
use super::vector::{Portable, Vector};
#[cfg(target_arch = "x86_64")]
use super::x86::{Avx2, Avx512, Sse2};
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
    #[cfg(target_arch = "x86_64")]
    Sse2,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

/// Every [`Set`], in order.
const SETS: &[Set] = &[
    Set::Scalar,
    #[cfg(target_arch = "x86_64")]
    Set::Sse2,
    #[cfg(target_arch = "x86_64")]
    Set::Avx2,
    #[cfg(target_arch = "x86_64")]
    Set::Avx512,
    #[cfg(target_arch = "aarch64")]
    Set::Neon,
];

/// An index into [`SETS`] once the choice is made. A lock could be caught by a fork.
static CHOSEN: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Evaluates `$body` with `$V` as the vector type of an [`Isa`].
macro_rules! with_vector {
    ($isa:expr, $V:ident => $body:expr) => {
        match $isa.0 {
            Set::Scalar => {
                type $V = Portable;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            Set::Sse2 => {
                type $V = Sse2;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            Set::Avx2 => {
                type $V = Avx2;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => {
                type $V = Avx512;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            Set::Neon => {
                type $V = Neon;
                $body
            }
        }
    };
}

pub(super) use with_vector;

/// Every name that `STRIDEVIEW_SIMD` takes on any machine, and how wide it is.
const WIDTHS: [(&str, u8); 5] =
    [("scalar", 0), ("sse2", 1), ("neon", 1), ("avx2", 2), ("avx512", 3)];

fn width(name: &str) -> Option<u8> {
    WIDTHS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|&(_, width)| width)
}

impl Isa {
    /// Those that this CPU has, the best last.
    pub fn available() -> Vec<Self> {
        let has = |set: &Set| match set {
            #[cfg(target_arch = "x86_64")]
            Set::Avx2 => Avx2::is_available(),
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => Avx512::is_available(),
            _ => true,
        };
        SETS.iter().copied().filter(has).map(Self).collect()
    }

    /// The best that `STRIDEVIEW_SIMD` allows. The variable is read until it has been valid once.
    #[inline]
    pub fn chosen() -> Result<Self> {
        match SETS.get(CHOSEN.load(Relaxed)) {
            Some(&set) => Ok(Self(set)),
            None => Self::choose(),
        }
    }

    #[cold]
    fn choose() -> Result<Self> {
        let name = std::env::var("STRIDEVIEW_SIMD").unwrap_or_default();
        let cap = if name.is_empty() { Some(u8::MAX) } else { width(&name) };
        let Some(best) = Self::available().into_iter().rfind(|isa| width(isa.name()) <= cap) else {
            let known = WIDTHS.map(|(name, _)| name).join(", ");
            bail!(Layout, "STRIDEVIEW_SIMD is '{name}'; it must be one of {known}");
        };
        if let Some(bytes) = sys::cache_bytes() {
            tuning::caches::set(bytes);
        }
        CHOSEN.store(best.0 as usize, Relaxed);
        Ok(best)
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            Set::Scalar => "scalar",
            #[cfg(target_arch = "x86_64")]
            Set::Sse2 => "sse2",
            #[cfg(target_arch = "x86_64")]
            Set::Avx2 => "avx2",
            #[cfg(target_arch = "x86_64")]
            Set::Avx512 => "avx512",
            #[cfg(target_arch = "aarch64")]
            Set::Neon => "neon",
        }
    }

    #[inline]
    pub fn caps(self) -> Caps {
        with_vector!(self, V => V::CAPS)
    }
}
