//! The `strideview.Encoded` object.

use pyo3::{prelude::*, types::PyTuple};
use strideview::Encoded;

/// An array whose values are computed from several views, such as a YUV frame or a quantised weight.
///
/// Indexing and transposing it read nothing. Whatever only reads a view takes it too, and decodes the
/// part that it needs in the same pass. It is never written, and `copy` gives a View of its values.
#[pyclass(name = "Encoded", module = "strideview", frozen, weakref)]
pub(crate) struct PyEncoded {
    pub inner: Encoded,
    /// The View objects of its parts, in their order.
    pub parts: Py<PyTuple>,
}
