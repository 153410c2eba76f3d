//! Runs passes, after checking that they stay inside their spans.
//!
//! Every kernel uses raw pointers, tolerates any alignment, and writes only the bytes of the
//! destination's elements. The shuffle and the weave also load the gaps between the source's
//! elements, inside its span, and only by [`Vector::peek_lanes`], which says why that is sound.
//! They may leave junk in an element that is about to be overwritten. Each is written once
//! over [`Vector`], apart from the braid, which only AVX-512 has the instructions for.
//!
//! The kernels share one safety contract, "a checked pass": the CPU has `V`'s instruction set,
//! and at every place of the walk the bytes that [`footprint`] names are valid.

mod background;
#[cfg(target_arch = "x86_64")]
mod braid;
mod convert;
mod element;
mod isa;
mod moves;
#[cfg(target_arch = "aarch64")]
mod neon;
mod places;
mod shuffle;
mod transpose;
mod vector;
mod weave;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;

pub(crate) use background::Background;
pub(crate) use isa::Isa;
use isa::{Set, with_vector};
#[cfg(target_arch = "aarch64")]
use neon::Neon;
use places::{Lanes, Places};
use vector::{Portable, Vector};
#[cfg(target_arch = "x86_64")]
use x86::{Avx2, Avx512, Sse2};

use super::Span;
use crate::plan::{Convert, Factors, Kernel, LANE, Offsets, Pass, Transpose};

/// A position in a span.
pub(crate) type Cursor<'a> = (Span<'a>, isize);

/// The offsets that a pass touches, from its origin. They are wide enough not to overflow.
pub(crate) struct Reach {
    dst: Range<i128>,
    src: Range<i128>,
    factors: Range<i128>,
}

/// A pass and how far it reaches.
pub(crate) struct Measured<P = Pass> {
    pass: P,
    reach: Reach,
}

/// From the lowest of `offsets` to `size` bytes after the highest.
#[inline]
fn hull(offsets: impl Iterator<Item = isize>, size: usize) -> Range<i128> {
    let (low, high) = offsets.fold((isize::MAX, isize::MIN), |(l, h), at| (l.min(at), h.max(at)));
    assert!(low <= high, "a pass has nothing to do");
    low as i128..high as i128 + size as i128
}

/// The destination and source bytes that a kernel touches at one place.
#[inline]
fn footprint(kernel: &Kernel) -> [Range<i128>; 2] {
    let run = |count: usize, size: usize| 0..count.checked_mul(size).expect("a run fits") as i128;
    match kernel {
        &Kernel::Move(size) | &Kernel::Stream(size) => [run(1, size), run(1, size)],
        &Kernel::Repeat { size, count } => [run(count.max(1), size), run(1, size)],
        Kernel::Gather { size, items } => {
            [hull(items.iter().map(|at| at.dst), *size), hull(items.iter().map(|at| at.src), *size)]
        }
        Kernel::Convert(row) => [run(row.count, row.to.size()), run(row.count, row.from.size())],
        Kernel::Shuffle(shuffle) => {
            [hull(shuffle.stores.iter().copied(), LANE), hull(shuffle.loads.iter().copied(), LANE)]
        }
        Kernel::Weave(weave) => {
            [hull(weave.stores.iter().copied(), LANE), hull(weave.loads.iter().copied(), LANE)]
        }
        Kernel::Braid(braid) => {
            let [written, read] = braid.spans();
            [hull(braid.stores.iter().copied(), written), hull(braid.loads.iter().copied(), read)]
        }
        Kernel::Transpose(matrix) => {
            let Transpose { size, columns, rows, .. } = &**matrix;
            [
                hull(rows.iter().copied(), columns.len() * size),
                hull(columns.iter().copied(), rows.len() * size),
            ]
        }
    }
}

impl<P: std::borrow::Borrow<Pass>> Measured<P> {
    #[inline]
    pub fn new(pass: P) -> Self {
        let Pass { kernel, walk } = pass.borrow();
        let side = |footprint: Range<i128>, of: fn(&Offsets) -> isize| {
            let starts = hull(walk.starts.iter().map(of), 0);
            let stepped = of(&walk.step) as i128 * walk.count.saturating_sub(1) as i128;
            let last = of(&walk.last) as i128;
            starts.start + stepped.min(last).min(0) + footprint.start
                ..starts.end + stepped.max(last).max(0) + footprint.end
        };
        let [dst, src] = footprint(kernel);
        let factors = match kernel {
            Kernel::Convert(row) => {
                let count = if row.factors == Some(Factors::PerElement) { row.count } else { 1 };
                count as i128 * row.to.size().max(4) as i128
            }
            _ => 0,
        };
        let reach = Reach {
            factors: 0..factors * walk.places() as i128,
            dst: side(dst, |at| at.dst),
            src: side(src, |at| at.src),
        };
        Self { pass, reach }
    }

    /// The walk from these origins. Panics if the pass would leave a span.
    #[inline]
    fn places(&self, [dst, src]: [Cursor; 2]) -> Places<'_> {
        let dst = dst.0.pointer(dst.1, &self.reach.dst, true);
        let src = src.0.pointer(src.1, &self.reach.src, false).cast_const();
        Places { dst, src, walk: &self.pass.borrow().walk }
    }
}

/// Runs passes on one thread.
pub(crate) struct Runner {
    isa: Isa,
    streamed: bool,
}

impl Runner {
    #[inline]
    pub fn new(isa: Isa) -> Self {
        Self { isa, streamed: false }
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
        let (kernel, places) = (&measured.pass.borrow().kernel, measured.places(ends));
        let factors = factors.map(|f| {
            f.map(|(span, at)| span.pointer(at, &measured.reach.factors, false).cast_const())
        });
        self.streamed |=
            matches!(kernel, Kernel::Stream(_) | Kernel::Convert(Convert { streams: true, .. }))
                || !background.is_idle();
        // SAFETY: `Isa` proves the instruction set, and `pointer` has checked the whole reach.
        // `drop` fences the streaming stores, which only ever go to finished output.
        unsafe { with_vector!(self.isa, V => dispatch::<V>(kernel, places, factors, background)) }
    }

    /// Writes out whatever the kernels left of the background's stream.
    pub fn finish(&mut self, mut background: Background) {
        if !background.is_idle() {
            self.streamed = true;
            // SAFETY: as in `run`.
            unsafe { with_vector!(self.isa, V => background.turn::<V>(0, usize::MAX)) }
        }
    }
}

impl Drop for Runner {
    #[inline]
    fn drop(&mut self) {
        if self.streamed {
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
            &Kernel::Stream(size) => moves::stream::<V>(places, size, background),
            &Kernel::Repeat { size, count } => moves::repeat::<V>(places, size, count),
            Kernel::Gather { size, items } => moves::gather::<V>(places, *size, items, background),
            Kernel::Transpose(matrix) => transpose::run::<V>(places, matrix, background),
            Kernel::Shuffle(shuffle) => shuffle::run::<V>(places, shuffle, background),
            Kernel::Weave(weave) => weave::run::<V>(places, weave, background),
            #[cfg(target_arch = "x86_64")]
            Kernel::Braid(braid) if V::CAPS.braids => braid::run(places, braid, background),
            Kernel::Braid(_) => unreachable!("a braid was planned for another instruction set"),
            Kernel::Convert(row) => convert::run::<V>(places, row, factors, background),
        }
    }
}
