//! Runs Python code, which may let go of the GIL.
//!
//! Before 3.14, a daemon thread that wants it back during shutdown is ended by unwinding, and the
//! process aborts if that reaches PyO3. So such a thread is stopped here, as 3.14 stops it.
//! clippy.toml refuses PyO3's own forms of these calls.

use std::{hint::black_box, ptr, sync::OnceLock};

use pyo3::{
    ffi::PyObject,
    prelude::*,
    types::{PyString, PyTuple},
};

use super::Any;

// PyO3 declares these too, as never unwinding, and the linker would believe it. So each is called
// through a pointer that it cannot see.
unsafe extern "C-unwind" {
    fn PyObject_CallObject(callable: *mut PyObject, args: *mut PyObject) -> *mut PyObject;
    fn PyObject_CallMethodObjArgs(object: *mut PyObject, name: *mut PyObject, ...)
    -> *mut PyObject;
    fn PyImport_Import(name: *mut PyObject) -> *mut PyObject;
}

/// # Safety
///
/// `run` returns a new reference, or null with an exception set.
#[inline]
unsafe fn or_stop(py: Python<'_>, run: impl FnOnce() -> *mut PyObject) -> PyResult<Any<'_>> {
    struct Stop;

    impl Drop for Stop {
        fn drop(&mut self) {
            loop {
                std::thread::park();
            }
        }
    }

    let stop = Stop;
    let result = run();
    std::mem::forget(stop);
    // SAFETY: the caller says so.
    unsafe { Bound::from_owned_ptr_or_err(py, result) }
}

pub(crate) fn call<'py>(callable: &Any<'py>, args: &Bound<'py, PyTuple>) -> PyResult<Any<'py>> {
    let run = black_box(PyObject_CallObject as unsafe extern "C-unwind" fn(_, _) -> _);
    // SAFETY: both objects are live, and the result is a new reference or null.
    unsafe { or_stop(callable.py(), || run(callable.as_ptr(), args.as_ptr())) }
}

/// Calls a method that takes no arguments.
#[inline]
pub(crate) fn method<'py>(object: &Any<'py>, name: &Bound<'py, PyString>) -> PyResult<Any<'py>> {
    let end = ptr::null_mut::<PyObject>();
    let run = black_box(PyObject_CallMethodObjArgs as unsafe extern "C-unwind" fn(_, _, ...) -> _);
    // SAFETY: as in `call`, and a null ends the arguments.
    unsafe { or_stop(object.py(), || run(object.as_ptr(), name.as_ptr(), end)) }
}

pub(crate) fn import<'py>(py: Python<'py>, module: &str) -> PyResult<Any<'py>> {
    let name = PyString::new(py, module);
    let run = black_box(PyImport_Import as unsafe extern "C-unwind" fn(_) -> _);
    // SAFETY: the name is live, and the result is a new reference or null.
    unsafe { or_stop(py, || run(name.as_ptr())) }
}

/// Has the interpreter call `last` once it has finalised.
pub(crate) fn after_finalising(last: fn()) {
    static LAST: OnceLock<fn()> = OnceLock::new();
    extern "C" fn call() {
        LAST.get().inspect(|last| last());
    }
    if LAST.set(last).is_ok() {
        // SAFETY: the function uses no Python, and an extension is never unloaded.
        unsafe { pyo3::ffi::Py_AtExit(Some(call)) };
    }
}
