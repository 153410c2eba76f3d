//! Gathers units from listed positions, or scatters them there.
//!
//! With positions `[7, 2, 7]`, a gather writes units 7, 2 and 7 of the *picked* side to units 0, 1
//! and 2 of the *dense* side. The hardware cannot guess such addresses, so each step also prefetches
//! the unit that a later step will want.

use std::ops::Range;

use super::{
    Cursor, Runner,
    isa::with_vector,
    runs::{by_size, ends, fixed, long, non_temporal_run},
    vector::{Vector, prefetch},
};
use crate::plan::{
    Axis, LINE,
    tuning::{NEAR_PICKS, NON_TEMPORAL_RUN, PICKED_HEAD, PICKS_AHEAD},
};

/// Pairs are the dense side's, then the picked side's.
#[derive(Clone, Copy)]
pub(crate) struct Pick {
    /// Bytes in a unit.
    pub size: usize,
    /// Its length is the picked side's. A position beyond that is skipped.
    pub axis: Axis,
    /// The whole list is applied at each index of this axis.
    pub rows: Axis,
    pub scatters: bool,
    /// Whether the output should go past the cache.
    pub non_temporal: bool,
}

/// A checked pick: `size` bytes are valid at every unit that it names.
#[derive(Clone, Copy)]
struct Checked<'a> {
    pick: Pick,
    ends: [*mut u8; 2],
    positions: &'a [usize],
    /// For each step, the position to prefetch, `ahead` bytes from the current row.
    upcoming: &'a [usize],
    ahead: isize,
}

impl Runner {
    /// Moves the units at `positions[range]`. Panics if any that could be named leaves its span.
    pub fn pick(
        &mut self,
        pick: Pick,
        positions: &[usize],
        range: Range<usize>,
        ends: [Cursor; 2],
    ) {
        let Pick { size, axis, rows, scatters, .. } = pick;
        if range.is_empty() || rows.len == 0 || axis.len == 0 {
            return;
        }
        let ends = [(0, range.len()), (1, axis.len)].map(|(side, len)| {
            let far = [(len, axis), (rows.len, rows)]
                .map(|(len, axis)| (len - 1) as i128 * axis.strides[side] as i128);
            let reach = far[0].min(0) + far[1].min(0)..far[0].max(0) + far[1].max(0) + size as i128;
            ends[side].0.pointer(ends[side].1, &reach, scatters == (side == 1))
        });
        let extent = |axis: Axis| axis.len.saturating_mul(axis.strides[1].unsigned_abs());
        let (upcoming, ahead) = if extent(axis) > NEAR_PICKS {
            let (bytes, [fewest, most]) = PICKS_AHEAD;
            (positions.get(range.start + (bytes / size).clamp(fewest, most)..), 0)
        } else {
            // The same units of the next row, unless the hardware will find those by itself.
            let is_far = rows.len > 1 && rows.strides[1].unsigned_abs() > 8 * LINE;
            (positions.get(range.clone()).filter(|_| is_far), rows.strides[1])
        };
        let (positions, upcoming) = (&positions[range], upcoming.unwrap_or_default());
        let pick = Pick { non_temporal: pick.non_temporal && size >= NON_TEMPORAL_RUN, ..pick };
        self.needs_fence |= pick.non_temporal;
        let checked = Checked { pick, ends, positions, upcoming, ahead };
        // SAFETY: `Isa` proves the instruction set, `pointer` has checked every position below the
        // axis's length, and `drop` fences the non-temporal stores.
        unsafe {
            with_vector!(self.isa, V => match scatters {
                true => checked.run::<V, true>(),
                false => checked.run::<V, false>(),
            })
        }
    }
}

impl Checked<'_> {
    /// # Safety
    ///
    /// The CPU has `V`'s instruction set, and a fence follows if the pick is non-temporal.
    unsafe fn run<V: Vector, const SCATTERS: bool>(self) {
        let Pick { size, non_temporal, .. } = self.pick;
        let last = move |at: *const u8| prefetch::<1>(at.wrapping_add(size - 1));
        let both_ends = move |at| (prefetch::<1>(at), last(at)).0;
        let head = move |at: *const u8| {
            (0..size.min(PICKED_HEAD))
                .step_by(LINE)
                .for_each(|i| prefetch::<1>(at.wrapping_add(i)));
            last(at)
        };
        // SAFETY: each function copies `size` bytes, between units of a checked pick.
        unsafe {
            if size <= LINE {
                return by_size!(size, unit => enter!(V, {
                    // An aligned unit of up to 8 bytes lies in one line.
                    if size <= 8 {
                        self.each::<SCATTERS>(unit, prefetch::<1>)
                    } else {
                        self.each::<SCATTERS>(unit, both_ends)
                    }
                }));
            }
            enter!(
                V,
                match non_temporal {
                    false => self.each::<SCATTERS>(
                        #[inline(always)]
                        |dst, src| long(dst, src, size),
                        head,
                    ),
                    // Only the ragged ends of a non-temporal row pass through the cache.
                    true => self.each::<SCATTERS>(
                        #[inline(always)]
                        |dst, src| non_temporal_run::<V>(dst, src, size),
                        #[inline(always)]
                        |at| if SCATTERS { both_ends(at) } else { head(at) },
                    ),
                }
            )
        }
    }

    /// Gives `unit` each destination and source, and `prefetch_one` each upcoming picked unit.
    #[inline(always)]
    fn each<const SCATTERS: bool>(
        self,
        unit: impl Fn(*mut u8, *const u8),
        prefetch_one: impl Fn(*const u8),
    ) {
        let Self { pick: Pick { axis, rows, .. }, mut ends, positions, upcoming, ahead } = self;
        let (prefetching, rest) = positions.split_at(upcoming.len().min(positions.len()));
        for _ in 0..rows.len {
            let [mut dense, row] = ends;
            let picked =
                |at: usize| row.wrapping_offset((at as isize).wrapping_mul(axis.strides[1]));
            // A closure might not be inlined, and would then lack the instruction set.
            macro_rules! step {
                ($at:ident) => {
                    if $at < axis.len {
                        if SCATTERS { unit(picked($at), dense) } else { unit(dense, picked($at)) }
                    }
                    dense = dense.wrapping_offset(axis.strides[0]);
                };
            }
            for (&at, &next) in prefetching.iter().zip(upcoming) {
                prefetch_one(picked(next).wrapping_offset(ahead));
                step!(at);
            }
            for &at in rest {
                step!(at);
            }
            ends = [0, 1].map(|side| ends[side].wrapping_offset(rows.strides[side]));
        }
    }
}
