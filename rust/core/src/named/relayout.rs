//! Copies by axis name, lowered to a few strided boxes.

use super::NamedView;
use crate::{
    axes::{AxisMap, Piece},
    dtype::Casting,
    error::{Error, Remedy, Result, bail},
    layout::{Dims, Layout},
    lease::Mode,
    transfer,
    view::View,
};

/// The variables that a box really runs along.
fn varying(piece: &Piece) -> impl Iterator<Item = usize> {
    (0..piece.lens.len()).filter(|&variable| piece.lens[variable] > 1)
}

/// `live`, cut until `holder`'s position for each index is linear too, and appended as a form.
/// `forms` has the index on each of `holder`'s axes. `None` if `holder` lacks some of the indices.
fn matched(live: &[Piece], holder: &AxisMap, forms: &[usize]) -> Result<Option<Vec<Piece>>> {
    let mut pieces = live.to_vec();
    holder.to_positions(&mut pieces, forms)?;
    // The variables that `holder`'s repeats added do not move in form 0.
    let cells = |pieces: &[Piece]| pieces.iter().map(Piece::volume).fold(0, usize::saturating_add);
    pieces.retain(|piece| piece.padding.is_none());
    for piece in &mut pieces {
        let repeats: Dims<_> = varying(piece).filter(|&v| piece.forms[0].step(v) == 0).collect();
        repeats.into_iter().for_each(|variable| piece.shorten(variable, 1));
    }
    Ok((cells(&pieces) >= cells(live)).then_some(pieces))
}

impl NamedView {
    /// Copies `src` by axis name, casting within [`Casting::SameKind`].
    ///
    /// Each shared axis has the same range of indices on both sides. Axes that only this view has
    /// need `broadcast`. Padding is not written, except that `#{0}` is zeroed.
    pub fn copy_from(&self, src: &Self, broadcast: bool) -> Result<()> {
        let (dst, from) = (self.base.elements(), src.base.elements());
        if [dst, from].into_iter().any(transfer::needs_pins) {
            self.base.check_writable()?;
            return transfer::on_host(&[dst, from], Mode::Write, |host| {
                let on = |named: &Self, i: usize| Self {
                    base: named.base.standing_for(host[i].clone()),
                    ..named.clone()
                };
                on(self, 0).copy_from(&on(src, 1), broadcast)
            });
        }
        let (ours, theirs) = (self.map.cells()?, src.map.cells()?);
        let refuse =
            |why: String| bail!(Layout, "cannot copy '{}' to '{}': {why}", src.map, self.map);
        let find = |map: &AxisMap, name: &str| map.sizes().position(|(known, _)| known == name);
        let mut forms = Vec::new();
        for ((name, _), &extent) in src.map.sizes().zip(&theirs.extents) {
            match find(&self.map, name) {
                None => return refuse(format!("only the source has axis '{name}'")),
                Some(i) if ours.extents[i] != extent && ours.live.len() + theirs.live.len() > 0 => {
                    return refuse(format!(
                        "axis '{name}' runs to {extent} in the source and to {} here",
                        ours.extents[i]
                    ));
                }
                Some(i) => forms.push(1 + i),
            }
        }
        let extra = self.map.sizes().find(|(name, _)| find(&src.map, name).is_none());
        if let Some((name, _)) = extra.filter(|_| !broadcast) {
            let refusal = refuse(format!("the source has no axis '{name}'"));
            return refusal.map_err(|error: Error| error.with_remedy(Remedy::Broadcast));
        }
        let Some(mut pieces) = matched(&ours.live, &src.map, &forms)? else {
            return refuse("the source does not hold every index".into());
        };
        // With equal extents, a map that skips no index holds all that the source does.
        if !self.map.is_dense() && !ours.live.is_empty() {
            let mut theirs = theirs.live.clone();
            let zero = 1 + forms.len();
            theirs.iter_mut().for_each(|piece| piece.forms.push(Default::default()));
            let forms: Vec<_> = self
                .map
                .sizes()
                .map(|(name, _)| find(&src.map, name).map_or(zero, |i| 1 + i))
                .collect();
            if matched(&theirs, &self.map, &forms)?.is_none() {
                return refuse("the destination does not hold every index".into());
            }
        }
        let (to, from) =
            (self.place(&mut pieces, 0)?, src.place(&mut pieces, 1 + ours.extents.len())?);
        let pair = |piece: &Piece| {
            Ok([to(piece, &mut varying(piece))?, from(piece, &mut varying(piece))?])
        };
        let pairs = pieces.iter().map(pair).collect::<Result<Vec<_>>>()?;
        let mut zero = ours.zero.clone();
        let to = self.place(&mut zero, 0)?;
        let zero = zero
            .iter()
            .map(|piece| to(piece, &mut varying(piece)))
            .collect::<Result<Vec<Layout>>>()?;
        let covers = || {
            [(self, zero.is_empty()), (src, true)].map(|(named, narrow)| {
                let hull = narrow.then(|| named.hull().ok()).flatten();
                hull.as_ref().unwrap_or(&named.base).layout().clone()
            })
        };
        self.base
            .check_writable()
            .and_then(|()| self.base.check_open())
            .and_then(|()| src.base.check_open())?;
        Casting::default().check(src.base.dtype(), self.base.dtype())?;
        transfer::copy_boxes([self.base.elements(), src.base.elements()], &pairs, &zero, covers)
    }

    /// A copy in new memory, laid out by `map`, or else by this view's own without the cells
    /// outside its tile. The base has an axis for each term, and its padding is zero.
    pub fn read(&self, map: Option<AxisMap>) -> Result<Self> {
        let map = map.map_or_else(|| self.map.packed(self.tiled), Ok)?;
        let shape: Dims<_> = map.extents().map(|(_, size)| size).collect();
        let copy = Self::new(View::zeros(&shape, self.base.dtype().clone())?, map)?;
        copy.copy_from(self, false).map(|()| copy)
    }

    /// Each axis, and one more than the highest index that this view has on it.
    pub fn extents(&self) -> Result<Vec<(&str, usize)>> {
        Ok(self
            .map
            .sizes()
            .map(|(name, _)| name)
            .zip(self.map.cells()?.extents.iter().copied())
            .collect())
    }
}
