//! What casts could not represent. Each thread has its own note of that, like the CPU's sticky flags.
//!
//! Where an instruction narrows or truncates a float, the CPU's own flags tell, at no cost. The
//! kernels that round or truncate by other means look for themselves. Work that is done for another
//! thread hands its note over when it ends.

use std::{arch::asm, cell::Cell};

/// A set of faults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Faults(pub(crate) u8);

thread_local!(static NOTED: Cell<u8> = const { Cell::new(0) });

impl Faults {
    /// Every value was represented.
    pub const NONE: Self = Self(0);
    /// A finite value became infinite or NaN.
    pub const OVERFLOW: Self = Self(1);
    /// A NaN, or a float far out of range, became an integer.
    pub const INVALID: Self = Self(2);

    /// Those of this thread's casts since it last asked.
    #[inline]
    pub fn take() -> Self {
        Self(NOTED.replace(0))
    }

    /// Whether it includes `other`.
    #[inline]
    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    #[inline]
    pub(crate) fn note(self) {
        NOTED.set(NOTED.get() | self.0);
    }
}

/// Runs `work`, which reads its floats from memory and writes its results there, and notes `fault` if the
/// CPU sees one in it. The program's own flag is left as it was.
#[inline(always)]
pub(super) fn watching(fault: Faults, work: impl FnOnce()) {
    let (flag, before) =
        (if fault == Faults::INVALID { INVALID_FLAG } else { OVERFLOW_FLAG }, status());
    if before & flag != 0 {
        set_flags(before & !flag);
    }
    work();
    let after = status();
    if after & flag != 0 {
        fault.note();
    }
    if (before ^ after) & flag != 0 {
        set_flags(after ^ flag);
    }
}

/// Their bits in MXCSR, or in FPSR.
const OVERFLOW_FLAG: usize = if cfg!(target_arch = "x86_64") { 1 << 3 } else { 1 << 2 };
const INVALID_FLAG: usize = 1;

/// The register that has the flags. On other CPUs, only what the kernels look for is found.
#[inline(always)]
fn status() -> usize {
    let mut word = 0_usize;
    // SAFETY: it writes only the local. It is not marked `nomem`, so no load or store moves across it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, fpsr", inout(reg) word, options(nostack));
    }
    word
}

/// `word` is a [`status`] with other flags.
#[inline(always)]
fn set_flags(word: usize) {
    // SAFETY: the rounding mode and the masks stay as they were, and assembly may change the flags.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("msr fpsr, {}", in(reg) word, options(nostack));
    }
}
