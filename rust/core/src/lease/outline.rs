//! Outlines of claims, which rule out most clashes without the solver.
//!
//! Spans alone would not do: every tile in a row of tiles spans nearly the same bytes. So an
//! outline also has *bands*, the positions modulo an outer stride, which tell the columns apart.
//! In rows of 100 bytes, `x[::2, 7]` has the band `7..8` modulo 200 and `x[::3, 9]` has `9..10`
//! modulo 300. Both hold modulo 100 too, where they do not meet.

use std::ops::Range;

use super::claim::{Claim, Mode};
use crate::overlap::gcd;

/// Bytes that all fall in `start..end` modulo `period`.
///
/// With a period of zero they are plain positions. Otherwise `start` is below the period and `end`
/// may pass it, to wrap round.
#[derive(Clone, Copy)]
struct Band {
    period: usize,
    start: usize,
    end: usize,
}

impl Band {
    /// Both bands modulo a period that holds for both.
    #[inline]
    fn alike(self, other: Self) -> [Self; 2] {
        if self.period == other.period {
            return [self, other];
        }
        let period = gcd(self.period as u64, other.period as u64) as usize;
        [self, other].map(|Self { start, end, .. }| {
            let first = start % period;
            Self { period, start: first, end: first + (end - start).min(period) }
        })
    }

    #[inline]
    fn excludes(self, other: Self) -> bool {
        let [a, b] = self.alike(other);
        let meets = |a: Self, b: Self, turn| a.start + turn < b.end && b.start < a.end + turn;
        !(meets(a, b, 0) || meets(a, b, a.period) || meets(b, a, a.period))
    }

    #[inline]
    fn including(self, other: Self) -> Self {
        let [a, b] = self.alike(other);
        Self { period: a.period, start: a.start.min(b.start), end: a.end.max(b.end) }
    }
}

/// The same number for ranges of about the same length that start near each other: the middle of
/// the aligned run, a power of two long, that the range starts in.
#[inline]
fn neighbourhood(start: usize, end: usize) -> u64 {
    let len = (end - start).next_power_of_two();
    (start & !(len - 1) | len >> 1) as u64
}

/// An outline of some claims.
#[derive(Clone)]
pub(super) struct Outline {
    /// Each end has the domain in its high 64 bits and the position in its low 64.
    span: Range<u128>,
    /// Modulo the two outermost strides.
    bands: [Band; 2],
    writes: bool,
}

impl Outline {
    #[inline]
    pub fn of(claim @ Claim { layout, location, mode, .. }: Claim) -> Self {
        let Range { start, end } = claim.placed().span();
        let (mut bands, mut below) = ([Band { period: 0, start, end }; 2], isize::MAX as usize / 2);
        for band in &mut bands {
            let strides = || layout.axes().map(|(count, stride)| (count, stride.unsigned_abs()));
            let period = strides().map(|(_, stride)| stride).filter(|&stride| stride < below).max();
            let Some(period) = period.filter(|&period| period > layout.itemsize()) else { break };
            // An axis whose stride is a multiple of the period does not widen the band.
            let widens = |stride: usize| {
                stride < period || (stride > period && !stride.is_multiple_of(period))
            };
            let reach = strides()
                .filter(|axis| widens(axis.1))
                .map(|(n, stride)| n.saturating_sub(1) * stride);
            let width = layout.itemsize() + reach.sum::<usize>();
            if width < period {
                *band = Band { period, start: start % period, end: start % period + width };
            }
            below = period;
        }
        let position = |at: usize| u128::from(location.domain) << 64 | at as u128;
        Self { span: position(start)..position(end), bands, writes: mode == Mode::Write }
    }

    /// Whether a claim inside it could be in this domain.
    pub fn may_be_in(&self, domain: u64) -> bool {
        (self.span.start >> 64..=self.span.end >> 64).contains(&domain.into())
    }

    /// Sorts claims so that a run of them has a tight outline: readers apart from writers, then by
    /// span, and among those whose spans are alike, by band.
    #[inline]
    pub fn order(&self) -> [u64; 4] {
        let span = neighbourhood(self.span.start as usize, self.span.end as usize);
        let [outer, inner] = self.bands.map(|Band { period, start, end }| {
            ((period as u64) << 32).wrapping_add(neighbourhood(start, end))
        });
        [(self.span.start >> 64) as u64, u64::from(self.writes) << 63 | span, outer, inner]
    }

    /// Whether a claim inside one could clash with a claim inside the other.
    #[inline]
    pub fn may_clash(&self, other: &Self) -> bool {
        let ([a, b], [c, d]) = (self.bands, other.bands);
        // With different ranks, one's outer stride may be the other's inner, so compare crosswise too.
        let crosses = || a.period != c.period && a.period != 0 && c.period != 0;
        (self.writes || other.writes)
            && self.span.start < other.span.end
            && other.span.start < self.span.end
            && !(a.excludes(c) || b.excludes(d) || crosses() && (a.excludes(d) || b.excludes(c)))
    }

    #[inline]
    pub fn include(&mut self, other: &Self) {
        self.span = self.span.start.min(other.span.start)..self.span.end.max(other.span.end);
        self.bands = [0, 1].map(|i| self.bands[i].including(other.bands[i]));
        self.writes |= other.writes;
    }
}
