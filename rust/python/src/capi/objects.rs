//! Python objects that are made in bulk. PyO3's constructors panic when memory runs out.

use std::{
    ffi::{CStr, CString},
    ops::Range,
};

use pyo3::{
    ffi,
    prelude::*,
    sync::PyOnceLock,
    types::{PyBytes, PyList, PyString},
};
use strideview::{View, embed};

use super::Any;

/// PyO3's `intern!`, as a `PyResult`. A name may first be needed on the way out of a `MemoryError`.
macro_rules! intern {
    ($py:expr, $name:literal) => {{
        static MADE: pyo3::sync::PyOnceLock<pyo3::Py<pyo3::types::PyString>> =
            pyo3::sync::PyOnceLock::new();
        $crate::capi::objects::interned($py, &MADE, pyo3::ffi::c_str!($name))
    }};
}

pub(crate) use intern;

#[inline]
pub(crate) fn interned<'a, 'py>(
    py: Python<'py>,
    cell: &'a PyOnceLock<Py<PyString>>,
    name: &CStr,
) -> PyResult<&'a Bound<'py, PyString>> {
    let make = || {
        // SAFETY: the name ends with a zero, and the call gives a new reference to a string, or null.
        unsafe {
            let made = ffi::PyUnicode_InternFromString(name.as_ptr());
            Ok(Bound::from_owned_ptr_or_err(py, made)?.cast_into_unchecked().unbind())
        }
    };
    Ok(cached(py, cell, make)?.bind(py))
}

/// The cell's value, made on first use. Threads race to make it rather than wait for each other:
/// a child forked during such a wait would wait for ever.
#[inline]
pub(crate) fn cached<'a, T>(
    py: Python,
    cell: &'a PyOnceLock<T>,
    make: impl FnOnce() -> PyResult<T>,
) -> PyResult<&'a T> {
    if cell.get(py).is_none() {
        let _ = cell.set(py, make()?);
    }
    Ok(cell.get(py).expect("it has been set"))
}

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

pub(crate) fn bytes<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Any<'py>> {
    // SAFETY: the slice is valid, and the call gives a new reference or null.
    unsafe {
        let made = ffi::PyBytes_FromStringAndSize(bytes.as_ptr().cast(), bytes.len() as isize);
        Bound::from_owned_ptr_or_err(py, made)
    }
}

/// The bytes of a view's items, in C order. The outer error is Python's.
#[inline]
pub(crate) fn packed<'py>(
    py: Python<'py>,
    view: &View,
) -> PyResult<strideview::Result<Bound<'py, PyBytes>>> {
    let len = view.layout().nbytes();
    // SAFETY: with no text, the call gives a `bytes` of `len` that nothing else has, unless that is 0.
    // It is handed on only once all of them are written.
    unsafe {
        let made = ffi::PyBytes_FromStringAndSize(std::ptr::null(), len as isize);
        let made = Bound::from_owned_ptr_or_err(py, made)?.cast_into_unchecked::<PyBytes>();
        let room = std::slice::from_raw_parts_mut(ffi::PyBytes_AsString(made.as_ptr()).cast(), len);
        Ok(embed::read_into_new(view, room).map(|()| made))
    }
}

/// A `MemoryError`, without its message if there is no memory for that.
pub(crate) fn memory_error(py: Python, message: String) -> PyErr {
    let message = CString::new(message).unwrap_or_default();
    // SAFETY: the thread is attached, and the text ends in a null.
    unsafe { ffi::PyErr_SetString(ffi::PyExc_MemoryError, message.as_ptr()) };
    PyErr::fetch(py)
}
