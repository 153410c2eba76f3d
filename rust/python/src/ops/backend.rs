//! A Python object as the core's backend. `_backends.py` enters and leaves its context manager.

use std::{
    ops::Range,
    sync::{Arc, Mutex, PoisonError},
};

use pyo3::prelude::*;
use strideview::{Backend, Error, Memory, Mode, embed};

use crate::{
    base::{
        args::{self, Any},
        error::Result,
        glue::imported,
    },
    capi,
    classes::{
        memory::{Lender, Lent, PyMemory},
        view::PyView,
    },
};

struct Adapter {
    object: Lender,
    nbytes: usize,
    /// What ends the one access in progress.
    open: Mutex<Option<Py<PyAny>>>,
}

/// Runs Python code for the core, which carries any exception back unchanged.
fn in_python<T>(work: impl FnOnce(Python) -> Result<T>) -> strideview::Result<T> {
    let outcome = Python::try_attach(|py| capi::apart_from_exception(py, || work(py)))
        .ok_or_else(|| Error::device("the interpreter is shutting down"))?;
    outcome.map_err(|raised| Error::device("the backend raised").with_source(PyErr::from(raised)))
}

impl Backend for Adapter {
    fn nbytes(&self) -> usize {
        self.nbytes
    }

    fn pin(&self, bytes: Range<usize>, mode: Mode) -> strideview::Result<Memory> {
        in_python(|py| {
            let args = (self.object.0.as_ref(), bytes.start, bytes.len(), mode.to_string());
            let (leave, view): (Any, Bound<PyView>) =
                imported!(py, "strideview._backends", "enter").call1(args)?.extract()?;
            *self.open.lock().unwrap_or_else(PoisonError::into_inner) = Some(leave.unbind());
            Ok(embed::span_as_memory(&view.get().inner))
        })
    }

    fn unpin(&self, pin: Memory, _: Range<usize>, _: Mode) -> strideview::Result<()> {
        let leave = self.open.lock().unwrap_or_else(PoisonError::into_inner).take();
        in_python(|py| {
            // The buffer is let go of first, since a backend may close what it lent.
            drop(pin);
            Ok(imported!(py, "operator", "call").call1((leave,)).map(drop)?)
        })
    }
}

/// The memory of a backend that has no buffer.
#[pyfunction]
pub(crate) fn backend_bytes(object: Any, nbytes: &Any) -> Result<PyView> {
    let (py, object) = (object.py(), Arc::new(Lent(Some(object.unbind()))));
    let adapter = Adapter {
        object: object.clone(),
        nbytes: args::unsigned(nbytes, "nbytes")?,
        open: Mutex::new(None),
    };
    PyView::new(py, Memory::from_backend(adapter).into(), Some(object))
}

#[pymethods]
impl PyMemory {
    /// All of the memory, as bytes.
    fn _bytes(slf: Bound<Self>) -> PyView {
        PyView { inner: slf.get().inner.clone().into(), memory: slf.unbind() }
    }

    /// The descriptor of a dma-buf, a mapped file or a shared segment. The memory keeps it open.
    fn fileno(slf: &Bound<Self>) -> PyResult<i32> {
        let memory = &slf.get().inner;
        capi::descriptors::of(memory, slf)?.ok_or_else(|| {
            pyo3::exceptions::PyOSError::new_err(format!(
                "{} memory has no descriptor",
                memory.kind()
            ))
        })
    }
}
