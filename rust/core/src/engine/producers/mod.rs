//! The sources that one strided copy cannot read. [`driver`](super::driver) runs them.
//!
//! A border is the exception: it is a few plain copies, each large enough for threads of its own.

mod blocks;
mod border;
mod codes;
mod colour;
mod encoded;
mod join;
mod pick;
mod resize;
mod wanted;

pub(super) use blocks::Blocks;
pub(crate) use border::pad;
pub(super) use encoded::decode;
pub(crate) use join::{Join, Members};
pub(crate) use pick::Picks;
pub(crate) use resize::Resizing;

use crate::{plan::Axis, raw::kernel::Cursor};

/// Calls `each` with `corners` moved to every index of `axes`.
#[inline]
fn for_each_corner<'a>(
    axes: &[Axis],
    corners: [Cursor<'a>; 2],
    mut each: impl FnMut([Cursor<'a>; 2]),
) {
    for mut number in 0..axes.iter().map(|axis| axis.len).product() {
        let mut ends = corners;
        for Axis { len, strides } in axes {
            (0..2).for_each(|side| ends[side].1 += (number % len) as isize * strides[side]);
            number /= len;
        }
        each(ends);
    }
}
