//! All of the binding's unsafe code: the C protocols through which memory comes and goes.

#![allow(unsafe_code)]

mod buffer_export;
mod buffer_import;
mod dlpack;
mod dlpack_export;
mod dlpack_import;
mod loan;
mod ndarray;

use std::{fs::File, os::fd::FromRawFd};

pub(crate) use buffer_export::Pin;
pub(crate) use buffer_import::{buffer_loan, has_buffer};
pub(crate) use dlpack_export::{Capsule, dlpack_refusal};
pub(crate) use dlpack_import::{dlpack_loan, is_capsule};
pub(crate) use loan::Loan;
pub(crate) use ndarray::Array;
use pyo3::{ffi, prelude::*, types::PySlice};
use strideview::Slice;

use crate::{args::Any, glue::imported};

/// A slice's bounds, clamped to 64 bits, with the far ends in place of `None`.
#[inline]
pub(crate) fn unpack_slice(slice: &Bound<PySlice>) -> PyResult<Slice> {
    let (mut start, mut stop, mut step) = (0, 0, 0);
    // SAFETY: the object is a live slice, and the three pointers are to locals.
    match unsafe { ffi::PySlice_Unpack(slice.as_ptr(), &mut start, &mut stop, &mut step) } {
        0 => Ok(Slice { start: Some(start), stop: Some(stop), step }),
        _ => Err(PyErr::fetch(slice.py())),
    }
}

/// A new descriptor for the same open file as an integer, or an object with `fileno`.
pub(crate) fn duplicate(fd: &Any) -> PyResult<File> {
    let fd = if fd.hasattr("fileno")? { &fd.call_method0("fileno")? } else { fd };
    let duplicate = imported!(fd.py(), "posix", "dup").call1((fd,))?.extract()?;
    // SAFETY: `dup` has just opened it, and nothing else knows its number.
    Ok(unsafe { File::from_raw_fd(duplicate) })
}
