//! Exact answers to "do these elements share a byte?".

mod solver;

use std::{cmp::Reverse, ops::Range};

use solver::{Budget, Term, Terms, is_solvable, solve};
pub(crate) use solver::{Undecided, gcd};

use crate::layout::{Dims, Layout};

/// The solver steps allowed unless the caller says otherwise: a few milliseconds' worth.
pub const DEFAULT_MAX_WORK: u64 = 200_000;

/// A layout in an address space, with its byte 0 at `base`.
#[derive(Clone, Copy)]
pub(crate) struct Placed<'a> {
    pub layout: &'a Layout,
    pub base: usize,
}

impl Placed<'_> {
    #[inline]
    pub fn span(&self) -> Range<usize> {
        let span = self.layout.span();
        self.base + span.start..self.base + span.end
    }
}

/// Where two ranges meet, if they do.
#[inline]
pub(crate) fn intersection(a: &Range<usize>, b: &Range<usize>) -> Option<Range<usize>> {
    Some(a.start.max(b.start)..a.end.min(b.end)).filter(|common| !common.is_empty())
}

/// Whether neither of two ranges holds the other.
pub(crate) fn is_partial(a: &Range<usize>, b: &Range<usize>) -> bool {
    intersection(a, b).is_none_or(|common| common != *a && common != *b)
}

type Answer = Result<Option<[Dims<usize>; 2]>, Undecided>;

/// The indices of an element of `a` and an element of `b` that share a byte, if any do.
#[inline]
pub(crate) fn witness(a: Placed, b: Placed, max_work: u64) -> Answer {
    find(a, b, Budget::of(max_work))
}

/// Like [`witness`], for a budget so large that the embedding program may want to interrupt it.
pub(crate) fn witness_interruptibly(
    a: Placed,
    b: Placed,
    mut max_work: u64,
    poll: fn() -> crate::Result<()>,
) -> crate::Result<Answer> {
    let mut polled = Ok(());
    let mut refill = || {
        polled = poll();
        let steps = if polled.is_ok() { max_work.min(16 * DEFAULT_MAX_WORK) } else { 0 };
        max_work -= steps;
        steps
    };
    let answer = find(a, b, Budget { steps: 0, refill: Some(&mut refill) });
    polled.map(|()| answer)
}

#[inline]
fn find(a: Placed, b: Placed, mut budget: Budget) -> Answer {
    let (span_a, span_b) = (a.span(), b.span());
    if intersection(&span_a, &span_b).is_none() {
        return Ok(None);
    }
    // Walk up from a's lowest byte and down from b's highest: the two walks must add up to the
    // distance between those bytes. Each term remembers its side and axis.
    let layouts = [a.layout, b.layout];
    let within_items = (a.layout.itemsize() + b.layout.itemsize() - 2) as u64;
    let mut tagged: Terms<(Term, usize, usize)> = Terms::new();
    for (side, layout) in layouts.iter().enumerate() {
        let axes = layout.axes().enumerate();
        tagged.extend(axes.filter_map(|(axis, step)| Some((term(step)?, side, axis))));
    }
    tagged.sort_unstable_by_key(|(term, ..)| Reverse(term.coef));
    let mut terms: Terms = tagged.iter().map(|&(term, ..)| term).collect();
    terms.push(Term { coef: 1, bound: within_items });
    let distance = (span_b.end - 1 - span_a.start) as u64;
    let Some(steps) = solve(&terms, distance, &mut budget)? else { return Ok(None) };

    let mut indices = layouts.map(|layout| Dims::from_elem(0, layout.ndim()));
    for (&(term, side, axis), steps) in tagged.iter().zip(steps) {
        let forwards = (layouts[side].strides()[axis] > 0) == (side == 0);
        indices[side][axis] = if forwards { steps } else { term.bound - steps } as usize;
    }
    for (index, layout) in indices.iter_mut().zip(layouts) {
        index.last_mut().into_iter().for_each(|last| *last *= layout.block_size());
    }
    Ok(Some(indices))
}

/// Whether `a` and `b` share a byte. It skips the work of saying which.
#[inline]
pub(crate) fn shares(a: Placed, b: Placed, max_work: u64) -> Result<bool, Undecided> {
    let (span_a, span_b) = (a.span(), b.span());
    if intersection(&span_a, &span_b).is_none() {
        return Ok(false);
    }
    let mut terms = Terms::new();
    for layout in [a.layout, b.layout] {
        layout.axes().filter_map(term).for_each(|term| terms.push(term));
    }
    terms.sort_unstable_by_key(|term| Reverse(term.coef));
    terms.push(Term { coef: 1, bound: (a.layout.itemsize() + b.layout.itemsize() - 2) as u64 });
    is_solvable(&terms, (span_b.end - 1 - span_a.start) as u64, &mut Budget::of(max_work))
}

/// Whether `a` and `b` share a byte, counting a problem too hard for the default budget as yes.
#[inline]
pub(crate) fn may_share(a: Placed, b: Placed) -> bool {
    shares(a, b, DEFAULT_MAX_WORK) != Ok(false)
}

/// Whether two indices of `layout` reach the same byte, counting too hard a problem as yes.
pub(crate) fn may_overlap_itself(layout: &Layout) -> bool {
    // Nearly always, each axis steps over all of those after it, or all of those before it.
    let past = |reach: usize, (count, stride): (usize, isize)| {
        (count == 1 || stride.unsigned_abs() >= reach)
            .then(|| reach + stride.unsigned_abs() * (count - 1))
    };
    if layout.is_empty()
        || layout.axes().rev().try_fold(layout.itemsize(), past).is_some()
        || layout.axes().try_fold(layout.itemsize(), past).is_some()
    {
        return false;
    }
    if layout.axes().any(|(count, stride)| count > 1 && stride == 0) {
        return true;
    }
    let mut axes: Terms = layout.axes().filter_map(term).collect();
    axes.sort_unstable_by_key(|axis| axis.coef);
    // Take the outermost axis on which two such indices differ. Then the first slice of that axis
    // shares a byte with the later slices.
    let mut budget = Budget::of(DEFAULT_MAX_WORK);
    let mut reach = layout.itemsize() as u64 - 1;
    let mut inner = Terms::from_slice(&[Term { coef: 1, bound: 2 * reach }]);
    axes.iter().any(|&Term { coef, bound }| {
        inner.insert(0, Term { coef, bound: bound - 1 });
        let clash = coef <= reach && is_solvable(&inner, reach - coef, &mut budget) != Ok(false);
        inner[0].bound = 2 * bound;
        reach += coef * bound;
        clash
    })
}

/// Whether `layout` is known to touch every byte of its span.
pub(crate) fn is_gapless(layout: &Layout) -> bool {
    let mut axes: Terms = layout.axes().filter_map(term).collect();
    axes.sort_unstable_by_key(|axis| axis.coef);
    let grow = |run: u64, axis: &Term| (axis.coef <= run).then_some(run + axis.coef * axis.bound);
    layout.is_empty() || axes.iter().try_fold(layout.itemsize() as u64, grow).is_some()
}

/// Whether every byte of `part` is known to be a byte of `whole`. Both are in one memory.
pub(crate) fn is_within(part: &Layout, whole: &Layout) -> bool {
    let (inner, outer) = (part.span(), whole.span());
    if inner.start < outer.start || outer.end < inner.end {
        return false;
    }
    if part.is_empty() || is_gapless(whole) {
        return true;
    }
    let terms = |layout: &Layout| -> Terms {
        layout.axes().chain([(layout.itemsize(), 1)]).filter_map(term).collect()
    };
    let mut room = terms(whole);
    room.sort_unstable_by_key(|axis| axis.coef);
    room.dedup_by(|next, run| {
        let continues = next.coef == run.coef * (run.bound + 1);
        run.bound += if continues { next.bound * (run.bound + 1) } else { 0 };
        continues
    });
    // The way to the lowest byte, and each step from there, must be steps of `whole` that it has
    // room for.
    let start = Term { coef: (inner.start - outer.start) as u64, bound: 1 };
    terms(part).into_iter().chain([start]).all(|Term { coef: mut left, bound: times }| {
        for axis in room.iter_mut().rev() {
            let steps = (left / axis.coef).min(axis.bound / times);
            (left, axis.bound) = (left - steps * axis.coef, axis.bound - steps * times);
        }
        left == 0
    })
}

/// The term for an axis that goes anywhere.
fn term((count, stride): (usize, isize)) -> Option<Term> {
    (count > 1 && stride != 0)
        .then(|| Term { coef: stride.unsigned_abs() as u64, bound: count as u64 - 1 })
}
