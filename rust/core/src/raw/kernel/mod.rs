//! Runs passes, after checking that they stay inside their spans.
//!
//! Every kernel uses raw pointers, tolerates any alignment, and writes only the bytes of the
//! destination's elements. The shuffle and the weave also load the gaps between the source's
//! elements, inside its span, and only by [`Vector::peek_lanes`], which says why that is sound.
//! They may leave junk in an element that is about to be overwritten. Each is written once
//! over [`Vector`], apart from the braid, which only AVX-512 has the instructions for.
//!
//! The kernels share one safety contract, "a checked pass": the CPU has `V`'s instruction set,
//! and at every place of the walk the bytes that `measured::footprint` names are valid.

/// Evaluates `$body` in a function that is compiled for `$V`'s instruction set. Whatever it calls must be
/// inlined into it, closures too, or each intrinsic there becomes a call.
macro_rules! enter {
    ($V:ty, $body:expr) => {
        <$V>::enter(
            #[inline(always)]
            move || $body,
        )
    };
}

/// The `for_each` of some places, with a closure that is inlined.
macro_rules! each_place {
    ($places:expr, $($V:ident,)? |$($closure:tt)*) => {
        $places.for_each$(::<$V>)?(#[inline(always)] |$($closure)*)
    };
}

mod background;
mod band;
#[cfg(target_arch = "x86_64")]
mod braid;
mod codes;
mod colour;
mod convert;
mod decode;
mod element;
mod filter;
mod integers;
mod isa;
pub(crate) mod items;
mod loops;
mod measured;
mod moves;
#[cfg(target_arch = "aarch64")]
mod neon;
mod pick;
mod places;
mod runs;
mod sample;
mod shuffle;
mod transpose;
mod vector;
mod weave;
mod weigh;
#[cfg(target_arch = "x86_64")]
mod x86;
#[cfg(target_arch = "x86_64")]
mod zmm;

pub(crate) use background::Background;
pub(crate) use band::Band;
pub(crate) use codes::{Across, Scaled, UNPACKED};
pub(crate) use colour::{Colours, Runs};
pub(crate) use decode::Decode;
pub(crate) use filter::{BLOCK, Ring, room_across};
pub(crate) use isa::Isa;
use isa::with_vector;
pub(crate) use measured::{Cursor, Measured};
pub(crate) use pick::Pick;
use places::{Lanes, Places};
pub(crate) use sample::{Blended, Blending, Sampler};
use vector::Vector;
pub(crate) use weigh::FLOATS;

use super::faults;
use crate::plan::{Caps, Convert, Kernel, Pass};

/// Runs passes on one thread.
pub(crate) struct Runner {
    isa: Isa,
    needs_fence: bool,
}

impl Runner {
    #[inline]
    pub fn new(isa: Isa) -> Self {
        Self { isa, needs_fence: false }
    }

    #[inline]
    pub fn caps(&self) -> Caps {
        self.isa.caps()
    }

    /// Runs a pass from the given origins. Panics if it would leave a span.
    #[inline]
    pub fn run<P: std::borrow::Borrow<Pass>>(
        &mut self,
        measured: &Measured<P>,
        ends: [Cursor; 2],
        factors: Option<[Cursor; 2]>,
        background: &mut Background,
    ) {
        let (kernel, places) = (measured.kernel(), measured.places(ends));
        let factors = factors.map(|both| both.map(|cursor| measured.factors(cursor)));
        self.needs_fence |= matches!(
            kernel,
            Kernel::NonTemporal(..) | Kernel::Convert(Convert { non_temporal: true, .. })
        ) || !background.is_idle();
        // SAFETY: `Isa` proves the instruction set, and `pointer` has checked the whole reach.
        // `drop` fences the non-temporal stores, which only ever go to finished output.
        unsafe { with_vector!(self.isa, V => dispatch::<V>(kernel, places, factors, background)) }
    }

    /// Writes out whatever the kernels left of the background's non-temporal pass.
    pub fn finish(&mut self, mut background: Background) {
        if !background.is_idle() {
            self.needs_fence = true;
            // SAFETY: as in `run`.
            unsafe { with_vector!(self.isa, V => background.turn::<V>([0; 2], usize::MAX)) }
        }
    }
}

impl Drop for Runner {
    #[inline]
    fn drop(&mut self) {
        if self.needs_fence {
            vector::fence();
        }
    }
}

/// # Safety
///
/// A checked pass, whose `factors` are valid if it has any.
unsafe fn dispatch<V: Vector>(
    kernel: &Kernel,
    places: Places,
    factors: Option<[*const u8; 2]>,
    background: &mut Background,
) {
    // SAFETY: the same contract.
    unsafe {
        match kernel {
            &Kernel::Move(size) => moves::copy::<V>(places, size, background),
            &Kernel::NonTemporal(size, seams) => {
                moves::non_temporal::<V>(places, size, seams, background)
            }
            &Kernel::Repeat { size, count } => moves::repeat::<V>(places, size, count),
            Kernel::Gather { size, units } => moves::gather::<V>(places, *size, units, background),
            Kernel::Transpose(matrix) => transpose::run::<V>(places, matrix, background),
            Kernel::Shuffle(shuffle) => shuffle::run::<V>(places, shuffle, background),
            Kernel::Weave(weave) => weave::run::<V>(places, weave, background),
            #[cfg(target_arch = "x86_64")]
            Kernel::Braid(braid) if V::CAPS.braids => braid::run(places, braid, background),
            Kernel::Braid(_) => unreachable!("a braid was planned for another instruction set"),
            Kernel::Convert(row) => {
                let mut run = || convert::run::<V>(places, row, factors, background);
                match convert::flagged::<V>(row) {
                    Some(fault) => faults::watching(fault, run),
                    None => run(),
                }
            }
        }
    }
}
