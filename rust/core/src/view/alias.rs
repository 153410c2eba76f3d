//! Whether two views share a byte.

use std::ops::Range;

use super::View;
use crate::{
    error::{Result, bail},
    layout::Dims,
    overlap::{self, DEFAULT_MAX_WORK, Undecided},
    raw::blocking,
};

/// Proof that two views share a byte.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overlap {
    /// An element of the first view that has the byte.
    pub index_a: Vec<usize>,
    /// An element of the second view that has it.
    pub index_b: Vec<usize>,
    /// Where the two spans meet, in the first view's memory.
    pub span: Range<usize>,
    /// The same bytes, in the second view's memory.
    pub span_b: Range<usize>,
    /// Whether neither span holds the other.
    pub partial: bool,
}

impl View {
    /// Whether the two could share a byte at all. It fails if either is closed.
    #[inline]
    fn is_comparable(&self, other: &Self) -> Result<bool> {
        self.check_open()?;
        other.check_open()?;
        Ok(self.elements.is_in_domain_of(&other.elements))
    }

    /// Goes on with a question that the default budget did not settle, if `max_work` allows more.
    #[cold]
    fn persist(&self, other: &Self, max_work: u64) -> Result<Option<[Dims<usize>; 2]>> {
        let (a, b) = (self.elements.placed(), other.elements.placed());
        let answer = if max_work > DEFAULT_MAX_WORK {
            blocking::detached(|| overlap::witness_interruptibly(a, b, max_work, blocking::poll))?
        } else {
            Err(Undecided)
        };
        match answer {
            Ok(found) => Ok(found),
            Err(Undecided) => bail!(
                TooHard,
                "cannot tell in {max_work} steps whether {} and {} share a byte. Raise max_work.",
                self.layout(),
                other.layout()
            ),
        }
    }

    /// Whether some byte belongs to an element of each view. The answer is exact, or an error
    /// once the solver has taken `max_work` steps; see [`DEFAULT_MAX_WORK`].
    #[inline]
    pub fn shares_memory(&self, other: &Self, max_work: u64) -> Result<bool> {
        if !self.is_comparable(other)? {
            return Ok(false);
        }
        overlap::shares(
            self.elements.placed(),
            other.elements.placed(),
            max_work.min(DEFAULT_MAX_WORK),
        )
        .or_else(|Undecided| Ok(self.persist(other, max_work)?.is_some()))
    }

    /// Like [`shares_memory`](Self::shares_memory), and says where.
    pub fn overlap(&self, other: &Self, max_work: u64) -> Result<Option<Overlap>> {
        if !self.is_comparable(other)? {
            return Ok(None);
        }
        let witness = overlap::witness(
            self.elements.placed(),
            other.elements.placed(),
            max_work.min(DEFAULT_MAX_WORK),
        )
        .or_else(|Undecided| self.persist(other, max_work))?;
        let sides = [self, other].map(|view| view.elements.placed());
        let ([a, b], [base, base_b]) = (sides.map(|side| side.span()), sides.map(|side| side.base));
        let found = witness.zip(overlap::intersection(&a, &b));
        Ok(found.map(|([index_a, index_b], common)| Overlap {
            index_a: index_a.to_vec(),
            index_b: index_b.to_vec(),
            span: common.start - base..common.end - base,
            span_b: common.start - base_b..common.end - base_b,
            partial: overlap::is_partial(&a, &b),
        }))
    }
}
