//! The cache of parsed einops patterns.

use pyo3::{
    prelude::*,
    sync::PyOnceLock,
    types::{PyDict, PyString},
};
use strideview::Pattern;

use crate::{base::error::Result, capi::objects::cached};

/// A program has a few patterns. One that makes them up as it goes starts the cache afresh.
const MAX_CACHED: usize = 1024;

#[pyclass(name = "Pattern", module = "strideview._native", frozen)]
pub(crate) struct PyPattern(pub Pattern);

pub(crate) fn parsed<'py>(text: &Bound<'py, PyString>) -> Result<Bound<'py, PyPattern>> {
    static CACHE: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let py = text.py();
    let cache = cached(py, &CACHE, || Ok(PyDict::new(py).unbind()))?.bind(py);
    if let Some(known) = cache.get_item(text)? {
        return Ok(known.cast_into()?);
    }
    let pattern = Bound::new(py, PyPattern(text.to_str()?.parse()?))?;
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    cache.set_item(text, &pattern)?;
    Ok(pattern)
}
