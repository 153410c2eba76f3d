//! What nearly every scheme of quantised weights comes down to.
//!
//! A matrix holds a *code* of a few bits for each value, packed along its rows. A box of them is a *group*,
//! and has a scale and perhaps a zero point. A value is `(number(code) - zero) * scale`, in `f32`.

use std::ops::Range;

use crate::{
    dtype::{DType, Scalar},
    layout::Layout,
};

/// The codes that always start on a byte, and on a word.
pub(crate) const WHOLE: usize = 32;

/// The sixteen values of a 4-bit float, E2M1.
pub(crate) const FP4: [f32; 16] =
    [0., 0.5, 1., 1.5, 2., 3., 4., 6., -0., -0.5, -1., -1.5, -2., -3., -4., -6.];

/// A part's bytes as matrices: (layers, rows, columns).
#[derive(Clone, Debug)]
pub(crate) struct Matrices {
    pub part: usize,
    pub dtype: DType,
    pub layout: Layout,
}

/// The order of the codes in a little-endian stream of bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Packing {
    InOrder,
    HighNibbleFirst,
    /// AWQ's, whose stream runs down a column. Four bytes have the nibbles of eight rows: the even rows',
    /// and then the odd ones'.
    EvenThenOdd,
}

impl Packing {
    /// The place that code `i` has in the stream.
    #[inline(always)]
    pub const fn place(self, i: usize) -> usize {
        match self {
            Self::InOrder => i,
            Self::HighNibbleFirst => i ^ 1,
            Self::EvenThenOdd => i / 8 * 8 + i % 2 * 4 + i % 8 / 2,
        }
    }
}

/// What a code stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Numbers {
    Unsigned,
    /// A byte of two's complement.
    Signed,
    Float8(Scalar),
    Table([f32; 16]),
}

#[derive(Clone, Debug)]
pub(crate) enum Zero {
    Constant(f32),
    /// One for each scale, less this offset.
    Plain(Matrices, f32),
    /// Plus this offset, and packed into words that run down a column.
    Packed(Matrices, f32),
}

/// What is done to a stored scale.
#[derive(Clone, Debug)]
pub(crate) enum Rescale {
    Nothing,
    /// By one number for each layer.
    Multiply(Matrices),
    Divide(Matrices),
    /// It is a code itself: `table[code] * scales[place / block] + offset`.
    Nested {
        table: Matrices,
        scales: Matrices,
        block: usize,
        offset: f32,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Codes {
    /// Bytes, or words.
    pub packed: Matrices,
    /// 1 to 8.
    pub bits: usize,
    pub packing: Packing,
    pub numbers: Numbers,
    /// A group's rows and columns. Those at the far edges may be smaller.
    pub group: [usize; 2],
    /// Each column's group, if they are not in order.
    pub order: Option<Matrices>,
    pub scales: Matrices,
    pub rescale: Rescale,
    pub zero: Zero,
}

impl Codes {
    /// The box of `packed` that holds a box of codes.
    pub fn stored(&self, [rows, columns]: [Range<usize>; 2]) -> [Range<usize>; 2] {
        if self.packing == Packing::EvenThenOdd {
            return [rows.start / 8 * 4..rows.end.div_ceil(8) * 4, columns];
        }
        let (first, each) = (columns.start / WHOLE * WHOLE, 8 * self.packed.layout.itemsize());
        [rows, first * self.bits / each..(columns.end * self.bits).div_ceil(each)]
    }
}
