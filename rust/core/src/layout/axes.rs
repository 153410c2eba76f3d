//! Operations that reorder, add, drop or repeat axes.

use super::{Dims, Layout, check_rank, resolve_axis};
use crate::error::{Result, Tuple, bail};

/// Resolves one of `axes`, and adds it to the bit set of those `seen`, which must not have it.
#[inline(always)]
fn fresh_axis(
    axis: isize,
    ndim: usize,
    seen: &mut u64,
    axes: &[isize],
    operation: &str,
) -> Result<usize> {
    let axis = resolve_axis(axis, ndim)?;
    if *seen >> axis & 1 == 1 {
        bail!(Layout, "cannot {operation}: axis {axis} is repeated in {}", Tuple(axes));
    }
    *seen |= 1 << axis;
    Ok(axis)
}

/// Resolves distinct axes, and returns them with a bit set of them.
fn distinct(axes: &[isize], ndim: usize, operation: &str) -> Result<(Dims<usize>, u64)> {
    let mut seen = 0;
    let resolved = axes.iter().map(|&axis| fresh_axis(axis, ndim, &mut seen, axes, operation));
    Ok((resolved.collect::<Result<_>>()?, seen))
}

impl Layout {
    /// Keeps the given axes, in the given order.
    #[inline]
    fn select(&self, axes: impl IntoIterator<Item = usize>) -> Result<Self> {
        let (shape, strides) = (self.shape(), self.strides());
        let (mut out, mut last) = (self.without_axes(), 0);
        for axis in axes {
            out.push(shape[axis], strides[axis]);
            last = axis;
        }
        self.keep_blocks(last + 1 == shape.len(), "move the last axis of")?;
        Ok(out)
    }

    /// Reverses the order of the axes.
    #[inline]
    pub fn t(&self) -> Result<Self> {
        self.select((0..self.ndim()).rev())
    }

    /// Makes `axes[i]` the new axis `i`.
    #[inline]
    pub fn transpose(&self, axes: &[isize]) -> Result<Self> {
        self.built(|out| self.transpose_into(axes, out))
    }

    pub(crate) fn transpose_into(&self, axes: &[isize], out: &mut Self) -> Result<()> {
        let (shape, strides) = (self.shape(), self.strides());
        if axes.len() != shape.len() {
            bail!(Layout, "cannot transpose {} by axes {}", Tuple(shape), Tuple(axes));
        }
        let ((lens, steps), mut seen, mut last) = (out.open(axes.len()), 0, 0);
        for (i, &axis) in axes.iter().enumerate() {
            last = fresh_axis(axis, shape.len(), &mut seen, axes, "transpose")?;
            (lens[i], steps[i]) = (shape[last], strides[last]);
        }
        self.keep_blocks(last + 1 == shape.len(), "move the last axis of")
    }

    /// Exchanges two axes.
    pub fn swapaxes(&self, a: isize, b: isize) -> Result<Self> {
        let mut order: Dims<usize> = (0..self.ndim()).collect();
        order.swap(resolve_axis(a, self.ndim())?, resolve_axis(b, self.ndim())?);
        self.select(order)
    }

    /// Moves each axis of `source` to its place in `destination`; the others keep their order.
    pub fn moveaxis(&self, source: &[isize], destination: &[isize]) -> Result<Self> {
        let (from, moved) = distinct(source, self.ndim(), "move axes")?;
        let (to, _) = distinct(destination, self.ndim(), "move axes")?;
        if from.len() != to.len() {
            bail!(Layout, "cannot move axes {} to {}", Tuple(source), Tuple(destination));
        }
        let mut rest = (0..self.ndim()).filter(|axis| moved >> axis & 1 == 0);
        self.select((0..self.ndim()).filter_map(|place| {
            to.iter().position(|&t| t == place).map(|i| from[i]).or_else(|| rest.next())
        }))
    }

    /// Reverses the elements along `axes`, or along every axis.
    pub fn flip(&self, axes: Option<&[isize]>) -> Result<Self> {
        let set = axes.map_or(Ok(u64::MAX), |a| distinct(a, self.ndim(), "flip").map(|d| d.1))?;
        let (mut out, mut moved) = (self.clone(), 0);
        for axis in (0..self.ndim()).filter(|axis| set >> axis & 1 == 1) {
            self.keep_blocks(axis + 1 < self.ndim(), "flip the last axis of")?;
            if self.shape[axis] > 0 {
                moved += (self.shape[axis] - 1) as isize * self.strides[axis];
                out.strides[axis] = self.strides[axis].wrapping_neg();
            }
        }
        Ok(out.advanced(moved))
    }

    /// Drops `axes`, which must have length 1, or every axis of length 1.
    pub fn squeeze(&self, axes: Option<&[isize]>) -> Result<Self> {
        let Some(axes) = axes else {
            return self.select((0..self.ndim()).filter(|&axis| self.shape[axis] != 1));
        };
        let (axes, set) = distinct(axes, self.ndim(), "squeeze")?;
        if let Some(axis) = axes.iter().find(|&&axis| self.shape[axis] != 1) {
            bail!(Layout, "cannot squeeze axis {axis} of {}: not length 1", Tuple(&self.shape));
        }
        self.select((0..self.ndim()).filter(|axis| set >> axis & 1 == 0))
    }

    /// Inserts axes of length 1, which `axes` number in the result.
    pub fn expand_dims(&self, axes: &[isize]) -> Result<Self> {
        let ndim = self.ndim() + axes.len();
        check_rank(ndim)?;
        let (mut places, _) = distinct(axes, ndim, "expand")?;
        places.sort_unstable();
        self.keep_blocks(places.last().is_none_or(|last| last + 1 < ndim), "append an axis to")?;
        let mut shape = self.shape.clone();
        places.iter().for_each(|&place| shape.insert(place, 1));
        self.reshaped(&shape)
    }

    /// Replaces two axes with a last one that holds the elements `[i, i + offset]`.
    pub fn diagonal(&self, offset: isize, axis1: isize, axis2: isize) -> Result<Self> {
        if self.ndim() < 2 {
            bail!(Layout, "a diagonal needs two axes, not shape {}", Tuple(&self.shape));
        }
        self.keep_blocks(false, "take a diagonal of")?;
        let (pair, set) = distinct(&[axis1, axis2], self.ndim(), "take a diagonal")?;
        let (shifted, other) = if offset < 0 { (pair[0], pair[1]) } else { (pair[1], pair[0]) };
        let skipped = offset.unsigned_abs().min(self.shape[shifted]);
        let mut out = self.select((0..self.ndim()).filter(|axis| set >> axis & 1 == 0))?;
        // These wrap only when the diagonal is too short to use them.
        out.push(
            self.shape[other].min(self.shape[shifted] - skipped),
            self.strides[shifted].wrapping_add(self.strides[other]),
        );
        Ok(out.advanced((skipped as isize).wrapping_mul(self.strides[shifted])))
    }

    /// Repeats axes of length 1, and adds leading ones, to reach `shape`.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        let fits = |(&from, &to): (&usize, &usize)| from == to || from == 1;
        if shape.len() < self.ndim() || !self.shape.iter().rev().zip(shape.iter().rev()).all(fits) {
            bail!(Layout, "cannot broadcast {} to {}", Tuple(&self.shape), Tuple(shape));
        }
        let mut strides = Dims::from_elem(0, shape.len() - self.ndim());
        strides.extend(self.shape.iter().zip(&self.strides).map(|(&len, &stride)| match len {
            1 => 0,
            _ => stride,
        }));
        Self { shape: shape.into(), strides, ..*self }.checked()
    }

    /// Broadcasts as an assignment does, which also drops leading axes of length 1.
    pub(crate) fn assigned_to(&self, shape: &[usize]) -> Result<Self> {
        let extra = self.ndim().saturating_sub(shape.len());
        if extra > 0 && self.shape[..extra].iter().all(|&len| len == 1) {
            return self.select(extra..self.ndim())?.broadcast_to(shape);
        }
        self.broadcast_to(shape)
    }

    /// Windows of `size` elements along `axis`, `step` apart. The window is the new last axis.
    pub fn sliding_window(&self, size: usize, axis: isize, step: usize) -> Result<Self> {
        let axis = resolve_axis(axis, self.ndim())?;
        let len = self.shape[axis];
        if size > len || step == 0 {
            bail!(Layout, "cannot slide a window of {size} by {step} along an axis of {len}");
        }
        let whole = size.is_multiple_of(self.block) && step.is_multiple_of(self.block);
        self.keep_blocks(whole && self.is_block_axis(axis), "slide that window along")?;
        let mut out = self.clone();
        let stride = self.strides[axis];
        out.shape[axis] = (len - size) / step + 1;
        let hop = isize::try_from(step / self.block).ok().and_then(|n| n.checked_mul(stride));
        out.strides[axis] = hop.unwrap_or(stride);
        out.push(size, stride);
        out.checked()
    }
}
