//! Cuts a batch into chunks, for threads to fill.
//!
//! A chunk grows along whichever side has the shorter runs. For 1,000 columns of floats stacked
//! into rows, a chunk of 16,384 elements takes 128 elements from each of 128 columns, so that both
//! the reads and the writes are 512 bytes long.

use crate::layout::{Dims, Layout};

/// How the elements lie in the output, or in a typical source.
pub(crate) struct Side {
    pub itemsize: usize,
    /// The axes, from the innermost outwards.
    pub order: Dims<usize>,
    /// How far a run can go on each axis.
    pub shape: Dims<usize>,
}

impl Side {
    pub fn of(layout: &Layout) -> Self {
        let mut order: Dims<usize> = (0..layout.ndim()).rev().collect();
        // An axis that goes nowhere comes last.
        order.sort_by_key(|&i| layout.strides()[i].unsigned_abs().wrapping_sub(1));
        Self { itemsize: layout.itemsize(), order, shape: layout.shape().into() }
    }

    /// The bytes in its runs in a chunk of `lens`, and the axis that would lengthen them.
    fn frontier(&self, lens: &[usize]) -> Option<(usize, usize)> {
        let mut run = self.itemsize;
        let open = self.order.iter().find(|&&i| {
            run *= lens[i].min(self.shape[i]).max(1);
            lens[i] < self.shape[i]
        });
        open.map(|&i| (run, i))
    }
}

/// Grows a box inside `shape` by doubling the side whose runs are shorter, until it `is_enough`. That is
/// given the elements halfway through the next step, and the bytes in those runs.
pub(super) fn grow(
    mut lens: Dims<usize>,
    shape: &[usize],
    sides: [&Side; 2],
    is_enough: impl Fn(usize, usize) -> bool,
) -> Dims<usize> {
    while let Some((run, i)) =
        sides.iter().filter_map(|side| side.frontier(&lens)).min_by_key(|it| it.0)
        && !is_enough(lens.iter().product::<usize>() * 3 / 2, run)
    {
        // Take a whole axis rather than leave a sliver of it.
        lens[i] = if lens[i] * 3 >= shape[i] { shape[i] } else { lens[i] * 2 };
    }
    lens
}

/// A box of indices.
#[derive(Clone)]
pub(crate) struct Chunk {
    pub starts: Dims<usize>,
    pub lens: Dims<usize>,
}

impl Chunk {
    #[inline]
    pub fn whole(shape: &[usize]) -> Self {
        Self { starts: Dims::from_elem(0, shape.len()), lens: Dims::from_slice(shape) }
    }

    /// As far from the ends of `shape` as it was from its starts.
    #[inline]
    pub fn mirrored(mut self, shape: &[usize]) -> Self {
        (0..shape.len()).for_each(|i| self.starts[i] = shape[i] - self.starts[i] - self.lens[i]);
        self
    }
}

pub(crate) struct Grid<'a> {
    shape: &'a [usize],
    /// The shape of a chunk that is at no far edge.
    pub lens: Dims<usize>,
    /// The axes that are cut, in the order in which chunks are numbered.
    cut: Dims<usize>,
}

impl<'a> Grid<'a> {
    /// Chunks of about `elements`, of a `shape` that is not empty. The last axis is
    /// cut only at multiples of `block`.
    pub fn new(shape: &'a [usize], sides: [&Side; 2], block: usize, elements: usize) -> Self {
        let mut least = Dims::from_elem(1, shape.len());
        least.last_mut().into_iter().for_each(|last| *last = block.min(shape[shape.len() - 1]));
        Self::of(shape, grow(least, shape, sides, |volume, _| volume >= elements), &sides[0].order)
    }

    /// Chunks of `lens`, numbered along the first axis of `order`, and then the next.
    pub fn of(shape: &'a [usize], lens: Dims<usize>, order: &[usize]) -> Self {
        let cut = order.iter().copied().filter(|&i| lens[i] < shape[i]).collect();
        Self { shape, lens, cut }
    }

    pub fn chunks(&self) -> usize {
        self.cut.iter().map(|&i| self.shape[i].div_ceil(self.lens[i])).product()
    }

    /// Different numbers give disjoint chunks. Along each axis, later numbers start later.
    pub fn chunk(&self, mut number: usize) -> Chunk {
        let mut chunk = Chunk::whole(&self.lens);
        for &i in &self.cut {
            let across = self.shape[i].div_ceil(self.lens[i]);
            chunk.starts[i] = number % across * self.lens[i];
            chunk.lens[i] = self.lens[i].min(self.shape[i] - chunk.starts[i]);
            number /= across;
        }
        chunk
    }
}
