//! Compiles one tile shape into a pipeline: gather, convert, and write out.

mod cast;
mod detour;
mod prefetch;

use detour::Detour;
use prefetch::Prefetch;
pub(super) use prefetch::Runs;

use super::{
    Axes, Axis, Caching, Job, Kernel, LANE, LINE, Pass, Seams, Tile, Walk,
    choose::{Passes, fold},
    job::{Format, byte_axes},
    permute,
    tuning::{ALIASED, JOINED_RUN},
};
use crate::{dtype::Scalar, layout::Dims};

/// The scratch that a thread reserves; only the pages that it uses are resident. It exceeds both
/// worst cases: eight buffers, padding included, for a tile of 192 KiB in its widest type, and two
/// buffers for a one-pass tile of 512 KiB.
pub(crate) const SCRATCH_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Buffer {
    /// The tile's origin in this operand.
    Operand(usize),
    /// This far into the thread's scratch.
    Scratch(usize),
}

#[derive(Debug)]
pub(crate) struct Step<P> {
    pub pass: P,
    pub dst: Buffer,
    pub src: Buffer,
    /// The scale and bias of a conversion that has factors.
    pub factors: Option<[Buffer; 2]>,
    /// The one operand that the step's result in scratch depends on, if only one. The step is
    /// skipped when the next tile starts at the same offset in that operand, as with a broadcast.
    pub reusable: Option<usize>,
}

#[derive(Debug)]
pub(crate) struct Program<P = Pass> {
    pub steps: Vec<Step<P>>,
    /// Of the destination, and of the source.
    pub prefetch: [Prefetch; 2],
    /// The bytes that the steps write, a deferred one excepted. Background work is spread over them.
    pub work: usize,
    /// Set if the last step is a non-temporal copy out of scratch. That step is deferred, to
    /// overlap with the next tile's work, so tiles alternate between these two offsets in scratch.
    /// Each buffer has [`ALIASED`] spare bytes, so that it can be shifted to avoid 4K aliasing.
    pub double_buffer: Option<[usize; 2]>,
    /// The bytes of scratch taken so far.
    pub scratch: usize,
}

impl<P> Program<P> {
    /// Whether every step goes straight from the source to the destination.
    pub fn is_direct(&self) -> bool {
        let ends = [0, 1].map(Buffer::Operand);
        self.steps.iter().all(|step| [step.dst, step.src] == ends && step.factors.is_none())
    }
}

impl Program {
    /// The same program with each pass wrapped.
    pub fn map<P>(self, wrap: impl Fn(Pass) -> P) -> Program<P> {
        let step = |Step { pass, dst, src, factors, reusable }| Step {
            pass: wrap(pass),
            dst,
            src,
            factors,
            reusable,
        };
        let Self { steps, prefetch, work, double_buffer, scratch } = self;
        Program {
            steps: steps.into_iter().map(step).collect(),
            prefetch,
            work,
            double_buffer,
            scratch,
        }
    }
}

/// Where the tile's elements are at some stage of the pipeline.
#[derive(Clone)]
struct Stage {
    buffer: Buffer,
    strides: Dims<isize>,
    format: Format,
}

struct Compiler<'a> {
    job: &'a Job,
    lens: Dims<usize>,
    seams: Seams,
    non_temporal: bool,
    program: Program,
    /// The operand that the steps now being added depend on, if only one.
    reading: Option<usize>,
}

impl Job {
    /// The program for tiles of this one's kind.
    pub fn program(&self, tile: Tile) -> Program {
        self.compile(&self.lens(tile), self.seams(tile), self.caching)
    }

    pub(super) fn compile(&self, lens: &[usize], seams: Seams, caching: Caching) -> Program {
        let program = Program {
            steps: Vec::new(),
            prefetch: Default::default(),
            work: 0,
            double_buffer: None,
            scratch: 0,
        };
        let non_temporal = caching == Caching::NonTemporal;
        let mut compiler = Compiler {
            job: self,
            lens: lens.into(),
            seams,
            non_temporal,
            program,
            reading: Some(1),
        };
        let (dst, src) = (compiler.operand(0), compiler.operand(1));
        if self.converts() {
            compiler.convert_tile(&dst, src);
        } else {
            compiler.write_out(&dst, &src, true);
        }
        if caching != Caching::OnDemand {
            compiler.program.prefetch[1] = Prefetch::new(Runs::of(self, 1, lens));
        }
        // A plain store must load its line too, and holds up the stores behind it until that comes.
        if caching == Caching::Prefetched {
            compiler.program.prefetch[0] = Prefetch::new(Runs::of(self, 0, lens));
        }
        compiler.program
    }
}

impl Compiler<'_> {
    fn operand(&self, i: usize) -> Stage {
        let strides = self.job.axes.iter().map(|axis| axis.strides[i]).collect();
        Stage { buffer: Buffer::Operand(i), strides, format: self.job.formats[i] }
    }

    /// Room for the tile as native `scalar`s, in destination order, with no gaps.
    fn dense(&mut self, scalar: Scalar) -> Stage {
        self.scratch(scalar, &(0..self.lens.len()).collect::<Dims<_>>(), None)
    }

    /// Allocates scratch for the tile, with `order[0]` innermost. Where a run of `like` ends, rows are
    /// padded to an odd number of cache lines, so that a column spreads over the cache's sets. So are
    /// rows a multiple of 1 KiB apart, unless non-temporal stores will copy them out as one run.
    fn scratch(&mut self, scalar: Scalar, order: &[usize], like: Option<&Stage>) -> Stage {
        let (stage, size) = self.next_scratch(scalar, order, like);
        self.program.scratch += size;
        stage
    }

    /// What [`scratch`](Self::scratch) would give, and how many bytes that would take.
    fn next_scratch(
        &self,
        scalar: Scalar,
        order: &[usize],
        like: Option<&Stage>,
    ) -> (Stage, usize) {
        let mut strides = Dims::from_elem(0, order.len());
        let (mut stride, mut continues) = (scalar.size(), None);
        for &i in order.iter().filter(|&&i| self.lens[i] > 1) {
            if let Some(like) = like {
                let there = like.strides[i].unsigned_abs();
                let may_break = like.buffer == Buffer::Operand(1) || !self.non_temporal;
                if stride >= 4 * LINE
                    && (continues != Some(there) || may_break && stride.is_multiple_of(16 * LINE))
                {
                    stride = (stride.div_ceil(LINE) | 1) * LINE;
                }
                continues = there.checked_mul(self.lens[i]);
            }
            strides[i] = stride as isize;
            stride *= self.lens[i];
        }
        let buffer = Buffer::Scratch(self.program.scratch);
        let size = (stride.div_ceil(LINE) | 1) * LINE + if self.non_temporal { ALIASED } else { 0 };
        (Stage { buffer, strides, format: Format { scalar, swapped: false } }, size)
    }

    fn push(&mut self, pass: Pass, dst: &Stage, src: &Stage, factors: Option<[Buffer; 2]>) {
        self.program.work += pass.walk.places()
            * match &pass.kernel {
                Kernel::NonTemporal(..) if src.buffer != Buffer::Operand(1) => 0,
                Kernel::NonTemporal(size, _) | Kernel::Move(size) => *size,
                Kernel::Transpose(matrix) => matrix.columns.len() * matrix.rows.len() * matrix.size,
                Kernel::Gather { size, units } => size * units.len(),
                Kernel::Shuffle(shuffle) => shuffle.stores.len() * LANE,
                Kernel::Weave(weave) => weave.stores.len() * LANE,
                Kernel::Braid(braid) => braid.stores.len() * braid.masks[0].count_ones() as usize,
                Kernel::Convert(row) => row.count * row.to.size(),
                Kernel::Repeat { .. } => 0,
            };
        let reusable = self.reading.filter(|_| matches!(dst.buffer, Buffer::Scratch(_)));
        self.program.steps.push(Step { pass, dst: dst.buffer, src: src.buffer, factors, reusable });
    }

    fn axes(&self, dst: &Stage, src: &Stage) -> Axes {
        let axis = |i: usize| Axis { len: self.lens[i], strides: [dst.strides[i], src.strides[i]] };
        (0..self.lens.len()).map(axis).collect()
    }

    /// The axes and origin of a byte-by-byte copy.
    fn bytes(&self, dst: &Stage, src: &Stage) -> (Axes, [isize; 2]) {
        let swap = Some(src.format.scalar).filter(|_| src.format.swapped != dst.format.swapped);
        let (bytes, first) = byte_axes(src.format.scalar.size(), swap);
        let mut axes = self.axes(dst, src);
        axes.extend(bytes);
        (axes, [0, first])
    }

    fn passes(&self, dst: &Stage, src: &Stage) -> Passes {
        let (axes, origin) = self.bytes(dst, src);
        permute(axes, origin, self.job.caps, self.job.effort)
    }

    /// Changes the tile's layout, and its byte order.
    fn rearrange(&mut self, dst: &Stage, src: &Stage) {
        let (mut passes, mut src) = (self.passes(dst, src), src.clone());
        if !self.collides(dst, &passes)
            && let Some(Detour { via, size, legs: [there, on] }) = self.detour(dst, &src, &passes)
        {
            self.program.scratch += size;
            there.into_iter().for_each(|pass| self.push(pass, &via, &src, None));
            (passes, src) = (on, via);
        }
        if self.collides(dst, &passes) {
            src = self.staged(dst, &src);
            passes = self.passes(dst, &src);
        }
        passes.into_iter().for_each(|pass| self.push(pass, dst, &src, None));
    }

    /// The tile in scratch, laid out as the destination is but with no two rows in the same sets.
    fn staged(&mut self, dst: &Stage, src: &Stage) -> Stage {
        let order: Dims<_> = (0..self.lens.len()).collect();
        let staged =
            Stage { format: dst.format, ..self.scratch(dst.format.scalar, &order, Some(dst)) };
        self.rearrange(&staged, src);
        staged
    }

    /// Copies the tile to the destination, by non-temporal stores if the job uses them. If
    /// `reorders` is false, `src` already has its bytes in the destination's order.
    fn write_out(&mut self, dst: &Stage, src: &Stage, reorders: bool) {
        if !self.non_temporal {
            return self.rearrange(dst, src);
        }
        let runs = |this: &Self, src: &Stage| {
            let (axes, origin) = this.bytes(dst, src);
            fold(axes, origin)
        };
        let mut src = src.clone();
        // Short runs are joined up first: a non-temporal store to part of a cache line is slow.
        if runs(self, &src).0 < JOINED_RUN && reorders {
            src = self.staged(dst, &src);
        }
        let (size, axes, origin) = runs(self, &src);
        let pass = Pass {
            kernel: Kernel::NonTemporal(size, self.seams),
            walk: Walk::over(origin.into(), &axes),
        };
        self.push(pass, dst, &src, None);
        if let Buffer::Scratch(at) = src.buffer {
            self.program.double_buffer = Some([at, self.program.scratch]);
            self.program
                .steps
                .iter_mut()
                .filter(|step| step.dst == src.buffer)
                .for_each(|step| step.reusable = None);
        }
    }
}
