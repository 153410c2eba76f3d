//! Copies a source into the middle of the output, and fills a border around it.

use smallvec::SmallVec;

use crate::{
    engine::{Operand, Target},
    error::Result,
    layout::{Dims, Layout},
    plan::{
        Chunk,
        border::{self, Border, Stretch},
    },
    raw::blocking,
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
    let write = |stretches: &[Stretch], src: Operand| {
        let layout = &stretched(src.layout, stretches, 1)?;
        target.derived(
            |whole| stretched(whole, stretches, 0),
            |part| part.write_whole(Operand { layout, ..src }),
        )
    };
    if target.factors.is_some() {
        // A scale may differ from place to place, so every corner and side comes from the source.
        return (0..axes.iter().map(|all| all.len()).product()).try_for_each(
            |mut number: usize| {
                let mut stretches = Dims::new();
                for all in &axes {
                    stretches.push(all[number % all.len()]);
                    number /= all.len();
                }
                blocking::check_stop().and_then(|()| write(&stretches, src))
            },
        );
    }
    // Otherwise what has been written grows an axis at a time, from the last, and is the next source.
    let mut done =
        Chunk { starts: widths.iter().map(|pair| pair[0]).collect(), lens: shape.into() };
    target.cut(&done, |middle| middle.write_whole(src))?;
    for axis in (0..shape.len()).rev().filter(|&axis| axes[axis].len() > 1) {
        let layout = &target.dst.layout.cut(&done.starts, &done.lens);
        let mut stretches: Dims<_> = done
            .lens
            .iter()
            .zip(&done.starts)
            .map(|(&len, &start)| Stretch::middle(len, start))
            .collect();
        for &stretch in &axes[axis][1..] {
            stretches[axis] = stretch;
            write(&stretches, Operand { layout, ..target.dst })?;
        }
        (done.starts[axis], done.lens[axis]) = (0, target.dst.layout.shape()[axis]);
    }
    Ok(())
}

/// The elements that a stretch of each axis names, in the output (side 0) or the source.
fn stretched(layout: &Layout, stretches: &[Stretch], side: usize) -> Result<Layout> {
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
