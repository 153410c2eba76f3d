//! `save`, and the native half of `load`.

use pyo3::{
    IntoPyObjectExt,
    exceptions::PyTypeError,
    prelude::*,
    pybacked::PyBackedStr,
    types::{PyBytes, PyDict, PyMapping, PyString},
};
use strideview::{Tensors, Value};

use crate::{
    base::{
        args::{Any, file_path},
        error::Result,
        glue::imported,
    },
    capi::objects,
    classes::view::PyView,
    convert::wrap::{Purpose, wrap},
};

fn text(py: Python<'_>, text: String) -> PyResult<Any<'_>> {
    Ok(PyString::from_bytes(py, text.as_bytes())?.into_any())
}

fn to_python<'py>(py: Python<'py>, value: Value) -> PyResult<Any<'py>> {
    match value {
        Value::Bool(truth) => truth.into_bound_py_any(py),
        Value::Int(number) => objects::int(py, number),
        Value::Float(number) => objects::float(py, number),
        Value::Text(words) => text(py, words),
        Value::Bytes(bytes) => {
            let fill = |to: &mut [u8]| {
                to.copy_from_slice(&bytes);
                Ok(())
            };
            Ok(PyBytes::new_with(py, bytes.len(), fill)?.into_any())
        }
        Value::List(values) => {
            let list = objects::list(py)?;
            values.into_iter().try_for_each(|value| list.append(to_python(py, value)?))?;
            py.check_signals().map(|()| list.into_any())
        }
        other => format!("{other:?}").into_bound_py_any(py),
    }
}

/// The tensors and the metadata of the safetensors or GGUF file that is the memory of `whole`. A
/// tensor is a view, or the reason why it has none.
#[pyfunction]
pub(crate) fn read_tensors<'py>(
    py: Python<'py>,
    whole: &PyView,
) -> Result<(Bound<'py, PyDict>, Bound<'py, PyDict>)> {
    let (memory, views, metadata) =
        (whole.inner.memory().clone(), PyDict::new(py), PyDict::new(py));
    let tensors = py.detach(|| Tensors::parse(memory))?;
    for (name, view) in tensors.views {
        let view = if whole.inner.is_readonly() { view.as_readonly() } else { view };
        views.set_item(text(py, name)?, whole.with(py, view))?;
    }
    for (name, why) in tensors.unreadable {
        views.set_item(text(py, name)?, text(py, why)?)?;
    }
    for (key, value) in tensors.metadata {
        metadata.set_item(text(py, key)?, to_python(py, value)?)?;
    }
    Ok((views, metadata))
}

fn metadata_entry((key, value): (Any, Any)) -> PyResult<(PyBackedStr, PyBackedStr)> {
    if key.is_instance_of::<PyString>() && value.is_instance_of::<PyString>() {
        return Ok((key.extract()?, value.extract()?));
    }
    let (key, kind) =
        (imported!(key.py(), "reprlib", "repr").call1((&key,))?, value.get_type().name()?);
    Err(PyTypeError::new_err(format!(
        "metadata maps strings to strings, but {key} maps to a {kind}. Use json.dumps."
    )))
}

/// Write a mapping of names to views, of any strides, as a safetensors file.
///
/// It reads all of them at one moment, streams through a few megabytes, and replaces the file at
/// `path` only once the new one is whole. `metadata` maps strings to strings.
#[pyfunction]
#[pyo3(signature = (path, tensors, metadata=None))]
pub(crate) fn save(
    path: &Any,
    tensors: &Bound<PyMapping>,
    metadata: Option<&Bound<PyMapping>>,
) -> Result<()> {
    let objects: Vec<(PyBackedStr, Any)> = tensors.items()?.extract()?;
    let wrapped = objects
        .iter()
        .map(|(_, object)| wrap(object, Purpose::Read))
        .collect::<Result<Vec<_>>>()?;
    let views: Vec<_> =
        objects.iter().zip(&wrapped).map(|((name, _), view)| (&name[..], &**view)).collect();
    let entries: Vec<(Any, Any)> = metadata.map_or(Ok(Vec::new()), |all| all.items()?.extract())?;
    let metadata = entries.into_iter().map(metadata_entry).collect::<PyResult<Vec<_>>>()?;
    let metadata: Vec<_> = metadata.iter().map(|(key, value)| (&key[..], &value[..])).collect();
    imported!(path.py(), "strideview._files", "check_suffix").call1((path,))?;
    Ok(Tensors::save(file_path(path)?, &views, &metadata)?)
}
