//! Python objects that are made in bulk. PyO3's constructors panic when memory runs out.

use std::{ffi::CString, ops::Range};

use pyo3::{
    ffi,
    prelude::*,
    types::{PyBytes, PyList},
};

use super::{Any, calls};

pub(crate) fn list(py: Python<'_>) -> PyResult<Bound<'_, PyList>> {
    // SAFETY: the call gives a new reference to a list, or null.
    unsafe { Ok(Bound::from_owned_ptr_or_err(py, ffi::PyList_New(0))?.cast_into_unchecked()) }
}

pub(crate) fn tuple<'py>(py: Python<'py>, items: &[Any<'py>]) -> PyResult<Any<'py>> {
    // SAFETY: the tuple is new and has a place for each item, which takes over one reference.
    unsafe {
        let tuple = Bound::from_owned_ptr_or_err(py, ffi::PyTuple_New(items.len() as isize))?;
        for (i, item) in items.iter().enumerate() {
            ffi::PyTuple_SetItem(tuple.as_ptr(), i as isize, item.clone().into_ptr());
        }
        Ok(tuple)
    }
}

pub(crate) fn int(py: Python<'_>, number: i128) -> PyResult<Any<'_>> {
    let made = match i64::try_from(number) {
        // SAFETY: the thread is attached.
        Ok(number) => unsafe { ffi::PyLong_FromLongLong(number) },
        // SAFETY: as above. No caller has an integer of more than 64 bits.
        Err(_) => unsafe { ffi::PyLong_FromUnsignedLongLong(number as u64) },
    };
    // SAFETY: it is a new reference, or null.
    unsafe { Bound::from_owned_ptr_or_err(py, made) }
}

pub(crate) fn float(py: Python<'_>, number: f64) -> PyResult<Any<'_>> {
    // SAFETY: the call gives a new reference, or null.
    unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyFloat_FromDouble(number)) }
}

pub(crate) fn slice(py: Python<'_>, range: Range<usize>) -> PyResult<Any<'_>> {
    let (start, stop) = (int(py, range.start as i128)?, int(py, range.end as i128)?);
    // SAFETY: both ends are live, null stands for no step, and the result is new or null.
    unsafe {
        let made = ffi::PySlice_New(start.as_ptr(), stop.as_ptr(), std::ptr::null_mut());
        Bound::from_owned_ptr_or_err(py, made)
    }
}

/// A `bytes` of `len` bytes that `write` fills. They start as zeros, but `bytes(len)` gets those
/// from the system untouched, which spares a pass that Ctrl-C could not stop.
pub(crate) fn bytes<'py>(
    py: Python<'py>,
    len: usize,
    write: impl FnOnce(&mut [u8]) -> PyResult<()>,
) -> PyResult<Bound<'py, PyBytes>> {
    if len < 1 << 16 {
        return PyBytes::new_with(py, len, write);
    }
    let made = calls::call(&py.get_type::<PyBytes>(), &(len,).into_pyobject(py)?)?
        .cast_into::<PyBytes>()?;
    // SAFETY: only the shortest `bytes` are shared, so nothing else has this one, which has `len`.
    write(unsafe {
        std::slice::from_raw_parts_mut(ffi::PyBytes_AsString(made.as_ptr()).cast(), len)
    })?;
    Ok(made)
}

/// A `MemoryError`, without its message if there is no memory for that.
pub(crate) fn memory_error(py: Python, message: String) -> PyErr {
    let message = CString::new(message).unwrap_or_default();
    // SAFETY: the thread is attached, and the text ends in a null.
    unsafe { ffi::PyErr_SetString(ffi::PyExc_MemoryError, message.as_ptr()) };
    PyErr::fetch(py)
}
