//! Plans a copy on a CUDA device as one launch of a kernel from `raw/cuda/kernels.cu`.
//!
//! The structures here are that kernel's arguments, so the two files change together.

mod runs;
mod tiling;

pub(crate) use runs::{Rows, Runs};

use super::{Axes, Axis, Convert, Operand, normalise};
use crate::dtype::{DType, Scalar, float8::Float8};

/// The threads in a block.
pub(crate) const THREADS: u32 = 256;

/// The bytes that a thread loads at once.
pub(crate) const WORD: usize = 16;

/// A source or factors of up to this many bytes go to the device among the arguments.
pub(crate) const INLINE_BYTES: usize = 256;

/// A destination with more axes longer than 1 would have over a terabyte.
const MAX_CUTS: usize = 40;
const MAX_DIGITS: usize = 10;

/// The types that the device can cast between, in the order of its codes. The last stands for every
/// one-byte float.
const TYPES: [Scalar; 14] = {
    use Scalar::*;
    [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, Bf16, F32, F64, F8E4M3]
};

/// One axis of the grid: `count` starts, `step` indices apart but none after `last`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Cut {
    pub count: u64,
    pub step: u64,
    pub last: u64,
    /// In the destination, the source and the factors.
    pub strides: [i64; 3],
}

/// Where each tile, or each single item, starts, and what the items are.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Grid {
    count: u64,
    from: u32,
    to: u32,
    /// The format of each of those, if it is a one-byte float.
    formats: [Float8; 2],
    casts: u32,
    /// The bytes in an item of the destination.
    pub size: u32,
    /// The bytes in the scale, and in the bias that follows it; 0 if there are none.
    pub factor_size: u32,
    rank: u32,
    cuts: [Cut; MAX_CUTS],
}

/// A number that the device divides by with one multiplication. That is exact while the dividend
/// times the divisor is below 2^31.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Divisor {
    pub by: u32,
    inverse: u32,
}

impl From<usize> for Divisor {
    fn from(by: usize) -> Self {
        Self { by: by as u32, inverse: (1 << 31) / by as u32 + 1 }
    }
}

/// One axis of a tile.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Digit {
    /// The stride in the source for a load, and otherwise in the destination.
    pub global: i64,
    pub factor: i64,
    shared: i32,
    /// Added in shared memory after every eight indices.
    skew: i32,
    pub len: Divisor,
}

#[derive(Debug, Default)]
#[repr(C)]
pub(crate) struct Digits {
    count: u32,
    rank: u32,
    digits: [Digit; MAX_DIGITS],
}

/// How a block moves a tile.
#[derive(Debug, Default)]
#[repr(C)]
pub(crate) struct Tiling {
    /// The axes that lead from one run of the source to another.
    pub loads: Digits,
    /// Likewise for the destination, and the axes inside one of its runs.
    pub stores: Digits,
    pub within: Digits,
    /// The most aligned words that a run of the source touches, and likewise the groups of one of
    /// the destination.
    words: Divisor,
    shares: Divisor,
    /// The bytes in a run of the source.
    pub run: u32,
    /// How far into its run the tile's first item is.
    pub first: u32,
    /// The items that a thread stores at once.
    group: u32,
    /// Whether a run of the destination may start or end in the middle of such a group.
    is_ragged: u32,
    /// Whether the factors change along such a run.
    factors_vary: u32,
    per_block: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kernel {
    MoveTiles,
    CastTiles,
    Items,
}

#[derive(Debug)]
pub(crate) struct Launch {
    pub kernel: Kernel,
    pub blocks: u32,
    /// Where the grid starts in each operand, counting from its layout's offset.
    pub origin: [isize; 3],
    pub source_size: usize,
    pub grid: Grid,
    pub tiling: Tiling,
}

impl Grid {
    pub fn cuts(&self) -> &[Cut] {
        &self.cuts[..self.rank as usize]
    }
}

impl Digits {
    pub fn all(&self) -> &[Digit] {
        &self.digits[..self.rank as usize]
    }
}

fn code(dtype: &DType) -> Option<u32> {
    let scalar = dtype.scalar().filter(|_| !dtype.is_swapped())?;
    let scalar = if scalar.is_float8() { Scalar::F8E4M3 } else { scalar };
    TYPES.iter().position(|&known| known == scalar).map(|code| code as u32)
}

/// Whether the device can cast aligned items to and from this type.
pub(crate) fn can_cast(dtype: &DType) -> bool {
    code(dtype).is_some()
}

/// The type in which the device wants the scale and bias of a cast that it can do.
pub(crate) fn factor_type(from: &DType, to: &DType) -> DType {
    let [from, to] = [from, to].map(|dtype| dtype.scalar().expect("the device can cast it"));
    Convert::work_type(from, to).into()
}

/// The largest power of two, up to 16, that divides all of `numbers`.
fn alignment(numbers: impl IntoIterator<Item = isize>) -> usize {
    1 << numbers.into_iter().fold(16, |bits, number| bits | number).trailing_zeros()
}

/// The starts of tiles of `lens`.
fn cuts<'a>(axes: &'a [Axis<3>], lens: &'a [usize]) -> impl Iterator<Item = Cut> + 'a {
    axes.iter().zip(lens).filter(|(axis, len)| **len < axis.len).map(|(axis, &len)| Cut {
        count: axis.len.div_ceil(len) as u64,
        step: len as u64,
        last: (axis.len - len) as u64,
        strides: axis.strides.map(|stride| stride as i64),
    })
}

/// Plans `dst = src`, or `dst = src * scale + bias` given `factors` whose items are pairs of
/// those. `addresses` are those of the first elements. The layouts are not empty.
pub(crate) fn plan(
    [dst, src]: [Operand; 2],
    factors: Option<Operand>,
    addresses: [usize; 2],
) -> Launch {
    let operands = [Some(dst), Some(src), factors];
    let stride = |i: usize, axis| operands[i].map_or(0, |it| it.layout.strides()[axis]);
    let axes = dst.layout.axes().enumerate();
    let axes =
        axes.map(|(axis, (len, _))| Axis { len, strides: [0, 1, 2].map(|i| stride(i, axis)) });
    let casts = factors.is_some() || dst.dtype != src.dtype;
    let bytes = Axis { len: if casts { 1 } else { dst.layout.itemsize() }, strides: [1, 1, 0] };
    let mut origin = [0; 3];
    let mut axes = normalise(axes.chain([bytes]), &mut origin);
    let addresses = [0, 1].map(|i| addresses[i].wrapping_add_signed(origin[i]) as isize);
    let (sizes, [to, from]) = if casts {
        let codes = [dst, src].map(|end| code(end.dtype).expect("the device can cast it"));
        ([dst, src].map(|end| end.layout.itemsize()), codes)
    } else {
        ([widen(&mut axes, addresses); 2], [0; 2])
    };
    let factor_size = factors.map_or(0, |pairs| pairs.layout.itemsize() / 2);
    let widest_group = {
        use Scalar::*;
        let [to, from] = [to, from].map(|code| TYPES[code as usize]);
        let are_floats = matches!(to, F8E4M3 | F16 | Bf16 | F32)
            && matches!(from, U8 | I8 | U16 | I16 | F8E4M3 | F16 | Bf16 | F32);
        match (casts, sizes[0]) {
            (true, _) if are_floats => 4,
            (false, size @ (1 | 2 | 4)) => 16 / size,
            _ => 1,
        }
    };
    // The kernel's table of factors has 32-bit offsets.
    let tiled = tiling::plan(&axes, sizes, addresses, widest_group)
        .filter(|_| factors.is_none_or(|pairs| pairs.layout.span().len() < 1 << 31));
    let kernel = match (&tiled, casts) {
        (None, _) => Kernel::Items,
        (_, true) => Kernel::CastTiles,
        (_, false) => Kernel::MoveTiles,
    };
    let (lens, mut tiling) =
        tiled.unwrap_or_else(|| (axes.iter().map(|_| 1).collect(), Tiling::default()));
    let (size, factor_size) = (sizes[0] as u32, factor_size as u32);
    let formats = [src, dst].map(|end| end.dtype.scalar().and_then(Float8::of).unwrap_or_default());
    let (casts, cuts_so_far) = (casts.into(), [Cut::default(); MAX_CUTS]);
    let mut grid =
        Grid { count: 1, from, to, formats, casts, size, factor_size, rank: 0, cuts: cuts_so_far };
    for cut in cuts(&axes, &lens) {
        grid.cuts[grid.rank as usize] = cut;
        (grid.rank, grid.count) = (grid.rank + 1, grid.count * cut.count);
    }
    // A block builds its tables once, but many blocks are needed to end together.
    tiling.per_block = (grid.count >> 13).clamp(1, 8) as u32;
    let blocks = match kernel {
        Kernel::Items => grid.count.div_ceil(THREADS.into()).min(1 << 16),
        _ => grid.count.div_ceil(tiling.per_block.into()),
    };
    Launch { kernel, blocks: blocks as u32, origin, source_size: sizes[1], grid, tiling }
}

/// Turns axes that count bytes into axes that count the widest aligned words; returns their size.
fn widen(axes: &mut Axes<3>, addresses: [isize; 2]) -> usize {
    let Some((run, rest)) = axes.split_first_mut().filter(|(run, _)| run.strides[..2] == [1, 1])
    else {
        return 1;
    };
    let strides = rest.iter().flat_map(|axis| axis.strides);
    let size = alignment(strides.chain(addresses).chain([run.len as isize]));
    *run = Axis { len: run.len / size, strides: [size as isize, size as isize, 0] };
    axes.retain(|axis| axis.len > 1);
    size
}
