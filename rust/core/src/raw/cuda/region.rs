//! Runs of device memory, and the checked ends of a copy.

use std::ops::Range;

use super::{allocation::Allocation, device::Device};
use crate::{
    error::Result,
    raw::{Span, blocking},
};

/// An address on a device, a length, and whatever keeps them valid.
pub(crate) struct Region {
    pub device: &'static Device,
    /// Valid on the device for reads of `len` bytes, and for writes if `writable`, until `_owner`
    /// drops.
    address: u64,
    len: usize,
    writable: bool,
    _owner: Box<dyn Send + Sync>,
}

impl Region {
    /// Bytes that the caller writes before anything reads them.
    pub fn unwritten(device: &'static Device, len: usize) -> Result<Self> {
        Self::allocate(device, len, false)
    }

    /// Likewise, for the length of one copy.
    pub fn temporary(device: &'static Device, len: usize) -> Result<Self> {
        Self::allocate(device, len, true)
    }

    fn allocate(device: &'static Device, len: usize, is_temporary: bool) -> Result<Self> {
        let _owner = Box::new(Allocation::new(device, len, is_temporary)?);
        Ok(Self { device, address: _owner.address(), len, writable: true, _owner })
    }

    /// # Safety
    ///
    /// As for `Memory::from_cuda_parts`.
    pub unsafe fn new(
        device: Option<usize>,
        address: u64,
        len: usize,
        writable: bool,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        let device = blocking::detached(|| match (device, len) {
            (Some(device), _) => Device::get(device),
            // Producers give no address for an empty array.
            (None, 0) => Device::current(),
            (None, _) => Device::holding(address),
        })?;
        device.check_context(address)?;
        Ok(Self { device, address, len, writable, _owner: Box::new(Lender(device, owner)) })
    }

    pub fn addresses(&self) -> Range<usize> {
        self.address as usize..self.address as usize + self.len
    }

    pub fn is_writable(&self) -> bool {
        self.writable
    }
}

/// Another library's owner, which may use the bytes again as soon as it is dropped.
struct Lender<T>(&'static Device, T);

impl<T> Drop for Lender<T> {
    fn drop(&mut self) {
        // Whoever got the address from us may still have work queued on it.
        let device = self.0;
        let _ = blocking::detached(|| device.drain());
    }
}

/// One end of a copy: a position in a memory, and the part of that memory which may be touched.
#[derive(Clone)]
pub(crate) enum End<'a> {
    Host { span: Span<'a>, at: usize },
    Device { region: &'a Region, within: Range<usize>, at: usize },
}

impl<'a> End<'a> {
    pub(super) fn region(&self) -> Option<&'a Region> {
        if let Self::Device { region, .. } = self { Some(region) } else { None }
    }

    /// The address `shift` bytes on, from which the offsets in `reach` can be read, and written if
    /// `write`. Panics if they cannot.
    pub(super) fn address(&self, shift: isize, reach: &Range<i128>, write: bool) -> u64 {
        match self {
            Self::Host { span, at } => {
                span.pointer(*at as isize + shift, reach, write).expose_provenance() as u64
            }
            Self::Device { region, within, at } => {
                let at = *at as i128 + shift as i128;
                let (start, end) = (within.start as i128, within.end.min(region.len) as i128);
                assert!(start <= at + reach.start && at + reach.end <= end, "a copy left its span");
                assert!(region.writable || !write, "a copy wrote to read-only memory");
                region.address + at as u64
            }
        }
    }
}
