//! One whole copy: its normalised axes, and how they are cut into tiles.
//!
//! If 1,000 by 1,000 floats are cut into tiles of 128 by 128, those at the far edges are 104 long.
//! That makes four tile shapes, or *kinds*, and each kind is compiled to one program.

use smallvec::SmallVec;

use super::{
    Axes, Axis, Caching, Caps, Effort, LINE, Operation, Seams, normalise,
    tuning::{JOINED_RUN, MARGINS_PER_TILE},
};
use crate::{
    dtype::{DType, Scalar},
    layout::{Dims, Layout},
};

/// The most operands that a job has: the destination, the source, the scale and the bias.
pub(super) const OPERANDS: usize = 4;

/// A layout, already broadcast to the destination's shape, and what its items are.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub layout: &'a Layout,
    pub dtype: &'a DType,
}

/// An operand's type as the planner sees it. A copy that converts nothing moves `U8`s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Format {
    pub scalar: Scalar,
    pub swapped: bool,
}

#[derive(Debug)]
pub(crate) struct Job {
    pub(super) caps: Caps,
    pub(super) effort: Effort,
    pub(super) axes: Axes<OPERANDS>,
    pub(super) formats: [Format; OPERANDS],
    pub(super) has_factors: bool,
    pub(super) caching: Caching,
    /// Whether a tile reads more separate runs than the hardware prefetcher can follow.
    pub is_scattered: bool,
    origin: [isize; OPERANDS],
    /// The cut axes, in the order in which tiles are visited.
    grid: Vec<Cut>,
}

pub(super) struct Strategy {
    /// The tile's length on each axis.
    pub lens: Dims<usize>,
    /// The mode that was asked for, or a simpler one if that would not help these tiles.
    pub caching: Caching,
    /// Whether a tile reads more separate runs than the hardware prefetcher can follow.
    pub is_scattered: bool,
}

/// How one axis is divided among tiles.
#[derive(Clone, Debug)]
struct Cut {
    axis: usize,
    /// The length of a whole tile.
    len: usize,
    /// How much shorter the first tile is, so that the others start on a cache line.
    skew: usize,
    /// How many indices each tile overlaps the next, if no skew can align them. See [`Seams`].
    margin: usize,
    tiles: usize,
    /// The tile lengths, margin included: a whole tile's, then the first's and last's if they differ.
    kinds: SmallVec<[usize; 3]>,
    /// The index in `kinds` of the first tile, and of the last.
    ends: [usize; 2],
}

impl Cut {
    fn new(axis: usize, whole: usize, len: usize, skew: usize, margin: usize) -> Self {
        let tiles = (whole + skew - margin).div_ceil(len);
        let mut kinds = SmallVec::from_elem(len + margin, 1);
        let ends = [len + margin - skew, whole + skew - (tiles - 1) * len].map(|end| {
            let differs = end != len || margin > 0;
            kinds.extend(differs.then_some(end));
            if differs { kinds.len() - 1 } else { 0 }
        });
        Self { axis, len, skew, margin, tiles, kinds, ends }
    }
}

/// One box of the job.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tile {
    /// Which of the job's few shapes it has: whole, or short at an edge.
    pub kind: usize,
    /// Where it starts in each operand, counting from the layout's offset.
    pub origin: [isize; OPERANDS],
}

impl Job {
    /// `addresses` are those of the first element on each side. The layouts are not empty.
    pub fn new(
        operation: &Operation<Operand>,
        addresses: [usize; 2],
        caps: Caps,
        caching: Caching,
        effort: Effort,
    ) -> Self {
        let operand = |i: usize| operation.operands().nth(i);
        let mut origin = [0; OPERANDS];
        let &Operation { dst, src, .. } = operation;
        let mut axes = Axes::new();
        for (axis, (len, _)) in dst.layout.axes().enumerate() {
            let stride = |i| operand(i).map_or(0, |o: &Operand| o.layout.strides()[axis]);
            axes.push(Axis { len, strides: std::array::from_fn(stride) });
        }
        let has_factors = operation.factors.is_some();
        let mut formats = [Format { scalar: Scalar::U8, swapped: false }; OPERANDS];
        if has_factors || dst.dtype.scalar() != src.dtype.scalar() {
            for (format, Operand { dtype, .. }) in formats.iter_mut().zip(operation.operands()) {
                let scalar = dtype.scalar().expect("only scalars convert");
                *format = Format { scalar, swapped: dtype.is_swapped() };
            }
        } else {
            let swap = dst.dtype.scalar().filter(|_| dst.dtype != src.dtype);
            let (bytes, first) = byte_axes(dst.layout.itemsize(), swap);
            origin[1] += first;
            axes.extend(
                bytes.map(|Axis { len, strides: [d, s] }| Axis { len, strides: [d, s, 0, 0] }),
            );
        }
        let axes = normalise(axes, &mut origin);
        let (is_scattered, grid) = (false, Vec::new());
        let job =
            Self { caps, effort, axes, formats, has_factors, caching, is_scattered, origin, grid };
        let strategy = job.strategy(caching);
        let addresses = [0, 1].map(|i| addresses[i].wrapping_add_signed(origin[i]));
        let grid = job.cuts(&strategy, addresses);
        Self { caching: strategy.caching, is_scattered: strategy.is_scattered, grid, ..job }
    }

    pub(super) fn converts(&self) -> bool {
        self.has_factors || self.formats[0] != self.formats[1]
    }

    /// A side's axes, from the smallest stride up. The source's broadcast axes (stride 0) come last.
    pub(super) fn order(&self, side: usize) -> Dims<usize> {
        let mut order: Dims<usize> = (0..self.axes.len()).collect();
        if side == 1 {
            order.sort_by_key(|&i| self.axes[i].strides[1].unsigned_abs().wrapping_sub(1));
        }
        order
    }

    /// The bytes in one run of a tile of `lens` on `side`. Also the axis whose cut ends that run,
    /// if there is one and the tile takes more than one index of it.
    pub(super) fn run(&self, side: usize, lens: &[usize]) -> (usize, Option<usize>) {
        let mut run = self.formats[side].scalar.size();
        for i in self.order(side) {
            if self.axes[i].strides[side] != run as isize {
                break;
            }
            run *= lens[i];
            if lens[i] < self.axes[i].len {
                return (run, Some(i).filter(|_| lens[i] > 1));
            }
        }
        (run, None)
    }

    /// Divides each axis that is longer than a tile.
    ///
    /// Two tiles that share a cache line both load it. So cuts are aligned to the destination's
    /// lines if stores are non-temporal, and to the source's if it is prefetched. If rows differ in
    /// alignment, no one cut suits them all, and non-temporal tiles overlap by a margin instead.
    fn cuts(&self, strategy: &Strategy, addresses: [usize; 2]) -> Vec<Cut> {
        let &Strategy { ref lens, caching, is_scattered } = strategy;
        let [(dst_run, dst_axis), (src_run, src_axis)] = [0, 1].map(|side| self.run(side, lens));
        let prefetches = caching != Caching::OnDemand;
        let written = dst_axis.filter(|_| caching == Caching::NonTemporal);
        let prefetched = src_axis.filter(|_| prefetches && is_scattered && src_run >= 2 * LINE);
        let cut = |axis: usize| {
            let (len, whole) = (lens[axis], self.axes[axis]);
            let side = [written, prefetched].iter().position(|&aligned| aligned == Some(axis));
            let skew = side.and_then(|side| {
                (0..len.min(LINE))
                    .find(|n| n * whole.strides[side] as usize % LINE == addresses[side] % LINE)
            });
            let is_ragged =
                |outer: &Axis<OPERANDS>| !(outer.strides[0] as usize).is_multiple_of(LINE);
            let needs_margin = side == Some(0)
                && dst_run < JOINED_RUN
                && (skew.is_none() || self.axes[axis + 1..].iter().any(is_ragged));
            match LINE.div_ceil(whole.strides[0] as usize) {
                margin
                    if needs_margin
                        && margin * MARGINS_PER_TILE <= len
                        && len + margin < whole.len =>
                {
                    Cut::new(axis, whole.len, len, 0, margin)
                }
                _ => Cut::new(axis, whole.len, len, skew.unwrap_or(0), 0),
            }
        };
        // Visit tiles in the source's memory order when prefetching, and otherwise in the destination's.
        let order = self.order(usize::from(prefetches)).into_iter();
        order.filter(|&axis| lens[axis] < self.axes[axis].len).map(cut).collect()
    }

    pub fn tiles(&self) -> usize {
        self.grid.iter().map(|cut| cut.tiles).product()
    }

    /// The number of tile shapes: at most nine, as at most two axes are cut into pieces longer than 1.
    pub fn kinds(&self) -> usize {
        self.grid.iter().map(|cut| cut.kinds.len()).product()
    }

    /// Tile `number`. Different tiles write disjoint bytes, even where their margins overlap.
    #[inline]
    pub fn tile(&self, mut number: usize) -> Tile {
        let (mut tile, mut weight) = (Tile { kind: 0, origin: self.origin }, 1);
        for cut in &self.grid {
            let (axis, place) = (&self.axes[cut.axis], number % cut.tiles);
            let start = (place * cut.len).saturating_sub(cut.skew);
            let end = [0, cut.tiles - 1].iter().position(|&end| end == place);
            tile.kind += weight * end.map_or(0, |end| cut.ends[end]);
            for (origin, stride) in tile.origin.iter_mut().zip(axis.strides) {
                *origin += start as isize * stride;
            }
            (number, weight) = (number / cut.tiles, weight * cut.kinds.len());
        }
        tile
    }

    /// The tile's length on each axis.
    pub(super) fn lens(&self, Tile { mut kind, .. }: Tile) -> Dims<usize> {
        let mut lens: Dims<_> = self.axes.iter().map(|axis| axis.len).collect();
        for cut in &self.grid {
            lens[cut.axis] = cut.kinds[kind % cut.kinds.len()];
            kind /= cut.kinds.len();
        }
        lens
    }

    pub(super) fn seams(&self, Tile { mut kind, .. }: Tile) -> Seams {
        for Cut { axis, margin, kinds, ends, .. } in &self.grid {
            if *margin > 0 {
                let [is_first, is_last] = ends.map(|end| end == kind % kinds.len());
                let margin = margin * self.axes[*axis].strides[0] as usize;
                return Seams { is_joined: !is_first, margin: if is_last { 0 } else { margin } };
            }
            kind /= kinds.len();
        }
        Seams::default()
    }
}

/// An item as two axes: the bytes in a part (a complex number has two parts), and the parts. Also
/// the offset of the first source byte to read. With `swap`, each part is read backwards.
pub(super) fn byte_axes(size: usize, swap: Option<Scalar>) -> ([Axis; 2], isize) {
    let (part, direction) = swap.map_or((size, 1), |scalar| (scalar.part_size(), -1));
    let bytes = Axis { len: part, strides: [1, direction] };
    let parts = Axis { len: size / part, strides: [part as isize; 2] };
    ([bytes, parts], if direction < 0 { part as isize - 1 } else { 0 })
}
