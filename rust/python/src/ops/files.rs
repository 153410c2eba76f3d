//! The native half of `load`.

use std::collections::{BTreeMap, HashMap};

use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyBytes, PyDict, PyString, PyTuple},
};
use strideview::{
    Array, Layout, Tensors, Value, View,
    embed::{self, Format},
};

use crate::{
    base::{
        args::{Any, file_path},
        error::Result,
    },
    capi::objects,
    classes::{encoded::PyEncoded, view::PyView},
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

/// The usual extension of a file that begins with these bytes, if it is of a known format.
#[pyfunction]
pub(crate) fn format_of(start: &[u8]) -> Option<&'static str> {
    Format::of(start).map(Format::extension)
}

/// The same for the format that a file's name promises.
#[pyfunction]
pub(crate) fn format_named(path: &Any) -> Result<Option<&'static str>> {
    Ok(Format::named(&file_path(path)?).map(Format::extension))
}

/// The file in a folder that is its checkpoint, or any other path as it is.
#[pyfunction]
pub(crate) fn find_checkpoint(path: &Any, variant: Option<&str>) -> Result<std::ffi::OsString> {
    Ok(Tensors::find(&file_path(path)?, variant)?.into())
}

/// The tensors, the metadata and the absent names of the safetensors or GGUF checkpoint that begins with the file at
/// `path`, which `whole` maps. A tensor is a view, or the reason why it has none.
#[pyfunction]
pub(crate) fn read_tensors<'py>(
    path: &Any<'py>,
    whole: &PyView,
    mode: &str,
) -> Result<(Bound<'py, PyDict>, Bound<'py, PyDict>, Vec<String>)> {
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
    Ok((views, metadata, tensors.absent))
}

/// What a file's name says: its checkpoint's stem and variant, its role, and whether it is PyTorch's.
#[pyfunction]
pub(crate) fn name_of_file(file: &Any) -> Result<Option<embed::FileName>> {
    Ok(file_path(file)?.to_str().and_then(embed::name_of_file))
}

/// Each shard's tensors, if the file that `whole` maps is an index.
#[pyfunction]
pub(crate) fn read_index(whole: &PyView) -> Result<Option<BTreeMap<String, Vec<String>>>> {
    Ok(Tensors::index(whole.inner.memory())?)
}

/// The length of the pickle that these bytes begin with, if it is safe to unpickle.
#[pyfunction]
pub(crate) fn measure_pickle(bytes: &PyView) -> Result<usize> {
    Ok(embed::measure_pickle(&bytes.inner.byte_view(None)?)?)
}

/// `Tensors.weights` of these views. `shapes` is the metadata that records any of theirs.
#[pyfunction]
pub(crate) fn weights<'py>(
    folder: Option<&Any<'py>>,
    views: &Bound<'py, PyDict>,
    shapes: Vec<(String, Vec<i128>)>,
) -> Result<Bound<'py, PyDict>> {
    let (py, mut tensors, mut owners) = (views.py(), Tensors::default(), HashMap::new());
    for (name, view) in views {
        let view = view.cast_into::<PyView>()?;
        tensors.views.push((name.extract()?, view.get().inner.clone()));
        owners.insert(key(&view.get().inner), view);
    }
    let listed =
        |(key, shape): (_, Vec<_>)| (key, Value::List(shape.into_iter().map(Value::Int).collect()));
    (tensors.metadata, tensors.folder) =
        (shapes.into_iter().map(listed).collect(), folder.map(file_path).transpose()?);
    // A tensor that stays as it is stays the same object.
    let object = |view: View| match owners.get(&key(&view)) {
        Some(known) => Ok(known.clone()),
        None => Result::Ok(Bound::new(py, PyView::new(py, view, None)?)?),
    };
    let all = PyDict::new(py);
    for (name, weight) in tensors.weights()? {
        let weight = match weight {
            Array::View(view) => object(view)?.into_any(),
            Array::Encoded(inner) => {
                let parts =
                    inner.parts().map(|(_, part)| object(part)).collect::<Result<Vec<_>>>()?;
                Bound::new(py, PyEncoded { inner, parts: PyTuple::new(py, parts)?.unbind() })?
                    .into_any()
            }
        };
        all.set_item(text(py, name)?, weight)?;
    }
    Ok(all)
}

fn key(view: &View) -> (usize, Layout, String) {
    (view.memory().addresses().start, view.layout().clone(), view.dtype().to_string())
}
