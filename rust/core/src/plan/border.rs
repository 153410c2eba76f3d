//! Which elements of an axis fill its padding.
//!
//! Every border but a constant one is a few strided copies, however wide it is. Reflecting `a b c`
//! by seven to the right gives `b a`, `b c`, `b a`, `b`: one backward stretch, twice, with a forward
//! one between, and then a part of another.

use std::str::FromStr;

use smallvec::SmallVec;

use crate::error::{Error, Result, bail};

/// What [`Batch::pad`](crate::Batch::pad) puts around `a b c`. It parses from `np.pad`'s names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Border {
    /// `0 0 | a b c | 0 0`, or the value given to [`Batch::pad_with`](crate::Batch::pad_with).
    #[default]
    Constant,
    /// `a a | a b c | c c`
    Edge,
    /// `c b | a b c | b a`
    Reflect,
    /// `b a | a b c | c b`
    Symmetric,
    /// `b c | a b c | a b`
    Wrap,
}

impl FromStr for Border {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "constant" => Self::Constant,
            "edge" => Self::Edge,
            "reflect" => Self::Reflect,
            "symmetric" => Self::Symmetric,
            "wrap" => Self::Wrap,
            _ => bail!(
                Layout,
                "pad's mode must be 'constant', 'edge', 'reflect', 'symmetric' or 'wrap', not \
                 '{name}'"
            ),
        })
    }
}

/// `len` elements along one axis, written `times` times. Pairs are the output's, then the source's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stretch {
    pub first: [usize; 2],
    pub step: [isize; 2],
    pub len: usize,
    pub times: usize,
    /// From one time to the next, in the output.
    pub period: isize,
}

impl Stretch {
    /// The source itself, after `before` elements of padding.
    pub fn middle(len: usize, before: usize) -> Self {
        Self { first: [before, 0], step: [1, 1], len, times: 1, period: 0 }
    }
}

/// The stretches that cover an axis of `len` elements, at least one, and its padding.
pub(crate) fn stretches(border: Border, len: usize, widths: [usize; 2]) -> SmallVec<[Stretch; 3]> {
    let mut all = SmallVec::from_elem(Stretch::middle(len, widths[0]), 1);
    // The padding after the source is a cycle of these: a first element, a step and a length.
    let cycle: &[(usize, isize, usize)] = match border {
        Border::Reflect if len > 1 => &[(len - 2, -1, len - 1), (1, 1, len - 1)],
        Border::Symmetric if len > 1 => &[(len - 1, -1, len), (0, 1, len)],
        Border::Wrap if len > 1 => &[(0, 1, len)],
        _ => &[(len - 1, 0, 1)],
    };
    let total = widths[0] + len + widths[1];
    for (width, is_before) in [(widths[0], true), (widths[1], false)] {
        let each = cycle[0].2;
        let mut push = |number: usize, count: usize, times: usize| {
            if count == 0 || times == 0 {
                return;
            }
            let (from, step, _) = cycle[number % cycle.len()];
            let (at, period) = (total - width + number * each, (cycle.len() * each) as isize);
            // The padding before the source is the mirror image of that.
            let (first, step, period) = match is_before {
                true => ([total - 1 - at, len - 1 - from], [-1, -step], -period),
                false => ([at, from], [1, step], period),
            };
            all.push(Stretch { first, step, len: count, times, period });
        };
        let whole = width / each;
        (0..cycle.len()).for_each(|i| push(i, each, (whole + cycle.len() - 1 - i) / cycle.len()));
        push(whole, width % each, 1);
    }
    all
}
