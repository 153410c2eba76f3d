//! `shares_memory` and `overlap`.

use pyo3::{prelude::*, types::PyTuple};
use strideview::{DEFAULT_MAX_WORK, embed};

use crate::{
    base::{
        args::{self, Any},
        error::Result,
        glue::imported,
        layout::PyLayout,
    },
    convert::wrap::{Purpose::Locate, wrap},
    protocols::Array,
};

/// A number of solver steps. As in NumPy, None and negative numbers mean no limit.
pub(crate) struct MaxWork(u64);

impl FromPyObject<'_, '_> for MaxWork {
    type Error = PyErr;

    fn extract(steps: Borrowed<PyAny>) -> PyResult<Self> {
        let steps = if steps.is_none() { -1 } else { args::clamped(&steps)? };
        Ok(Self(steps.try_into().unwrap_or(u64::MAX)))
    }
}

/// Whether some byte belongs to an element of `a` and to an element of `b`.
///
/// The answer is exact. After `max_work` solver steps, by default a few milliseconds' worth, it
/// raises TooHardError. None means no limit, and can be interrupted.
#[pyfunction]
#[pyo3(signature = (a, b, max_work=MaxWork(DEFAULT_MAX_WORK)), text_signature = "(a, b, max_work=200000)")]
pub(crate) fn shares_memory(a: &Any, b: &Any, max_work: MaxWork) -> Result<bool> {
    // Two arrays need not become views, unless they lie in mappings that addresses do not identify.
    if let Some(first) = Array::of(a)?
        && let Some(second) = Array::of(b)?
    {
        let (first, second) = (first.loan()?, second.loan()?);
        let [first, second] = [&first, &second].map(|loan| (loan.layout(), loan.addresses()));
        if let Some(answer) = embed::share_addresses(first, second, max_work.0) {
            return Ok(answer);
        }
    }
    Ok(wrap(a, Locate)?.shares_memory(&*wrap(b, Locate)?, max_work.0)?)
}

/// None if `a` and `b` share no byte, and otherwise an Overlap that says where they do.
#[pyfunction]
#[pyo3(signature = (a, b, max_work=MaxWork(DEFAULT_MAX_WORK)), text_signature = "(a, b, max_work=200000)")]
pub(crate) fn overlap<'py>(a: &Any<'py>, b: &Any, max_work: MaxWork) -> Result<Option<Any<'py>>> {
    let (py, a, b) = (a.py(), wrap(a, Locate)?, wrap(b, Locate)?);
    let Some(found) = a.overlap(&b, max_work.0)? else { return Ok(None) };
    let [first, second] = [&a, &b].map(|view| PyLayout { inner: view.layout().clone() });
    let scene = (first, second, found.span.start as isize - found.span_b.start as isize);
    let (index_a, index_b) = (PyTuple::new(py, found.index_a)?, PyTuple::new(py, found.index_b)?);
    let fields = (index_a, index_b, (found.span.start, found.span.end), found.partial, scene);
    Ok(Some(imported!(py, "strideview._reports", "Overlap").call1(fields)?))
}
