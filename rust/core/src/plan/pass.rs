//! Passes: a kernel, and where it is applied.

use std::ops::Range;

use super::{Braid, LINE, Offsets, Shuffle, Transpose, Walk, Weave, tuning::costs};
use crate::dtype::Scalar;

/// What a pass does at each place.
#[derive(Clone, Debug)]
pub(crate) enum Kernel {
    /// Copies this many bytes.
    Move(usize),
    /// Copies this many bytes by non-temporal stores, except those that the seams leave to other tiles.
    NonTemporal(usize, Seams),
    /// Writes `count` copies of a unit of `size` bytes.
    Repeat {
        size: usize,
        count: usize,
    },
    /// Copies `size` bytes, at most a cache line, at each of these offsets.
    Gather {
        size: usize,
        units: Vec<Offsets>,
    },
    Transpose(Box<Transpose>),
    Shuffle(Box<Shuffle>),
    Weave(Box<Weave>),
    Braid(Box<Braid>),
    Convert(Convert),
}

/// Moves the ends of a non-temporal run to cache lines, where they meet the neighbouring tiles' runs.
///
/// A line that two tiles share would be read from memory, and written back, by each. So a tile reaches
/// a *margin* into the next, and finishes the line that it starts. Of a run at addresses 100..676 with
/// a margin of 64, it writes 128..640. The next, at 612..1188, writes from 640.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Seams {
    /// Whether the tile before has written the first partial line.
    pub is_joined: bool,
    /// The bytes at the end that the next tile starts with: none, or at least a line.
    pub margin: usize,
}

impl Seams {
    /// The part of `0..size` to write, of a run that starts at `address`.
    #[inline(always)]
    pub fn part(self, address: usize, size: usize) -> Range<usize> {
        let next_line = |at: usize| size.min(at + address.wrapping_add(at).wrapping_neg() % LINE);
        let start = if self.is_joined { next_line(0) } else { 0 };
        start..next_line(size.saturating_sub(self.margin))
    }
}

/// Casts a row of `count` native scalars.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Convert {
    pub from: Scalar,
    pub to: Scalar,
    pub count: usize,
    /// If set, the result is `x * scale + bias`, with factors packed in walk order: `F64`s if
    /// `to` is that, and otherwise `F32`s.
    pub factors: Option<Factors>,
    /// Whether `to` is an `F32` that will be rounded again, and so must not be rounded to nearest.
    pub to_odd: bool,
    /// Whether a scaled row of half floats may be written by non-temporal stores.
    pub non_temporal: bool,
}

impl Convert {
    /// Whether there is a kernel for the cast. One-byte floats have them only for `F32`.
    pub fn is_direct(from: Scalar, to: Scalar) -> bool {
        !(from.is_float8() || to.is_float8()) || from == Scalar::F32 || to == Scalar::F32
    }

    /// Whether there is a kernel that scales `from` as it casts it to `work`.
    pub fn scales_directly(from: Scalar, work: Scalar) -> bool {
        use Scalar::*;
        from == work || (work == F32 && matches!(from, U8 | I8 | U16 | I16 | Bf16))
    }

    /// The type in which `x * scale + bias` is computed: `F32`, unless an end holds more digits.
    pub fn work_type(from: Scalar, to: Scalar) -> Scalar {
        let wide = to == Scalar::F64 || (from.size() >= 4 && from != Scalar::F32);
        if wide { Scalar::F64 } else { Scalar::F32 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Factors {
    PerRow,
    PerElement,
}

#[derive(Clone, Debug)]
pub(crate) struct Pass {
    pub kernel: Kernel,
    pub walk: Walk,
}

impl Pass {
    /// About how long it takes within the cache, in tenths of a cycle. It only ranks plans.
    pub(super) fn cost(&self) -> usize {
        let (per_place, per_track) = match &self.kernel {
            &Kernel::Move(size) | &Kernel::NonTemporal(size, _) => {
                (costs::unit(size), costs::MOVE_TRACK)
            }
            &Kernel::Repeat { size, count } => (costs::unit(size * count), costs::TRACK),
            Kernel::Gather { size, units } => (costs::gather(*size, units.len()), costs::TRACK),
            Kernel::Convert(row) => (costs::unit(row.count * row.to.size()), costs::TRACK),
            Kernel::Transpose(matrix) => (matrix.cost(), costs::TRACK),
            Kernel::Braid(braid) => return braid.cost(&self.walk),
            Kernel::Shuffle(shuffle) => return shuffle.cost(&self.walk),
            Kernel::Weave(weave) => return weave.cost(&self.walk),
        };
        per_place * self.walk.places() + per_track * self.walk.starts.len()
    }
}

macro_rules! planned {
    ($($kernel:ident),*) => {$(
        impl From<($kernel, Walk)> for Pass {
            fn from((kernel, walk): ($kernel, Walk)) -> Self {
                Self { kernel: Kernel::$kernel(kernel.into()), walk }
            }
        }
    )*};
}

planned!(Transpose, Shuffle, Weave, Braid);
