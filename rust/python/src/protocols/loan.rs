//! Elements that another library has described, before they become a view.

use std::{ops::Range, sync::Arc};

use pyo3::prelude::*;
use strideview::{DType, Layout, Memory, View};

use crate::{
    base::{
        args::{self, Any},
        error::{Result, bail},
        glue::Imported,
    },
    capi::objects::intern,
    classes::{
        dtype,
        memory::{Lender, Lent, PyMemory},
    },
};

#[derive(Clone, Copy)]
enum Site {
    Host,
    /// With the device's number, if the producer gave it.
    Cuda(Option<usize>),
}

pub(crate) struct Loan<'py> {
    /// The lowest byte. The layout's span, which starts at 0, is valid while `lender` lives.
    start: *mut u8,
    len: usize,
    dtype: DType,
    layout: Layout,
    writable: bool,
    site: Site,
    lender: Any<'py>,
}

impl<'py> Loan<'py> {
    /// `first` points at element `[0, 0, ...]`. No `strides` means C order.
    ///
    /// # Safety
    ///
    /// While `lender` lives, the elements and the bytes between them are valid host memory, for
    /// writes too if `writable`.
    #[inline(always)]
    pub(super) unsafe fn new(
        first: *mut u8,
        dtype: DType,
        (shape, strides): (&[usize], Option<&[isize]>),
        writable: bool,
        lender: Any<'py>,
    ) -> Result<Self> {
        let layout = match strides {
            Some(strides) if dtype.block_size() == 1 => {
                Layout::from_strides(shape, dtype.itemsize(), strides)?
            }
            _ => dtype.layout(shape, strides, 0)?,
        };
        let len = layout.span().end;
        let start = first.addr().checked_sub(layout.offset()).filter(|&start| start > 0);
        let end = start.and_then(|start| start.checked_add(len));
        if len > 0 && end.is_none_or(|end| end > isize::MAX as usize) {
            bail!(Layout, "{layout} at address {first:p} leaves the address space");
        }
        Ok(Self {
            start: first.wrapping_sub(layout.offset()),
            len,
            dtype,
            layout,
            writable,
            site: Site::Host,
            lender,
        })
    }

    /// # Safety
    ///
    /// As for [`new`](Self::new), but the memory is a CUDA device's.
    pub(super) unsafe fn on_device(
        device: Option<usize>,
        first: *mut u8,
        dtype: DType,
        geometry: (&[usize], Option<&[isize]>),
        writable: bool,
        lender: Any<'py>,
    ) -> Result<Self> {
        // SAFETY: `new` touches no bytes, and the flag keeps them from being taken for the host's.
        let loan = unsafe { Self::new(first, dtype, geometry, writable, lender)? };
        Ok(Self { site: Site::Cuda(device), ..loan })
    }

    /// The elements that a `_cuda.Interface` describes.
    pub fn of_interface(interface: &Any<'py>) -> Result<Self> {
        let (address, readonly, dtype, shape, strides, lender): (
            Any,
            bool,
            Any,
            Any,
            Option<Any>,
            Any,
        ) = interface.extract()?;
        let (shape, strides) = (args::shape(&shape)?, args::strides(strides.as_ref())?);
        let first = std::ptr::without_provenance_mut(args::unsigned(&address, "address")?);
        let geometry = (&*shape, strides.as_deref());
        // SAFETY: the protocol has the producer keep what it describes valid while it lives.
        unsafe { Self::on_device(None, first, dtype::parse(&dtype)?, geometry, !readonly, lender) }
    }

    /// Hands the lender to a `_torch.Export`, which checks the addresses and then stands for it.
    pub fn guarded_by(self, guard: Any<'py>) -> Result<Self> {
        let Range { start, end } = self.addresses();
        let accept = guard.getattr(intern!(guard.py(), "accept")?)?;
        let writable = Imported(&accept).call1((self.lender, start, end))?.is_truthy()?;
        let real = Some(guard.getattr(intern!(guard.py(), "dtype")?)?).filter(|it| !it.is_none());
        let dtype = real.map_or(Ok(self.dtype), |real| dtype::parse(&real))?;
        assert_eq!(dtype.itemsize(), self.layout.itemsize());
        Ok(Self { writable: self.writable && writable, dtype, lender: guard, ..self })
    }

    /// Refuses an offset from a null pointer, which is what a tensor with no storage exports.
    pub fn checked(self) -> Result<Self> {
        /// Linux maps nothing below this unless it is told to.
        const LOWEST: usize = 1 << 16;
        if matches!(self.site, Site::Host) && self.len > 0 && self.start.addr() < LOWEST {
            bail!(Layout, "{} at address {:p} has no memory under it", self.layout, self.start);
        }
        Ok(self)
    }

    pub fn addresses(&self) -> Range<usize> {
        self.start.addr()..self.start.addr() + self.len
    }

    /// Where the elements start in `memory`, if they all lie in it.
    pub fn start_in(&self, memory: &Memory) -> Option<usize> {
        let (own, theirs) = (self.addresses(), memory.addresses());
        own.start.checked_sub(theirs.start).filter(|_| own.end <= theirs.end)
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Holds the lender of `memory` instead, if the elements lie in that.
    pub fn lend_from(&mut self, memory: &PyMemory) {
        if let Some(lender) = memory.lent()
            && self.start_in(&memory.inner).is_some()
        {
            self.lender = lender.bind(self.lender.py()).clone();
        }
    }

    /// A view of a memory that already has these bytes, from `start`.
    pub fn within(self, memory: Memory, start: usize) -> Result<View> {
        let view = View::new(memory, self.dtype, self.layout.shifted(start)?)?;
        Ok(if self.writable { view } else { view.as_readonly() })
    }

    /// A view of a new memory that is exactly the span.
    #[inline(always)]
    pub fn into_view(self) -> Result<(View, Lender)> {
        let (lender, len) = (Arc::new(Lent(Some(self.lender.unbind()))), self.len);
        // SAFETY: the promise made when it was described. The binding forms no references to a
        // view's bytes.
        let memory = unsafe {
            if let Site::Cuda(device) = self.site {
                Memory::from_cuda_parts(
                    device,
                    self.start.addr() as u64,
                    len,
                    self.writable,
                    lender.clone(),
                )?
            } else {
                Memory::from_raw_parts(self.start, len, self.writable, lender.clone())
            }
        };
        Ok((View::new(memory, self.dtype, self.layout)?, lender))
    }
}
