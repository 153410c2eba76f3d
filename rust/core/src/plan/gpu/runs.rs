//! Plans a copy as calls of the driver's own, each of which moves evenly spaced rows.

use crate::{
    layout::Layout,
    plan::{Axes, Axis, normalise},
};

/// The largest pitch that the driver takes.
const MAX_PITCH: isize = i32::MAX as isize;

/// Bytes. The CPU packs shorter rows sooner than the device can fetch them one by one.
const LEAST_WIDTH: usize = 256;

/// The bytes that repay one more call.
const LEAST_CALL: usize = 256 << 10;

/// `height` rows of `width` bytes. They are `pitches` apart, in the destination and the source.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rows {
    pub width: usize,
    pub height: usize,
    pub pitches: [usize; 2],
}

#[derive(Debug)]
pub(crate) struct Runs {
    pub rows: Rows,
    /// Where the first call starts, counting from each layout's offset, and the loops of calls.
    origin: [isize; 2],
    outer: Axes,
}

impl Runs {
    /// For a destination and a source of one shape and item size.
    pub fn of([dst, src]: [&Layout; 2]) -> Self {
        let axes = dst.axes().zip(src.strides());
        let axes = axes.map(|((len, to), &from)| Axis { len, strides: [to, from] });
        let (bytes, mut origin) = (Axis { len: dst.itemsize(), strides: [1, 1] }, [0; 2]);
        let mut outer = normalise([bytes].into_iter().chain(axes), &mut origin);
        let mut take = |suits: &dyn Fn(isize) -> bool| {
            let found = outer.iter().position(|axis| axis.strides.into_iter().all(suits));
            found.map_or(Axis { len: 1, strides: [0; 2] }, |i| outer.remove(i))
        };
        let width = take(&|stride| stride == 1).len;
        let Axis { len: height, strides } =
            take(&|stride| (width as isize..=MAX_PITCH).contains(&stride));
        Self { rows: Rows { width, height, pitches: strides.map(|s| s as usize) }, origin, outer }
    }

    /// Whether all is one run of bytes.
    pub fn is_one(&self) -> bool {
        self.rows.height == 1 && self.outer.is_empty()
    }

    /// Whether the calls are few enough, and the rows long enough, to keep the bus busy.
    pub fn suit_the_bus(&self) -> bool {
        let Rows { width, height, .. } = self.rows;
        (height == 1 || width >= LEAST_WIDTH)
            && (self.outer.is_empty() || width * height >= LEAST_CALL)
    }

    /// Where each call starts.
    pub fn calls(&self) -> impl Iterator<Item = [isize; 2]> {
        (0..self.outer.iter().map(|axis| axis.len).product()).map(|mut number: usize| {
            self.outer.iter().fold(self.origin, |at, &Axis { len, strides }| {
                let index = (number % len) as isize;
                number /= len;
                [0, 1].map(|side| at[side] + index * strides[side])
            })
        })
    }
}
