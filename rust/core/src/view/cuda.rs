//! Copies to, from and on CUDA devices. The caller holds the leases.
//!
//! Only whole runs of bytes cross the bus. So a copy picks one site to rearrange and cast at, the
//! device if it can, and brings there whatever is elsewhere.

use super::{View, copy::copy_fields};
use crate::{
    dtype::{DType, Scalar},
    error::{Result, bail},
    layout::{Dims, Layout, Order},
    memory::Memory,
    overlap,
    plan::{self, gpu},
    raw::{Region, cuda},
};

/// A CUDA device, or the host.
type Site = Option<usize>;

impl View {
    /// The address of element `[0, 0, ...]` on its CUDA device, valid while the memory lives.
    ///
    /// The memory is not freed until the device has finished all that was queued by then.
    pub fn cuda_ptr(&self) -> Result<u64> {
        self.check_open()?;
        if self.site().is_none() {
            bail!(Device, "this {} memory is not on a CUDA device", self.memory.kind());
        }
        self.memory.export();
        Ok(self.address() as u64)
    }

    #[inline]
    pub(super) fn site(&self) -> Site {
        self.memory.cuda_device()
    }

    /// Writes the source, or the source, scale and bias, of which this or some are on a device.
    pub(super) fn transfer(&self, sources: &[&Self]) -> Result<()> {
        if self.layout.is_empty() {
            return Ok(());
        }
        let spread = |src: &&Self| {
            let src = if self.may_change(src) { src.packed()? } else { (*src).clone() };
            Ok(Self { layout: src.layout.assigned_to(self.shape())?, ..src })
        };
        let sources = sources.iter().map(spread).collect::<Result<Vec<_>>>()?;
        let src = &sources[0];
        // A hole in a record may be another view's field.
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
        if is_plain && is_alike && self.is_dense() && self.site().or(src.site()).is_some() {
            return cuda::transfer(self.end(), src.end(), self.layout.nbytes());
        }
        let casts = |view: &Self| {
            gpu::can_cast(&view.dtype) && (view.site().is_none() || view.is_aligned())
        };
        let site = self.site().or(src.site().filter(|_| self.is_dense()));
        let site = site.filter(|_| is_plain || (casts(self) && casts(src)));
        if site != self.site() {
            let staged = self.like(site)?;
            staged.transfer_here(&sources)?;
            return self.transfer(&[&staged]);
        }
        self.transfer_here(&sources)
    }

    /// Brings sources of this view's shape to its site, and runs the copy there.
    fn transfer_here(&self, sources: &[Self]) -> Result<()> {
        let mut all = vec![self.clone(), sources[0].brought_to(self.site())?];
        let Some(region) = self.memory.cuda_region() else {
            for factor in &sources[1..] {
                all.push(factor.brought_to(None)?);
            }
            return copy_fields(&Vec::from_iter(all.iter().map(|view| view.operand(&view.layout))));
        };
        if let [src, scale, bias] = sources {
            let dtype = gpu::factor_type(&src.dtype, &self.dtype);
            all.push(Self::paired([scale, bias], dtype)?.brought_to(self.site())?);
        }
        let operands =
            all.iter().map(|view| plan::Operand { layout: &view.layout, dtype: &view.dtype });
        let launch = gpu::plan(&Vec::from_iter(operands), [0, 1].map(|i| all[i].address()));
        let cursors = all.iter().filter_map(|view| view.cursor(view.layout.offset()));
        region.device.run(&launch, &Vec::from_iter(cursors))
    }

    /// Each scale beside its bias, as one item, at the scale's site.
    fn paired(factors: [&Self; 2], dtype: DType) -> Result<Self> {
        let [scale, bias] = factors.map(|view| view.layout.axes());
        let shape =
            scale.zip(bias).map(|((len, a), (_, b))| if a == 0 && b == 0 { 1 } else { len });
        let (shape, size) = (Dims::from_iter(shape), dtype.itemsize());
        let pair = DType::from(if size == 4 { Scalar::C64 } else { Scalar::C128 });
        let pairs = Self::temporary(pair.layout(&shape, None, 0)?, pair, factors[0].site())?;
        for (i, factor) in factors.into_iter().enumerate() {
            let layout = pairs.layout.part(i * size, &[], size)?;
            Self { layout, dtype: dtype.clone(), ..pairs.clone() }
                .transfer(&[&factor.distinct()?])?;
        }
        Ok(Self { layout: pairs.layout.broadcast_to(factors[0].shape())?, ..pairs })
    }

    /// The same values at `site`: this view, or a copy with no more bytes than it has.
    fn brought_to(&self, site: Site) -> Result<Self> {
        if self.site() == site {
            return Ok(self.clone());
        }
        let distinct = self.distinct()?;
        let dense = if distinct.is_dense() { distinct } else { distinct.packed()? };
        let there = dense.like(site)?;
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

    /// A copy in C order, at the same site.
    pub(super) fn packed(&self) -> Result<Self> {
        let layout = self.dtype.layout(self.shape(), None, 0)?;
        let copy = Self::temporary(layout, self.dtype.clone(), self.site())?;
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

    /// Room at `site` for these elements, with the same strides if they leave no gaps.
    fn like(&self, site: Site) -> Result<Self> {
        let layout = if self.is_dense() {
            self.layout.counted_from(self.layout.span().start)
        } else {
            self.dtype.layout(self.shape(), None, 0)?
        };
        Self::temporary(layout, self.dtype.clone(), site)
    }

    fn temporary(layout: Layout, dtype: DType, site: Site) -> Result<Self> {
        let nbytes = layout.nbytes();
        let memory = match site {
            Some(site) => {
                Memory::on_device(cuda::Region::temporary(cuda::Device::get(site)?, nbytes)?, false)
            }
            None => Memory::owned(Region::zeroed(nbytes)?),
        };
        Ok(Self { memory, dtype, layout, writable: true, scope: None })
    }

    fn cursor(&self, at: usize) -> Option<cuda::Cursor<'_>> {
        Some(cuda::Cursor { region: self.memory.cuda_region()?, at, within: self.layout.span() })
    }

    /// Where the span starts.
    fn end(&self) -> cuda::End<'_> {
        let span = self.layout.span();
        match self.cursor(span.start) {
            Some(cursor) => cuda::End::Device(cursor),
            None => cuda::End::Host(self.memory.region().span().within(span.clone()), span.start),
        }
    }
}
