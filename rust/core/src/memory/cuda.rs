//! Memory on CUDA devices, and host memory that is pinned for them.

use super::{Inner, Memory, Site, Storage, exported};
use crate::{
    error::Result,
    raw::{
        blocking,
        cuda::{self, Device, Queue},
    },
};

fn chosen(device: Option<usize>) -> Result<&'static Device> {
    device.map_or_else(Device::current, Device::get)
}

#[cold]
fn wait_for_devices() -> Result<()> {
    blocking::detached(Device::drain_all)
}

impl Memory {
    /// `nbytes` zeroed bytes on a CUDA device: that one, or else this thread's current one.
    pub fn cuda(device: Option<usize>, nbytes: usize) -> Result<Self> {
        let zeroed = |queue: &mut Queue| {
            let region = cuda::Region::unwritten(chosen(device)?, nbytes)?;
            queue.clear(&region).map(|()| region)
        };
        blocking::detached(|| Queue::run(zeroed)).map(Self::on_device)
    }

    /// The same, for bytes that the caller writes before anything reads them.
    pub(crate) fn unwritten_cuda(device: Option<usize>, nbytes: usize) -> Result<Self> {
        blocking::detached(|| cuda::Region::unwritten(chosen(device)?, nbytes)).map(Self::on_device)
    }

    /// `nbytes` zeroed bytes of host memory, which CUDA devices copy faster than any other. A
    /// forked child shares them.
    pub fn pinned(nbytes: usize) -> Result<Self> {
        let region = blocking::detached(|| cuda::pinned(Device::current()?, nbytes))?;
        Ok(Inner::new(Storage::Pinned(region)).into())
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
        let Site::Cuda(region) = self.site() else { return Ok(()) };
        blocking::detached(|| region.device.wait())
    }

    /// Whether it is pinned, and a framework that has its address may have queued a copy of it.
    #[inline(always)]
    pub(crate) fn may_be_in_flight(&self) -> bool {
        matches!(self.0.storage, Storage::Pinned(_)) && self.0.export.is_exported()
    }

    /// Waits for such copies, before the CPU reads or writes the bytes.
    #[inline(always)]
    pub(crate) fn settle(&self) -> Result<()> {
        if self.may_be_in_flight() { wait_for_devices() } else { Ok(()) }
    }
}
