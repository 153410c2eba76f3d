//! The native half of handles and pickling; `_pickling.py` and `_processes/` have the rest.

use std::time::Duration;

use pyo3::{exceptions::PyTypeError, prelude::*};
use strideview::{DType, Handle, Memory, View, embed};

use crate::{
    base::{
        args::{self, Any},
        error::{Result, message},
        glue::imported,
    },
    classes::{dtype, memory::PyMemory, view::PyView},
};

#[pymethods]
impl PyView {
    /// A small picklable token that attach() opens in another process of the same user.
    ///
    /// It works for shared memory and for files opened "r" or "r+", while this process holds the
    /// memory.
    fn handle<'py>(slf: &Bound<'py, Self>) -> Result<Any<'py>> {
        slf.get()._check_travels()?;
        let token = slf.get().inner.memory().handle()?.to_bytes();
        Ok(imported!(slf.py(), "strideview._processes", "handle_of").call1((slf, token))?)
    }

    fn __reduce_ex__<'py>(slf: &Bound<'py, Self>, protocol: i32) -> PyResult<Any<'py>> {
        imported!(slf.py(), "strideview._processes", "reduce").call1((slf, protocol))
    }

    fn _hold(slf: Bound<Self>) -> Result<PyHold> {
        Ok(PyHold { _lease: embed::hold(&slf.get().inner)?, _view: slf.unbind() })
    }

    fn _check_travels(&self) -> Result<()> {
        if self.inner.is_in_window() {
            let message = "a window cannot leave its process, nor can a view derived from one. \
                           Send the view that was mapped, or a .copy().";
            return Err(PyTypeError::new_err(message).into());
        }
        Ok(self.inner.check_open()?)
    }
}

#[pymethods]
impl PyMemory {
    #[getter]
    fn _has_handle(&self) -> bool {
        self.inner.has_handle()
    }

    fn _note_came_by_value(&self) {
        embed::note_came_by_value(&self.inner);
    }

    /// A token that holds the memory until it is received.
    fn _send(&self) -> Result<Vec<u8>> {
        Ok(embed::send(&self.inner)?)
    }

    /// One view of this memory, for a receiver.
    fn _lay_out(
        slf: &Bound<Self>,
        dtype: &Any,
        shape: &Any,
        strides: &Any,
        offset: &Any,
        readonly: bool,
    ) -> Result<PyView> {
        let (dtype, strides): (DType, _) = (dtype::parse(dtype)?, args::strides(Some(strides))?);
        let layout =
            dtype.layout(&args::shape(shape)?, strides.as_deref(), args::offset(Some(offset))?)?;
        let view = View::new(slf.get().inner.clone(), dtype, layout)?;
        Ok(PyView {
            inner: if readonly { view.as_readonly() } else { view },
            memory: slf.clone().unbind(),
        })
    }
}

/// Makes writers of some bytes wait for as long as it lives.
#[pyclass(name = "Hold", module = "strideview._native", frozen)]
pub(crate) struct PyHold {
    _lease: embed::Hold,
    _view: Py<PyView>,
}

/// The memory that a handle's token names.
#[pyfunction]
pub(crate) fn open_handle(token: &[u8]) -> Result<PyMemory> {
    Ok(PyMemory {
        inner: Memory::attach(&Handle::from_bytes(token)?)?,
        lender: None,
        is_received: false,
    })
}

/// The memory that a message's token names. A failure is kept for the memory's first use, and is
/// also returned if this process's own limits caused it.
#[pyfunction]
pub(crate) fn receive(token: &[u8]) -> (PyMemory, Option<String>) {
    let (inner, why) = embed::receive(token);
    let trouble = why.filter(|why| why.os_error().is_some()).as_ref().map(message);
    (PyMemory { inner, lender: None, is_received: false }, trouble)
}

/// Let go of what a token holds, since its message was never sent.
#[pyfunction]
pub(crate) fn unsend(token: &[u8]) {
    embed::unsend(token);
}

/// Make what this process has put in queues need it no longer.
#[pyfunction]
pub(crate) fn leave_spares(py: Python) {
    py.detach(embed::leave_spares);
}

/// The same, and stop holding names and files.
#[pyfunction]
pub(crate) fn before_exit(py: Python) {
    py.detach(strideview::before_exit);
}

/// Let go of what a forked child has inherited and has no use for.
#[pyfunction]
pub(crate) fn after_fork() {
    embed::stop_lingering();
}

/// Wait, for at most `seconds`, until every view that this process sent has been received.
#[pyfunction]
pub(crate) fn wait_for_receivers(seconds: u64) -> Result<()> {
    Ok(embed::wait_for_receivers(Duration::from_secs(seconds))?)
}
