//! Turns a copy between two layouts into a few passes of simple kernels. No pointers here.
//!
//! A [`Job`] normalises the axes and cuts them into cache-sized tiles. Each distinct tile shape
//! compiles to a [`Program`]: a short pipeline of [`Pass`]es from the source, perhaps through
//! scratch, to the destination. A pass is one [`Kernel`] applied at every place of a [`Walk`].
//!
//! Set `STRIDEVIEW_EXPLAIN=1` to see the plans of any program. The words used here:
//!
//! | Word | Meaning |
//! |---|---|
//! | side | The destination (0) or the source (1). Pairs are always in that order. |
//! | run | Bytes that follow each other with no gap |
//! | unit | The longest run that both sides keep in one piece, such as an RGB pixel |
//! | box | A range of indices on each axis |
//! | tile | The box that a thread copies at a time |
//! | chunk | The box of a batch that a thread fills at a time, from however many sources |
//! | lane | 16 bytes of a vector |
//! | line | A cache line |
//! | patch | The box that one load, or one store, holds |
//! | brick | The box that a kernel moves with one set of loads and stores |
//! | cell | The box that a load's patch and a store's have in common |
//! | place | A pair of offsets at which a kernel is applied |
//! | track | The places of a walk's innermost loop |
//! | geometry | A copy's shape, strides and types, which are all that its plan depends on |
//! | scratch | A thread's own buffer, small enough to stay in its cache |
//! | margin | How far a tile reaches into the next, to finish a line that they share |
//! | detour | Two or more easy passes through scratch, in place of a hard one |
//! | background | The prefetches and non-temporal stores that a kernel makes a *turn* at a time |

mod axis;
pub(crate) mod border;
mod braid;
mod choose;
pub(crate) mod codes;
pub(crate) mod colour;
mod explain;
#[cfg(feature = "cuda")]
pub(crate) mod gpu;
mod grid;
mod job;
mod operation;
mod pass;
mod patch;
mod program;
pub(crate) mod resample;
#[cfg(test)]
mod samples;
pub(crate) mod schedule;
mod shuffle;
mod strategy;
mod transpose;
pub(crate) mod tuning;
mod walk;
mod weave;

pub(crate) use axis::Axis;
use axis::{Axes, normalise, spread};
pub(crate) use braid::Braid;
pub(crate) use choose::{permute, run};
pub(crate) use grid::{Chunk, Grid, Side};
pub(crate) use job::{Job, Operand, Tile};
pub(crate) use operation::Operation;
pub(crate) use pass::{Convert, Factors, Kernel, Pass, Seams};
pub(crate) use program::{Buffer, Program, SCRATCH_BYTES, Step};
pub(crate) use shuffle::Shuffle;
pub(crate) use transpose::Transpose;
pub(crate) use tuning::{LANE, LINE};
pub(crate) use walk::{Offsets, Walk};
pub(crate) use weave::{Joined, Weave};

/// What the planner may assume of the instruction set.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caps {
    /// Lanes in a vector.
    pub lanes: usize,
    /// Whether the bytes of a lane can be rearranged in one instruction.
    pub shuffles: bool,
    /// Whether stores can bypass the cache.
    pub non_temporal: bool,
    /// Whether any bytes of a whole cache line can be loaded, stored or permuted at once.
    pub braids: bool,
}

/// How long the planner may look for a faster way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effort {
    /// The plan may run only once, so finding it must cost less than it saves in that run.
    Hasty,
    Thorough,
}

/// How a copy uses the caches. That changes its speed, and never its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caching {
    /// Plain loads and stores: the quickest while both sides stay in a cache.
    OnDemand,
    /// Each tile prefetches both sides of the next, where the hardware could not guess them.
    Prefetched,
    /// It prefetches the source, and writes by non-temporal stores, which need not read the destination.
    NonTemporal,
}
