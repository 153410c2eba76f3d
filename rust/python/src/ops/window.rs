//! `View.map`, `strideview.Window`, and reports on leases.

use std::time::Duration;

use pyo3::{prelude::*, types::PyList};
use strideview::embed;

use crate::{
    base::{
        args::{self, Any},
        error::{Result, bail, conflict_list},
        glue::imported,
    },
    classes::view::PyView,
};

/// A view that holds a lease on its bytes. View.map makes one.
///
/// Views derived from it, and NumPy arrays exported from it, are inside the lease. It ends at
/// unmap, on leaving a `with` block, or when the window and all of those are gone.
#[pyclass(name = "Window", module = "strideview", frozen, extends = PyView)]
pub(crate) struct PyWindow;

#[pymethods]
impl PyWindow {
    /// Whether the lease has ended. Access then raises ClosedError.
    #[getter]
    fn closed(slf: &Bound<Self>) -> bool {
        slf.as_super().get().inner.check_open().is_err()
    }

    /// End the lease, and those inside it, once running operations have finished.
    ///
    /// Calling it again does nothing. Arrays that were exported stay valid, but unguarded. A
    /// backend's window is written back first; if that raises, the lease still ends.
    fn unmap(slf: &Bound<Self>) -> Result<()> {
        Ok(embed::unmap(&slf.as_super().get().inner)?)
    }

    fn __enter__(slf: Bound<Self>) -> Result<Bound<Self>> {
        slf.as_super().get().inner.check_open()?;
        Ok(slf)
    }

    #[pyo3(signature = (_kind, _value, _traceback, /))]
    fn __exit__(slf: &Bound<Self>, _kind: &Any, _value: &Any, _traceback: &Any) -> Result<()> {
        Self::unmap(slf)
    }
}

#[pymethods]
impl PyView {
    /// Lease the view's bytes, for reading ("r") or writing ("w"), and return a Window.
    ///
    /// There are many readers or one writer, byte for byte. A conflicting window raises AliasError,
    /// after `timeout` seconds; None waits for ever. Waiters are served in turn. With `nbytes`, the lease is on the whole run
    /// byte_view(nbytes), gaps included. With host=False it is the lease alone, which for host
    /// memory is the same thing.
    #[pyo3(signature = (mode="r", *, timeout=Some(0.0), nbytes=None, host=true))]
    #[pyo3(text_signature = "($self, mode='r', *, timeout=0, nbytes=None, host=True)")]
    pub fn map<'py>(
        &self,
        py: Python<'py>,
        mode: &str,
        timeout: Option<f64>,
        nbytes: Option<&Any>,
        host: bool,
    ) -> Result<Bound<'py, PyWindow>> {
        let timeout = match timeout {
            Some(0.0) => Some(Duration::ZERO),
            Some(seconds @ 0.0..) => Duration::try_from_secs_f64(seconds).ok(),
            Some(seconds) => bail!(Layout, "timeout must be None or at least 0, not {seconds}"),
            None => None,
        };
        let nbytes = nbytes.map(|nbytes| args::at_most(nbytes, "nbytes")).transpose()?;
        let view = self.with(py, embed::map(&self.inner, mode.parse()?, nbytes, timeout, host)?);
        if !self.inner.memory().is_host_visible() && !view.inner.is_readonly() {
            // The collector does not see this reference, so it cannot take the backend apart first.
            embed::keep_until_written(&view.inner, self.memory.clone_ref(py));
        }
        Ok(Bound::new(py, PyClassInitializer::from(view).add_subclass(PyWindow))?)
    }

    /// A list of the live windows that would refuse map(mode) now, each as a Conflict.
    #[pyo3(signature = (mode="r"))]
    fn conflicts<'py>(&self, py: Python<'py>, mode: &str) -> Result<Bound<'py, PyList>> {
        Ok(conflict_list(py, &self.inner.conflicts(mode.parse()?)?)?)
    }
}

/// Count the leases that this process holds, and the memories that they are on.
#[pyfunction]
pub(crate) fn lease_stats(py: Python<'_>) -> PyResult<Any<'_>> {
    let stats = strideview::lease_stats();
    imported!(py, "strideview._reports", "LeaseStats").call1((stats.leases, stats.memories))
}
