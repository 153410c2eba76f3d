//! The shapes and layouts of what a copy keeps on its way, and the memory for it.

use crate::{
    dtype::DType,
    error::Result,
    layout::{Dims, Layout},
    memory::{Memory, Site},
    plan::Side,
    raw::{Region, cuda},
    transfer::Elements,
};

/// A CUDA device's number, or `None` for the host.
pub(super) type Processor = Option<usize>;

impl Elements {
    #[inline]
    pub(super) fn processor(&self) -> Processor {
        self.memory.cuda_device()
    }

    pub(super) fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    pub(super) fn cuda_region(&self) -> Option<&cuda::Region> {
        if let Site::Cuda(region) = self.memory.site() { Some(region) } else { None }
    }

    /// Where element `[0, 0, ...]` is.
    pub(super) fn end(&self) -> cuda::End<'_> {
        let (within, at) = (self.layout.span(), self.layout.offset());
        match self.cuda_region() {
            Some(region) => cuda::End::Device { region, within, at },
            None => cuda::End::Host { span: self.memory.span().within(within), at },
        }
    }

    /// Without the repeats of a broadcast.
    pub(super) fn distinct(&self) -> Result<Self> {
        let (layout, block) = (&self.layout, self.layout.block_size());
        let mut shape = Dims::from_slice(self.shape());
        let axes = shape.len() - usize::from(block > 1);
        (0..axes).filter(|&axis| layout.strides()[axis] == 0).for_each(|axis| shape[axis] = 1);
        Ok(self.with(self.dtype.layout(&shape, Some(layout.strides()), layout.offset())?))
    }

    /// The layout with its gaps closed. The axes keep their order and their direction, so that a
    /// copy between the two moves whole runs.
    pub(super) fn closed_up(&self) -> Result<Layout> {
        let layout = &self.layout;
        let (mut strides, mut bytes) = (Dims::from_slice(layout.strides()), layout.itemsize());
        for axis in Side::of(layout).order {
            strides[axis] = if strides[axis] < 0 { -(bytes as isize) } else { bytes as isize };
            bytes *= layout.count(axis).max(1);
        }
        Layout::from_block_strides(self.shape(), (layout.itemsize(), layout.block_size()), &strides)
    }

    /// The largest shape that is one run of that layout, with about `bytes` in it at most. The
    /// repeats of a broadcast take no room.
    pub(super) fn piece(&self, bytes: usize) -> Dims<usize> {
        let (layout, mut shape) = (&self.layout, Dims::from_slice(self.shape()));
        let mut room = bytes / layout.itemsize().max(1);
        for axis in Side::of(layout).order.into_iter().filter(|&i| layout.strides()[i] != 0) {
            let (count, taken) = (layout.count(axis), room.clamp(1, layout.count(axis)));
            (shape[axis], room) = (shape[axis] / count * taken, room / count);
        }
        shape
    }

    /// Room at `processor` for these elements, closed up.
    pub(super) fn like(&self, processor: Processor) -> Result<Self> {
        Self::temporary(self.closed_up()?, self.dtype.clone(), processor)
    }

    pub(super) fn temporary(layout: Layout, dtype: DType, processor: Processor) -> Result<Self> {
        let nbytes = layout.nbytes();
        let memory = match processor {
            Some(processor) => {
                Memory::on_device(cuda::Region::temporary(cuda::Device::get(processor)?, nbytes)?)
            }
            None if dtype.has_holes() => Memory::owned(Region::zeroed(nbytes)?),
            None => Memory::owned(Region::unwritten(nbytes)?),
        };
        Ok(Self::new(memory, dtype, layout))
    }
}
