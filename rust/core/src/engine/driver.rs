//! Runs any [`Producer`]: cuts the output into chunks, deals them to threads, and lends scratch.
//!
//! A producer writes a chunk straight to the output where that is quick. Otherwise it writes to the
//! thread's scratch, in whichever type and order suit it, and one planned copy then rearranges, casts
//! and scales the chunk. So a producer knows nothing of threads, Ctrl-C, factors or the output's layout.

use std::{
    any::Any,
    sync::{Mutex, PoisonError},
};

use super::{Operand, Remember, Target, deal, threads, trials, worker};
use crate::{
    dtype::DType,
    error::Result,
    layout::{Dims, Layout},
    plan::{
        Caching, Chunk, Grid, LINE, Side,
        tuning::{CHUNKS_PER_THREAD, DIRECT_CHUNK, NEAR_CHUNK, SMALL_BATCH},
    },
    raw::{
        Region,
        kernel::{Isa, Runner},
    },
};

/// A source of values that one strided copy cannot read.
pub(super) trait Producer: Sync {
    /// Whether [`write`](Self::write) can take this target at all. A small one is then one chunk.
    fn can_write(&self, target: &Target) -> bool;

    fn needs<'a>(&'a self, target: &Target<'a>) -> Needs<'a>;

    /// Writes the task's chunk of the values to `target`, which has the chunk's shape.
    fn write(&self, task: &mut Task, target: Target) -> Result<()>;

    /// The same by way of `scratch`, which has that shape too.
    fn write_through(&self, task: &mut Task, scratch: Operand, target: Target) -> Result<()> {
        self.write(&mut task.on_demand(), scratch.into())?;
        target.write(scratch, Remember::Piece(task.caching))
    }
}

/// One chunk to write, on one thread.
pub(super) struct Task<'a> {
    pub chunk: &'a Chunk,
    /// The shape of the whole output, and that of its largest chunk.
    pub shape: &'a [usize],
    pub lens: &'a [usize],
    pub state: &'a mut State,
    pub runner: &'a mut Runner,
    pub caching: Caching,
}

impl Task<'_> {
    /// The same, for a target that is about to be read.
    pub fn on_demand(&mut self) -> Task<'_> {
        Task { state: self.state, runner: self.runner, caching: Caching::OnDemand, ..*self }
    }

    pub fn is_non_temporal(&self) -> bool {
        self.caching == Caching::NonTemporal && self.runner.caps().non_temporal
    }
}

/// What a producer keeps from one of a thread's chunks to the next, such as scratch of its own.
#[derive(Default)]
pub(super) struct State(Option<Box<dyn Any>>);

impl State {
    #[inline]
    pub fn get_or_default<T: Any + Default>(&mut self) -> &mut T {
        self.0
            .get_or_insert_with(|| Box::new(T::default()))
            .downcast_mut()
            .expect("a producer has one type of state")
    }
}

/// What a producer asks of the driver, for one target.
pub(super) struct Needs<'a> {
    /// A typical source. Outputs that lie alike, from sources like this, share a trial of caching.
    pub sample: Operand<'a>,
    pub chunks: Chunks,
    /// The bytes that are read in all, and how many separate pieces they are in.
    pub read: usize,
    pub pieces: usize,
    pub path: Path<'a>,
}

pub(super) enum Chunks {
    /// They are shaped to keep the sources' runs long, and the output's.
    Grown {
        source: Side,
        /// The last axis is cut only at multiples of this.
        block: usize,
        /// The bytes that so many elements take, in the widest form that they pass through.
        widest: usize,
        /// The most bytes in a chunk, in that form.
        room: usize,
    },
    /// They have this shape, and follow each other along the first axis of `order`.
    Fixed { lens: Dims<usize>, order: Dims<usize> },
}

/// How a chunk gets to the output.
pub(super) enum Path<'a> {
    Direct,
    /// Likewise, but each cache line is written in several visits, so it must stay in the cache.
    Revisiting,
    /// By way of scratch of this type, with its axes in this order from the innermost outwards.
    Scratch(&'a DType, Dims<usize>),
}

/// How many threads may write an output.
#[derive(Clone, Copy)]
pub(super) enum Threads {
    Any,
    /// Only this one, which takes the chunks in order and uses the caches in this way.
    One(Caching),
}

/// Fills `target` with the producer's values.
#[inline]
pub(super) fn drive(producer: &impl Producer, target: Target, threads: Threads) -> Result<()> {
    let (layout, isa) = (target.dst.layout, Isa::chosen()?);
    match layout.nbytes() {
        0 => Ok(()),
        ..=SMALL_BATCH if producer.can_write(&target) => {
            let (chunk, runner) = (&Chunk::whole(layout.shape()), &mut Runner::new(isa));
            let (shape, state, caching) =
                (layout.shape(), &mut State::default(), Caching::OnDemand);
            producer.write(&mut Task { chunk, shape, lens: shape, state, runner, caching }, target)
        }
        _ => drive_chunks(producer, target, threads, isa),
    }
}

fn drive_chunks(producer: &dyn Producer, target: Target, allowed: Threads, isa: Isa) -> Result<()> {
    let (layout, needs) = (target.dst.layout, producer.needs(&target));
    let traffic = layout.nbytes().saturating_add(needs.read);
    let threads = match allowed {
        // Each piece costs about as much as a few cache lines.
        Threads::Any => {
            threads::worth((traffic / 2).saturating_add(needs.pieces.saturating_mul(LINE)))?
        }
        Threads::One(_) => 1,
    };
    let share =
        if threads == 1 { DIRECT_CHUNK } else { traffic / (2 * threads * CHUNKS_PER_THREAD) };
    let shape = layout.shape();
    let grid = match &needs.chunks {
        &Chunks::Grown { ref source, block, widest, room } => Grid::new(
            shape,
            [&Side::of(layout), source],
            block,
            share.clamp(NEAR_CHUNK, room) * block / widest,
        ),
        Chunks::Fixed { lens, order } => Grid::of(shape, lens.clone(), order),
    };

    let write_chunks = |numbers: &mut dyn Iterator<Item = usize>, caching| {
        let (runner, state) = (&mut Runner::new(isa), &mut State::default());
        let scratch = match &needs.path {
            Path::Scratch(dtype, order) => Some(Scratch::new(dtype, &grid.lens, order)?),
            _ => None,
        };
        numbers.map(|number| grid.chunk(number)).try_for_each(|chunk| {
            let task = &mut Task { chunk: &chunk, shape, lens: &grid.lens, state, runner, caching };
            target.cut(&chunk, |target| {
                let Some(Scratch { region, layout, dtype }) = &scratch else {
                    return producer.write(task, target);
                };
                let layout = &layout.cut(&Dims::from_elem(0, chunk.lens.len()), &chunk.lens);
                producer.write_through(task, Operand::new(region.span(), layout, dtype), target)
            })
        })
    };
    let run = |caching| {
        let outcome = Mutex::new(Ok(()));
        deal::deal(grid.chunks(), threads.min(grid.chunks()), |claims| {
            if let Err(error) = write_chunks(&mut claims.flat_map(|(numbers, _)| numbers), caching)
            {
                *outcome.lock().unwrap_or_else(PoisonError::into_inner) = Err(error);
            }
        })?;
        outcome.into_inner().unwrap_or_else(PoisonError::into_inner)
    };
    match (allowed, &needs.path) {
        (_, Path::Revisiting) => run(Caching::OnDemand),
        (Threads::One(caching), _) => run(caching),
        (Threads::Any, _) => {
            worker::prepare_thread()?;
            let sides =
                || [target.dst, needs.sample].map(|it| (it.layout.strides(), it.dtype.key()));
            let guess = || trials::guess(traffic, || false);
            trials::quickest(traffic, || (layout.shape(), sides(), threads), guess, run)
        }
    }
}

/// One thread's room for a chunk.
struct Scratch<'a> {
    region: Region,
    layout: Layout,
    dtype: &'a DType,
}

impl<'a> Scratch<'a> {
    fn new(dtype: &'a DType, lens: &[usize], order: &[usize]) -> Result<Self> {
        let (mut strides, mut stride) = (Dims::from_elem(0, lens.len()), dtype.itemsize());
        for (n, &axis) in order.iter().enumerate() {
            // Rows a large power of two apart would evict each other.
            let conflicts = n + 1 == order.len() && stride.is_multiple_of(16 * LINE);
            stride += if conflicts { LINE } else { 0 };
            strides[axis] = stride as isize;
            stride *= lens[axis] / if axis + 1 == lens.len() { dtype.block_size() } else { 1 };
        }
        let layout = dtype.layout(lens, Some(&strides), 0)?;
        // Where a source is short, what the scratch held before is converted and then overwritten.
        Ok(Self { region: Region::zeroed(stride)?, layout, dtype })
    }
}
