//! Compiles one tile shape into a pipeline: gather, convert, and write out.

use smallvec::SmallVec;

use super::{
    Axes, Axis, Convert, Factors, Job, Kernel, LANE, LINE, Offsets, Pass, Walk,
    job::{Item, byte_axes},
    normalise,
    pass::fold,
    permute, spread,
};
use crate::{dtype::Scalar, layout::Dims};

/// The scratch that a thread has. Tiles are small enough that every program fits in it.
pub(crate) const SCRATCH_BYTES: usize = 896 << 10;

/// Rows shorter than this are gathered into longer ones before they are converted.
const LONG_ROW: usize = 32;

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
    /// The scale and bias of a [`Convert`] that has factors.
    pub factors: Option<[Buffer; 2]>,
    /// Set if the step's result depends on this operand alone and lands in scratch: it still
    /// stands when the next tile starts at the same place in that operand.
    pub reusable: Option<usize>,
}

#[derive(Debug)]
pub(crate) struct Program<P = Pass> {
    pub steps: Vec<Step<P>>,
    /// The source's cache lines, to be fetched a tile ahead where the hardware cannot guess them.
    pub lines: Vec<isize>,
    /// The bytes that the steps write, apart from one that can wait.
    pub work: usize,
    /// Set if the last step streams out of scratch, and so can wait for the next tile: the place
    /// that it reads, and a second one for every other tile to use.
    pub twins: Option<[usize; 2]>,
    scratch: usize,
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
        let Self { steps, lines, work, twins, scratch } = self;
        Program { steps: steps.into_iter().map(step).collect(), lines, work, twins, scratch }
    }
}

/// Where the tile's elements are at some stage of the pipeline.
#[derive(Clone)]
struct Stage {
    buffer: Buffer,
    strides: Dims<isize>,
    item: Item,
}

struct Compiler<'a> {
    job: &'a Job,
    lens: Dims<usize>,
    program: Program,
    /// The operand that the steps now being added depend on, if only one.
    reading: Option<usize>,
}

impl Job {
    /// The program for tiles of `lens`.
    pub fn compile(&self, lens: &[usize]) -> Program {
        let program =
            Program { steps: Vec::new(), lines: Vec::new(), work: 0, twins: None, scratch: 0 };
        let mut compiler = Compiler { job: self, lens: lens.into(), program, reading: Some(1) };
        let (dst, src) = (compiler.operand(0), compiler.operand(1));
        if self.converts() {
            compiler.convert_tile(&dst, src.clone());
        } else {
            compiler.write_out(&dst, &src);
        }
        if self.fetches {
            compiler.program.lines = compiler.lines(&src);
        }
        compiler.program
    }
}

impl Compiler<'_> {
    fn operand(&self, i: usize) -> Stage {
        let strides = self.job.axes.iter().map(|axis| axis.strides[i]).collect();
        Stage { buffer: Buffer::Operand(i), strides, item: self.job.items[i] }
    }

    /// Room for the tile as native `scalar`s, in destination order, with no gaps.
    fn dense(&mut self, scalar: Scalar) -> Stage {
        self.scratch(scalar, &(0..self.lens.len()).collect::<Dims<_>>(), None)
    }

    /// Room for the tile, with `order[0]` innermost. Where `like` breaks its runs, rows are
    /// padded to an odd number of cache lines, so that a column spreads over the cache's sets.
    fn scratch(&mut self, scalar: Scalar, order: &[usize], like: Option<&Stage>) -> Stage {
        let mut strides = Dims::from_elem(0, order.len());
        let (mut stride, mut continues) = (scalar.size(), None);
        for &i in order.iter().filter(|&&i| self.lens[i] > 1) {
            if let Some(like) = like {
                let there = like.strides[i].unsigned_abs();
                if stride >= 4 * LINE && continues != Some(there) {
                    stride = (stride.div_ceil(LINE) | 1) * LINE;
                }
                continues = there.checked_mul(self.lens[i]);
            }
            strides[i] = stride as isize;
            stride *= self.lens[i];
        }
        let buffer = Buffer::Scratch(self.program.scratch);
        self.program.scratch += (stride.div_ceil(LINE) | 1) * LINE;
        Stage { buffer, strides, item: Item { scalar, swapped: false } }
    }

    fn push(&mut self, pass: Pass, dst: &Stage, src: &Stage, factors: Option<[Buffer; 2]>) {
        self.program.work += pass.walk.places()
            * match &pass.kernel {
                Kernel::Stream(_) if src.buffer != Buffer::Operand(1) => 0,
                Kernel::Stream(size) | Kernel::Move(size) => *size,
                Kernel::Transpose(matrix) => matrix.columns.len() * matrix.rows.len() * matrix.size,
                Kernel::Gather { size, items } => size * items.len(),
                Kernel::Shuffle(shuffle) => shuffle.stores.len() * LANE,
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
        let swap = Some(src.item.scalar).filter(|_| src.item.swapped != dst.item.swapped);
        let (bytes, first) = byte_axes(src.item.scalar.size(), swap);
        let mut axes = self.axes(dst, src);
        axes.extend(bytes);
        (axes, [0, first])
    }

    fn passes(&self, dst: &Stage, src: &Stage) -> SmallVec<[Pass; 1]> {
        let ((axes, origin), mut passes) = (self.bytes(dst, src), SmallVec::new());
        permute(axes, origin, self.job.caps, |pass| passes.push(pass));
        passes
    }

    /// Changes the tile's layout, and its byte order.
    fn rearrange(&mut self, dst: &Stage, src: &Stage) {
        let mut passes = self.passes(dst, src);
        let mut src = src.clone();
        // A source with steps or reversed channels can be transposed once it has been packed.
        let slow = matches!(passes[0].kernel, Kernel::Move(..4) | Kernel::Gather { size: ..4, .. });
        if slow && self.job.crosses && src.buffer == Buffer::Operand(1) {
            let before = self.program.scratch;
            let packed = self.scratch(src.item.scalar, &self.job.source_order(), Some(&src));
            let second = self.passes(dst, &packed);
            if matches!(second[0].kernel, Kernel::Transpose(_)) {
                self.passes(&packed, &src)
                    .into_iter()
                    .for_each(|p| self.push(p, &packed, &src, None));
                (passes, src) = (second, packed);
            } else {
                self.program.scratch = before;
            }
        }
        passes.into_iter().for_each(|pass| self.push(pass, dst, &src, None));
    }

    /// The tile in scratch, laid out as the destination is but with no two rows in the same sets.
    fn staged(&mut self, dst: &Stage, src: &Stage) -> Stage {
        let order: Dims<_> = (0..self.lens.len()).collect();
        let staged = Stage { item: dst.item, ..self.scratch(dst.item.scalar, &order, Some(dst)) };
        self.rearrange(&staged, src);
        staged
    }

    /// Copies the tile to the destination, past the cache if the job calls for it.
    fn write_out(&mut self, dst: &Stage, src: &Stage) {
        if !self.job.streams {
            let stages = self.job.crowded && src.buffer == Buffer::Operand(1);
            let src = if stages { &self.staged(dst, src) } else { src };
            return self.rearrange(dst, src);
        }
        let runs = |this: &Self, src: &Stage| {
            let (axes, origin) = this.bytes(dst, src);
            fold(axes, origin)
        };
        let mut src = src.clone();
        // Short runs are joined up first: streaming part of a cache line is slow.
        if runs(self, &src).0 < 32 * LINE && (src.buffer == Buffer::Operand(1) || dst.item.swapped)
        {
            src = self.staged(dst, &src);
        }
        let (size, axes, origin) = runs(self, &src);
        let pass = Pass { kernel: Kernel::Stream(size), walk: Walk::over(origin.into(), &axes) };
        self.push(pass, dst, &src, None);
        if let Buffer::Scratch(at) = src.buffer {
            self.program.twins = Some([at, self.program.scratch]);
            self.program
                .steps
                .iter_mut()
                .filter(|step| step.dst == src.buffer)
                .for_each(|step| step.reusable = None);
        }
    }

    /// How many leading axes form one row, in which each of `stages` moves by `step(stage)`.
    fn row_axes(&self, stages: &[&Stage], step: impl Fn(&Stage) -> usize) -> (usize, usize) {
        let mut row = 1;
        for (i, &len) in self.lens.iter().enumerate() {
            if len > 1 && stages.iter().any(|s| s.strides[i] != (row * step(s)) as isize) {
                return (i, row);
            }
            row *= len;
        }
        (self.lens.len(), row)
    }

    fn is_long(&self, (axes, row): (usize, usize)) -> bool {
        row >= LONG_ROW || axes == self.lens.len()
    }

    /// Whether the convert kernel can use the stage where it lies.
    fn has_rows(&self, stage: &Stage) -> bool {
        !stage.item.swapped && self.is_long(self.row_axes(&[stage], |s| s.item.scalar.size()))
    }

    fn gathered(&mut self, src: &Stage) -> Stage {
        let dense = self.dense(src.item.scalar);
        self.rearrange(&dense, src);
        dense
    }

    /// Adds a cast, with rows of at most `most_axes` axes.
    fn convert(
        &mut self,
        dst: &Stage,
        src: &Stage,
        factors: Option<(Factors, [Buffer; 2], usize)>,
    ) {
        let (mut inner, _) = self.row_axes(&[dst, src], |s| s.item.scalar.size());
        inner = factors.map_or(inner, |(.., most_axes)| inner.min(most_axes));
        let (from, to, count) =
            (src.item.scalar, dst.item.scalar, self.lens[..inner].iter().product());
        let outer = normalise(self.axes(dst, src).drain(inner..), &mut [0; 2]);
        let kernel = Kernel::Convert(Convert { from, to, count, factors: factors.map(|f| f.0) });
        let pass = Pass { kernel, walk: Walk::over(Offsets::default(), &outer) };
        self.push(pass, dst, src, factors.map(|f| f.1));
    }

    /// The stage as `scalar`s, in scratch unless it is that already.
    fn converted(&mut self, mut src: Stage, scalar: Scalar) -> Stage {
        if src.item.scalar == scalar {
            return src;
        }
        if !Convert::is_direct(src.item.scalar, scalar) {
            src = self.converted(src, Scalar::F32);
        }
        let dst = self.dense(scalar);
        self.convert(&dst, &src, None);
        dst
    }

    fn convert_tile(&mut self, dst: &Stage, mut src: Stage) {
        let to = dst.item.scalar;
        if !self.has_rows(&src) {
            src = self.gathered(&src);
        }
        let in_place = !self.job.streams && self.has_rows(dst);
        let last = if in_place { dst.clone() } else { self.dense(to) };
        if self.job.has_factors {
            let work = Convert::work_type(src.item.scalar, to);
            if !Convert::scales_directly(src.item.scalar, work) {
                src = self.converted(src, work);
            }
            let narrows = work == Scalar::F32 && matches!(to, Scalar::F16 | Scalar::Bf16);
            let scaled = if work == to || narrows { last.clone() } else { self.dense(work) };
            let factors = self.factors(work, &[&scaled, &src]);
            self.reading = None;
            self.convert(&scaled, &src, Some(factors));
            src = scaled;
        }
        if src.buffer != last.buffer {
            if !Convert::is_direct(src.item.scalar, to) {
                src = self.converted(src, Scalar::F32);
            }
            self.convert(&last, &src, None);
        }
        if !in_place {
            self.write_out(dst, &last);
        }
    }

    /// Packs the scale and bias: one value a row if they are constant along long rows.
    fn factors(&mut self, work: Scalar, ends: &[&Stage]) -> (Factors, [Buffer; 2], usize) {
        let operands = [self.operand(2), self.operand(3)];
        let constant = self.row_axes(&[&operands[0], &operands[1]], |_| 0);
        let row = constant.min(self.row_axes(ends, |s| s.item.scalar.size()));
        let lens = self.lens.clone();
        let (kind, most_axes) = if self.is_long(row) {
            self.lens[..row.0].fill(1);
            (Factors::PerRow, row.0)
        } else {
            (Factors::PerElement, lens.len())
        };
        let buffers = [0, 1].map(|i| {
            self.reading = Some(2 + i);
            let gathered = self.gathered(&operands[i]);
            self.converted(gathered, work).buffer
        });
        self.lens = lens;
        (kind, buffers, most_axes)
    }

    /// An offset in each cache line that the tile reads, or nothing if it reads them sparsely.
    fn lines(&self, src: &Stage) -> Vec<isize> {
        let (mut low, mut run, mut outer) = (0, src.item.scalar.size(), Dims::new());
        for i in self.job.source_order().into_iter().filter(|&i| src.strides[i] != 0) {
            let (len, stride) = (self.lens[i], src.strides[i]);
            if outer.is_empty() && stride.unsigned_abs() <= run + LINE {
                low += stride.min(0) * (len - 1) as isize;
                run += stride.unsigned_abs() * (len - 1);
            } else {
                outer.push((len, stride));
            }
        }
        // Long runs of whole lines were cut to start on one.
        let straddles = run < 4 * LINE || !run.is_multiple_of(LINE);
        outer.insert(0, (run.div_ceil(LINE) + usize::from(straddles), LINE as isize));
        if outer.iter().map(|&(len, _)| len).product::<usize>() > 6144 {
            return Vec::new();
        }
        spread::<_, [_; 0]>(low, outer.into_iter()).into_vec()
    }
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
    fn work_type(from: Scalar, to: Scalar) -> Scalar {
        let wide = to == Scalar::F64 || (from.size() >= 4 && from != Scalar::F32);
        if wide { Scalar::F64 } else { Scalar::F32 }
    }
}
