//! Each device's primary context, and the ways to wait for it.

use std::{
    ffi::c_int,
    fmt::Display,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use super::driver::{Attribute, Driver, Object, Status};
use crate::error::{Result, bail};

/// A set of devices is one word.
pub(super) const MAX_DEVICES: usize = 64;

pub(crate) struct Device {
    ordinal: usize,
    pub(super) driver: &'static Driver,
    /// It is never released, so it stays valid.
    pub(super) context: Object,
    /// In the order of `plan::gpu::Kernel`, once they have been loaded.
    pub(super) kernels: OnceLock<[Object; 3]>,
    /// The devices that it has been introduced to.
    peers: AtomicU64,
    /// Whether it has a byte that is never freed, and so a page that makes small allocations quick.
    is_anchored: AtomicBool,
}

impl Device {
    pub fn get(ordinal: usize) -> Result<&'static Self> {
        static DEVICES: [OnceLock<Device>; MAX_DEVICES] = [const { OnceLock::new() }; MAX_DEVICES];
        let driver = Driver::get()?;
        let Some(slot) = DEVICES.get(ordinal) else {
            bail!(Device, "cannot use CUDA device {ordinal}: the limit is {MAX_DEVICES} devices");
        };
        if let Some(device) = slot.get() {
            return Ok(device);
        }
        let (mut device, mut context) = (0, Object::NULL);
        let doing = format!("use CUDA device {ordinal}");
        // SAFETY: the driver has started.
        unsafe {
            driver.check(driver.cuDeviceGet(&mut device, ordinal as c_int), &doing)?;
            driver.check(driver.cuDevicePrimaryCtxRetain(&mut context, device), &doing)?;
        }
        let (kernels, peers, is_anchored) = Default::default();
        Ok(slot.get_or_init(|| Self { ordinal, driver, context, kernels, peers, is_anchored }))
    }

    /// The device that a framework has made current on this thread, or else the first.
    pub fn current() -> Result<&'static Self> {
        let mut ordinal = 0;
        // SAFETY: the driver has started.
        let found = unsafe { Driver::get()?.cuCtxGetDevice(&mut ordinal) } == Status::SUCCESS;
        Self::get(if found { ordinal as usize } else { 0 })
    }

    /// The device whose memory has this address. For managed memory it is the one that allocated.
    pub fn holding(address: u64) -> Result<&'static Self> {
        let driver = Driver::get()?;
        let ordinal = driver.attribute(Attribute::DeviceOrdinal, address);
        let doing = format_args!("find address {address:#x} on a CUDA device");
        driver.check(ordinal.err().unwrap_or(Status::SUCCESS), doing)?;
        Self::get(ordinal.unwrap_or(0))
    }

    /// Those that any library in this process has used. A forked child has none.
    pub(super) fn active() -> Result<Vec<&'static Self>> {
        if Driver::is_parents() {
            return Ok(Vec::new());
        }
        let (driver, mut count) = (Driver::get()?, 0);
        // SAFETY: the driver has started.
        driver.check(unsafe { driver.cuDeviceGetCount(&mut count) }, "count CUDA devices")?;
        let is_active = |&ordinal: &c_int| {
            let (mut device, mut is_active) = (0, 0);
            // SAFETY: likewise. Neither call makes a context.
            unsafe {
                driver.cuDeviceGet(&mut device, ordinal);
                driver.cuDevicePrimaryCtxGetState(device, &mut 0, &mut is_active);
            }
            is_active != 0
        };
        (0..count).filter(is_active).map(|ordinal| Self::get(ordinal as usize)).collect()
    }

    /// Refuses memory of another context, whose work this library would not wait for.
    pub(super) fn check_context(&self, address: u64) -> Result<()> {
        if ![Object::NULL, self.context].contains(&self.driver.context_of(address)) {
            bail!(
                Device,
                "address {address:#x} is not in the primary context of CUDA device {}. With \
                 PyCUDA, use pycuda.autoprimaryctx.",
                self.ordinal
            );
        }
        Ok(())
    }

    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// Makes calls with the context current, and leaves the thread's own as it was.
    pub(super) fn call(
        &self,
        doing: impl Display,
        calls: impl FnOnce(&Driver) -> Status,
    ) -> Result<()> {
        let driver = Driver::get()?;
        // SAFETY: the driver has started in this process, and the context is valid.
        driver.check(unsafe { driver.cuCtxPushCurrent_v2(self.context) }, &doing)?;
        let status = calls(driver);
        // SAFETY: this undoes the push, on the same thread.
        unsafe { driver.cuCtxPopCurrent_v2(&mut Object::default()) };
        driver.check(status, doing)
    }

    /// Likewise for calls that allocate or free, which would otherwise spoil a graph's capture.
    pub(super) fn call_beside_capture(
        &self,
        doing: impl Display,
        calls: impl FnOnce(&Driver) -> Status,
    ) -> Result<()> {
        const RELAXED: u32 = 2;
        // SAFETY: the mode is a valid one, and the second exchange gives the thread its own again.
        let exchange =
            |mode: &mut _| unsafe { self.driver.cuThreadExchangeStreamCaptureMode(mode) };
        self.call(doing, |driver| {
            let mut mode = RELAXED;
            exchange(&mut mode);
            let status = calls(driver);
            exchange(&mut mode);
            status
        })
    }

    /// Waits for all the work on every stream. During a capture that fails, and spoils the capture.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the context is current.
        self.call("finish a CUDA device's work", |driver| unsafe { driver.cuCtxSynchronize() })
    }

    /// Waits likewise, but leaves a capture whole, and so suits a release.
    ///
    /// No call says whether some stream is capturing, and every call that is meant for waiting
    /// spoils a capture. But `cuMemFree` waits too, since it cannot know which kernels use the bytes.
    pub fn drain(&self) -> Result<()> {
        // SAFETY: the context is current, and only the byte that was just allocated is freed.
        let drained = self.call_beside_capture("finish a CUDA device's work", |driver| unsafe {
            let allocate = |mut address| (driver.cuMemAlloc_v2(&mut address, 1), address);
            if !self.is_anchored.load(Relaxed) {
                self.is_anchored.store(allocate(0).0 == Status::SUCCESS, Relaxed);
            }
            match allocate(0) {
                (Status::SUCCESS, address) => driver.cuMemFree_v2(address),
                (failure, _) => failure,
            }
        });
        drained.or_else(|_| self.wait())
    }

    /// Drains every active device, even if one fails.
    pub fn drain_all() -> Result<()> {
        Self::active()?.into_iter().map(Self::drain).fold(Ok(()), Result::and)
    }

    /// Lets copies between the two go directly, if the hardware can. Otherwise the driver takes them
    /// through the host, so a refusal is no error.
    pub(super) fn introduce(&self, peer: &Self) {
        if self.peers.fetch_or(1 << peer.ordinal, Relaxed) & 1 << peer.ordinal == 0 {
            // SAFETY: this context is current, and the other is valid.
            let _ =
                self.call("", |driver| unsafe { driver.cuCtxEnablePeerAccess(peer.context, 0) });
        }
    }
}
