//! Cutting a layout into disjoint pieces.

use std::ops::Range;

use super::{Dims, Layout, resolve_axis};
use crate::error::{Result, Tuple, bail};

/// The tiles that cover a layout, in C order. Each item is the tile's range on every tiled axis.
#[derive(Clone, Debug)]
pub struct Tiles {
    /// Each tiled axis's length and tile length.
    axes: Dims<(usize, usize)>,
    numbers: Range<usize>,
}

impl Iterator for Tiles {
    type Item = Vec<Range<usize>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.nth(0)
    }

    fn nth(&mut self, n: usize) -> Option<Self::Item> {
        let mut number = self.numbers.nth(n)?;
        let mut ranges = vec![0..0; self.axes.len()];
        for (range, &(len, tile)) in ranges.iter_mut().zip(&self.axes).rev() {
            let across = len.div_ceil(tile);
            let start = number % across * tile;
            *range = start..len.min(start.saturating_add(tile));
            number /= across;
        }
        Some(ranges)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.numbers.size_hint()
    }
}

impl ExactSizeIterator for Tiles {}

impl Layout {
    /// The box of `lens` from `starts`. Panics if it is out of bounds, or cuts a block.
    #[inline]
    pub(crate) fn cut(&self, starts: &[usize], lens: &[usize]) -> Self {
        let (mut out, mut moved) = (self.clone(), 0_isize);
        for (axis, (len, stride)) in out.shape.iter_mut().zip(self.strides()).enumerate() {
            let mut start = starts[axis];
            assert!(start + lens[axis] <= *len);
            if self.is_block_axis(axis) {
                assert!(start.is_multiple_of(self.block) && lens[axis].is_multiple_of(self.block));
                start /= self.block;
            }
            (*len, moved) =
                (lens[axis], moved.wrapping_add((start as isize).wrapping_mul(*stride)));
        }
        out.advanced(moved)
    }

    /// Gives it a new first axis, of length 1.
    #[inline]
    pub(crate) fn prepend_axis(&mut self) -> Result<()> {
        super::check_rank(self.ndim() + 1)?;
        self.shape.insert(0, 1);
        self.strides.insert(0, 0);
        Ok(())
    }

    /// Cuts `axis` into `n` parts as `np.array_split` does: the first ones are longer by one.
    pub fn split(
        &self,
        n: usize,
        axis: isize,
    ) -> Result<impl ExactSizeIterator<Item = Self> + use<>> {
        let axis = resolve_axis(axis, self.ndim())?;
        if n == 0 {
            bail!(Layout, "cannot split into 0 parts");
        }
        let unit = if self.is_block_axis(axis) { self.block } else { 1 };
        let (each, longer) = (self.count(axis) / n, self.count(axis) % n);
        let edge = move |part: usize| (part * each + part.min(longer)) * unit;
        let whole = self.clone();
        Ok((0..n).map(move |part| whole.narrow(axis, edge(part)..edge(part + 1))))
    }

    /// The ranges of the tiles of `shape`, which names the leading axes. Edge tiles are smaller.
    pub fn tile_slices(&self, shape: &[usize]) -> Result<Tiles> {
        if shape.len() > self.ndim() || shape.contains(&0) {
            bail!(Layout, "cannot cut {} into tiles of {}", Tuple(&self.shape), Tuple(shape));
        }
        let axes: Dims<_> = self.shape.iter().copied().zip(shape.iter().copied()).collect();
        if let Some(&(len, tile)) = axes.last().filter(|_| axes.len() == self.ndim()) {
            self.keep_blocks(tile >= len || tile.is_multiple_of(self.block), "cut those tiles of")?;
        }
        let count = axes.iter().map(|&(len, tile)| len.div_ceil(tile)).product();
        Ok(Tiles { axes, numbers: 0..count })
    }

    /// The tiles of [`tile_slices`](Self::tile_slices) as layouts.
    pub fn tiles(&self, shape: &[usize]) -> Result<impl ExactSizeIterator<Item = Self> + use<>> {
        let whole = self.clone();
        Ok(self.tile_slices(shape)?.map(move |ranges| {
            let cuts = ranges.into_iter().enumerate();
            cuts.fold(whole.clone(), |tile, (axis, range)| tile.narrow(axis, range))
        }))
    }
}
