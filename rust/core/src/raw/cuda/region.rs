//! Runs of device memory, pinned host memory, and plain copies between them.

use std::{ops::Range, sync::PoisonError};

use cudarc::driver::sys;

use super::device::{Device, check};
use crate::{
    error::{Result, error},
    raw::{self, Span, blocking},
};

/// Temporaries up to this size share a few blocks: allocating takes longer than a small copy.
const SPARE_BYTES: usize = 1 << 20;
const MAX_SPARES: usize = 4;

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

struct Allocation {
    device: &'static Device,
    address: u64,
    is_temporary: bool,
    is_spare: bool,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // It fails in a forked child, whose parent still owns the memory, and at exit.
        let free = || {
            self.device.enter(|| {
                let mut spares = self.device.spares.lock().unwrap_or_else(PoisonError::into_inner);
                if self.is_spare && spares.len() < MAX_SPARES {
                    spares.push(self.address);
                    return Ok(());
                }
                drop(spares);
                // SAFETY: the context is current, and `allocate` got this address, which is freed
                // once.
                check(unsafe { sys::cuMemFree_v2(self.address) }, "free device memory")
            })
        };
        // Freeing may wait for the device. A temporary's copy is running detached already.
        let _ = if self.is_temporary { free() } else { blocking::detached(free) };
    }
}

impl Region {
    pub fn zeroed(device: &'static Device, len: usize) -> Result<Self> {
        let region = Self::allocate(device, len, false)?;
        // SAFETY: the context is current, and the region has these bytes.
        let clear = || unsafe { sys::cuMemsetD8_v2(region.address, 0, len.max(1)) };
        device.in_order("clear device memory", clear).map(|()| region)
    }

    /// Bytes that the caller writes before anything reads them.
    pub fn unwritten(device: &'static Device, len: usize) -> Result<Self> {
        Self::allocate(device, len, false)
    }

    /// Likewise, for the length of one copy.
    pub fn temporary(device: &'static Device, len: usize) -> Result<Self> {
        Self::allocate(device, len, true)
    }

    fn allocate(device: &'static Device, len: usize, is_temporary: bool) -> Result<Self> {
        let is_spare = is_temporary && len <= SPARE_BYTES;
        let address = device.enter(|| {
            let spare = || device.spares.lock().unwrap_or_else(PoisonError::into_inner).pop();
            if let Some(address) = is_spare.then(spare).flatten() {
                return Ok(address);
            }
            let (mut address, size) = (0, if is_spare { SPARE_BYTES } else { len.max(1) });
            // SAFETY: the context is current, and the pointer is to a local.
            let result = unsafe { sys::cuMemAlloc_v2(&mut address, size) };
            check(
                result,
                format_args!("allocate {len} bytes on CUDA device {}", device.ordinal()),
            )?;
            Ok(address)
        })?;
        let _owner = Box::new(Allocation { device, address, is_temporary, is_spare });
        Ok(Self { device, address, len, writable: true, _owner })
    }

    pub fn addresses(&self) -> Range<usize> {
        self.address as usize..self.address as usize + self.len
    }

    pub fn is_writable(&self) -> bool {
        self.writable
    }
}

impl Region {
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
        Ok(Self { device, address, len, writable, _owner: Box::new(owner) })
    }
}

/// A position in a region, and the part of the region that an operation may touch.
#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    pub region: &'a Region,
    pub at: usize,
    pub within: Range<usize>,
}

impl Cursor<'_> {
    /// The address `shift` bytes on, from which the offsets in `reach` can be read, and written if
    /// `write`. Panics if they cannot.
    pub(super) fn address(&self, shift: isize, reach: &Range<i128>, write: bool) -> u64 {
        let at = self.at as i128 + shift as i128;
        let (start, end) =
            (self.within.start as i128, self.within.end.min(self.region.len) as i128);
        assert!(start <= at + reach.start && at + reach.end <= end, "a copy left its span");
        assert!(self.region.writable || !write, "a copy wrote to read-only memory");
        self.region.address + at as u64
    }
}

/// Where a run of bytes starts.
pub(crate) enum End<'a> {
    Host(Span<'a>, usize),
    Device(Cursor<'a>),
}

/// Copies `len` bytes between two runs that do not overlap, of which at least one is on a device.
pub(crate) fn transfer(dst: End, src: End, len: usize) -> Result<()> {
    let reach = 0..len as i128;
    let locate = |end: &End, write| match end {
        End::Host(span, at) => {
            (span.pointer(*at as isize, &reach, write).expose_provenance() as u64, None)
        }
        End::Device(cursor) => (cursor.address(0, &reach, write), Some(cursor.region.device)),
    };
    let ((dst, to), (src, from)) = (locate(&dst, true), locate(&src, false));
    let device = to.or(from).expect("one end is on a device");
    if let Some(other) = from.filter(|from| from.ordinal() != device.ordinal()) {
        other.wait()?;
        // SAFETY: as below. Only this call copes with every kind of memory between two devices.
        let copy = || unsafe { sys::cuMemcpyPeer(dst, device.context, src, other.context, len) };
        return device.in_order("copy between CUDA devices", copy);
    }
    // SAFETY: both runs were checked, and stay borrowed until the device has finished. The driver
    // tells host from device by the address.
    device.in_order("copy to or from a CUDA device", || unsafe { sys::cuMemcpy(dst, src, len) })
}

struct Registered {
    device: &'static Device,
    pages: raw::Region,
}

impl Drop for Registered {
    fn drop(&mut self) {
        // A framework may still be copying from it.
        let _ = blocking::detached(|| {
            self.device.wait()?;
            // SAFETY: the context is current, and `pinned` registered this address.
            let unregister = || unsafe { sys::cuMemHostUnregister(self.pages.as_ptr().cast()) };
            self.device.enter(|| check(unregister(), "unpin host memory"))
        });
    }
}

/// Zeroed host memory that every device can copy at full speed. The pages are this process's own
/// and not the driver's, which a forked child might not inherit.
pub(crate) fn pinned(len: usize) -> Result<raw::Region> {
    let device = Device::current()?;
    let pages = raw::Region::sparse(len.max(1));
    let pages = pages.map_err(|_| error!(OutOfMemory, "cannot allocate {len} bytes"))?;
    let start = pages.as_ptr();
    // SAFETY: the context is current, and the pages stay mapped until they are unregistered.
    let register = || unsafe {
        sys::cuMemHostRegister_v2(start.cast(), pages.len(), sys::CU_MEMHOSTREGISTER_PORTABLE)
    };
    device.enter(|| check(register(), format_args!("pin {len} bytes")))?;
    // SAFETY: the owner keeps that many writable bytes mapped there.
    Ok(unsafe { raw::Region::new(start, len, true, Registered { device, pages }) })
}
