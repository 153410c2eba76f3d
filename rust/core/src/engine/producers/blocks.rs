//! Casts blocks to floats. Rows go straight to the output if they are rows there too, and of a type
//! that the kernel writes. Otherwise a chunk goes by way of scratch, as `f32`.

use crate::{
    dtype::{DType, Scalar},
    engine::{
        Operand, Operation, Target,
        driver::{Chunks, Needs, Path, Producer, Task},
    },
    error::Result,
    layout::Dims,
    plan::{
        Axis, Side,
        tuning::{DIRECT_CHUNK, NEAR_CHUNK, NON_TEMPORAL_RUN},
    },
    raw::kernel::{Decode, Runner},
};

/// A source of a quantised type, and the type that it is decoded to in scratch.
pub(in crate::engine) struct Blocks<'a>(Operand<'a>, DType);

impl<'a> Blocks<'a> {
    /// The operation's source, if it is of blocks that are not just moved.
    #[inline(always)]
    pub fn of(Operation { dst, src, factors }: &Operation<'a>) -> Option<Self> {
        let decodes = src.layout.block_size() > 1 && (factors.is_some() || dst.dtype != src.dtype);
        decodes.then(|| Self(*src, DType::of::<f32>()))
    }
}

impl Producer for Blocks<'_> {
    fn can_write(&self, &Target { dst, factors }: &Target) -> bool {
        factors.is_none()
            && matches!(dst.dtype.scalar(), Some(Scalar::F32 | Scalar::F16 | Scalar::Bf16))
            && !dst.dtype.is_swapped()
            && dst.layout.strides().last() == Some(&(dst.layout.itemsize() as isize))
    }

    fn needs<'a>(&'a self, target: &Target<'a>) -> Needs<'a> {
        let Self(sample, floats) = self;
        let (block, last) = (sample.layout.block_size(), sample.layout.ndim() - 1);
        let mut source = Side { itemsize: 1, ..Side::of(sample.layout) };
        source.order.sort_by_key(|&axis| axis != last);
        let (room, path) = match self.can_write(target) {
            true => (DIRECT_CHUNK, Path::Direct),
            false => (2 * NEAR_CHUNK, Path::Scratch(floats, source.order.clone())),
        };
        // Decoding costs about as much as reading the floats would.
        let read = sample.layout.size().saturating_mul(4);
        let chunks = Chunks::Grown { source, block, widest: 4 * block, room };
        Needs { sample: *sample, chunks, read, pieces: 0, path }
    }

    fn write(&self, task: &mut Task, target: Target) -> Result<()> {
        let src =
            Operand { layout: &self.0.layout.cut(&task.chunk.starts, &task.chunk.lens), ..self.0 };
        rows(target.dst, src, task.is_non_temporal(), task.runner);
        Ok(())
    }
}

/// The values along `dst`'s last axis follow each other.
fn rows(dst: Operand, src: Operand, non_temporal: bool, runner: &mut Runner) {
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
    let non_temporal = non_temporal && bytes(len) >= 4 * NON_TEMPORAL_RUN;
    let decode = Decode { from, to, blocks: (len, stride), rows, non_temporal };
    super::for_each_corner(&outer, [dst.cursor(), src.cursor()], |ends| {
        runner.decode(decode, ends)
    });
}
