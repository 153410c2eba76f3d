//! NumPy's basic indexing.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use super::{Layout, MAX_RANK};
use crate::error::{Result, Tuple, bail};

/// Python's `start:stop:step`: negative bounds count from the end, and all bounds clamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    /// The first position, or the end that `step` moves away from.
    pub start: Option<isize>,
    /// The position to stop before, or the end that `step` moves towards.
    pub stop: Option<isize>,
    /// The distance between positions; not zero.
    pub step: isize,
}

impl Slice {
    /// The same bounds with another step: `Slice::from(..).step(-1)` reverses an axis.
    pub fn step(self, step: isize) -> Self {
        Self { step, ..self }
    }

    /// The first position and the number of positions on an axis of length `len`.
    #[inline]
    fn resolve(self, len: usize) -> Result<(isize, usize)> {
        let len = len as isize;
        let (low, high) = if self.step < 0 { (-1, len - 1) } else { (0, len) };
        let clamp = |at: isize| if at < 0 { (at + len).max(low) } else { at.min(high) };
        let (start, distance) = match self.step {
            0 => bail!(Layout, "a slice's step cannot be zero"),
            1.. => {
                let start = self.start.map_or(low, clamp);
                (start, self.stop.map_or(high, clamp) - start)
            }
            _ => {
                let start = self.start.map_or(high, clamp);
                (start, start - self.stop.map_or(low, clamp))
            }
        };
        Ok(match (distance, self.step.unsigned_abs()) {
            (..=0, _) => (0, 0),
            (_, 1) => (start, distance as usize),
            (_, step) => (start, (distance as usize).div_ceil(step)),
        })
    }
}

/// One entry of an index. Integers and Rust's ranges convert into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Index {
    /// One position, which drops the axis. Negative positions count from the end.
    At(isize),
    /// Some positions.
    Slice(Slice),
    /// A new axis of length 1.
    NewAxis,
    /// All of as many axes as the other entries leave.
    Ellipsis,
}

impl From<isize> for Index {
    fn from(at: isize) -> Self {
        Self::At(at)
    }
}

impl From<Slice> for Index {
    fn from(slice: Slice) -> Self {
        Self::Slice(slice)
    }
}

macro_rules! from_ranges {
    ($($type:ty: $range:pat => $start:expr, $stop:expr;)*) => {$(
        impl From<$type> for Slice {
            fn from($range: $type) -> Self {
                Self { start: $start, stop: $stop, step: 1 }
            }
        }

        impl From<$type> for Index {
            fn from(range: $type) -> Self {
                Self::Slice(range.into())
            }
        }
    )*};
}

from_ranges! {
    Range<isize>: range => Some(range.start), Some(range.end);
    RangeFrom<isize>: range => Some(range.start), None;
    RangeTo<isize>: range => None, Some(range.end);
    RangeFull: _ => None, None;
}

impl Layout {
    /// Selects as NumPy's basic indexing does. Axes that the index does not reach stay whole.
    #[inline]
    pub fn index(&self, index: &[Index]) -> Result<Self> {
        self.built(|out| self.index_into(index, out))
    }

    #[inline(always)]
    pub(crate) fn index_into(&self, index: &[Index], out: &mut Self) -> Result<()> {
        let (shape, strides) = (self.shape(), self.strides());
        let (mut used, mut made) = (0, 0);
        for entry in index {
            used += usize::from(matches!(entry, Index::At(_) | Index::Slice(_)));
            made += usize::from(matches!(entry, Index::NewAxis | Index::Slice(_)));
        }
        let Some(unused) = shape.len().checked_sub(used) else {
            bail!(Index, "too many indices: {used} for shape {}", Tuple(shape));
        };
        if made + unused > MAX_RANK {
            bail!(Layout, "the index gives {} axes: the limit is {MAX_RANK}", made + unused);
        }
        let ((lens, steps), mut next, mut empty) = (out.open(made + unused), 0, false);
        let mut push = |len, stride| {
            (lens[next], steps[next], empty) = (len, stride, empty | (len == 0));
            next += 1;
        };
        let (mut axis, mut moved, mut ellipsis) = (0, 0, false);
        for entry in index {
            match *entry {
                Index::At(at) => {
                    self.keep_blocks(axis + 1 < shape.len(), "index one element of")?;
                    let len = shape[axis];
                    let position = if at < 0 { at + len as isize } else { at };
                    if position as usize >= len {
                        bail!(Index, "index {at} is out of bounds for axis {axis} of length {len}");
                    }
                    moved += position * strides[axis];
                    axis += 1;
                }
                Index::Slice(slice) => {
                    let (mut start, len) = slice.resolve(shape[axis])?;
                    if self.is_block_axis(axis) {
                        let whole = (start as usize).is_multiple_of(self.block)
                            && len.is_multiple_of(self.block);
                        self.keep_blocks(whole && slice.step == 1, "take that slice of")?;
                        start /= self.block as isize;
                    }
                    moved += start * strides[axis];
                    // The product overflows only if it is never stepped over.
                    let stride = strides[axis].checked_mul(slice.step).filter(|_| len > 0);
                    push(len, stride.unwrap_or(strides[axis]));
                    axis += 1;
                }
                Index::NewAxis => {
                    self.keep_blocks(axis < shape.len(), "append an axis to")?;
                    push(1, 0);
                }
                Index::Ellipsis if ellipsis => bail!(Index, "an index can have only one ellipsis"),
                Index::Ellipsis => {
                    ellipsis = true;
                    (axis..axis + unused).for_each(|axis| push(shape[axis], strides[axis]));
                    axis += unused;
                }
            }
        }
        (axis..shape.len()).for_each(|axis| push(shape[axis], strides[axis]));
        // An empty layout has no element to move to.
        out.offset = self.offset.wrapping_add_signed(if empty { 0 } else { moved });
        Ok(())
    }

    /// Keeps `range` of one axis. The range is in bounds and cuts no block.
    pub(crate) fn narrow(&self, axis: usize, range: Range<usize>) -> Self {
        let mut out = self.clone();
        out.shape[axis] = range.len();
        let start = if self.is_block_axis(axis) { range.start / self.block } else { range.start };
        out.advanced((start as isize).wrapping_mul(self.strides[axis]))
    }
}
