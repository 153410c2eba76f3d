//! The `strideview.Layout` object. It is this low because errors carry layouts.

use pyo3::prelude::*;
use strideview::Layout;

/// A shape, byte strides and an offset with no memory behind them.
///
/// It has the geometry operations of View, and is an immutable value. Without `strides` it is in
/// C order. `offset` is the byte position of element [0, 0, ...].
#[pyclass(name = "Layout", module = "strideview", frozen, eq, hash)]
#[derive(PartialEq, Hash)]
pub(crate) struct PyLayout {
    pub inner: Layout,
}
