//! Layouts written with named axes, splits and padding, and einops patterns.
//!
//! A map is a list of [`Term`]s. Both of its directions, position to index and index to position,
//! are chains of divisions, bounds and sums. [`Piece`]s run such a chain on whole boxes of
//! positions at once, so one evaluator answers for a single position and lowers a whole relayout
//! to strided copies.

mod digits;
mod display;
mod evaluate;
mod parse;
mod pattern;
mod piece;
mod tile;
mod tokens;

use std::sync::Arc;

pub use pattern::Pattern;
pub(crate) use piece::{Affine, Piece};

use crate::error::{Result, bail};

/// What a position that holds no index is for. Where paddings cross, the greatest wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Padding {
    /// `#`: it may be read, and holds anything.
    #[default]
    Junk,
    /// `#{0}`: copies write zero.
    Zero,
    /// `#{!}`: it is never touched, and may be someone else's.
    Never,
}

/// What a term counts through.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Source {
    /// A name, and its declared size.
    Axis(Arc<str>, usize),
    /// Nothing: every position holds the same index.
    Repeat,
    /// The positions of a list of terms. The digits of equal groups add up before it is evaluated.
    Group(Arc<[Term]>),
}

/// Position `i` holds `source(i * step)` below `live`, and padding from there up to `size`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Term {
    source: Source,
    step: usize,
    live: usize,
    size: usize,
    padding: Padding,
}

/// Says which index each position of a buffer holds.
///
/// Postfix operators apply left to right, the comma binds loosest, and brackets group.
///
/// | Affine | Size | Position `i` holds |
/// |---|---|---|
/// | `A` | as declared | `A = i` |
/// | `n` | `n` | the same index each time; `1` is nothing |
/// | `L, R` | size `L` × size `R` | `L(i / size R)` plus `R(i % size R)` |
/// | `E / n` | size `E` / `n` | `E(i * n)` |
/// | `E % n`, `E = n` | `n` | `E(i)`; for `%`, `n` divides the size |
/// | `E # n` | `n` | `E(i)`, then padding: `#` junk, `#{0}` zero, `#{!}` never touched |
///
/// ```
/// let map = strideview::AxisMap::new("A / 2, B / 3, A % 2, B % 3", &[("A", 4), ("B", 6)])?;
/// assert_eq!(map.position(&[("A", 1), ("B", 4)])?, 10);
/// assert_eq!(map.index(22)?, Some(vec![("A", 3), ("B", 4)]));
/// # Ok::<(), strideview::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct AxisMap(Arc<Checked>);

#[derive(Debug)]
struct Checked {
    terms: Vec<Term>,
    digits: digits::Digits,
    /// The boxes that hold an index or are to be zeroed, once something has needed them.
    cells: std::sync::Mutex<Option<Arc<evaluate::Cells>>>,
}

fn size(terms: &[Term]) -> usize {
    terms.iter().map(|term| term.size).product()
}

impl Source {
    fn size(&self) -> usize {
        match self {
            Self::Axis(_, size) => *size,
            Self::Repeat => 1,
            Self::Group(terms) => size(terms),
        }
    }
}

impl Term {
    fn whole(source: Source) -> Self {
        let size = source.size();
        Self { source, step: 1, live: size, size, padding: Padding::Junk }
    }

    /// The same digit with other extents. Only a padded term keeps its kind of padding.
    fn resized(self, live: usize, size: usize, padding: Padding) -> Self {
        Self { live, size, padding: if live < size { padding } else { Padding::Junk }, ..self }
    }

    /// The term as a list: none for `1`, and a whole group's own terms.
    fn spliced(self) -> Vec<Self> {
        match &self.source {
            Source::Repeat if self.size == 1 => Vec::new(),
            Source::Group(terms) if self == Self::whole(self.source.clone()) => terms.to_vec(),
            _ => vec![self],
        }
    }
}

impl AxisMap {
    /// Parses a map, given the size of each axis that it names.
    pub fn new(text: &str, sizes: &[(&str, usize)]) -> Result<Self> {
        let (terms, starts) = parse::parse(text, sizes)?;
        Self::of(terms).map_err(|(term, why)| tokens::pointing(text, starts[term], why))
    }

    /// A map of plain names, such as `"H, W, C"`, that takes its sizes from `shape`.
    pub fn from_names(text: &str, shape: &[usize]) -> Result<Self> {
        let names = parse::names(text)?;
        if names.len() != shape.len() {
            bail!(Layout, "'{text}' names {} axes, but the view has {}", names.len(), shape.len());
        }
        Self::new(text, &names.into_iter().zip(shape.iter().copied()).collect::<Vec<_>>())
    }

    /// Fails with the number of the term at fault.
    fn of(terms: Vec<Term>) -> Result<Self, (usize, String)> {
        let digits = digits::Digits::of(&terms)?;
        Ok(Self(Arc::new(Checked { terms, digits, cells: Default::default() })))
    }

    fn rebuilt(terms: Vec<Term>) -> Result<Self> {
        Self::of(terms.into_iter().flat_map(Term::spliced).collect())
            .or_else(|(_, why)| bail!(Layout, "{why}"))
    }

    /// The number of positions, padding included.
    pub fn size(&self) -> usize {
        size(&self.0.terms)
    }

    /// Each axis and its declared size, in the order of first use.
    pub fn sizes(&self) -> impl ExactSizeIterator<Item = (&str, usize)> {
        self.0.digits.axes.iter().map(|axis| (&*axis.name, axis.size))
    }

    /// Whether the map plainly holds every index below its extents.
    pub(crate) fn is_dense(&self) -> bool {
        let digits = &self.0.digits;
        let skips_none = |uses: &[digits::Use]| {
            (0..uses.len()).all(|i| uses[i].digit.step == digits::reach(&uses[..i]) + 1)
        };
        digits.axes.iter().all(|axis| skips_none(&axis.uses))
            && digits.lists[1..].iter().all(|list| {
                skips_none(&list.uses)
                    && (list.terms.len() == 1 || digits::reach(&list.uses) + 1 == size(&list.terms))
            })
    }

    /// Each term's live extent and its size.
    pub(crate) fn extents(
        &self,
    ) -> impl DoubleEndedIterator<Item = (usize, usize)> + ExactSizeIterator {
        self.0.terms.iter().map(|term| (term.live, term.size))
    }
}

impl PartialEq for AxisMap {
    fn eq(&self, other: &Self) -> bool {
        self.0.terms == other.0.terms
    }
}

impl Eq for AxisMap {}

impl std::hash::Hash for AxisMap {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.terms.hash(state);
    }
}
