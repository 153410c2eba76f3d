//! The structures and type codes of DLPack 1.1.

use std::ffi::{CStr, c_void};

use strideview::DType;

pub(super) const CPU: i32 = 1;
pub(super) const CUDA: i32 = 2;
pub(super) const PINNED: i32 = 3;
pub(super) const MANAGED: i32 = 13;
pub(super) const COMPLEX: u8 = 5;
pub(super) const READ_ONLY: u64 = 1;
pub(super) const IS_COPIED: u64 = 2;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Type {
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Tensor {
    pub data: *mut u8,
    pub device: [i32; 2],
    pub ndim: i32,
    pub dtype: Type,
    pub shape: *mut i64,
    /// In items. Null means C order.
    pub strides: *mut i64,
    pub byte_offset: u64,
}

pub(super) type Deleter<T> = Option<unsafe extern "C" fn(*mut T)>;

#[repr(C)]
pub(super) struct Legacy {
    pub tensor: Tensor,
    pub context: *mut c_void,
    pub deleter: Deleter<Self>,
}

#[repr(C)]
pub(super) struct Versioned {
    pub version: [u32; 2],
    pub context: *mut c_void,
    pub deleter: Deleter<Self>,
    pub flags: u64,
    pub tensor: Tensor,
}

/// What the two kinds of capsule have in common.
pub(super) trait Managed: Sized + 'static {
    /// The capsule's name, before and after a consumer has taken it.
    const NAMES: [&CStr; 2];

    /// # Safety
    ///
    /// `this` points at a live one. A later major version may differ after the deleter.
    unsafe fn deleter(this: *mut Self) -> Deleter<Self>;

    /// Hands it back to its producer.
    ///
    /// # Safety
    ///
    /// `this` is live, the caller's to end, and never used again.
    unsafe fn delete(this: *mut Self) {
        // SAFETY: the caller's promise.
        unsafe { Self::deleter(this).into_iter().for_each(|deleter| deleter(this)) }
    }
}

impl Managed for Legacy {
    const NAMES: [&CStr; 2] = [c"dltensor", c"used_dltensor"];

    unsafe fn deleter(this: *mut Self) -> Deleter<Self> {
        // SAFETY: the caller's promise.
        unsafe { (*this).deleter }
    }
}

impl Managed for Versioned {
    const NAMES: [&CStr; 2] = [c"dltensor_versioned", c"used_dltensor_versioned"];

    unsafe fn deleter(this: *mut Self) -> Deleter<Self> {
        // SAFETY: the caller's promise.
        unsafe { (*this).deleter }
    }
}

/// Each type's code. Its bits and lanes follow from its size, a block's elements being lanes.
const CODES: [(u8, &[&str]); 15] = [
    (0, &["int8", "int16", "int32", "int64"]),
    (1, &["uint8", "uint16", "uint32", "uint64"]),
    (2, &["float32", "float16", "float64"]),
    (4, &["bfloat16"]),
    (COMPLEX, &["complex64", "complex128"]),
    (6, &["bool"]),
    (7, &["float8_e3m4"]),
    (8, &["float8_e4m3"]),
    (9, &["float8_e4m3b11fnuz"]),
    (10, &["float8_e4m3fn"]),
    (11, &["float8_e4m3fnuz"]),
    (12, &["float8_e5m2"]),
    (13, &["float8_e5m2fnuz"]),
    (14, &["float8_e8m0fnu"]),
    (17, &["float4_e2m1fn_x2"]),
];

/// Every type that DLPack and this library both have.
pub(super) fn types() -> impl Iterator<Item = (Type, DType)> {
    CODES.iter().flat_map(|&(code, names)| {
        names.iter().flat_map(|name| name.parse()).map(move |dtype: DType| {
            let (bits, lanes) = (8 * dtype.itemsize() / dtype.block_size(), dtype.block_size());
            (Type { code, bits: bits as u8, lanes: lanes as u16 }, dtype)
        })
    })
}
