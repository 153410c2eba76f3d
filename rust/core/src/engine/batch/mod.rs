//! Fills one output from many sources, or from many places in one.
//!
//! The output is cut into chunks, which are dealt to threads. A chunk is written *directly* where
//! its pieces are long or need no conversion. Otherwise it is *staged*: the pieces are laid side by
//! side in a thread's scratch, and one planned copy then interleaves, casts and scales all of them.

mod decode;
mod join;
mod pad;
mod pick;

use std::sync::{Mutex, PoisonError};

pub(super) use decode::decode;
pub(crate) use join::{Join, Members};
pub(crate) use pad::pad;
pub(crate) use pick::Picks;

use super::{Operand, Remember, by_fields, deal, threads, trials, worker};
use crate::{
    dtype::DType,
    error::Result,
    layout::{Dims, Layout},
    plan::{
        Axis, Caching, Chunk, Grid, LINE,
        tuning::{CHUNKS_PER_THREAD, DIRECT_CHUNK, NEAR_CHUNK},
    },
    raw::{Region, kernel::Cursor},
};

/// Where a batch goes, with a scale and a bias of the same shape if it has them.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub dst: Operand<'a>,
    pub factors: Option<[Operand<'a>; 2]>,
}

impl<'a> From<Operand<'a>> for Target<'a> {
    fn from(dst: Operand<'a>) -> Self {
        Self { dst, factors: None }
    }
}

impl Target<'_> {
    /// Calls `then` with the same change made to each layout.
    #[inline]
    pub fn derived<T>(
        &self,
        derive: impl Fn(&Layout) -> Result<Layout>,
        then: impl FnOnce(Target) -> Result<T>,
    ) -> Result<T> {
        let dst = Operand { layout: &derive(self.dst.layout)?, ..self.dst };
        let Some([scale, bias]) = self.factors else { return then(dst.into()) };
        let scale = Operand { layout: &derive(scale.layout)?, ..scale };
        let bias = Operand { layout: &derive(bias.layout)?, ..bias };
        then(Target { dst, factors: Some([scale, bias]) })
    }

    #[inline]
    fn cut<T>(&self, chunk: &Chunk, then: impl FnOnce(Target) -> Result<T>) -> Result<T> {
        self.derived(|layout| Ok(layout.cut(&chunk.starts, &chunk.lens)), then)
    }

    /// Whether items of `dtype` go here whole and unchanged.
    #[inline]
    fn takes_plainly(&self, dtype: &DType) -> bool {
        self.factors.is_none() && self.dst.dtype == dtype && !dtype.has_holes()
    }

    fn write(&self, src: Operand, remember: Remember) -> Result<()> {
        match self.factors {
            None => by_fields(&[self.dst, src], remember),
            Some([scale, bias]) => by_fields(&[self.dst, src, scale, bias], remember),
        }
    }

    /// Copies `src`, of the same shape, as a job of its own.
    pub fn write_whole(&self, src: Operand) -> Result<()> {
        self.write(src, Remember::WhenRepaid)
    }

    /// Fills it as a job of its own.
    pub fn fill_whole(&self, item: Operand) -> Result<()> {
        self.fill(item, Remember::WhenRepaid)
    }

    /// Sets every element to `item`, which is of the output's type and is not scaled.
    fn fill(&self, item: Operand, remember: Remember) -> Result<()> {
        let layout = &item.layout.broadcast_to(self.dst.layout.shape())?;
        by_fields(&[self.dst, Operand { layout, ..item }], remember)
    }
}

/// What follows from the size of a whole batch.
#[derive(Clone, Copy)]
struct Load {
    threads: usize,
    caching: Caching,
    traffic: usize,
}

impl Load {
    const SMALL: Self = Self { threads: 1, caching: Caching::OnDemand, traffic: 0 };

    /// For `traffic` bytes read and written, and `pieces` that each cost about a few cache lines.
    fn new(traffic: usize, pieces: usize) -> Result<Self> {
        let threads = threads::worth((traffic / 2).saturating_add(pieces.saturating_mul(LINE)))?;
        Ok(Self { threads, traffic, ..Self::SMALL })
    }

    /// Has `work` fill `dst` from sources that lie like `src`, with the caching that is quickest.
    fn timed(self, [dst, src]: [Operand; 2], work: impl FnOnce(Self) -> Result<()>) -> Result<()> {
        worker::prepare_thread()?;
        let geometry = || {
            let sides = [dst, src].map(|side| (side.layout.strides(), side.dtype.key()));
            (dst.layout.shape(), sides, self.threads)
        };
        let guess = || trials::guess(self.traffic, || false);
        trials::quickest(self.traffic, geometry, guess, |caching| work(Self { caching, ..self }))
    }

    fn streams(self) -> bool {
        self.caching == Caching::Streamed
    }

    /// The bytes in a chunk that is written directly.
    fn direct_chunk(self) -> usize {
        match self.threads {
            1 => DIRECT_CHUNK,
            threads => {
                (self.traffic / (2 * threads * CHUNKS_PER_THREAD)).clamp(NEAR_CHUNK, DIRECT_CHUNK)
            }
        }
    }

    fn pieces(self) -> Remember {
        Remember::Piece(self.caching)
    }

    /// Gives each thread the chunks that it is dealt.
    fn share(
        self,
        grid: &Grid,
        work: impl Fn(&mut dyn Iterator<Item = Chunk>) -> Result<()> + Sync,
    ) -> Result<()> {
        let (chunks, failure) = (grid.chunks(), Mutex::new(Ok(())));
        deal::deal(chunks, self.threads.min(chunks), |hands| {
            let mut chunks = hands.flat_map(|(numbers, _)| numbers).map(|n| grid.chunk(n));
            if let Err(error) = work(&mut chunks) {
                *failure.lock().unwrap_or_else(PoisonError::into_inner) = Err(error);
            }
        })?;
        failure.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Calls `each` with `corners` moved to every index of `axes`.
#[inline]
fn for_each_corner<'a>(
    axes: &[Axis],
    corners: [Cursor<'a>; 2],
    mut each: impl FnMut([Cursor<'a>; 2]),
) {
    for mut number in 0..axes.iter().map(|axis| axis.len).product() {
        let mut ends = corners;
        for Axis { len, strides } in axes {
            (0..2).for_each(|side| ends[side].1 += (number % len) as isize * strides[side]);
            number /= len;
        }
        each(ends);
    }
}

/// One thread's room for a staged chunk.
struct Stage<'a> {
    region: Region,
    layout: Layout,
    dtype: &'a DType,
}

impl<'a> Stage<'a> {
    /// Room for `lens`, with the axes in `order` from the innermost outwards.
    fn new(dtype: &'a DType, lens: &[usize], order: &[usize]) -> Result<Self> {
        let (mut strides, mut stride) = (Dims::from_elem(0, lens.len()), dtype.itemsize());
        for (n, &axis) in order.iter().enumerate() {
            // Rows a large power of two apart would evict each other.
            let is_crowded = n + 1 == order.len() && stride.is_multiple_of(16 * LINE);
            stride += if is_crowded { LINE } else { 0 };
            strides[axis] = stride as isize;
            stride *= lens[axis] / if axis + 1 == lens.len() { dtype.block_size() } else { 1 };
        }
        let layout = dtype.layout(lens, Some(&strides), 0)?;
        // Where a source is short, what the stage held before is converted and then overwritten.
        Ok(Self { region: Region::zeroed(stride)?, layout, dtype })
    }

    /// Room for `shape` in C order.
    fn packed(dtype: &'a DType, shape: &[usize]) -> Result<Self> {
        let layout = dtype.layout(shape, None, 0)?;
        Ok(Self { region: Region::zeroed(layout.nbytes())?, layout, dtype })
    }

    fn with<T>(&self, lens: &[usize], then: impl FnOnce(Operand) -> Result<T>) -> Result<T> {
        let layout = &self.layout.cut(&Dims::from_elem(0, lens.len()), lens);
        then(Operand { span: self.region.span(), layout, dtype: self.dtype })
    }
}
