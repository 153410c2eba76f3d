//! Maps of the same positions with other extents: tiles, and restated padding.

use super::{AxisMap, Padding, Source, Term, digits, parse, size};
use crate::error::{Result, bail};

impl Term {
    /// This term as the outer, named and inner digits that `digit` cuts it into, if it has that.
    fn cut_at(&self, digit: &Self) -> Option<[Option<Self>; 3]> {
        let group = Source::Group([self.clone()].into());
        let this = if digit.source == group { &Self::whole(group) } else { self };
        if this.source != digit.source || !digit.step.is_multiple_of(this.step) || this.live == 0 {
            return None;
        }
        let (inner, unpadded) = (digit.step / this.step, |step, len| {
            Self { step, ..this.clone() }.resized(len, len, Padding::Junk)
        });
        // A digit that reaches the top of the term takes over its padding.
        let below_outer = inner.saturating_mul(digit.live);
        let (outer, at) =
            if below_outer >= this.live { (false, inner) } else { (true, below_outer) };
        if !this.live.is_multiple_of(at) || !this.size.is_multiple_of(at) {
            return None;
        }
        let top = Self {
            step: this.step * at,
            live: this.live / at,
            size: this.size / at,
            ..this.clone()
        };
        let inner = (inner > 1).then(|| unpadded(this.step, inner));
        Some(if outer {
            [Some(top), Some(unpadded(digit.step, digit.live)), inner]
        } else {
            [None, Some(top), inner]
        })
    }
}

/// A group, and the live extent that its outermost term is left with.
type Shortened<'a> = (&'a [Term], usize);

/// What must change for the positions of `source` to start `by` later, with indices from 0 there.
fn shortened(mut source: &Source, mut by: usize) -> Result<Vec<Shortened<'_>>> {
    let mut changes = Vec::new();
    while let Source::Group(group) = source {
        let (first, weight) = (&group[0], size(&group[1..]));
        if !by.is_multiple_of(weight) {
            bail!(
                Layout,
                "a tile of a group starts on a multiple of its outermost term's step, {weight}, \
                 not at {by}"
            );
        }
        // A term without padding needs none: the narrowed digit stops before its end.
        match first.live.saturating_sub(by / weight) {
            0 => bail!(Layout, "the tile holds only padding"),
            live if first.live < first.size => changes.push((&group[..], live)),
            _ => {}
        }
        (source, by) = (&first.source, by / weight * first.step);
    }
    Ok(changes)
}

/// Makes the changes wherever those groups are used, so that their digits still add up.
fn rewritten(terms: &[Term], changes: &[Shortened]) -> Vec<Term> {
    let rewrite = |term: &Term| {
        let Source::Group(group) = &term.source else { return term.clone() };
        let mut inner = rewritten(group, changes);
        if let Some(&(_, live)) = changes.iter().find(|(old, _)| digits::is_same(old, group)) {
            inner[0].live = live;
        }
        Term { source: Source::Group(inner.into()), ..term.clone() }
    };
    terms.iter().map(rewrite).collect()
}

impl AxisMap {
    /// Narrows the term or digit that `text` names. Returns the map, and its first cell's position.
    pub(crate) fn tile(
        &self,
        text: &str,
        start: usize,
        length: usize,
        outside: Padding,
    ) -> Result<(Self, usize)> {
        let (named, _) = parse::parse(text, &self.sizes().collect::<Vec<_>>())?;
        let mut terms = self.0.terms.clone();
        let cut = |digit: &Term, i: usize| {
            // A digit that goes on into another term is a digit of neither.
            let goes_on = |other: &Term| {
                other.source == digit.source
                    && other.step > terms[i].step
                    && other.step < digit.step * digit.live
            };
            terms[i].cut_at(digit).filter(|_| !terms.iter().any(goes_on)).map(|parts| (i, parts))
        };
        // Several terms of one axis may have room for the digit; the one with the largest step
        // does.
        let found = match &named[..] {
            [digit] => (0..terms.len())
                .filter_map(|i| cut(digit, i))
                .max_by_key(|(i, _)| (terms[*i].step, terms[*i].size)),
            _ => None,
        };
        let Some((i, [outer, Some(digit), inner])) = found else {
            bail!(Layout, "'{text}' is not a term of '{self}', or a digit of one");
        };
        if length == 0 || start.saturating_add(length) > digit.live {
            bail!(
                Layout,
                "cannot take {length} from {start} of '{text}', which has {} in '{self}'",
                digit.live
            );
        }
        let (source, by, (live, whole)) =
            (digit.source.clone(), start * digit.step, (digit.live, digit.size));
        let first = start * inner.as_ref().map_or(1, |inner| inner.size) * size(&terms[i + 1..]);
        let digit = if length < live { digit.resized(length, whole, outside) } else { digit };
        terms.splice(i..=i, [outer, Some(digit), inner].into_iter().flatten());
        if by > 0 {
            let all = &self.0.digits;
            let spills = all.axes.iter().any(|axis| digits::reach(&axis.uses) >= axis.size)
                || all.lists[1..].iter().any(|list| digits::reach(&list.uses) >= size(&list.terms));
            if spills {
                bail!(
                    Layout,
                    "cannot tile '{self}': its digits add up past the end. Cut them all from one \
                     padded term."
                );
            }
            terms = rewritten(&terms, &shortened(&source, by)?);
        }
        Ok((Self::rebuilt(terms)?, first))
    }

    /// The outermost term with size `n`, or with none of its padding. It keeps a kind of padding
    /// that it has, if that is greater than `padding`.
    pub(crate) fn padded(&self, n: Option<usize>, padding: Padding) -> Result<Self> {
        let mut terms = self.0.terms.clone();
        if terms.is_empty() {
            terms.push(Term::whole(Source::Repeat));
        }
        let first = terms.remove(0);
        let (live, n, padding) = (first.live, n.unwrap_or(first.live), padding.max(first.padding));
        // An empty term excuses no overflow of the others.
        let most = terms.iter().fold(n, |most, term| most.saturating_mul(term.size.max(1)));
        if n < live || most > isize::MAX as usize {
            bail!(Layout, "cannot pad the outermost term of '{self}', which has {live}, to {n}");
        }
        terms.insert(0, first.resized(live, n, padding));
        Self::rebuilt(terms)
    }

    /// The map without the padding that tiles, or `#{!}`, put on its own terms.
    pub(crate) fn packed(&self, tiled: bool) -> Result<Self> {
        let pack = |term: &Term| match term.padding {
            Padding::Never => term.clone().resized(term.live, term.live, Padding::Junk),
            Padding::Junk if tiled => term.clone().resized(term.live, term.live, Padding::Junk),
            _ => term.clone(),
        };
        Self::rebuilt(self.0.terms.iter().map(pack).collect())
    }
}
