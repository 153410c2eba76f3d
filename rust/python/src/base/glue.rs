//! Reaches the parts of the package, and of NumPy, that are written in Python.

use pyo3::{prelude::*, sync::PyOnceLock, types::PyTuple};

use crate::capi::{Any, calls};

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

/// An imported object. Its calls take the place of PyO3's.
pub(crate) struct Imported<'a, 'py>(pub &'a Any<'py>);

impl<'py> Imported<'_, 'py> {
    pub fn call0(&self) -> PyResult<Any<'py>> {
        calls::call(self.0, &PyTuple::empty(self.0.py()))
    }

    pub fn call1(
        &self,
        args: impl IntoPyObject<'py, Output = Bound<'py, PyTuple>, Error = PyErr>,
    ) -> PyResult<Any<'py>> {
        calls::call(self.0, &args.into_pyobject(self.0.py())?)
    }
}

impl<'py> std::ops::Deref for Imported<'_, 'py> {
    type Target = Any<'py>;

    fn deref(&self) -> &Any<'py> {
        self.0
    }
}

/// The attribute `$name` of `$module`, imported once. It returns early if the import fails.
macro_rules! imported {
    ($py:expr, $module:literal, $name:literal) => {{
        static FOUND: pyo3::sync::PyOnceLock<pyo3::Py<pyo3::PyAny>> = pyo3::sync::PyOnceLock::new();
        let py = $py;
        let found = $crate::base::glue::cached(py, &FOUND, || {
            Ok($crate::capi::calls::import(py, $module)?.getattr($name)?.unbind())
        })?;
        $crate::base::glue::Imported(found.bind(py))
    }};
}

pub(crate) use imported;
