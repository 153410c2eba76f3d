//! The `strideview.View` object.

use pyo3::prelude::*;
use strideview::{Layout, View, embed};

use super::memory::{Lender, PyMemory};
use crate::base::error::Result;

/// Typed, strided elements in some memory, which the view keeps alive.
///
/// Make one with view, zeros, empty, map_file or from_fd. Indexing and the other geometry
/// operations give a view of the same memory, or raise; none of them copies.
#[pyclass(name = "View", module = "strideview", frozen, subclass, weakref)]
pub(crate) struct PyView {
    pub inner: View,
    pub memory: Py<PyMemory>,
}

impl PyView {
    /// The first view of a memory.
    pub fn new(py: Python, inner: View, lender: Option<Lender>) -> Result<Self> {
        Self::first(py, inner, lender, false)
    }

    #[inline(always)]
    pub fn first(
        py: Python,
        inner: View,
        lender: Option<Lender>,
        is_received: bool,
    ) -> Result<Self> {
        embed::check_memory()?;
        let memory = Py::new(py, PyMemory { inner: inner.memory().clone(), lender, is_received })?;
        Ok(Self { inner, memory })
    }

    #[inline]
    pub fn geometry(&self) -> &Layout {
        self.inner.layout()
    }

    /// Another view of the same memory.
    #[inline(always)]
    pub fn with(&self, py: Python, inner: View) -> Self {
        Self { inner, memory: self.memory.clone_ref(py) }
    }
}
