//! Bounded linear Diophantine equations: find `0 <= x[i] <= bound[i]` with `Σ coef[i] x[i] = sum`.
//!
//! The terms, largest coefficient first, are cut in two. The left part's total must be a multiple
//! of its gcd, leave a multiple of the right part's gcd, and be within reach of both: an
//! arithmetic progression. Each value in it gives two smaller, independent problems. Cutting where
//! the progression is shortest separates rows from columns, so ordinary slices take a few steps
//! however long they are. The general problem is NP-hard, hence the budget.

use std::ops::Range;

use smallvec::SmallVec;

/// `coef` times a number from 0 to `bound`. The terms of one problem total less than 2^64.
#[derive(Clone, Copy, Debug)]
pub(super) struct Term {
    pub coef: u64,
    pub bound: u64,
}

pub(super) type Terms<T = Term> = SmallVec<[T; 12]>;

/// The budget ran out before there was an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Undecided;

/// The steps that are left, and where to ask for more when they run out.
pub(super) struct Budget<'a> {
    pub steps: u64,
    pub refill: Option<&'a mut dyn FnMut() -> u64>,
}

impl Budget<'_> {
    #[inline]
    pub fn of(steps: u64) -> Self {
        Self { steps, refill: None }
    }

    #[inline]
    fn spend(&mut self, work: u64) -> Result<(), Undecided> {
        if self.steps < work {
            self.steps += self.refill.as_mut().map_or(0, |refill| refill());
        }
        self.steps = self.steps.checked_sub(work).ok_or(Undecided)?;
        Ok(())
    }
}

/// Merges each term that only lengthens the progression of the smaller ones into it. `placed` is
/// told, for each term, how many merged terms there then were.
#[inline(always)]
fn merge(terms: &[Term], merged: &mut Terms, mut placed: impl FnMut(usize, usize)) {
    for (i, term) in terms.iter().enumerate().rev() {
        match merged.last_mut() {
            Some(Term { coef, bound })
                if term.coef - *coef <= *coef * *bound && term.coef.is_multiple_of(*coef) =>
            {
                *bound += term.bound * (term.coef / *coef);
            }
            _ => merged.push(*term),
        }
        placed(i, merged.len());
    }
    merged.reverse();
}

/// Whether [`solve`] would find a solution.
pub(super) fn is_solvable(
    terms: &[Term],
    sum: u64,
    budget: &mut Budget,
) -> Result<bool, Undecided> {
    let mut merged = Terms::new();
    merge(terms, &mut merged, |_, _| {});
    search(&merged, sum, &mut Terms::from_elem(0, merged.len()), budget)
}

/// Solves for `terms`, which have non-zero coefficients in descending order.
pub(super) fn solve(
    terms: &[Term],
    sum: u64,
    budget: &mut Budget,
) -> Result<Option<Terms<u64>>, Undecided> {
    let (mut merged, mut group) = (Terms::new(), Terms::from_elem(0, terms.len()));
    merge(terms, &mut merged, |i, count| group[i] = count);
    let mut totals = Terms::from_elem(0, merged.len());
    if !search(&merged, sum, &mut totals, budget)? {
        return Ok(None);
    }
    let share = |(term, group): (&Term, usize)| {
        let total = &mut totals[merged.len() - group];
        let x = term.bound.min(*total / term.coef);
        *total -= x * term.coef;
        x
    };
    Ok(Some(terms.iter().zip(group).map(share).collect()))
}

/// A problem that has been cut, and whose parts are being solved for the cut's first candidate.
struct Open {
    terms: Range<usize>,
    sum: u64,
    cut: Cut,
    /// The right part comes first.
    is_right_solved: bool,
}

/// On success, `totals[i]` is what term `i` contributes.
///
/// It keeps its own stack, since 129 terms would take more of the thread's than it may have.
fn search(
    all: &[Term],
    sum: u64,
    totals: &mut [u64],
    budget: &mut Budget,
) -> Result<bool, Undecided> {
    let (mut open, mut next) = (Terms::<Open>::new(), (0..all.len(), sum));
    loop {
        let ((terms, sum), mut work) = (next, 1);
        // `None` if the problem has only been cut.
        let solved = match all[terms.clone()] {
            [] => Some(sum == 0),
            [Term { coef, bound }] => {
                totals[terms.start] = sum;
                Some(sum <= coef * bound && sum.is_multiple_of(coef))
            }
            ref several => match best_cut(several, sum, &mut work) {
                Some(cut) => {
                    open.push(Open { terms, sum, cut, is_right_solved: false });
                    None
                }
                None => Some(false),
            },
        };
        budget.spend(work)?;
        next = loop {
            let Some(Open { terms, sum, cut, is_right_solved }) = open.last_mut() else {
                return Ok(solved == Some(true));
            };
            let at = terms.start + cut.at;
            match solved {
                None => break (at..terms.end, *sum - cut.first),
                Some(true) if !*is_right_solved => {
                    *is_right_solved = true;
                    break (terms.start..at, cut.first);
                }
                Some(false) if cut.more > 0 => {
                    (cut.first, cut.more, *is_right_solved) =
                        (cut.first + cut.step, cut.more - 1, false);
                    break (at..terms.end, *sum - cut.first);
                }
                Some(_) => drop(open.pop()),
            }
        };
    }
}

/// The totals that `terms[..at]` might have: `first`, and `more` others `step` apart.
struct Cut {
    at: usize,
    first: u64,
    step: u64,
    more: u64,
}

/// The cut with the fewest candidates, or `None` if some cut has none.
fn best_cut(terms: &[Term], sum: u64, work: &mut u64) -> Option<Cut> {
    let reach = |terms: &[Term]| terms.iter().map(|term| term.coef * term.bound).sum::<u64>();
    let divisor = |terms: &[Term]| terms.iter().rev().fold(0, |g, term| gcd(term.coef, g));
    let mut best: Option<Cut> = None;
    for at in 1..terms.len() {
        *work += terms.len() as u64;
        let (left, right) = terms.split_at(at);
        let (low, high) = (sum.saturating_sub(reach(right)), sum.min(reach(left)));
        let (a, width) = (divisor(left), high.checked_sub(low)?);
        // When the range alone leaves a couple of candidates, trying them beats the algebra.
        let (base, step) =
            if width / 2 < a { (0, a.into()) } else { meet(a, divisor(right), sum)? };
        let first = base + u128::from(low).saturating_sub(base).div_ceil(step) * step;
        let more = (u128::from(high).checked_sub(first)? / step) as u64;
        if best.as_ref().is_none_or(|best| more < best.more) {
            // If there is a second candidate, the step to it fits.
            best = Some(Cut { at, first: first as u64, step: step as u64, more });
        }
        if more <= 1 {
            break;
        }
    }
    best
}

/// The multiples of `a` that differ from `sum` by a multiple of `b`: the lowest, and their step.
fn meet(a: u64, b: u64, sum: u64) -> Option<(u128, u128)> {
    // Extended Euclid, keeping `a * x ≡ g (mod b)`.
    let ((mut g, mut x), (mut next, mut next_x)) = ((a, 1_i128), (b, 0_i128));
    while next != 0 {
        let q = g / next;
        (g, x, next, next_x) = (next, next_x, g - q * next, x - i128::from(q) * next_x);
    }
    let period = u128::from(b / g);
    let times = x.rem_euclid(period as i128) as u128 * u128::from(sum / g) % period;
    sum.is_multiple_of(g).then_some((u128::from(a) * times, u128::from(a) * period))
}

pub(crate) fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
