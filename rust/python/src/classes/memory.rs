//! `strideview.Memory`.

use std::{
    cell::RefCell,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    mem::ManuallyDrop,
    sync::Arc,
};

use pyo3::{PyTraverseError, PyVisit, prelude::*, types::PyMemoryView};
use strideview::Memory;

use crate::{
    base::{args::Any, error, glue::imported},
    capi::objects::intern,
};

/// The Python object that keeps foreign bytes valid. The core's memory holds it too.
pub(crate) type Lender = Arc<Lent>;

pub(crate) struct Lent(pub Option<Py<PyAny>>);

thread_local! {
    /// Lenders that wait their turn, while one is being let go of. It has no destructor, which the
    /// C library would allocate for on first use, and abort if memory had run out.
    static WAITING: ManuallyDrop<RefCell<Option<Vec<Py<PyAny>>>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

/// A lender may hold another view, and so on. Freeing such a chain by recursion would overflow.
impl Drop for Lent {
    fn drop(&mut self) {
        let mut next = self.0.take();
        WAITING.with(|waiting| {
            if let Some(queue) = &mut *waiting.borrow_mut() {
                return queue.extend(next.take());
            }
            waiting.replace(Some(Vec::new()));
            while let Some(lender) = next.take() {
                drop(lender);
                next = waiting.borrow_mut().as_mut().and_then(Vec::pop);
            }
            waiting.replace(None);
        });
    }
}

/// The run of bytes under a view. It lives as long as any view or export of it does.
#[pyclass(name = "Memory", module = "strideview", frozen, weakref)]
pub(crate) struct PyMemory {
    pub inner: Memory,
    /// One reference, however many share the `Arc`, so only this object shows it to the garbage
    /// collector. Whatever holds the core's memory beyond one call holds this object too.
    pub lender: Option<Lender>,
    /// Whether it came out of a queue or a topic.
    pub is_received: bool,
}

impl PyMemory {
    pub fn lent(&self) -> Option<&Py<PyAny>> {
        self.lender.as_ref()?.0.as_ref()
    }
}

#[pymethods]
impl PyMemory {
    /// "heap", "shared", "file", "dmabuf", "cuda", "pinned", or "foreign" for the host bytes of a
    /// wrapped object.
    #[getter]
    fn kind(&self) -> String {
        self.inner.kind().to_string()
    }

    /// The length in bytes.
    #[getter]
    fn nbytes(&self) -> usize {
        self.inner.nbytes()
    }

    /// Whether the CPU can reach the bytes without a window.
    #[getter]
    fn host_visible(&self) -> bool {
        self.inner.is_host_visible()
    }

    /// The object that lent the bytes, or None if this library made them.
    #[getter]
    fn backend<'py>(&self, py: Python<'py>) -> PyResult<Option<Any<'py>>> {
        let Some(lender) = self.lent() else { return Ok(None) };
        // The private memoryview stays private: releasing it would end the loan.
        let lender = lender.bind(py);
        let lender = &imported!(py, "strideview._frameworks.foreign", "owner").call1((lender,))?;
        Ok(Some(if lender.is_instance_of::<PyMemoryView>() {
            lender.getattr(intern!(py, "obj")?)?
        } else {
            lender.clone()
        }))
    }

    /// Wait until what has been written to a mapped file is on the disk.
    fn flush(&self) -> error::Result<()> {
        Ok(self.inner.flush()?)
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.inner == other.inner
    }

    fn __hash__(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.inner)
    }

    fn __repr__(&self) -> String {
        format!("<strideview.Memory {}, {} bytes>", self.kind(), self.nbytes())
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(self.lent())
    }
}
