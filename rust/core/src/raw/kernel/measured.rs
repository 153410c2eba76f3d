//! How far a pass reaches, and the check of that against its spans. All bounds safety rests here.

use std::ops::Range;

use super::places::Places;
use crate::{
    plan::{Factors, Kernel, LANE, Offsets, Pass, Transpose},
    raw::Span,
};

/// A position in a span.
pub(crate) type Cursor<'a> = (Span<'a>, isize);

/// The offsets that a pass touches, from its origin. They are wide enough not to overflow.
struct Reach {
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
fn extent(offsets: impl Iterator<Item = isize>, size: usize) -> Range<i128> {
    let (low, high) = offsets.fold((isize::MAX, isize::MIN), |(l, h), at| (l.min(at), h.max(at)));
    assert!(low <= high, "a pass has nothing to do");
    low as i128..high as i128 + size as i128
}

/// The destination and source bytes that a kernel touches at one place.
#[inline]
fn footprint(kernel: &Kernel) -> [Range<i128>; 2] {
    let run = |count: usize, size: usize| 0..count.checked_mul(size).expect("a run fits") as i128;
    match kernel {
        &Kernel::Move(size) | &Kernel::NonTemporal(size, _) => [run(1, size), run(1, size)],
        &Kernel::Repeat { size, count } => [run(count.max(1), size), run(1, size)],
        Kernel::Gather { size, units } => [
            extent(units.iter().map(|at| at.dst), *size),
            extent(units.iter().map(|at| at.src), *size),
        ],
        Kernel::Convert(row) => [run(row.count, row.to.size()), run(row.count, row.from.size())],
        Kernel::Shuffle(shuffle) => [
            extent(shuffle.stores.iter().copied(), LANE),
            extent(shuffle.loads.iter().copied(), LANE),
        ],
        Kernel::Weave(weave) => {
            [extent(weave.stores.iter().copied(), LANE), extent(weave.loads.iter().copied(), LANE)]
        }
        Kernel::Braid(braid) => {
            let [written, read] = braid.spans();
            [
                extent(braid.stores.iter().copied(), written),
                extent(braid.loads.iter().copied(), read),
            ]
        }
        Kernel::Transpose(matrix) => {
            let Transpose { size, columns, rows, .. } = &**matrix;
            [
                extent(rows.iter().copied(), columns.len() * size),
                extent(columns.iter().copied(), rows.len() * size),
            ]
        }
    }
}

impl<P: std::borrow::Borrow<Pass>> Measured<P> {
    #[inline]
    pub fn new(pass: P) -> Self {
        let Pass { kernel, walk } = pass.borrow();
        let side = |footprint: Range<i128>, of: fn(&Offsets) -> isize| {
            let starts = extent(walk.starts.iter().map(of), 0);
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
    pub(super) fn places(&self, [dst, src]: [Cursor; 2]) -> Places<'_> {
        let dst = dst.0.pointer(dst.1, &self.reach.dst, true);
        let src = src.0.pointer(src.1, &self.reach.src, false).cast_const();
        Places { dst, src, walk: &self.pass.borrow().walk }
    }

    /// A pointer to the scale or the bias. Panics if the pass would leave its span.
    #[inline]
    pub(super) fn factors(&self, (span, at): Cursor) -> *const u8 {
        span.pointer(at, &self.reach.factors, false).cast_const()
    }

    #[inline]
    pub(super) fn kernel(&self) -> &Kernel {
        &self.pass.borrow().kernel
    }
}
