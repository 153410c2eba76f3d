//! Copies to, from and on CUDA devices. The caller holds the leases.
//!
//! Only whole runs of bytes cross the bus. So a copy picks one processor to rearrange and cast at, the
//! device if it can, and brings there whatever is elsewhere.

use super::Elements;
use crate::{
    dtype::{DType, Scalar},
    engine,
    error::Result,
    layout::{Dims, Layout, Order},
    memory::{Memory, Site},
    overlap,
    plan::{self, gpu},
    raw::{Region, blocking, cuda},
};

/// A CUDA device's number, or `None` for the host.
type Processor = Option<usize>;

/// Writes `dst` from a source, or a source, a scale and a bias. Some of them are on a device.
pub(super) fn copy(dst: &Elements, sources: &[&Elements]) -> Result<()> {
    blocking::with_stack(|| dst.transfer(sources))
}

/// A copy in C order, on the same device.
pub(super) fn packed(src: &Elements) -> Result<Elements> {
    blocking::with_stack(|| src.packed())
}

impl Elements {
    #[inline]
    fn processor(&self) -> Processor {
        self.memory.cuda_device()
    }

    fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    fn cuda_region(&self) -> Option<&cuda::Region> {
        if let Site::Cuda(region) = self.memory.site() { Some(region) } else { None }
    }

    fn transfer(&self, sources: &[&Self]) -> Result<()> {
        if self.layout.is_empty() {
            return Ok(());
        }
        let spread = |src: &&Self| {
            let src = if self.may_change(src) { src.packed()? } else { (*src).clone() };
            Ok(Self { layout: src.layout.assigned_to(self.shape())?, ..src })
        };
        let sources = sources.iter().map(spread).collect::<Result<Vec<_>>>()?;
        let src = &sources[0];
        // A hole in a record may be another side's field.
        if let Some(record) = self.dtype.as_opaque().filter(|record| record.holes) {
            return record.fields.iter().try_for_each(|field| {
                let part = |of: &Self| -> Result<Self> {
                    let layout =
                        of.layout.part(field.offset, &field.shape, field.dtype.itemsize())?;
                    Ok(Self { layout, dtype: field.dtype.clone(), ..of.clone() })
                };
                part(self)?.transfer(&[&part(src)?])
            });
        }
        let is_plain = sources.len() == 1 && self.dtype == src.dtype;
        let is_alike = self.layout.axes().zip(src.layout.axes()).all(|(a, b)| a.0 == 1 || a == b);
        if is_plain && is_alike && self.is_dense() && self.processor().or(src.processor()).is_some()
        {
            return cuda::transfer(self.end(), src.end(), self.layout.nbytes());
        }
        let casts = |side: &Self| {
            gpu::can_cast(&side.dtype) && (side.processor().is_none() || side.is_aligned())
        };
        let processor = self.processor().or(src.processor().filter(|_| self.is_dense()));
        let processor = processor.filter(|_| is_plain || (casts(self) && casts(src)));
        if processor != self.processor() {
            let staged = self.like(processor)?;
            staged.transfer_here(&sources)?;
            return self.transfer(&[&staged]);
        }
        self.transfer_here(&sources)
    }

    /// Brings sources of the same shape to its processor, and runs the copy there.
    fn transfer_here(&self, sources: &[Self]) -> Result<()> {
        let mut all = vec![self.clone(), sources[0].brought_to(self.processor())?];
        let Some(region) = self.cuda_region() else {
            for factor in &sources[1..] {
                all.push(factor.brought_to(None)?);
            }
            return engine::copy_fields(&Vec::from_iter(all.iter().map(Self::operand)));
        };
        if let [src, scale, bias] = sources {
            let dtype = gpu::factor_type(&src.dtype, &self.dtype);
            all.push(Self::paired([scale, bias], dtype)?.brought_to(self.processor())?);
        }
        let operands =
            all.iter().map(|side| plan::Operand { layout: &side.layout, dtype: &side.dtype });
        let launch = gpu::plan(&Vec::from_iter(operands), [0, 1].map(|i| all[i].address()));
        let cursors = all.iter().filter_map(|side| side.cursor(side.layout.offset()));
        region.device.run(&launch, &Vec::from_iter(cursors))
    }

    /// Each scale beside its bias, as one item, at the scale's processor.
    fn paired(factors: [&Self; 2], dtype: DType) -> Result<Self> {
        let [scale, bias] = factors.map(|side| side.layout.axes());
        let shape =
            scale.zip(bias).map(|((len, a), (_, b))| if a == 0 && b == 0 { 1 } else { len });
        let (shape, size) = (Dims::from_iter(shape), dtype.itemsize());
        let pair = DType::from(if size == 4 { Scalar::C64 } else { Scalar::C128 });
        let pairs = Self::temporary(pair.layout(&shape, None, 0)?, pair, factors[0].processor())?;
        for (i, factor) in factors.into_iter().enumerate() {
            let layout = pairs.layout.part(i * size, &[], size)?;
            Self { layout, dtype: dtype.clone(), ..pairs.clone() }
                .transfer(&[&factor.distinct()?])?;
        }
        Ok(Self { layout: pairs.layout.broadcast_to(factors[0].shape())?, ..pairs })
    }

    /// The same values at `processor`: these, or a copy with no more bytes than it has.
    fn brought_to(&self, processor: Processor) -> Result<Self> {
        if self.processor() == processor {
            return Ok(self.clone());
        }
        let distinct = self.distinct()?;
        let dense = if distinct.is_dense() { distinct } else { distinct.packed()? };
        let there = dense.like(processor)?;
        cuda::transfer(there.end(), dense.end(), dense.layout.nbytes())?;
        Ok(Self { layout: there.layout.broadcast_to(self.shape())?, ..there })
    }

    /// Without the repeats of a broadcast.
    fn distinct(&self) -> Result<Self> {
        let (layout, block) = (&self.layout, self.layout.block_size());
        let mut shape = Dims::from_slice(self.shape());
        let axes = shape.len() - usize::from(block > 1);
        (0..axes).filter(|&axis| layout.strides()[axis] == 0).for_each(|axis| shape[axis] = 1);
        let layout = self.dtype.layout(&shape, Some(layout.strides()), layout.offset())?;
        Ok(Self { layout, ..self.clone() })
    }

    /// A copy in C order, at the same processor.
    fn packed(&self) -> Result<Self> {
        let layout = self.dtype.layout(self.shape(), None, 0)?;
        let copy = Self::temporary(layout, self.dtype.clone(), self.processor())?;
        if !copy.layout.is_empty() {
            copy.transfer_here(std::slice::from_ref(self))?;
        }
        Ok(copy)
    }

    /// Whether the elements are all of their span, once each, in whatever order.
    fn is_dense(&self) -> bool {
        self.layout.span().len() == self.layout.nbytes()
            && (self.layout.is_contiguous(Order::C) || !overlap::may_overlap_itself(&self.layout))
    }

    /// Room at `processor` for these elements, with the same strides if they leave no gaps.
    fn like(&self, processor: Processor) -> Result<Self> {
        let layout = if self.is_dense() {
            self.layout.counted_from(self.layout.span().start)
        } else {
            self.dtype.layout(self.shape(), None, 0)?
        };
        Self::temporary(layout, self.dtype.clone(), processor)
    }

    fn temporary(layout: Layout, dtype: DType, processor: Processor) -> Result<Self> {
        let nbytes = layout.nbytes();
        let memory = match processor {
            Some(processor) => {
                Memory::on_device(cuda::Region::temporary(cuda::Device::get(processor)?, nbytes)?)
            }
            None => Memory::owned(Region::zeroed(nbytes)?),
        };
        Ok(Self::new(memory, dtype, layout))
    }

    fn cursor(&self, at: usize) -> Option<cuda::Cursor<'_>> {
        Some(cuda::Cursor { region: self.cuda_region()?, at, within: self.layout.span() })
    }

    /// Where the span starts.
    fn end(&self) -> cuda::End<'_> {
        let span = self.layout.span();
        match self.cursor(span.start) {
            Some(cursor) => cuda::End::Device(cursor),
            None => cuda::End::Host(self.memory.span().within(span.clone()), span.start),
        }
    }
}
