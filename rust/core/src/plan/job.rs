//! One whole copy: its normalised axes, its strategy and its grid of tiles.

use super::{Axes, Axis, Caps, LINE, normalise};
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

/// The items of an operand as the planner sees them. A copy that converts nothing moves `U8`s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Item {
    pub scalar: Scalar,
    pub swapped: bool,
}

#[derive(Debug)]
pub(crate) struct Job {
    pub(super) caps: Caps,
    pub(super) axes: Axes<OPERANDS>,
    pub(super) items: [Item; OPERANDS],
    pub(super) has_factors: bool,
    /// Whether the output is too large for the cache, so that it should go past it.
    pub(super) streams: bool,
    /// Whether the two sides run along different axes for long enough that tiles cut both.
    pub(super) crosses: bool,
    origin: [isize; OPERANDS],
    /// The cut axes, in the order in which tiles are visited.
    grid: Dims<Cut>,
}

/// How one axis is divided among tiles.
#[derive(Clone, Copy, Debug)]
struct Cut {
    axis: usize,
    /// The length of a whole tile.
    len: usize,
    /// How much shorter the first tile is, so that the others start on a cache line.
    skew: usize,
    tiles: usize,
}

/// One box of the job.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tile {
    /// Its length on each axis.
    pub lens: smallvec::SmallVec<[usize; 8]>,
    /// Where it starts in each operand.
    pub origin: [isize; OPERANDS],
}

pub(crate) fn tune(name: &str, default: usize) -> usize {
    static VARS: std::sync::LazyLock<Vec<(String, usize)>> = std::sync::LazyLock::new(|| {
        std::env::vars()
            .filter_map(|(k, v)| Some((k.strip_prefix("T_")?.to_owned(), v.parse().ok()?)))
            .collect()
    });
    VARS.iter().find(|v| v.0 == name).map_or(default, |v| v.1)
}

impl Job {
    /// Plans `dst = src`, or `dst = src * scale + bias` given four operands. `address` is that of
    /// the destination's byte 0. The layouts are not empty.
    pub fn new(operands: &[Operand], address: usize, caps: Caps, streams: bool) -> Self {
        let operand = |i: usize| operands.get(i);
        let mut origin = std::array::from_fn(|i| operand(i).map_or(0, |o| o.layout.offset() as _));
        let (dst, src) = (operands[0], operands[1]);
        let mut axes = Axes::new();
        for (axis, (len, _)) in dst.layout.axes().enumerate() {
            let stride = |i| operand(i).map_or(0, |o: &Operand| o.layout.strides()[axis]);
            axes.push(Axis { len, strides: std::array::from_fn(stride) });
        }
        let has_factors = operands.len() > 2;
        let mut items = [Item { scalar: Scalar::U8, swapped: false }; OPERANDS];
        if has_factors || dst.dtype.scalar() != src.dtype.scalar() {
            for (item, Operand { dtype, .. }) in items.iter_mut().zip(operands) {
                let scalar = dtype.scalar().expect("only scalars convert");
                *item = Item { scalar, swapped: dtype.is_swapped() };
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
        let grid = Dims::new();
        let mut job =
            Self { caps, axes, items, has_factors, streams, crosses: false, origin, grid };
        job.cut(address.wrapping_add_signed(origin[0]));
        job
    }

    pub(super) fn converts(&self) -> bool {
        self.has_factors || self.items[0] != self.items[1]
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
            let frontier = |side: usize| {
                let mut run = self.items[side].scalar.size()
                    * if side == 0 { tune("DW", 2) } else { tune("SW", 2) };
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

    fn cut(&mut self, address: usize) {
        // A scaled copy passes through a float type that may be wider than either end.
        let widest = self.items.iter().map(|item| item.scalar.size()).max().unwrap_or(1);
        let widest = if self.converts() { widest.max(4) } else { 1 };
        let mut lens = self.grow(tune("SMALL", 16 << 10) / widest);
        let is_cut = |lens: &[usize], i: usize| 1 < lens[i] && lens[i] < self.axes[i].len;
        let first_open =
            |order: &[usize]| order.iter().copied().find(|&i| lens[i] < self.axes[i].len);
        let (order, in_order) = (self.source_order(), (0..lens.len()).collect::<Dims<_>>());
        self.crosses = first_open(&order) != first_open(&in_order);
        if self.crosses {
            let bytes = if self.streams { tune("BIG", 128 << 10) } else { tune("MID", 64 << 10) };
            lens = self.grow(bytes.min(if self.converts() { 64 << 10 } else { bytes }) / widest);
        }
        // Streaming pays only for runs of whole cache lines.
        let size = self.items[0].scalar.size();
        let (mut run, mut run_axis) = (size, None);
        for (i, axis) in self.axes.iter().enumerate() {
            if axis.strides[0] != run as isize {
                break;
            }
            run_axis = is_cut(&lens, i).then_some((i, run));
            run *= lens[i];
            if lens[i] < axis.len {
                break;
            }
        }
        self.streams &= self.caps.streams && run >= 4 * LINE;
        let visit = if self.streams && tune("SRCORD", 1) == 1 { order } else { in_order };
        for axis in visit.into_iter().filter(|&i| lens[i] < self.axes[i].len) {
            let len = lens[axis];
            let skew = match run_axis {
                Some((i, stride)) if i == axis && self.streams => {
                    (0..len.min(LINE)).find(|n| n * stride % LINE == address % LINE).unwrap_or(0)
                }
                _ => 0,
            };
            self.grid.push(Cut {
                axis,
                len,
                skew,
                tiles: (self.axes[axis].len + skew).div_ceil(len),
            });
        }
    }

    pub fn tiles(&self) -> usize {
        self.grid.iter().map(|cut| cut.tiles).product()
    }

    /// Tile `number`. Different numbers give disjoint tiles.
    pub fn tile(&self, mut number: usize) -> Tile {
        let lens = self.axes.iter().map(|axis| axis.len).collect();
        let mut tile = Tile { lens, origin: self.origin };
        for cut in &self.grid {
            let (axis, edge) = (&self.axes[cut.axis], number % cut.tiles * cut.len);
            let start = edge.saturating_sub(cut.skew);
            tile.lens[cut.axis] = (edge + cut.len - cut.skew).min(axis.len) - start;
            for (origin, stride) in tile.origin.iter_mut().zip(axis.strides) {
                *origin += start as isize * stride;
            }
            number /= cut.tiles;
        }
        tile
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
