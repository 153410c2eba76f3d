//! Copies a source into the middle of the output, and fills a border around it.
//!
//! Every part of the border is read from the source, and not from the output, since a scale may
//! differ from place to place.

use smallvec::SmallVec;

use super::Target;
use crate::{
    engine::Operand,
    error::Result,
    layout::{Dims, Layout},
    plan::{
        Chunk,
        border::{self, Border, Stretch},
    },
};

/// `widths` are each axis's padding before and after. `item` is a constant border's value.
pub(crate) fn pad(
    target: Target,
    src: Operand,
    widths: &[[usize; 2]],
    border: Border,
    item: Operand,
) -> Result<()> {
    let shape = src.layout.shape();
    if target.dst.layout.is_empty() {
        return Ok(());
    }
    if border == Border::Constant {
        // The box shrinks to the middle an axis at a time, and what it sheds is filled.
        let mut middle = Chunk::whole(target.dst.layout.shape());
        for (axis, &[before, after]) in widths.iter().enumerate() {
            for (start, len) in [(0, before), (before + shape[axis], after)] {
                (middle.starts[axis], middle.lens[axis]) = (start, len);
                if len > 0 {
                    target.cut(&middle, |side| side.fill_whole(item))?;
                }
            }
            (middle.starts[axis], middle.lens[axis]) = (before, shape[axis]);
        }
        return target.cut(&middle, |middle| middle.write_whole(src));
    }
    let axes =
        shape.iter().zip(widths).map(|(&len, &widths)| border::stretches(border, len, widths));
    let axes: SmallVec<[_; 4]> = axes.collect();
    for mut number in 0..axes.iter().map(|all| all.len()).product() {
        let mut stretches = Dims::new();
        for all in &axes {
            stretches.push(&all[number % all.len()]);
            number /= all.len();
        }
        let layout = &stretched(src.layout, &stretches, 1)?;
        let write = |part: Target| part.write_whole(Operand { layout, ..src });
        target.derived(|whole| stretched(whole, &stretches, 0), write)?;
    }
    Ok(())
}

/// The elements that a stretch of each axis names, in the output (side 0) or the source.
fn stretched(layout: &Layout, stretches: &[&Stretch], side: usize) -> Result<Layout> {
    let (mut shape, mut strides, mut offset) = (Dims::new(), Dims::new(), layout.offset());
    for (stretch, &stride) in stretches.iter().zip(layout.strides()) {
        offset = offset.wrapping_add_signed(stretch.first[side] as isize * stride);
        let period = if side == 0 { stretch.period } else { 0 };
        for (len, step) in [(stretch.times, period), (stretch.len, stretch.step[side])] {
            if len > 1 {
                shape.push(len);
                strides.push(step * stride);
            }
        }
    }
    Layout::new(&shape, layout.itemsize(), &strides, offset)
}
