//! Reaches the parts of the package, and of NumPy, that are written in Python.

use pyo3::{prelude::*, types::PyTuple};

use crate::capi::{Any, calls};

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
        let found = $crate::capi::objects::cached(py, &FOUND, || {
            Ok($crate::capi::calls::import(py, $module)?.getattr($name)?.unbind())
        })?;
        $crate::base::glue::Imported(found.bind(py))
    }};
}

pub(crate) use imported;
