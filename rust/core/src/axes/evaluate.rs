//! Positions to indices and back, a box at a time.
//!
//! Each direction starts from forms that the caller names, works in forms that it appends, and
//! leaves its results at the end.

use std::sync::Arc;

use super::{
    Affine, AxisMap, Padding, Piece, Source,
    digits::{self, Target, Use},
};
use crate::error::{Result, bail, error};

/// A map's positions as boxes. Affine 0 is the position, and form `1 + i` the index on axis `i`.
#[derive(Debug)]
pub(crate) struct Cells {
    pub live: Vec<Piece>,
    pub zero: Vec<Piece>,
    /// One more than the highest index on each axis.
    pub extents: Vec<usize>,
}

/// Appends `count` forms of zero to every piece, and returns the number of the first.
fn reserve(pieces: &mut [Piece], count: usize) -> usize {
    let first = pieces.first().map_or(0, |piece| piece.forms.len());
    pieces.iter_mut().for_each(|piece| piece.forms.resize(first + count, Affine::default()));
    first
}

/// Moves `times` of form `from` into form `to`.
fn pour(pieces: &mut [Piece], from: usize, to: usize, times: usize) {
    for piece in pieces {
        let form = std::mem::take(&mut piece.forms[from]);
        piece.add(to, &form, times);
    }
}

impl AxisMap {
    /// Appends the index on each axis at the position in form `position`, and marks the padding.
    pub(crate) fn to_indices(&self, pieces: &mut Vec<Piece>, position: usize) -> Result<()> {
        let digits = &self.0.digits;
        let axes = reserve(pieces, digits.axes.len() + digits.lists.len() + 1);
        let (sums, digit) =
            (axes + digits.axes.len(), axes + digits.axes.len() + digits.lists.len());
        pieces.iter_mut().for_each(|piece| piece.forms[sums] = piece.forms[position].clone());
        for (sum, list) in
            (sums..).zip(&digits.lists).filter(|(_, list)| super::size(&list.terms) > 0)
        {
            // Prefixes of a group can add up to more than it has.
            Piece::bound(pieces, sum, super::size(&list.terms), Padding::Junk)?;
            for (term, target) in list.terms.iter().zip(&list.targets).rev() {
                Piece::divide(pieces, sum, term.size, digit)?;
                Piece::bound(pieces, digit, term.live, term.padding)?;
                match *target {
                    Target::Axis(axis) => pour(pieces, digit, axes + axis, term.step),
                    Target::List(group) => pour(pieces, digit, sums + group, term.step),
                    Target::Nothing => {}
                }
            }
        }
        for (form, axis) in (axes..).zip(&digits.axes) {
            Piece::bound(pieces, form, axis.size, Padding::Junk)?;
        }
        pieces.iter_mut().for_each(|piece| piece.forms.truncate(sums));
        Ok(())
    }

    /// Appends a position that holds the index in `forms`, one for each axis, and marks as padding
    /// the points that no position holds.
    ///
    /// A repeat inside a group becomes a variable, since a cut may keep only some of its values.
    pub(crate) fn to_positions(&self, pieces: &mut Vec<Piece>, forms: &[usize]) -> Result<()> {
        let digits = &self.0.digits;
        let sums = reserve(pieces, digits.lists.len() + 2);
        let (value, rest) = (sums + digits.lists.len(), sums + digits.lists.len() + 1);
        if self.extents().any(|(live, _)| live == 0) || self.sizes().any(|(_, size)| size == 0) {
            pieces.iter_mut().for_each(|piece| piece.padding = Some(Padding::Junk));
        }
        // A term may supply several digits, so each term's position is summed before its bound.
        let starts: Vec<_> =
            digits.lists.iter().map(|list| reserve(pieces, list.terms.len())).collect();
        let deal = |pieces: &mut Vec<Piece>, uses: &[Use]| {
            for &Use { digit, list, term, .. } in uses.iter().rev() {
                Piece::divide(pieces, value, digit.step, rest)?;
                Piece::bound(pieces, value, digit.count, Padding::Junk)?;
                pour(
                    pieces,
                    value,
                    starts[list] + term,
                    digit.step / digits.lists[list].terms[term].step,
                );
                pour(pieces, rest, value, 1);
            }
            Piece::bound(pieces, value, 1, Padding::Junk)
        };
        for (axis, &form) in digits.axes.iter().zip(forms) {
            pieces.iter_mut().for_each(|piece| piece.forms[value] = piece.forms[form].clone());
            Piece::bound(pieces, value, axis.size, Padding::Junk)?;
            deal(pieces, &axis.uses)?;
        }
        for (i, list) in digits.lists.iter().enumerate().rev() {
            let mut weight = 1;
            for (form, term) in
                list.terms.iter().enumerate().rev().map(|(j, term)| (starts[i] + j, term))
            {
                if i > 0 && term.source == Source::Repeat {
                    pieces.iter_mut().for_each(|piece| piece.add_variable(term.live, form, 1));
                }
                Piece::bound(pieces, form, term.live, Padding::Junk)?;
                pour(pieces, form, if i == 0 { sums } else { value }, weight);
                weight *= term.size;
            }
            if i > 0 {
                deal(pieces, &list.uses)?;
            }
        }
        pieces.iter_mut().for_each(|piece| piece.forms.truncate(sums + 1));
        Ok(())
    }

    /// One box whose form 0 is the position, with a variable for each term: over its live extent,
    /// or with `padded` over its whole size. There is none if that is empty.
    pub(crate) fn positions(&self, padded: bool) -> Vec<Piece> {
        let mut piece = Piece { forms: vec![Affine::default()], ..Piece::default() };
        for (i, term) in self.0.terms.iter().enumerate() {
            let len = if padded { term.size } else { term.live };
            piece.add_variable(len, 0, super::size(&self.0.terms[i + 1..]));
        }
        Vec::from_iter((piece.volume() > 0).then_some(piece))
    }

    pub(crate) fn cells(&self) -> Result<Arc<Cells>> {
        // A thread that finds it locked works alone, so a fork cannot leave anything waiting.
        if let Some(cells) = self.0.cells.try_lock().ok().and_then(|cells| cells.clone()) {
            return Ok(cells);
        }
        let mut pieces = self.positions(true);
        self.to_indices(&mut pieces, 0)?;
        pieces.retain(|piece| matches!(piece.padding, None | Some(Padding::Zero)));
        let (live, zero): (Vec<_>, _) =
            pieces.into_iter().partition(|piece| piece.padding.is_none());
        let extent = |(form, axis): (usize, &digits::Axis)| {
            let highest = live.iter().map(|piece| piece.highest(&piece.forms[form])).max();
            // Another axis may be empty.
            axis.size.min(highest.unwrap_or_else(|| digits::reach(&axis.uses)) + 1)
        };
        let cells = Arc::new(Cells {
            extents: (1..).zip(&self.0.digits.axes).map(extent).collect(),
            live,
            zero,
        });
        if let Ok(mut cache) = self.0.cells.try_lock() {
            *cache = Some(cells.clone());
        }
        Ok(cells)
    }

    /// The index that a position holds, or `None` in padding.
    pub fn index(&self, position: usize) -> Result<Option<Vec<(&str, usize)>>> {
        if position >= self.size() {
            bail!(
                Index,
                "position {position} is out of bounds for '{self}', of size {}",
                self.size()
            );
        }
        let mut pieces =
            vec![Piece { forms: vec![Affine::constant(position)], ..Piece::default() }];
        self.to_indices(&mut pieces, 0)?;
        let index =
            self.sizes().zip(&pieces[0].forms[1..]).map(|((name, _), form)| (name, form.base));
        Ok(pieces[0].padding.is_none().then(|| index.collect()))
    }

    /// The first position that holds an index, which gives every axis a value.
    pub fn position(&self, index: &[(&str, usize)]) -> Result<usize> {
        let shown =
            || Vec::from_iter(index.iter().map(|(name, i)| format!("{name}={i}"))).join(", ");
        let value = |(name, _)| {
            index.iter().find(|(given, _)| *given == name).map(|&(_, i)| Affine::constant(i))
        };
        let forms = self.sizes().map(value).collect::<Option<Vec<_>>>();
        let Some(forms) = forms.filter(|forms| forms.len() == index.len()) else {
            let names: Vec<_> = self.sizes().map(|(name, _)| name).collect();
            bail!(
                Layout,
                "an index of '{self}' gives exactly the axes ({}), not ({})",
                names.join(", "),
                shown()
            );
        };
        let (count, mut pieces) = (forms.len(), vec![Piece { forms, ..Piece::default() }]);
        self.to_positions(&mut pieces, &Vec::from_iter(0..count))?;
        let held = pieces.iter().filter(|piece| piece.padding.is_none());
        held.map(|piece| piece.forms[count].base)
            .min()
            .ok_or_else(|| error!(Index, "no position of '{self}' holds {}", shown()))
    }
}
