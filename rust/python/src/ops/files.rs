//! `save`, and the native half of `load`.

use pyo3::{
    IntoPyObjectExt,
    exceptions::PyTypeError,
    prelude::*,
    pybacked::PyBackedStr,
    types::{PyBytes, PyDict, PyMapping, PyString},
};
use strideview::{ErrorKind, Save, Tensors, Value};

use crate::{
    base::{
        args::{self, Any, file_path},
        error::Result,
        glue::{Imported, imported},
    },
    capi::objects,
    classes::{dtype, view::PyView},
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

/// The file in a folder that is its checkpoint, or any other path as it is.
#[pyfunction]
pub(crate) fn find_checkpoint(path: &Any) -> Result<std::ffi::OsString> {
    Ok(Tensors::find(&file_path(path)?)?.into())
}

/// The tensors and the metadata of the safetensors or GGUF checkpoint that begins with the file at
/// `path`, which `whole` maps. A tensor is a view, or the reason why it has none.
#[pyfunction]
pub(crate) fn read_tensors<'py>(
    path: &Any<'py>,
    whole: &PyView,
    mode: &str,
) -> Result<(Bound<'py, PyDict>, Bound<'py, PyDict>)> {
    let (py, path, mode, memory) =
        (path.py(), file_path(path)?, mode.parse()?, whole.inner.memory().clone());
    let tensors = py.detach(|| Tensors::load_mapped(&path, memory, mode))?;
    let (views, metadata, mut file) =
        (PyDict::new(py), PyDict::new(py), whole.with(py, whole.inner.clone()));
    for (name, view) in tensors.views {
        if view.memory() != file.inner.memory() {
            file = PyView::new(py, view.clone(), None)?;
        }
        views.set_item(text(py, name)?, file.with(py, view))?;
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

/// Write a mapping of names to views, of any strides, as safetensors.
///
/// It reads all of them at one moment, streams through a few megabytes, and replaces what is at
/// `path` only once the new checkpoint is whole. `metadata` maps strings to strings.
///
/// `dtype` casts the float and block tensors, and leaves the others. With `max_shard_size`, in bytes
/// or as text such as "2GB", `path` is a folder and gets the files that transformers expects.
/// `progress(done_bytes, total_bytes)` is called as it goes.
#[pyfunction]
#[pyo3(signature = (path, tensors, metadata=None, *, dtype=None, max_shard_size=None, progress=None))]
pub(crate) fn save(
    path: &Any,
    tensors: &Bound<PyMapping>,
    metadata: Option<&Bound<PyMapping>>,
    dtype: Option<&Any>,
    max_shard_size: Option<&Any>,
    progress: Option<Py<PyAny>>,
) -> Result<()> {
    let (py, mut save) = (path.py(), Save::new());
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
    if let Some(dtype) = dtype {
        save = save.dtype(dtype::parse(dtype)?);
    }
    if let Some(size) = max_shard_size {
        let size = imported!(py, "strideview._saving", "byte_count").call1((size,))?;
        save = save.max_shard_size(args::at_most(&size, "max_shard_size")?);
    } else {
        imported!(py, "strideview._saving", "check_suffix").call1((path,))?;
    }
    let mut report = progress.as_ref().map(|callback| {
        move |done: u64, total: u64| {
            let call = |py: Python| {
                py.check_signals()
                    .and_then(|()| Imported(callback.bind(py)).call1((done, total)).map(drop))
            };
            let stopped = |raised: PyErr| {
                strideview::Error::new(ErrorKind::Interrupted, "the progress function raised")
                    .with_detail(raised)
            };
            Python::attach(call).map_err(stopped)
        }
    });
    if let Some(report) = &mut report {
        save = save.progress(report);
    }
    for name in save.write(file_path(path)?, &views, &metadata)? {
        imported!(py, "strideview._saving", "warn_of_overflow").call1((name, dtype))?;
    }
    Ok(())
}
