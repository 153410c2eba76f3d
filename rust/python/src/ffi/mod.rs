//! All of the binding's unsafe code: the C protocols through which memory comes and goes.

#![allow(unsafe_code)]

mod buffer_export;
mod buffer_import;
mod dlpack;
mod dlpack_export;
mod dlpack_import;
mod loan;
mod ndarray;
pub(crate) mod objects;

use std::{fs::File, os::fd::FromRawFd};

pub(crate) use buffer_export::Pin;
pub(crate) use buffer_import::{buffer_loan, has_buffer};
pub(crate) use dlpack_export::{Capsule, dlpack_device, dlpack_refusal};
pub(crate) use dlpack_import::{dlpack_loan, is_capsule};
pub(crate) use loan::Loan;
pub(crate) use ndarray::Array;
use pyo3::{
    ffi,
    prelude::*,
    types::{PySlice, PyTuple},
};
use strideview::{View, embed};

use crate::{args::Any, error::Result, glue::imported, view::PyView};

/// A slice's start, stop and step, clamped to 64 bits, with the far ends in place of `None`.
#[inline]
pub(crate) fn unpack_slice(slice: &Bound<PySlice>) -> PyResult<[isize; 3]> {
    let (mut start, mut stop, mut step) = (0, 0, 0);
    // SAFETY: the object is a live slice, and the three pointers are to locals.
    match unsafe { ffi::PySlice_Unpack(slice.as_ptr(), &mut start, &mut stop, &mut step) } {
        0 => Ok([start, stop, step]),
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

unsafe extern "C-unwind" {
    #[link_name = "PyObject_CallObject"]
    fn call_object(callable: *mut ffi::PyObject, args: *mut ffi::PyObject) -> *mut ffi::PyObject;
}

/// Calls Python code, which may let go of the GIL.
///
/// Before 3.14, a daemon thread that wants it back during shutdown is ended by unwinding, and PyO3
/// aborts the process if that reaches it. So such a thread is stopped here, as 3.14 stops it.
pub(crate) fn call<'py>(callable: &Any<'py>, args: &Bound<'py, PyTuple>) -> PyResult<Any<'py>> {
    struct Stop;

    impl Drop for Stop {
        fn drop(&mut self) {
            loop {
                std::thread::park();
            }
        }
    }

    let stop = Stop;
    // SAFETY: both objects are live, and the result is a new reference or null.
    unsafe {
        let result = call_object(callable.as_ptr(), args.as_ptr());
        std::mem::forget(stop);
        Bound::from_owned_ptr_or_err(callable.py(), result)
    }
}

impl PyView {
    /// A new view of the same memory, whose layout `build` writes where it will stay. Returning a
    /// view through each layer by value would double the cost of indexing.
    ///
    /// `build` is an `Fn` so that it cannot drop what it captures, which could run a finalizer.
    #[inline(always)]
    pub fn derive<'py>(
        &self,
        py: Python<'py>,
        build: impl Fn(&mut View) -> strideview::Result<()>,
    ) -> Result<Bound<'py, Self>> {
        let made = Bound::new(py, self.with(py, embed::blank(&self.inner)))?;
        let offset = std::ptr::from_ref(&made.get().inner).addr() - made.as_ptr().addr();
        // SAFETY: this is the only reference to the object, and `build` runs no Python code, so
        // nothing else can reach the field. The pointer comes from the object's own.
        build(unsafe { &mut *made.as_ptr().byte_add(offset).cast() })?;
        Ok(made)
    }
}

/// Runs `work` with any exception that is propagating set aside, as a destructor must.
#[allow(deprecated, reason = "the replacement is not in Python 3.11")]
pub(crate) fn apart_from_exception<T>(_: Python, work: impl FnOnce() -> T) -> T {
    let [mut kind, mut value, mut traceback] = [std::ptr::null_mut(); 3];
    // SAFETY: the thread is attached, and the references that one call gives the other takes.
    unsafe {
        ffi::PyErr_Fetch(&mut kind, &mut value, &mut traceback);
        let result = work();
        ffi::PyErr_Restore(kind, value, traceback);
        result
    }
}
