//! Casts blocks to floats. Rows go straight to the output if they are rows there too, and of a type
//! that the kernel writes. Otherwise a chunk is staged as `f32`, and then rearranged, cast and scaled.

use super::{Load, Stage, Target};
use crate::{
    dtype::{DType, Scalar},
    engine::{Operand, Remember},
    error::Result,
    layout::Dims,
    plan::{
        Axis, Grid, Side,
        tuning::{NEAR_CHUNK, STREAMED_RUN},
    },
    raw::kernel::{Decode, Isa, Runner},
};

/// As [`engine::copy`](crate::engine::copy), for a source of blocks.
pub(in crate::engine) fn decode(operands: &[Operand], isa: Isa, remember: Remember) -> Result<()> {
    let (dst, src) = (operands[0], operands[1]);
    let target = Target { dst, factors: operands[2..].try_into().ok() };
    let (layout, last) = (dst.layout, dst.layout.ndim() - 1);
    let load = match remember {
        Remember::Piece(caching) => Load { caching, ..Load::SMALL },
        // Decoding costs about as much as reading the floats would.
        _ => Load::new(layout.nbytes().saturating_add(layout.size().saturating_mul(4)), 0)?,
    };
    let is_direct = target.factors.is_none()
        && matches!(dst.dtype.scalar(), Some(Scalar::F32 | Scalar::F16 | Scalar::Bf16))
        && !dst.dtype.is_swapped()
        && layout.strides()[last] == layout.itemsize() as isize;

    let written = Side::new(layout.itemsize(), layout.shape(), layout.strides());
    let mut read = Side::new(1, layout.shape(), src.layout.strides());
    read.order.retain(|&mut axis| axis != last);
    read.order.insert(0, last);
    let room = if is_direct { load.direct_chunk() } else { 2 * NEAR_CHUNK };
    let (grid, floats) =
        (Grid::new([&written, &read], src.layout.block_size(), room / 4), DType::of::<f32>());
    let fill = |load: Load| {
        load.share(&grid, |chunks| {
            let runner = &mut Runner::new(isa);
            let stage =
                (!is_direct).then(|| Stage::new(&floats, &grid.lens, &read.order)).transpose()?;
            for chunk in chunks {
                let src = Operand { layout: &src.layout.cut(&chunk.starts, &chunk.lens), ..src };
                target.cut(&chunk, |target| match &stage {
                    Some(stage) => stage.with(&chunk.lens, |staged| {
                        rows(staged, src, false, runner);
                        target.write(staged, load.pieces())
                    }),
                    None => {
                        rows(target.dst, src, load.streams(), runner);
                        Ok(())
                    }
                })?;
            }
            Ok(())
        })
    };
    if let Remember::Piece(_) = remember { fill(load) } else { load.timed([dst, src], fill) }
}

/// The values along `dst`'s last axis follow each other.
fn rows(dst: Operand, src: Operand, streams: bool, runner: &mut Runner) {
    let from = src.dtype.as_block().expect("the source is of blocks");
    let to = dst.dtype.scalar().expect("blocks are cast to floats");
    let axes = src.layout.axes().zip(dst.layout.strides());
    let mut outer: Dims<_> =
        axes.map(|((len, src), &dst)| Axis { len, strides: [dst, src] }).collect();
    let Axis { mut len, strides: [_, mut stride] } = outer.pop().expect("blocks lie along an axis");
    outer.retain(|axis| axis.len > 1);
    // Rows that follow each other are one.
    let bytes = |len: usize| len * from.elements * to.size();
    while let Some(&Axis { len: more, strides }) = outer.last()
        && strides[0] == bytes(len) as isize
        && (len == 1 || Some(strides[1]) == stride.checked_mul(len as isize))
    {
        stride = if len == 1 { strides[1] } else { stride };
        len *= more;
        outer.pop();
    }
    let rows = outer.pop().unwrap_or(Axis { len: 1, strides: [0; 2] });
    let streams = streams && runner.caps().streams && bytes(len) >= 4 * STREAMED_RUN;
    let decode = Decode { from, to, blocks: (len, stride), rows, streams };
    super::for_each_corner(&outer, [dst.cursor(), src.cursor()], |ends| {
        runner.decode(decode, ends)
    });
}
