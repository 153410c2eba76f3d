//! The driver, and each device's primary context.

use std::{
    ffi::{CStr, c_int},
    ptr::{null, null_mut},
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use cudarc::driver::sys::{self, CUresult};

use crate::{
    error::{Error, ErrorKind, Result, bail},
    raw::sys::fork,
};

const MAX_DEVICES: usize = 64;

pub(crate) struct Device {
    ordinal: usize,
    pub(super) context: sys::CUcontext,
    /// In the order of `plan::gpu::Kernel`, once they have been loaded.
    pub(super) kernels: OnceLock<[sys::CUfunction; 3]>,
    /// Small blocks that copies have finished with.
    pub(super) spares: Mutex<Vec<u64>>,
}

// SAFETY: the driver's handles may be used on any thread.
unsafe impl Send for Device {}
// SAFETY: as for `Send`.
unsafe impl Sync for Device {}

pub(super) fn check(result: CUresult, doing: impl std::fmt::Display) -> Result<()> {
    if result == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut text = null();
    // SAFETY: the driver that gave the result is loaded. It leaves null or a static C string.
    let why = unsafe {
        sys::cuGetErrorString(result, &mut text);
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }.to_string_lossy()
    };
    let is_full = result == CUresult::CUDA_ERROR_OUT_OF_MEMORY;
    let kind = if is_full { ErrorKind::OutOfMemory } else { ErrorKind::Device };
    Err(Error::new(kind, format!("cannot {doing}: {why} (CUDA error {})", result as u32)))
}

/// Loads and starts the driver, unless this is a child of a process that has.
fn start() -> Result<()> {
    /// The generation that first asked. A child is turned away before it can meet a lock.
    static OWNER: AtomicU64 = AtomicU64::new(u64::MAX);
    static STARTED: OnceLock<Option<CUresult>> = OnceLock::new();
    let own = fork::generation().into();
    if OWNER.compare_exchange(u64::MAX, own, Relaxed, Relaxed).is_err_and(|first| first != own) {
        bail!(
            Device,
            "cannot use CUDA in a process forked from one that has asked for it. Start the process \
             with 'spawn' or 'forkserver'."
        );
    }
    // SAFETY: loading NVIDIA's driver has no preconditions, and it is called only if it is there.
    match STARTED.get_or_init(|| unsafe { sys::is_culib_present().then(|| sys::cuInit(0)) }) {
        Some(CUresult::CUDA_ERROR_STUB_LIBRARY) => bail!(
            Device,
            "cannot use CUDA: libcuda.so is the toolkit's stub. Take its folder out of \
             LD_LIBRARY_PATH."
        ),
        Some(result) => check(*result, "start CUDA"),
        None => bail!(Device, "cannot use CUDA: NVIDIA's driver, libcuda.so.1, is not installed"),
    }
}

impl Device {
    pub fn get(ordinal: usize) -> Result<&'static Self> {
        static DEVICES: [OnceLock<Device>; MAX_DEVICES] = [const { OnceLock::new() }; MAX_DEVICES];
        start()?;
        let Some(slot) = DEVICES.get(ordinal) else {
            bail!(Device, "cannot use CUDA device {ordinal}: the limit is {MAX_DEVICES} devices");
        };
        if let Some(device) = slot.get() {
            return Ok(device);
        }
        let (mut device, mut context) = (0, null_mut());
        let doing = format!("use CUDA device {ordinal}");
        // SAFETY: the driver has started, and the pointer is to a local.
        check(unsafe { sys::cuDeviceGet(&mut device, ordinal as c_int) }, &doing)?;
        // SAFETY: likewise. The context is never released, so its handle stays valid.
        check(unsafe { sys::cuDevicePrimaryCtxRetain(&mut context, device) }, &doing)?;
        let (kernels, spares) = Default::default();
        Ok(slot.get_or_init(|| Self { ordinal, context, kernels, spares }))
    }

    /// The device that a framework has made current on this thread, or else the first.
    pub fn current() -> Result<&'static Self> {
        start()?;
        let mut ordinal = 0;
        // SAFETY: the driver has started, and the pointer is to a local.
        let found = unsafe { sys::cuCtxGetDevice(&mut ordinal) } == CUresult::CUDA_SUCCESS;
        Self::get(if found { ordinal as usize } else { 0 })
    }

    /// The device whose memory has this address.
    pub fn holding(address: u64) -> Result<&'static Self> {
        start()?;
        let mut ordinal: c_int = 0;
        let attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
        // SAFETY: the driver has started, this attribute is one `int`, and any address may be
        // given.
        let result =
            unsafe { sys::cuPointerGetAttribute((&raw mut ordinal).cast(), attribute, address) };
        check(result, format_args!("find address {address:#x} on a CUDA device"))?;
        Self::get(ordinal as usize)
    }

    /// Refuses memory of another context, whose work this library would not wait for.
    pub(super) fn check_context(&self, address: u64) -> Result<()> {
        let mut context: sys::CUcontext = null_mut();
        let attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_CONTEXT;
        // SAFETY: the driver has started, this attribute is one handle, and any address may be
        // given. Memory from a pool has no context, and leaves it null.
        unsafe { sys::cuPointerGetAttribute((&raw mut context).cast(), attribute, address) };
        if !context.is_null() && context != self.context {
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

    /// Runs `work` with the context current, and leaves the thread's own as it was.
    pub(super) fn enter<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        struct Entered;

        impl Drop for Entered {
            fn drop(&mut self) {
                // SAFETY: this undoes the push below, on the same thread.
                unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
            }
        }

        start()?;
        // SAFETY: the driver has started in this process, and the context is retained.
        check(unsafe { sys::cuCtxPushCurrent_v2(self.context) }, "enter a CUDA context")?;
        let _entered = Entered;
        work()
    }

    /// Waits for all the work on every stream.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the context is current.
        self.enter(|| check(unsafe { sys::cuCtxSynchronize() }, "finish a CUDA device's work"))
    }

    /// Has `issue` queue some work after all that is there, and waits for it.
    pub(super) fn in_order(&self, doing: &str, issue: impl FnOnce() -> CUresult) -> Result<()> {
        self.wait()?;
        self.enter(|| check(issue(), doing))?;
        self.wait()
    }
}
