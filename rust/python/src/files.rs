//! `save`, and the native half of `load`.

use pyo3::{
    IntoPyObjectExt,
    exceptions::PyTypeError,
    prelude::*,
    types::{PyDict, PyList, PyMapping},
};
use strideview::{Tensors, Value};

use crate::{args::Any, error::Result, make::file_path, view::PyView, wrap::wrap};

fn to_python<'py>(py: Python<'py>, value: Value) -> PyResult<Any<'py>> {
    match value {
        Value::Bool(truth) => truth.into_bound_py_any(py),
        Value::Int(number) => match i64::try_from(number) {
            Ok(number) => number.into_bound_py_any(py),
            Err(_) => number.into_bound_py_any(py),
        },
        Value::Float(number) => number.into_bound_py_any(py),
        Value::Text(text) => text.into_bound_py_any(py),
        Value::Bytes(bytes) => bytes.into_bound_py_any(py),
        Value::List(values) => {
            let list = PyList::empty(py);
            values.into_iter().try_for_each(|value| list.append(to_python(py, value)?))?;
            Ok(list.into_any())
        }
        other => format!("{other:?}").into_bound_py_any(py),
    }
}

/// The views and the metadata of the safetensors or GGUF file that is the memory of `whole`.
#[pyfunction]
pub(crate) fn read_tensors<'py>(
    py: Python<'py>,
    whole: &PyView,
) -> Result<(Bound<'py, PyDict>, Bound<'py, PyDict>)> {
    let memory = whole.inner.memory().clone();
    let tensors = py.detach(|| Tensors::parse(memory))?;
    let (views, metadata) = (PyDict::new(py), PyDict::new(py));
    for (name, view) in tensors.views {
        views.set_item(
            name,
            whole.with(py, if whole.inner.is_readonly() { view.as_readonly() } else { view }),
        )?;
    }
    for (key, value) in tensors.metadata {
        metadata.set_item(key, to_python(py, value)?)?;
    }
    Ok((views, metadata))
}

/// Write a mapping of names to views, of any strides, as a safetensors file.
///
/// It streams through a few megabytes, and replaces the file at `path` only once the new one is
/// whole. `metadata` maps strings to strings.
#[pyfunction]
#[pyo3(signature = (path, tensors, metadata=None))]
pub(crate) fn save(
    path: &Any,
    tensors: &Bound<PyMapping>,
    metadata: Option<&Bound<PyMapping>>,
) -> Result<()> {
    let objects: Vec<(String, Any)> = tensors.items()?.extract()?;
    let wrapped = objects.iter().map(|(_, object)| wrap(object)).collect::<Result<Vec<_>>>()?;
    let views: Vec<_> =
        objects.iter().zip(&wrapped).map(|((name, _), view)| (&name[..], &**view)).collect();
    let metadata: Vec<(String, String)> = match metadata {
        Some(all) => all.items()?.extract().map_err(|_: PyErr| {
            PyTypeError::new_err(format!("metadata maps strings to strings; {all} does not"))
        })?,
        None => Vec::new(),
    };
    let metadata: Vec<_> = metadata.iter().map(|(key, value)| (&key[..], &value[..])).collect();
    Ok(Tensors::save(file_path(path)?, &views, &metadata)?)
}
