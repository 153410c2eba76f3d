//! Calls into CPython that PyO3 lacks, or makes in a way that can abort.

#![allow(unsafe_code)]

pub(crate) mod calls;
pub(crate) mod descriptors;
pub(crate) mod objects;

use pyo3::{ffi, prelude::*, types::PySlice};

pub(crate) type Any<'py> = Bound<'py, PyAny>;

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
