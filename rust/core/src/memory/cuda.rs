//! Memory on CUDA devices, and host memory that is pinned for them.

use std::sync::Arc;

use super::{Inner, Memory, MemoryKind};
use crate::{
    error::Result,
    lease::Place,
    raw::{Region, blocking, cuda},
};

impl Inner {
    #[inline]
    pub(super) fn wait_for_device(&self) -> Result<()> {
        self.cuda.as_ref().map_or(Ok(()), |region| blocking::detached(|| region.device.wait()))
    }
}

impl Memory {
    /// `nbytes` zeroed bytes on a CUDA device: that one, or else this thread's current one.
    pub fn cuda(device: Option<usize>, nbytes: usize) -> Result<Self> {
        Self::allocate_cuda(device, nbytes, cuda::Region::zeroed)
    }

    pub(crate) fn allocate_cuda(
        device: Option<usize>,
        nbytes: usize,
        allocate: fn(&'static cuda::Device, usize) -> Result<cuda::Region>,
    ) -> Result<Self> {
        let device = || device.map_or_else(cuda::Device::current, cuda::Device::get);
        blocking::detached(|| allocate(device()?, nbytes))
            .map(|region| Self::on_device(region, false))
    }

    /// `nbytes` zeroed bytes of host memory, which CUDA devices copy faster than any other.
    pub fn pinned(nbytes: usize) -> Result<Self> {
        let region = blocking::detached(|| cuda::pinned(nbytes))?;
        Ok(Self(Arc::new(Inner::new(region, MemoryKind::Pinned, None))))
    }

    /// `exported` says whether other code has the address already.
    pub(crate) fn on_device(region: cuda::Region, exported: bool) -> Self {
        let mut inner = Inner::new(Region::from_vec(Vec::<u8>::new()), MemoryKind::Cuda, None);
        // The host and the devices share one space of addresses.
        inner.home.place = Place::at_address(region.addresses().start);
        (inner.len, inner.writable) = (region.addresses().len(), region.is_writable());
        (inner.cuda, inner.exported) = (Some(Box::new(region)), exported.into());
        Self(Arc::new(inner))
    }

    /// The number of the CUDA device that has the bytes, if one does.
    #[inline]
    pub fn cuda_device(&self) -> Option<usize> {
        self.cuda_region().map(|region| region.device.ordinal())
    }

    /// Waits until the device that has the bytes, if one does, has finished all its work.
    pub(crate) fn wait_for_device(&self) -> Result<()> {
        self.0.wait_for_device()
    }

    #[inline]
    pub(crate) fn cuda_region(&self) -> Option<&cuda::Region> {
        self.0.cuda.as_deref()
    }
}
