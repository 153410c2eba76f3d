//! Reaches the parts of the package, and of NumPy, that are written in Python.

use pyo3::{prelude::*, sync::PyOnceLock};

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

/// The attribute `$name` of `$module`, imported once. It returns early if the import fails.
macro_rules! imported {
    ($py:expr, $module:literal, $name:literal) => {{
        static FOUND: pyo3::sync::PyOnceLock<pyo3::Py<pyo3::PyAny>> = pyo3::sync::PyOnceLock::new();
        let py = $py;
        $crate::glue::cached(py, &FOUND, || Ok(py.import($module)?.getattr($name)?.unbind()))?
            .bind(py)
    }};
}

pub(crate) use imported;
