//! Views as NumPy arrays.

use pyo3::{prelude::*, types::PyTuple};
use strideview::{DType, Order, Scalar, View};

use crate::{
    base::{args::Any, error::Result, glue::imported},
    classes::{dtype, view::PyView},
    protocols::ArrayBase,
};

/// An array over the view's own memory. Unlike a memoryview, its base cannot be released.
pub(crate) fn to_array<'py>(view: &Bound<'py, PyView>) -> Result<Any<'py>> {
    let (py, inner) = (view.py(), &view.get().inner);
    inner.data_ptr()?;
    let (dtype, layout) = (dtype::to_numpy(py, inner.dtype())?, inner.layout());
    let (shape, strides) = (PyTuple::new(py, layout.shape())?, PyTuple::new(py, layout.strides())?);
    let (base, offset) = (ArrayBase(view.clone().unbind()), layout.offset() - layout.span().start);
    Ok(imported!(py, "numpy", "ndarray").call1((shape, dtype, base, offset, strides))?)
}

/// A NumPy array of the elements, read under one lease. It needs no ml_dtypes.
pub(crate) fn snapshot<'py>(py: Python<'py>, view: &View) -> Result<Any<'py>> {
    let dtype = plain(view.dtype());
    dtype::to_numpy(py, &dtype)?;
    to_array(&Bound::new(py, PyView::new(py, view.copy_as(dtype, Order::C)?, None)?)?)
}

/// A type that holds the same values, and that NumPy has by itself.
fn plain(dtype: &DType) -> DType {
    if dtype::is_extension(dtype) { Scalar::F32.into() } else { dtype.clone() }
}

/// The NumPy dtype through which values reach or leave `dtype`. Block types have none.
pub(crate) fn plain_numpy<'py>(py: Python<'py>, dtype: &DType) -> Result<Any<'py>> {
    dtype::to_numpy(py, &plain(dtype))
}
