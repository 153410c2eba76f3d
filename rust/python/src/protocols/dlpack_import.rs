//! DLPack, as a consumer.

use std::slice;

use pyo3::{ffi, prelude::*, types::PyCapsule};
use strideview::MAX_RANK;

use super::{
    Loan,
    dlpack::{self, Legacy, Managed, Tensor, Versioned},
};
use crate::base::{
    args::{Any, Dims},
    error::{Result, bail, buffer_error},
};

pub(crate) fn is_capsule(object: &Any) -> bool {
    object.is_exact_instance_of::<PyCapsule>()
}

/// A tensor that this library has taken, and so owes one deletion.
struct Taken<T: Managed>(*mut T);

// SAFETY: DLPack lets any thread call the deleter.
unsafe impl<T: Managed> Send for Taken<T> {}

impl<T: Managed> Drop for Taken<T> {
    fn drop(&mut self) {
        // SAFETY: renaming the capsule made the tensor this value's alone.
        unsafe { T::delete(self.0) }
    }
}

/// The tensor in a capsule of this kind, and a new owner that deletes it.
fn take<'py, T: Managed>(capsule: &Any<'py>) -> PyResult<Option<(*mut T, Any<'py>)>> {
    let ([name, used], object) = (T::NAMES.map(|name| name.as_ptr()), capsule.as_ptr());
    // SAFETY: the object is live and both names are static. `IsValid` accepts any object.
    let managed = unsafe {
        if ffi::PyCapsule_IsValid(object, name) == 0 {
            return Ok(None);
        }
        let managed = ffi::PyCapsule_GetPointer(object, name).cast::<T>();
        ffi::PyCapsule_SetName(object, used);
        managed
    };
    let owner = PyCapsule::new_with_value(capsule.py(), Taken(managed), c"strideview.tensor")?;
    Ok(Some((managed, owner.into_any())))
}

/// A capsule of DLPack before 1.0 cannot say whether it may be written: `legacy_writable` does.
pub(crate) fn dlpack_loan<'py>(capsule: &Any<'py>, legacy_writable: bool) -> Result<Loan<'py>> {
    if let Some((managed, owner)) = take::<Versioned>(capsule)? {
        // SAFETY: the owner keeps it live, and every version starts with its number.
        let [major, minor] = unsafe { (*managed).version };
        if major != 1 {
            return Err(buffer_error(format!(
                "the tensor is of DLPack {major}.{minor}; 1.x is known"
            )));
        }
        // SAFETY: it is a live tensor of version 1. A write to the producer's copy would be lost.
        return unsafe {
            loan(
                (*managed).tensor,
                (*managed).flags & (dlpack::READ_ONLY | dlpack::IS_COPIED) == 0,
                owner,
            )
        };
    }
    match take::<Legacy>(capsule)? {
        // SAFETY: it is a live tensor. The caller knows its producer if it lets it be written.
        Some((managed, owner)) => unsafe { loan((*managed).tensor, legacy_writable, owner) },
        None => Err(buffer_error("the capsule is not a DLPack tensor, or has been used")),
    }
}

/// # Safety
///
/// The tensor is valid while `owner` lives, for writes too if `writable`.
unsafe fn loan<'py>(tensor: Tensor, writable: bool, owner: Any<'py>) -> Result<Loan<'py>> {
    let Tensor { data, device: [device, number], ndim, shape, strides, byte_offset, .. } = tensor;
    let on_device = [dlpack::CUDA, dlpack::MANAGED].contains(&device);
    if !on_device && ![dlpack::CPU, dlpack::PINNED].contains(&device) {
        bail!(Device, "the tensor is on DLPack device type {device}, which is not the CPU or CUDA");
    }
    let Some((_, dtype)) = dlpack::types().find(|(theirs, _)| *theirs == tensor.dtype) else {
        let dlpack::Type { code, bits, lanes } = tensor.dtype;
        let why = match (u32::from(bits) * u32::from(lanes)).is_multiple_of(8) {
            true => "",
            false => ": its items are parts of a byte, which no stride can step over",
        };
        bail!(
            DType,
            "there is no dtype for DLPack type code {code} with {lanes} x {bits} bits{why}"
        );
    };
    if ndim as usize > MAX_RANK || (ndim > 0 && shape.is_null()) {
        bail!(Layout, "the tensor claims {ndim} axes, or has no shape: the limit is {MAX_RANK}");
    }
    let table = |at: *mut i64| {
        // SAFETY: a table that is not null has `ndim` entries.
        (!at.is_null() && ndim > 0).then(|| unsafe { slice::from_raw_parts(at, ndim as usize) })
    };
    // A negative length, or a stride that saturates, is then refused as too large.
    let mut shape: Dims<_> = table(shape).into_iter().flatten().map(|&len| len as usize).collect();
    shape.last_mut().into_iter().for_each(|last| *last = last.saturating_mul(dtype.block_size()));
    let bytes = |&stride: &i64| (stride as isize).saturating_mul(dtype.itemsize() as isize);
    let strides: Option<Dims<_>> =
        table(strides).map(|strides| strides.iter().map(bytes).collect());
    let (first, geometry) =
        (data.wrapping_add(byte_offset as usize), (&*shape, strides.as_deref()));
    // SAFETY: the caller's promise, for the kind of memory that the tensor names.
    unsafe {
        if on_device {
            // Managed memory is given as device 0 wherever it lies.
            let number = (device == dlpack::CUDA).then_some(number as usize);
            Loan::on_device(number, first, dtype, geometry, writable, owner)
        } else {
            Loan::new(first, dtype, geometry, writable, owner)
        }
    }
}
