//! One whole copy: its normalised axes, its strategy and its grid of tiles.
//!
//! A transpose of 1,000 by 1,000 floats has tiles of 128 by 128, so that both sides get runs of 512
//! bytes. Those at the far edges are 104 long, which makes four *kinds* of tile, each with a program.

use smallvec::SmallVec;

use super::{
    Axes, Axis, Caps, Convert, Effort, LINE, Seams, normalise,
    tuning::{CROSSING_TILE, JOINED_RUN, MARGINS_PER_TILE, ONE_PASS_TILE, STREAMED_RUN, caches},
};
use crate::{
    dtype::{DType, Scalar},
    layout::{Dims, Layout},
};

/// The destination, the source, the scale and the bias.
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
    /// Whether the output is too large for the cache, so that it should go past it.
    pub(super) streams: bool,
    /// Whether the two sides run along different axes for long enough that tiles cut both.
    pub(super) crosses: bool,
    /// Whether each tile's source should be fetched while the tile before it is worked on.
    pub(super) fetches: bool,
    origin: [isize; OPERANDS],
    /// The cut axes, in the order in which tiles are visited.
    grid: Vec<Cut>,
}

/// How one axis is divided among tiles.
#[derive(Clone, Debug)]
struct Cut {
    axis: usize,
    /// The length of a whole tile.
    len: usize,
    /// How much shorter the first tile is, so that the others start on a cache line.
    skew: usize,
    /// Where no skew can do that, how far each tile reaches into the next instead. See [`Seams`].
    margin: usize,
    tiles: usize,
    /// The lengths of a whole tile, and of the first and the last if either differs from it.
    kinds: SmallVec<[usize; 3]>,
    /// Which of those the first tile and the last are.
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
    /// Plans `dst = src`, or `dst = src * scale + bias` given four operands. `addresses` are those
    /// of the first element on each side. The layouts are not empty.
    pub fn new(
        operands: &[Operand],
        addresses: [usize; 2],
        caps: Caps,
        streams: bool,
        effort: Effort,
    ) -> Self {
        let operand = |i: usize| operands.get(i);
        let mut origin = [0; OPERANDS];
        let (dst, src) = (operands[0], operands[1]);
        let mut axes = Axes::new();
        for (axis, (len, _)) in dst.layout.axes().enumerate() {
            let stride = |i| operand(i).map_or(0, |o: &Operand| o.layout.strides()[axis]);
            axes.push(Axis { len, strides: std::array::from_fn(stride) });
        }
        let has_factors = operands.len() > 2;
        let mut formats = [Format { scalar: Scalar::U8, swapped: false }; OPERANDS];
        if has_factors || dst.dtype.scalar() != src.dtype.scalar() {
            for (format, Operand { dtype, .. }) in formats.iter_mut().zip(operands) {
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
        let grid = Vec::new();
        let mut job = Self {
            caps,
            effort,
            axes,
            formats,
            has_factors,
            streams,
            crosses: false,
            fetches: false,
            origin,
            grid,
        };
        job.cut([0, 1].map(|i| addresses[i].wrapping_add_signed(origin[i])));
        job
    }

    pub(super) fn converts(&self) -> bool {
        self.has_factors || self.formats[0] != self.formats[1]
    }

    /// Whether its items shrink. That is done as they are read, so scratch holds more of them, and most
    /// of the traffic is the source's.
    fn narrows(&self) -> bool {
        !self.has_factors && self.formats[0].scalar.size() < self.formats[1].scalar.size()
    }

    /// The axes from the source's innermost outwards; those that it repeats along come last.
    pub(super) fn source_order(&self) -> Dims<usize> {
        let mut order: Dims<usize> = (0..self.axes.len()).collect();
        order.sort_by_key(|&i| self.axes[i].strides[1].unsigned_abs().wrapping_sub(1));
        order
    }

    /// Grows a tile until it has `elements`, always lengthening the side with the shorter runs.
    fn grow(&self, elements: usize) -> Dims<usize> {
        let orders = [(0..self.axes.len()).collect(), self.source_order()];
        let mut lens = Dims::from_elem(1, self.axes.len());
        let mut volume = 1;
        while volume * 3 / 2 < elements {
            // The bytes in a side's runs so far, and the axis that would lengthen them.
            let frontier = |side: usize| {
                // Byte for byte, streaming stores need long runs even more than loads do.
                let mut run = self.formats[side].scalar.size()
                    << usize::from(self.streams && side == 1 && !self.narrows());
                let open = orders[side].iter().find(|&&i: &&usize| {
                    run *= lens[i];
                    lens[i] < self.axes[i].len
                });
                open.map(|&i| (run, side, i))
            };
            let Some((.., i)) = frontier(0).into_iter().chain(frontier(1)).min() else { break };
            // Take a whole axis rather than leave a sliver of it.
            let len = self.axes[i].len;
            let grown = if lens[i] * 3 >= len { len } else { lens[i] * 2 };
            volume = volume / lens[i] * grown;
            lens[i] = grown;
        }
        lens
    }

    /// Chooses the tile's shape, and with it the rest of the strategy.
    fn shape(&mut self) -> Dims<usize> {
        // A scaled copy passes through a float type that may be wider than either end.
        let widest = self.formats.iter().map(|format| format.scalar.size()).max().unwrap_or(1);
        let work = Convert::work_type(self.formats[1].scalar, self.formats[0].scalar).size();
        let widest = match (self.converts(), self.has_factors) {
            (false, _) => 1,
            (true, false) => widest.max(4),
            (true, true) => widest.max(work),
        };
        let (elements, tile) =
            (self.axes.iter().map(|axis| axis.len).product::<usize>(), caches::tile());
        // A small copy that needs no scratch gains nothing from tiles.
        if elements <= 4 * tile && !self.converts() && !self.streams {
            let whole: Dims<_> = self.axes.iter().map(|axis| axis.len).collect();
            if elements <= tile || self.compile(&whole, Seams::default()).is_direct() {
                return whole;
            }
        }
        let lens = self.grow(tile / widest);
        let is_open = |&i: &usize| lens[i] < self.axes[i].len;
        let open = [self.source_order().into_iter().find(is_open), (0..lens.len()).find(is_open)];
        self.crosses = open[0] != open[1];
        let [is_large, far] =
            [0, 1].map(|side| elements * self.formats[side].scalar.size() > caches::far());
        let one_pass = !(self.streams || (self.crosses && far) || self.converts())
            && self.axes.len() <= 3
            && elements > 4 * tile
            && self.compile(&lens, Seams::default()).is_direct();
        self.fetches = !one_pass && far;
        // Each short run of the destination would wait for memory, even where a plain copy would not.
        self.streams |= self.fetches && (self.crosses || is_large);
        match (self.crosses, one_pass) {
            (_, true) => self.grow((elements / 16).clamp(CROSSING_TILE, ONE_PASS_TILE)),
            // Factors take as much scratch again.
            (true, _) if !self.has_factors => {
                self.grow((CROSSING_TILE << usize::from(self.streams && self.narrows())) / widest)
            }
            _ => lens,
        }
    }

    fn cut(&mut self, addresses: [usize; 2]) {
        let lens = self.shape();
        let in_order: Dims<_> = (0..lens.len()).collect();
        let orders = [in_order, self.source_order()];
        // The bytes that a tile has in one piece on a side, and the axis at which that is cut.
        let run = |side: usize| {
            let mut run = self.formats[side].scalar.size();
            for &i in &orders[side] {
                if self.axes[i].strides[side] != run as isize {
                    break;
                }
                run *= lens[i];
                if lens[i] < self.axes[i].len {
                    return (run, Some(i).filter(|_| lens[i] > 1));
                }
            }
            (run, None)
        };
        let runs = [run(0), run(1)];
        // Streaming pays only for runs of whole cache lines.
        self.streams &= self.caps.streams && runs[0].0 >= STREAMED_RUN;
        // Tiles start on a line of the side that would suffer from sharing it.
        let aligns = [self.streams, self.crosses && self.fetches && runs[1].0 >= 2 * LINE];
        for &axis in
            orders[usize::from(self.streams)].iter().filter(|&&i| lens[i] < self.axes[i].len)
        {
            let (len, whole) = (lens[axis], self.axes[axis]);
            let skew =
                (0..2).find(|&side| aligns[side] && runs[side].1 == Some(axis)).and_then(|side| {
                    (0..len.min(LINE))
                        .find(|n| n * whole.strides[side] as usize % LINE == addresses[side] % LINE)
                });
            let is_ragged =
                |outer: &Axis<OPERANDS>| !(outer.strides[0] as usize).is_multiple_of(LINE);
            let margin = LINE.div_ceil(whole.strides[0] as usize);
            let has_seams = self.streams
                && runs[0].1 == Some(axis)
                && runs[0].0 < JOINED_RUN
                && (skew.is_none() || self.axes[axis + 1..].iter().any(is_ragged))
                && margin * MARGINS_PER_TILE <= len
                && len + margin < whole.len;
            let (skew, margin) = if has_seams { (0, margin) } else { (skew.unwrap_or(0), 0) };
            self.grid.push(Cut::new(axis, whole.len, len, skew, margin));
        }
    }

    pub fn tiles(&self) -> usize {
        self.grid.iter().map(|cut| cut.tiles).product()
    }

    /// How many kinds of tile there are. At most two axes are cut into pieces longer than 1, so
    /// at most nine.
    pub fn kinds(&self) -> usize {
        self.grid.iter().map(|cut| cut.kinds.len()).product()
    }

    /// Tile `number`. Different numbers give disjoint tiles.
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

/// The bytes of an item as two more axes, and where the source's first byte is. With `swap`, the
/// source is read in the other byte order.
pub(super) fn byte_axes(size: usize, swap: Option<Scalar>) -> ([Axis; 2], isize) {
    let (part, direction) = swap.map_or((size, 1), |scalar| (scalar.part_size(), -1));
    let bytes = Axis { len: part, strides: [1, direction] };
    let parts = Axis { len: size / part, strides: [part as isize; 2] };
    ([bytes, parts], if direction < 0 { part as isize - 1 } else { 0 })
}
