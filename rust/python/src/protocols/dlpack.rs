//! The structures and type codes of DLPack 1.1.

use std::ffi::{CStr, c_void};

use strideview::{DType, Scalar};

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

/// Each scalar's code, the most common first.
const CODES: [(u8, Scalar); 23] = {
    use Scalar::*;
    [
        (2, F32),
        (0, I64),
        (1, U8),
        (4, Bf16),
        (2, F16),
        (2, F64),
        (0, I32),
        (0, I16),
        (0, I8),
        (1, U16),
        (1, U32),
        (1, U64),
        (COMPLEX, C64),
        (COMPLEX, C128),
        (6, Bool),
        (7, F8E3M4),
        (8, F8E4M3),
        (9, F8E4M3B11Fnuz),
        (10, F8E4M3Fn),
        (11, F8E4M3Fnuz),
        (12, F8E5M2),
        (13, F8E5M2Fnuz),
        (14, F8E8M0Fnu),
    ]
};

/// The scalars that DLPack and this library both have.
#[inline]
pub(super) fn scalars() -> impl Iterator<Item = (Type, Scalar)> {
    CODES
        .iter()
        .map(|&(code, scalar)| (Type { code, bits: 8 * scalar.size() as u8, lanes: 1 }, scalar))
}

/// Those, and the one block type, whose elements are lanes.
pub(super) fn types() -> impl Iterator<Item = (Type, DType)> {
    let pair = std::iter::once("float4_e2m1fn_x2").flat_map(str::parse);
    let pair = pair.map(|dtype| (Type { code: 17, bits: 4, lanes: 2 }, dtype));
    scalars().map(|(theirs, scalar)| (theirs, scalar.into())).chain(pair)
}
