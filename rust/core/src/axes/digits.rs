//! Works out which digits of each axis and group a map uses, and refuses one that is used twice.

use std::sync::Arc;

use super::{Padding, Source, Term};

/// The values `0, step, 2 * step, ...`: `count` of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Digit {
    pub step: usize,
    pub count: usize,
}

/// One digit of a source, and the term that supplies it: `lists[list].terms[term]`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Use {
    pub digit: Digit,
    pub list: usize,
    pub term: usize,
    /// The map's own term that it comes from, for error messages.
    origin: usize,
}

/// What a term's position is added to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Target {
    Axis(usize),
    List(usize),
    Nothing,
}

/// The map's own terms, or those of a group.
#[derive(Debug)]
pub(super) struct List {
    pub terms: Vec<Term>,
    pub targets: Vec<Target>,
    /// The digits of its positions that are used, the smallest first.
    pub uses: Vec<Use>,
}

#[derive(Debug)]
pub(super) struct Axis {
    pub name: Arc<str>,
    pub size: usize,
    pub uses: Vec<Use>,
}

#[derive(Debug)]
pub(super) struct Digits {
    /// The map's own list is first, and every group comes after all the lists that use it.
    pub lists: Vec<List>,
    pub axes: Vec<Axis>,
}

/// Whether two lists are the same group. The kind of padding need be spelled on only one of them.
pub(super) fn is_same(a: &[Term], b: &[Term]) -> bool {
    let plain = |term: &Term| Term { padding: Padding::Junk, ..term.clone() };
    a.iter().map(plain).eq(b.iter().map(plain))
}

/// The highest sum of some digits.
pub(super) fn reach(uses: &[Use]) -> usize {
    let one = |Use { digit, .. }: &Use| digit.step.saturating_mul(digit.count.saturating_sub(1));
    uses.iter().map(one).fold(0, usize::saturating_add)
}

/// Sorts the digits, and checks that a sum of them shows what each was.
fn check_apart(uses: &mut [Use], what: impl Fn() -> String) -> Result<(), (usize, String)> {
    uses.sort_by_key(|used| used.digit);
    match (1..uses.len()).find(|&i| uses[i].digit.step <= reach(&uses[..i])) {
        Some(i) => Err((
            uses[i].origin.max(uses[i - 1].origin),
            format!("a digit of {} is used twice", what()),
        )),
        None => Ok(()),
    }
}

/// The digits of a term's own positions that `uses` of its list can reach. The term's positions
/// are `weight` apart in the list. Where a cut does not line up with the term, it errs wide.
fn reached(uses: &[Use], term: &Term, weight: usize, outermost: bool) -> Vec<(Digit, usize)> {
    let period = weight * term.size;
    // Neighbouring digits are one, wherever they were cut.
    let mut uses = uses.to_vec();
    uses.dedup_by(|Use { digit: outer, .. }, Use { digit: inner, .. }| {
        let continues = inner.step.checked_mul(inner.count) == Some(outer.step);
        inner.count *= if continues { outer.count } else { 1 };
        continues
    });
    let mut found: Vec<(Digit, usize)> = Vec::new();
    for (i, &Use { digit, origin, .. }) in uses.iter().enumerate() {
        let top = reach(&uses[..=i]) / weight;
        if top == 0 || digit.step.is_multiple_of(period) {
            continue;
        }
        let lower = digit.step / weight;
        let lines_up =
            digit.step.is_multiple_of(weight) && (outermost || term.size.is_multiple_of(lower));
        let (step, top) = if lines_up { (lower, (digit.count - 1) * lower) } else { (1, top) };
        if !lines_up {
            found.clear();
        }
        found.push((Digit { step, count: top.min(term.live - 1) / step + 1 }, origin));
    }
    found
}

impl Digits {
    pub fn of(terms: &[Term]) -> Result<Self, (usize, String)> {
        let mut all = Self { lists: Vec::new(), axes: Vec::new() };
        all.gather(terms);
        all.lists.reverse();
        for list in 0..all.lists.len() {
            let (terms, mut uses) =
                (all.lists[list].terms.clone(), std::mem::take(&mut all.lists[list].uses));
            check_apart(&mut uses, || {
                format!("'{}'", Term::whole(Source::Group(terms.clone().into())))
            })?;
            for (i, term) in terms.iter().enumerate() {
                let target = all.target(&term.source);
                all.lists[list].targets.push(target);
                let digits = match (list, super::size(&terms)) {
                    (0, _) => vec![(Digit { step: 1, count: term.live }, i)],
                    (_, 1..) if term.live > 0 => {
                        reached(&uses, term, super::size(&terms[i + 1..]), i == 0)
                    }
                    _ => Vec::new(),
                };
                let used = digits.into_iter().filter(|(digit, _)| digit.count > 1).map(
                    |(digit, origin)| Use {
                        digit: Digit { step: digit.step * term.step, ..digit },
                        list,
                        term: i,
                        origin,
                    },
                );
                match target {
                    Target::Axis(axis) => all.axes[axis].uses.extend(used),
                    Target::List(group) => all.lists[group].uses.extend(used),
                    Target::Nothing => {}
                }
            }
            all.lists[list].uses = uses;
        }
        for Axis { name, uses, .. } in &mut all.axes {
            let apart = check_apart(uses, || format!("'{name}'"));
            // A map with no positions uses no digit, any more than an empty group does.
            if super::size(terms) > 0 {
                apart?;
            }
        }
        Ok(all)
    }

    /// Lists each axis, and each distinct group after those inside it.
    fn gather(&mut self, terms: &[Term]) {
        for term in terms {
            match (&term.source, self.target(&term.source)) {
                (Source::Axis(name, size), Target::Nothing) => {
                    self.axes.push(Axis { name: name.clone(), size: *size, uses: Vec::new() });
                }
                (Source::Group(inner), Target::Nothing) => self.gather(inner),
                (Source::Group(inner), Target::List(known)) => {
                    let pairs = self.lists[known].terms.iter_mut().zip(inner.iter());
                    pairs.for_each(|(known, term)| known.padding = known.padding.max(term.padding));
                }
                _ => {}
            }
        }
        self.lists.push(List { terms: terms.to_vec(), targets: Vec::new(), uses: Vec::new() });
    }

    fn target(&self, source: &Source) -> Target {
        let found = match source {
            Source::Axis(name, _) => {
                self.axes.iter().position(|axis| axis.name == *name).map(Target::Axis)
            }
            Source::Group(terms) => {
                self.lists.iter().position(|list| is_same(&list.terms, terms)).map(Target::List)
            }
            Source::Repeat => None,
        };
        found.unwrap_or(Target::Nothing)
    }
}
