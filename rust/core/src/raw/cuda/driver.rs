//! Loads the driver, and declares the few of its functions that are needed.
//!
//! The declarations follow cuda.h. All of them are in driver 520.

use std::{
    ffi::{CStr, c_char, c_int, c_uint, c_void},
    fmt::Display,
    ptr::null,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use libloading::Library;

use crate::{
    error::{Error, ErrorKind, Result, bail},
    raw::sys::fork,
};

/// Plain `libcuda.so` may be the toolkit's stub, which is only for linking.
const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// A context, a module, a kernel or a stream. The driver lets any thread use one.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub(super) struct Object(usize);

impl Object {
    /// No object. As a stream it is the default one.
    pub const NULL: Self = Self(0);
}

/// A `CUresult`.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(super) struct Status(c_uint);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const OUT_OF_MEMORY: Self = Self(2);
    const STUB_LIBRARY: Self = Self(34);
}

/// What can be asked about an address: `CUpointer_attribute`.
#[repr(C)]
pub(super) enum Attribute {
    Context = 1,
    MemoryType = 2,
    DeviceOrdinal = 9,
    RangeStart = 11,
}

/// One end of a pitched copy. The driver tells host from device by the address.
#[repr(C)]
pub(super) struct PitchedEnd {
    corner: [usize; 2],
    memory_type: c_uint,
    host: usize,
    address: u64,
    array: Object,
    pitch: usize,
}

impl PitchedEnd {
    pub fn new(address: u64, pitch: usize) -> Self {
        const UNIFIED: c_uint = 4;
        Self { corner: [0; 2], memory_type: UNIFIED, host: 0, address, array: Object::NULL, pitch }
    }
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub(super) struct Pitched {
    pub src: PitchedEnd,
    pub dst: PitchedEnd,
    pub width: usize,
    pub height: usize,
}

macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub(super) struct Driver {
            $($name: unsafe extern "system" fn($($type),*) -> Status,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Driver {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: loading NVIDIA's driver has no preconditions. It is never unloaded, and
                // each function has the type that its header gives.
                unsafe {
                    let library = Box::leak(Box::new(Library::new(LIBRARY)?));
                    Ok(Self { $($name: *library.get(stringify!($name))?,)* })
                }
            }

            $(pub unsafe fn $name(&self, $($argument: $type),*) -> Status {
                // SAFETY: the caller keeps the function's contract.
                unsafe { (self.$name)($($argument),*) }
            })*
        }
    };
}

functions! {
    cuInit(flags: c_uint);
    cuGetErrorString(status: Status, text: &mut *const c_char);
    cuDeviceGetCount(count: &mut c_int);
    cuDeviceGet(device: &mut c_int, ordinal: c_int);
    cuDevicePrimaryCtxGetState(device: c_int, flags: &mut c_uint, is_active: &mut c_int);
    cuDevicePrimaryCtxRetain(context: &mut Object, device: c_int);
    cuCtxGetDevice(device: &mut c_int);
    cuCtxPushCurrent_v2(context: Object);
    cuCtxPopCurrent_v2(context: &mut Object);
    cuCtxSynchronize();
    cuCtxEnablePeerAccess(peer: Object, flags: c_uint);
    cuStreamSynchronize(stream: Object);
    cuThreadExchangeStreamCaptureMode(mode: &mut c_uint);
    cuPointerGetAttribute(value: *mut c_void, attribute: Attribute, address: u64);
    cuMemGetInfo_v2(free: &mut usize, total: &mut usize);
    cuMemAlloc_v2(address: &mut u64, len: usize);
    cuMemFree_v2(address: u64);
    cuMemHostRegister_v2(start: *mut u8, len: usize, flags: c_uint);
    cuMemHostUnregister(start: *mut u8);
    cuMemsetD8_v2(address: u64, value: u8, len: usize);
    cuMemcpy(dst: u64, src: u64, len: usize);
    cuMemcpyAsync(dst: u64, src: u64, len: usize, stream: Object);
    cuMemcpy2DUnaligned_v2(copy: &Pitched);
    cuMemcpyPeer(dst: u64, to: Object, src: u64, from: Object, len: usize);
    cuModuleLoadData(module: &mut Object, text: *const c_char);
    cuModuleGetFunction(kernel: &mut Object, module: Object, name: *const c_char);
    cuLaunchKernel(
        kernel: Object,
        blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint,
        threads_x: c_uint, threads_y: c_uint, threads_z: c_uint,
        shared_bytes: c_uint,
        stream: Object,
        arguments: *const *const c_void,
        extra: *const *const c_void
    );
}

/// The generation that first asked for the driver. A child is turned away before it meets a lock.
static OWNER: AtomicU64 = AtomicU64::new(u64::MAX);

impl Driver {
    /// Loads and starts it, unless this is a child of a process that has.
    pub fn get() -> Result<&'static Self> {
        static STARTED: OnceLock<Result<(Driver, Status), libloading::Error>> = OnceLock::new();
        let _ = OWNER.compare_exchange(u64::MAX, fork::generation().into(), Relaxed, Relaxed);
        if Self::is_parents() {
            bail!(
                Device,
                "cannot use CUDA in a process forked from one that has asked for it. Start the \
                 process with 'spawn' or 'forkserver'."
            );
        }
        // SAFETY: it has no preconditions.
        let start = |driver: Self| (unsafe { driver.cuInit(0) }, driver);
        match STARTED.get_or_init(|| Self::load().map(start).map(|(status, own)| (own, status))) {
            Ok((_, Status::STUB_LIBRARY)) => bail!(
                Device,
                "cannot use CUDA: {LIBRARY} is the toolkit's stub. Take its folder out of \
                 LD_LIBRARY_PATH."
            ),
            Ok((driver, status)) => driver.check(*status, "start CUDA").map(|()| driver),
            Err(_) => bail!(
                Device,
                "cannot use CUDA: NVIDIA's driver, {LIBRARY}, is not installed, or is older than 520"
            ),
        }
    }

    /// Whether this process was forked from one that had asked for it.
    pub fn is_parents() -> bool {
        ![u64::MAX, fork::generation().into()].contains(&OWNER.load(Relaxed))
    }

    pub fn check(&self, status: Status, doing: impl Display) -> Result<()> {
        if status == Status::SUCCESS {
            return Ok(());
        }
        let mut text = null();
        // SAFETY: it leaves null or a static C string.
        let why = unsafe {
            self.cuGetErrorString(status, &mut text);
            if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }.to_string_lossy()
        };
        let is_full = status == Status::OUT_OF_MEMORY;
        let kind = if is_full { ErrorKind::OutOfMemory } else { ErrorKind::Device };
        Err(Error::new(kind, format!("cannot {doing}: {why} (CUDA error {})", status.0)))
    }

    /// A fact about any address. None is wider than a word, and a narrower one fills its low bytes.
    pub fn attribute(&self, attribute: Attribute, address: u64) -> Result<usize, Status> {
        let mut value = 0_usize;
        // SAFETY: the value has room for each `Attribute`, and the address is only looked up.
        match unsafe { self.cuPointerGetAttribute((&raw mut value).cast(), attribute, address) } {
            Status::SUCCESS => Ok(value),
            failure => Err(failure),
        }
    }

    /// The context that owns an address. Memory from a pool has none.
    pub fn context_of(&self, address: u64) -> Object {
        Object(self.attribute(Attribute::Context, address).unwrap_or(0))
    }
}
