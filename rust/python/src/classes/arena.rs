//! `strideview.Arena`.

use pyo3::{prelude::*, types::PyBytes};
use strideview::{Arena, ErrorKind, embed};

use crate::base::{
    args::{self, Any},
    error::{self, Result},
    glue::imported,
};

/// Shared memory whose blocks are recycled. Every `memory=` takes one.
///
/// A block is reused only when no live process holds anything that points at it, and nobody frees
/// by hand. The arena grows as needed, up to `nbytes`; past that, allocating raises MemoryError. It
/// travels to workers as a view does, and any holder may allocate.
#[pyclass(name = "Arena", module = "strideview", frozen, weakref)]
pub(crate) struct PyArena(pub Arrived<Arena>);

/// What came from another process, or why it did not. Unpickling must not raise: that hangs a Pool.
pub(crate) type Arrived<T> = std::result::Result<T, String>;

pub(crate) fn arrive<T>(
    token: &[u8],
    attach: fn(&strideview::Handle) -> strideview::Result<T>,
) -> Arrived<T> {
    embed::receive_arena(token, attach)
        .map_err(|why| format!("it was lost in transit: {}", error::message(&why)))
}

pub(crate) fn closed(what: &str, why: &str) -> error::Error {
    strideview::Error::new(ErrorKind::Closed, format!("cannot use this {what}: {why}")).into()
}

/// What `__reduce__` returns for the `kind` of object that has this arena.
pub(crate) fn reduce<'py>(py: Python<'py>, kind: &str, arena: &Arena) -> Result<Any<'py>> {
    let token = PyBytes::new(py, &embed::send_arena(arena)?);
    Ok(imported!(py, "strideview._processes.tokens", "reduced_with").call1((kind, token))?)
}

/// An `nbytes` argument.
pub(crate) fn cap(nbytes: Option<&Any>) -> Result<Option<usize>> {
    nbytes.map(|nbytes| args::at_most(nbytes, "nbytes")).transpose()
}

impl PyArena {
    #[inline]
    pub fn inner(&self) -> Result<&Arena> {
        self.0.as_ref().map_err(|why| closed("arena", why))
    }
}

#[pymethods]
impl PyArena {
    #[new]
    #[pyo3(signature = (nbytes=None))]
    fn new(nbytes: Option<&Any>) -> Result<Self> {
        Ok(Self(Ok(Arena::new(cap(nbytes)?)?)))
    }

    /// The bytes that have pages behind them.
    #[getter]
    fn nbytes(&self) -> Result<usize> {
        Ok(self.inner()?.nbytes()?)
    }

    /// The bytes in blocks that some process, or some message, holds.
    #[getter]
    fn used(&self) -> Result<usize> {
        Ok(self.inner()?.used()?)
    }

    /// Give the pages of idle blocks back to the system.
    fn trim(&self) -> Result<()> {
        Ok(self.inner()?.trim()?)
    }

    fn __repr__(&self) -> String {
        self.nbytes().map_or("<strideview.Arena, closed>".into(), |n| {
            format!("<strideview.Arena, {n} bytes>")
        })
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Result<Any<'py>> {
        reduce(py, "sent arena", self.inner()?)
    }

    #[staticmethod]
    fn _receive(token: &[u8]) -> Self {
        Self(arrive(token, Arena::attach))
    }
}
