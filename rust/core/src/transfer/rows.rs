//! The rows that a list of indices picks from an array, which are all that is leased of it.

use std::{
    collections::HashSet,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use super::{Elements, Output, fetched, needs_pins, on_host, set_aside};
use crate::{
    engine::{Operand, Picks, Target},
    error::{Result, bail, error},
    layout::Layout,
    lease::{self, Mode, Pace, Parts, Request},
    overlap::{self, Placed},
    plan::tuning::{LANE, PER_THREAD},
};

/// Stands for an index whose row a later index assigns too.
const SUPERSEDED: usize = usize::MAX;

/// Sorting the positions costs about as much as going through them this many times.
const SEARCHES_PER_SORT: usize = 16;

pub(crate) struct Rows {
    layout: Layout,
    /// The position of the memory's byte 0.
    base: usize,
    axis: usize,
    /// The library's own copy, so that nothing can change them once they are checked.
    positions: Vec<usize>,
    /// How many leases they have been compared with.
    searches: AtomicUsize,
    /// The same by address, once there have been many.
    sorted: OnceLock<Vec<usize>>,
}

impl Parts for Rows {
    fn find(&self, other: Placed) -> Option<usize> {
        let (len, stride) = (self.layout.shape()[self.axis], self.layout.strides()[self.axis]);
        let first = self.layout.narrow(self.axis, 0..len.min(1));
        let (own, theirs) = (first.span(), other.span());
        let layout = &first.counted_from(own.start);
        let start = |at: usize| {
            (self.base + own.start).wrapping_add_signed((at as isize).wrapping_mul(stride))
        };
        let meets = |&at: &usize| {
            let base = start(at);
            at < len
                && base < theirs.end
                && theirs.start < base + own.len()
                && overlap::may_share(Placed { layout, base }, other)
        };
        if self.searches.fetch_add(1, Relaxed) >= SEARCHES_PER_SORT {
            let sorted = self.sorted.get_or_init(|| {
                let mut sorted =
                    Vec::from_iter(self.positions.iter().copied().filter(|&at| at < len));
                sorted.sort_unstable_by_key(|&at| start(at));
                sorted.dedup();
                sorted
            });
            let near =
                &sorted[sorted.partition_point(|&at| start(at) + own.len() <= theirs.start)..];
            near.iter().take_while(|&&at| start(at) < theirs.end).find(|at| meets(at))?;
        }
        self.positions.iter().position(meets)
    }

    fn get(&self, number: usize) -> (Layout, usize) {
        let at = self.positions[number];
        (self.layout.narrow(self.axis, at..at + 1), self.base)
    }

    fn name(&self, number: usize) -> String {
        let (at, Self { axis, layout, .. }) = (self.positions[number], self);
        format!("index {at}, at position {number} of the indices, on axis {axis} of {layout}")
    }
}

impl Rows {
    /// Calls `then` with `x` on the host, and a request for just the rows at `positions`.
    #[inline]
    fn of(
        x: &Elements,
        (axis, positions): (usize, Vec<usize>),
        mode: Mode,
        then: impl FnOnce(&Elements, &Self, Request) -> Result<()> + Send,
    ) -> Result<()> {
        x.settle()?;
        x.memory.read_ahead(&x.layout, Some((axis, &positions)))?;
        let hosted = |x: &Elements| {
            let base = x.memory.home().location.base;
            let rows = Arc::new(Self {
                layout: x.layout.clone(),
                base,
                axis,
                positions,
                searches: 0.into(),
                sorted: OnceLock::new(),
            });
            then(x, &rows, Request { parts: Some(&(rows.clone() as _)), ..x.request(mode) })
        };
        if x.is_at_hand() {
            hosted(x)
        } else if needs_pins(x) {
            on_host(&[x], mode, |pinned| hosted(&pinned[0]))
        } else {
            bail!(NotHost + MapOrCopyToHeap, "rows of {} memory cannot be picked", x.memory.kind())
        }
    }

    fn picks<'a>(&'a self, x: &'a Elements, scatters: bool, repeats: bool) -> Picks<'a> {
        let (axis, positions) = (self.axis, &self.positions[..]);
        Picks { picked: x.operand(), axis, positions, scatters, repeats }
    }

    /// Whether a write to `x`'s picked rows could change `other`, or the reverse.
    fn meet(&self, x: &Elements, other: &Elements) -> bool {
        x.may_change(other)
            && (x.memory.fd().is_some() && x.memory != other.memory
                || self.find(other.placed()).is_some())
    }

    /// Writes the rows of `x` at `positions`, which are in bounds, to `output`.
    #[inline]
    pub fn take(x: &Elements, axis: usize, positions: Vec<usize>, output: Output) -> Result<()> {
        output.on_host(Some(&x.exact_dtype()), |output| {
            Self::of(x, (axis, positions), Mode::Read, |x, rows, request| {
                // Each row may be a wait for memory.
                let effort = rows.positions.len().saturating_mul(LANE);
                let work = |target: Target| rows.picks(x, false, false).run(target);
                if x.stored().is_some() {
                    return output.write(
                        x.reads(),
                        |dst| dst.may_change(x),
                        output.pace(effort),
                        work,
                    );
                }
                let overlaps = |dst: &Elements| rows.meet(x, dst);
                output.write([request].into_iter(), overlaps, output.pace(effort), work)
            })
        })
    }

    /// The reverse. `src` broadcasts to `shape`, which is what taking would give.
    pub fn put(
        x: &Elements,
        axis: usize,
        mut positions: Vec<usize>,
        src: &Elements,
        shape: &[usize],
    ) -> Result<()> {
        let bytes = src.layout.assigned_to(shape)?.nbytes();
        // Threads can share the rows once no two are the same. For single items that costs more than it gains.
        let repeats = bytes < PER_THREAD || bytes / positions.len() < LANE;
        if !repeats {
            supersede(&mut positions, x.layout.shape()[axis])?;
        }
        src.memory.settle()?;
        let (src, pace) = (&*fetched(src)?, Pace::of(bytes.max(positions.len() * LANE)));
        Self::of(x, (axis, positions), Mode::Write, |x, rows, request| {
            lease::briefly(&[request, src.request(Mode::Read)], pace, || {
                let aside = rows.meet(x, src).then(|| set_aside(src)).transpose()?;
                let src = aside.as_ref().unwrap_or(src);
                let dense = Operand { layout: &src.layout.assigned_to(shape)?, ..src.operand() };
                rows.picks(x, true, repeats).run(dense.into())
            })
        })
    }
}

/// Keeps only the last of equal positions, which are below `len`.
fn supersede(positions: &mut [usize], len: usize) -> Result<()> {
    let refused = || error!(OutOfMemory, "cannot allocate a set of {} indices", positions.len());
    // A bit for each position, unless that is more than a few words for each index.
    if len / 64 <= 4 * positions.len() {
        let mut seen: Vec<u64> =
            bytemuck::try_zeroed_vec(len.div_ceil(64)).map_err(|()| refused())?;
        for at in positions.iter_mut().rev() {
            let (word, bit) = (&mut seen[*at / 64], 1 << (*at % 64));
            *at = if *word & bit == 0 { *at } else { SUPERSEDED };
            *word |= bit;
        }
    } else {
        let mut seen = HashSet::new();
        seen.try_reserve(positions.len()).map_err(|_| refused())?;
        positions.iter_mut().rev().filter(|at| !seen.insert(**at)).for_each(|at| *at = SUPERSEDED);
    }
    Ok(())
}
