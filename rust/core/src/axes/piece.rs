//! Boxes of integer points, and linear forms over them.
//!
//! Dividing a form, or bounding it, is not linear. But a box can always be cut into smaller ones on
//! each of which it is, and where the divisor nests with the form's steps, no cut is needed.

use smallvec::SmallVec;

use super::Padding;
use crate::{
    error::{Result, bail, reserve},
    overlap::gcd,
};

/// The most boxes that one relayout lowers to. Splits that nest make a handful.
const MAX_PIECES: usize = 1 << 18;

/// Over twice the memory that a relayout needs for each box, at most.
const BYTES_A_PIECE: usize = 4096;

/// `base + Σ steps[i] * x[i]` at the point `x`. Missing steps are zero.
#[derive(Clone, Debug, Default)]
pub(crate) struct Affine {
    pub base: usize,
    steps: SmallVec<[usize; 6]>,
}

impl Affine {
    pub fn constant(base: usize) -> Self {
        Self { base, steps: SmallVec::new() }
    }

    pub fn step(&self, variable: usize) -> usize {
        self.steps.get(variable).copied().unwrap_or(0)
    }

    fn set_step(&mut self, variable: usize, step: usize) {
        self.steps.resize(self.steps.len().max(variable + 1), 0);
        self.steps[variable] = step;
    }

    fn map(&self, each: impl Fn(usize) -> usize) -> Self {
        Self { base: each(self.base), steps: self.steps.iter().map(|&step| each(step)).collect() }
    }
}

/// The points with `x[i] < lens[i]`, and some numbered forms over them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Piece {
    /// None is zero. A variable of length 1 has a step of zero in every form.
    pub lens: SmallVec<[usize; 6]>,
    pub forms: Vec<Affine>,
    /// Set if these positions hold no index.
    pub padding: Option<Padding>,
}

impl Piece {
    pub fn volume(&self) -> usize {
        self.lens.iter().fold(1, |volume, &len| volume.saturating_mul(len))
    }

    /// Adds a variable of length `len`, which moves form `form` by `step`.
    pub fn add_variable(&mut self, len: usize, form: usize, step: usize) {
        self.forms[form].set_step(self.lens.len(), if len > 1 { step } else { 0 });
        self.lens.push(len);
    }

    /// Adds `times` of `form` to form `to`.
    pub fn add(&mut self, to: usize, form: &Affine, times: usize) {
        let sum = &mut self.forms[to];
        sum.base += form.base * times;
        for (variable, step) in form.steps.iter().enumerate().filter(|(_, step)| **step > 0) {
            sum.set_step(variable, sum.step(variable) + step * times);
        }
    }

    pub fn highest(&self, form: &Affine) -> usize {
        form.base
            + form.steps.iter().zip(&self.lens).map(|(step, len)| step * (len - 1)).sum::<usize>()
    }

    pub fn shorten(&mut self, variable: usize, len: usize) {
        self.lens[variable] = len;
        if len == 1 {
            self.forms
                .iter_mut()
                .filter_map(|form| form.steps.get_mut(variable))
                .for_each(|step| *step = 0);
        }
    }

    /// Keeps the first `len` values of a variable, and returns a piece with the others.
    fn cut(&mut self, variable: usize, len: usize) -> Self {
        let mut rest = self.clone();
        rest.forms.iter_mut().for_each(|form| form.base += len * form.step(variable));
        rest.shorten(variable, self.lens[variable] - len);
        self.shorten(variable, len);
        rest
    }

    /// Cuts off what may reach `bound` in `form`, or failing that one slice that straddles it.
    fn cut_below(&mut self, form: &Affine, bound: usize) -> Self {
        let (variable, step) = form
            .steps
            .iter()
            .copied()
            .enumerate()
            .max_by_key(|&(_, step)| step)
            .expect("it varies");
        let first_highest = self.highest(form) - step * (self.lens[variable] - 1);
        let below = bound.saturating_sub(first_highest).div_ceil(step);
        let reaching = (bound - form.base).div_ceil(step);
        self.cut(
            variable,
            [below, reaching]
                .into_iter()
                .find(|&n| (1..self.lens[variable]).contains(&n))
                .unwrap_or(1),
        )
    }

    /// Cuts `pieces` until `settle` is content with each. It returns the part that it cut off.
    fn refine(
        pieces: &mut Vec<Self>,
        mut settle: impl FnMut(&mut Self) -> Option<Option<Self>>,
    ) -> Result<()> {
        let (mut i, mut checked) = (0, pieces.len().next_power_of_two().max(1024));
        while i < pieces.len() {
            match settle(&mut pieces[i]) {
                None => i += 1,
                Some(None) => {}
                Some(Some(rest)) => reserve::push(pieces, rest)?,
            }
            if pieces.len() == checked {
                // What is made of the boxes later takes several times their room.
                reserve::require(checked * BYTES_A_PIECE, "the boxes of a relayout")?;
                checked *= 2;
            }
            if pieces.len() > MAX_PIECES {
                bail!(
                    Layout,
                    "these splits nest so badly that they make over {MAX_PIECES} boxes. Go by \
                     way of a plain layout."
                );
            }
        }
        Ok(())
    }

    /// Marks as `padding` the points where form `form` is not below `bound`, and zeroes it there.
    pub fn bound(
        pieces: &mut Vec<Self>,
        form: usize,
        bound: usize,
        padding: Padding,
    ) -> Result<()> {
        Self::refine(pieces, |piece| {
            if piece.forms[form].base >= bound {
                (piece.forms[form], piece.padding) =
                    (Affine::default(), piece.padding.max(Some(padding)));
            } else if piece.highest(&piece.forms[form]) >= bound {
                return Some(Some(piece.cut_below(&piece.forms[form].clone(), bound)));
            }
            None
        })
    }

    /// Leaves in form `form` its quotient by `by`, and in form `remainder` the remainder.
    pub fn divide(pieces: &mut Vec<Self>, form: usize, by: usize, remainder: usize) -> Result<()> {
        Self::refine(pieces, |piece| {
            let rest = piece.forms[form].map(|n| n % by);
            if piece.highest(&rest) < by {
                piece.forms[form] = piece.forms[form].map(|n| n / by);
                piece.forms[remainder] = rest;
                return None;
            }
            // A variable that goes round the divisor more than once becomes two: the turns, which
            // leave the remainder alone, and the places within a turn.
            let turn = |variable: usize| by / gcd(rest.step(variable) as u64, by as u64) as usize;
            let goes_round = |&variable: &usize| {
                rest.step(variable) > 0 && piece.lens[variable] >= 2 * turn(variable)
            };
            let Some(variable) = (0..piece.lens.len()).find(goes_round) else {
                return Some(Some(piece.cut_below(&rest, by)));
            };
            let (turn, len) = (turn(variable), piece.lens[variable]);
            let tail = (len % turn > 0).then(|| piece.cut(variable, len - len % turn));
            let turns = piece.lens.len();
            piece
                .forms
                .iter_mut()
                .filter(|form| form.step(variable) > 0)
                .for_each(|form| form.set_step(turns, form.step(variable) * turn));
            piece.lens.push(len / turn);
            piece.lens[variable] = turn;
            Some(tail)
        })
    }
}
