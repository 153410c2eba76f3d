//! Reading and writing the rows that an array of indices names.

use std::str::FromStr;

use super::Batch;
use crate::{
    dtype::{Casting, DType, Scalar},
    error::{Error, Result, Tuple, bail, error},
    layout::{Dims, Order, resolve_axis},
    transfer::Rows,
    view::{Source, View},
};

/// What [`Batch::take`] does with an index that is out of range. It parses from `np.take`'s names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutOfRange {
    /// It is an error. Negative indices count from the end.
    #[default]
    Raise,
    /// It is taken modulo the length.
    Wrap,
    /// It is taken as the nearest end. So every negative index means 0.
    Clip,
}

impl FromStr for OutOfRange {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "raise" => Ok(Self::Raise),
            "wrap" => Ok(Self::Wrap),
            "clip" => Ok(Self::Clip),
            _ => bail!(Layout, "take's mode must be 'raise', 'wrap' or 'clip', not '{name}'"),
        }
    }
}

impl Batch<'_> {
    /// The rows of `x` that `indices` name along `axis`, as `np.take` gives them. The indices are
    /// integers of any type and shape. Only those rows are leased.
    pub fn take(
        &self,
        x: &impl Source,
        indices: &View,
        axis: isize,
        mode: OutOfRange,
    ) -> Result<View> {
        let x = x.as_source();
        let (axis, shape) = x.picked_shape(indices, axis)?;
        let dtype = self.chosen_dtype().unwrap_or(x.dtype());
        self.check_cast(x.dtype(), dtype)?;
        // With nothing to read, only the strict mode minds that the axis has no rows.
        let is_moot = mode != OutOfRange::Raise && shape.contains(&0);
        let positions = positions(indices, axis, x.shape()[axis].max(is_moot.into()), mode)?;
        self.fill(&shape, dtype, |output| Rows::take(x.elements(), axis, positions, output))
    }
}

impl View {
    /// Assigns `rows` to the places that [`Batch::take`] would read. They broadcast, and may
    /// overlap this view. Of equal indices the last wins.
    pub fn put(
        &self,
        indices: &Self,
        axis: isize,
        rows: &impl Source,
        casting: Casting,
    ) -> Result<()> {
        let rows = rows.as_source();
        self.check_writable()?;
        let (axis, shape) = self.picked_shape(indices, axis)?;
        casting.check(rows.dtype(), self.dtype())?;
        if rows.dtype().block_size() > 1 && axis + 1 == self.shape().len() {
            bail!(
                Layout,
                "cannot assign {} along the last axis, which would split its blocks",
                rows.dtype()
            );
        }
        let positions = positions(indices, axis, self.shape()[axis], OutOfRange::Raise)?;
        Rows::put(self.elements(), axis, positions, rows.elements(), &shape)
    }

    /// `axis`, and the shape with the indices' axes in place of it.
    #[inline]
    fn picked_shape(&self, indices: &Self, axis: isize) -> Result<(usize, Dims<usize>)> {
        self.check_open()?;
        let (own, axis) = (self.shape(), resolve_axis(axis, self.shape().len())?);
        if self.dtype().block_size() > 1 && axis + 1 == own.len() {
            bail!(
                Layout,
                "cannot pick along the last axis of {}: it holds blocks of {}",
                Tuple(own),
                self.dtype()
            );
        }
        Ok((
            axis,
            own[..axis].iter().chain(indices.shape()).chain(&own[axis + 1..]).copied().collect(),
        ))
    }
}

/// A copy of the indices in C order, each brought within `0..len`.
#[inline]
fn positions(indices: &View, axis: usize, len: usize, mode: OutOfRange) -> Result<Vec<usize>> {
    use Scalar::*;
    let is_signed = match indices.dtype().scalar() {
        Some(I8 | I16 | I32 | I64) => true,
        Some(U8 | U16 | U32 | U64) => false,
        _ => bail!(DType, "indices must be integers, not {}", indices.dtype()),
    };
    let count = indices.layout().size();
    let refused = |()| error!(OutOfMemory, "cannot allocate a copy of {count} indices");
    let mut list: Vec<usize> = bytemuck::try_zeroed_vec(count).map_err(refused)?;
    let bytes = bytemuck::cast_slice_mut(&mut list);
    if indices.dtype().itemsize() == size_of::<usize>() && !indices.dtype().is_swapped() {
        indices.read_into(bytes)?;
    } else {
        indices.copy_as(DType::of::<i64>(), Order::C)?.read_into(bytes)?;
    }
    // The top bit is set in a negative index, and in the gap up to the last row from one beyond it.
    let flags = list.iter().fold(0, |flags, &at| flags | at | len.wrapping_sub(1).wrapping_sub(at));
    if flags as isize >= 0 {
        return Ok(list);
    }
    for (number, at) in list.iter_mut().enumerate().filter(|(_, at)| **at >= len) {
        let (index, len) =
            (if is_signed { *at as isize as i128 } else { *at as i128 }, len as i128);
        *at = match mode {
            _ if mode != OutOfRange::Clip && (-len..0).contains(&index) => index + len,
            OutOfRange::Wrap if len > 0 => index.rem_euclid(len),
            OutOfRange::Clip if len > 0 => index.clamp(0, len - 1),
            _ => bail!(
                Index,
                "index {index}, at position {number} of the indices, is out of bounds for axis {axis} of length {len}"
            ),
        } as usize;
    }
    Ok(list)
}
