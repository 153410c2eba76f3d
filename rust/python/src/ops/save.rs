//! The native half of `save`.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Seek, SeekFrom, Write},
    sync::{Mutex, PoisonError},
};

use pyo3::{
    exceptions::PyTypeError,
    prelude::*,
    pybacked::PyBackedStr,
    types::{PyMapping, PyString, PyTuple},
};
use strideview::{Existing, Save, View, embed::NewFile};

use crate::{
    base::{
        args::{self, Any, file_path},
        error::Result,
        glue::{Imported, imported},
    },
    capi::{
        calls,
        objects::{self, intern},
    },
    classes::dtype::{self, PyDType},
    convert::wrap::{Purpose, wrap},
};

/// `_saving.Options`.
#[derive(FromPyObject)]
pub(crate) struct Options<'py> {
    dtype: Option<Any<'py>>,
    kept: HashSet<String>,
    spares_wide: bool,
    max_shard_size: Option<Any<'py>>,
    existing: String,
    source: Option<Any<'py>>,
    progress: Option<Py<PyAny>>,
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

/// Runs Python code from inside a save. Whatever it raises ends the save.
fn call_back(call: impl FnOnce(Python) -> PyResult<Any>) -> strideview::Result<()> {
    Python::attach(|py| py.check_signals().and_then(|()| call(py).map(drop)))
        .map_err(|raised| strideview::Error::cancelled().with_source(raised))
}

/// Writes safetensors, or else through `container`: one of the writers of `_files/npy_writing.py`. Returns the
/// tensors that were spared the cast for being wide.
#[pyfunction]
pub(crate) fn write_tensors(
    path: &Any,
    objects: Vec<(PyBackedStr, Any)>,
    metadata: Option<&Bound<PyMapping>>,
    options: Options,
    container: Option<&Any>,
) -> Result<Vec<String>> {
    let (path, wrap) = (file_path(path)?, |object| wrap(object, Purpose::Read));
    let wrapped = objects.iter().map(|(_, object)| wrap(object)).collect::<Result<Vec<_>>>()?;
    let views: Vec<_> =
        objects.iter().zip(&wrapped).map(|((name, _), view)| (&name[..], &**view)).collect();
    let entries: Vec<(Any, Any)> = metadata.map_or(Ok(Vec::new()), |all| all.items()?.extract())?;
    let metadata = entries.into_iter().map(metadata_entry).collect::<PyResult<Vec<_>>>()?;
    let metadata: Vec<_> = metadata.iter().map(|(key, value)| (&key[..], &value[..])).collect();

    let existing = match &options.existing[..] {
        "replace" => Existing::Replace,
        "replace link" => Existing::ReplaceLink,
        _ => Existing::Refuse,
    };
    let (kept, source) = (&options.kept, options.source.as_ref().map(file_path).transpose()?);
    let keep = |name: &str| kept.contains(name);
    let mut report = options.progress.as_ref().map(|callback| {
        move |done: u64, total: u64| {
            call_back(|py| Imported(callback.bind(py)).call1((done, total)))
        }
    });
    let mut save = Save::new().keep(&keep).existing(existing);
    if let Some(dtype) = &options.dtype {
        save = save.dtype(dtype::parse(dtype)?);
    }
    let mut spared = Vec::new();
    if options.spares_wide {
        let all_cast = save.dtypes(&views)?;
        save = save.spare_wide();
        let both = views.iter().zip(all_cast.into_iter().zip(save.dtypes(&views)?));
        spared.extend(both.filter(|(_, (a, b))| a != b).map(|((name, _), _)| name.to_string()));
    }
    if let Some(size) = &options.max_shard_size {
        save = save.max_shard_size(args::at_most(size, "max_shard_size")?);
    }
    if let Some(source) = &source {
        save = save.converted_from(source);
    }
    if let Some(report) = &mut report {
        save = save.progress(report);
    }
    let Some(container) = container else {
        return Ok(save.write(path, &views, &metadata).map(|()| spared)?);
    };
    let file =
        Bound::new(container.py(), PyNewFile(Some(NewFile::create(&path, existing)?).into()))?;
    let written = write_through(container, &file, save, &views);
    // A traceback may keep the object, but not the file's room on the disk.
    let new = file.get().0.lock().unwrap_or_else(PoisonError::into_inner).take();
    written.and_then(|()| Ok(new.expect("only this takes it").publish().map(|()| spared)?))
}

fn write_through(
    container: &Any,
    file: &Bound<PyNewFile>,
    save: Save,
    views: &[(&str, &View)],
) -> Result<()> {
    let (py, described) = (container.py(), objects::list(container.py())?);
    for (&(name, view), dtype) in views.iter().zip(save.dtypes(views)?) {
        described.append((name, PyDType(dtype), PyTuple::new(py, view.shape())?))?;
    }
    let writer = Imported(container).call1((file, described))?;
    let write = writer.getattr(intern!(py, "write")?)?.unbind();
    save.pack(views, &mut |number, bytes| {
        call_back(|py| Imported(write.bind(py)).call1((number, objects::bytes(py, bytes)?)))
    })?;
    Ok(calls::method(&writer, intern!(py, "close")?).map(drop)?)
}

/// The file that a container writes, with the methods that `zipfile` needs.
#[pyclass(name = "NewFile", module = "strideview._native", frozen)]
struct PyNewFile(Mutex<Option<NewFile>>);

impl PyNewFile {
    /// Once the save has failed, `zipfile` still finishes the archive as it is collected. That is dropped.
    fn with<T: Default>(&self, work: impl FnOnce(&File) -> io::Result<T>) -> strideview::Result<T> {
        let new = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        new.as_ref().map_or_else(|| Ok(T::default()), |new| new.with(work))
    }
}

#[pymethods]
impl PyNewFile {
    fn write(&self, py: Python, bytes: &[u8]) -> Result<usize> {
        py.detach(|| self.with(|mut file| file.write_all(bytes)))?;
        Ok(bytes.len())
    }

    fn seek(&self, position: u64) -> Result<u64> {
        Ok(self.with(|mut file| file.seek(SeekFrom::Start(position)))?)
    }

    fn tell(&self) -> Result<u64> {
        Ok(self.with(|mut file| file.stream_position())?)
    }

    fn flush(&self) {}
}
