//! Host memory that devices copy with no help from the CPU.

use super::{
    device::Device,
    driver::{Attribute, Driver},
};
use crate::{
    error::{Result, error},
    raw::{Region, Span, blocking},
};

struct Registered {
    device: &'static Device,
    pages: Region,
}

impl Drop for Registered {
    fn drop(&mut self) {
        let _ = blocking::detached(|| {
            // A framework may still be copying from it, to any device.
            let _ = Device::drain_all();
            // SAFETY: the context is current, and `pinned` registered this address.
            let unpin =
                |driver: &Driver| unsafe { driver.cuMemHostUnregister(self.pages.as_ptr()) };
            self.device.call_beside_capture("unpin host memory", unpin)
        });
    }
}

/// Zeroed host memory that every device can copy at full speed.
///
/// A forked child shares its pages. Private ones that are pinned would be copied by every `fork`.
pub(crate) fn pinned(device: &'static Device, len: usize) -> Result<Region> {
    const FOR_ALL_CONTEXTS: u32 = 1;
    let pages = Region::inherited(len.max(1));
    let pages = pages.map_err(|_| error!(OutOfMemory, "cannot allocate {len} bytes"))?;
    let start = pages.as_ptr();
    // SAFETY: the context is current, and the pages stay mapped until they are unregistered.
    device.call(format_args!("pin {len} bytes"), |driver| unsafe {
        driver.cuMemHostRegister_v2(start, pages.len(), FOR_ALL_CONTEXTS)
    })?;
    // SAFETY: the owner keeps that many writable bytes mapped there.
    Ok(unsafe { Region::new(start, len, true, Registered { device, pages }) })
}

/// Whether this library or another has pinned `bytes` of the span, all in one piece. They are not
/// empty.
pub(crate) fn is_pinned(span: Span, bytes: std::ops::Range<usize>) -> bool {
    const HOST: usize = 1;
    let Ok(driver) = Driver::get() else { return false };
    let [first, last] = [bytes.start, bytes.end - 1].map(|at| (span.address() + at) as u64);
    driver.attribute(Attribute::MemoryType, first) == Ok(HOST)
        && driver.attribute(Attribute::RangeStart, first)
            == driver.attribute(Attribute::RangeStart, last)
}
