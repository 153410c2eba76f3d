//! Memory on CUDA devices, and host memory that is pinned for them.

use super::{Inner, Memory, Site, Storage, exported};
use crate::{
    error::Result,
    raw::{blocking, cuda},
};

impl Site<'_> {
    #[inline]
    pub(super) fn synchronize(self) -> Result<()> {
        if let Self::Cuda(region) = self {
            blocking::detached(|| region.device.wait())
        } else {
            Ok(())
        }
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
        blocking::detached(|| allocate(device()?, nbytes)).map(Self::on_device)
    }

    /// `nbytes` zeroed bytes of host memory, which CUDA devices copy faster than any other.
    pub fn pinned(nbytes: usize) -> Result<Self> {
        Ok(Inner::new(Storage::Pinned(blocking::detached(|| cuda::pinned(nbytes))?)).into())
    }

    pub(crate) fn on_device(region: cuda::Region) -> Self {
        Inner::new(Storage::Cuda(region.into())).into()
    }

    /// The same, for a region whose address other code has already.
    pub(crate) fn lent_on_device(region: cuda::Region) -> Self {
        let mut inner = Inner::new(Storage::Cuda(region.into()));
        inner.export = exported::State::foreign();
        inner.into()
    }

    /// The number of the CUDA device that has the bytes, if one does.
    #[inline]
    pub fn cuda_device(&self) -> Option<usize> {
        if let Site::Cuda(region) = self.site() { Some(region.device.ordinal()) } else { None }
    }

    /// Waits until the CUDA device that has the bytes, if one does, has finished all its work.
    pub fn synchronize(&self) -> Result<()> {
        self.site().synchronize()
    }
}
