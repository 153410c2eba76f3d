//! Turns the core's errors into the package's exceptions.

use std::{error::Error as _, io};

use pyo3::{
    exceptions::{PyBufferError, PyIndexError, PyOSError},
    prelude::*,
    types::{PyList, PyTuple},
};
use strideview::{Conflict, ErrorKind};

use super::{
    glue::{Imported, imported},
    layout::PyLayout,
    remedy,
};
use crate::capi::{calls, objects};

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// A Python exception. It is boxed so that results stay small on the fast paths.
pub(crate) struct Error(Box<PyErr>);

/// Returns the exception for an [`ErrorKind`], with a formatted message.
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err(strideview::Error::new(strideview::ErrorKind::$kind, format!($($message)+)).into())
    };
}

pub(crate) use bail;

impl From<PyErr> for Error {
    #[cold]
    fn from(error: PyErr) -> Self {
        Self(Box::new(error))
    }
}

impl From<Error> for PyErr {
    #[cold]
    fn from(error: Error) -> Self {
        *error.0
    }
}

impl From<pyo3::CastError<'_, '_>> for Error {
    fn from(error: pyo3::CastError) -> Self {
        PyErr::from(error).into()
    }
}

impl From<pyo3::CastIntoError<'_>> for Error {
    fn from(error: pyo3::CastIntoError) -> Self {
        PyErr::from(error).into()
    }
}

impl From<strideview::Error> for Error {
    #[cold]
    fn from(error: strideview::Error) -> Self {
        Python::attach(|py| exception(py, &error).unwrap_or_else(|failure| failure)).into()
    }
}

/// The refusal of an export protocol.
pub(crate) fn buffer_error(message: impl Into<String>) -> Error {
    PyBufferError::new_err(message.into()).into()
}

/// An instance of one of the package's exception classes.
pub(crate) fn named<'py>(
    py: Python<'py>,
    class: &str,
    args: impl IntoPyObject<'py, Output = Bound<'py, PyTuple>, Error = PyErr>,
) -> PyErr {
    let made = calls::import(py, "strideview._errors")
        .and_then(|errors| Imported(&errors.getattr(class)?).call1(args));
    made.map_or_else(|failure| failure, PyErr::from_value)
}

/// The error's text, with a remedy that names Python's calls.
pub(crate) fn message(error: &strideview::Error) -> String {
    let (cause, remedy) = error.cause_and_remedy();
    format!("{cause}{}", remedy.map(remedy::words).unwrap_or_default())
}

pub(crate) fn conflict_list<'py>(
    py: Python<'py>,
    conflicts: &[Conflict],
) -> PyResult<Bound<'py, PyList>> {
    let report = |Conflict { layout, mode, pid, span, partial, .. }: &Conflict| {
        let (layout, span) =
            (PyLayout { inner: layout.clone() }, PyTuple::new(py, [span.start, span.end])?);
        imported!(py, "strideview._reports", "Conflict").call1((
            layout,
            mode.to_string(),
            pid,
            span,
            partial,
        ))
    };
    let list = objects::list(py)?;
    conflicts.iter().try_for_each(|conflict| list.append(report(conflict)?))?;
    Ok(list)
}

fn os_error(py: Python, cause: Option<&io::Error>, message: &str) -> PyResult<PyErr> {
    let message = message.split(" (os error").next().unwrap_or_default();
    let Some((kind, code)) = cause.and_then(|cause| Some((cause.kind(), cause.raw_os_error()?)))
    else {
        return Ok(PyOSError::new_err(message.to_owned()));
    };
    // `OSError` picks the subclass for the code. One of Windows' it takes as its fourth argument, and
    // it knows of none that means a folder.
    let class = imported!(py, "builtins", "OSError");
    let made = match kind {
        io::ErrorKind::OutOfMemory if cfg!(unix) => {
            return Ok(named(py, "MappingError", (code, message)));
        }
        _ if cfg!(unix) => class.call1((code, message)),
        io::ErrorKind::IsADirectory => class.call1((imported!(py, "errno", "EISDIR").0, message)),
        _ => class.call1((0, message, py.None(), code)),
    };
    made.map(PyErr::from_value)
}

fn exception(py: Python, error: &strideview::Error) -> PyResult<PyErr> {
    let message = message(error);
    let class = match error.kind() {
        ErrorKind::Axis { axis, ndim } => return Ok(named(py, "AxisError", (axis, ndim))),
        ErrorKind::Index => return Ok(PyIndexError::new_err(message)),
        ErrorKind::OutOfMemory => return Ok(objects::memory_error(py, message)),
        ErrorKind::Os => return os_error(py, error.os_error(), &message),
        ErrorKind::Alias => {
            return Ok(named(py, "AliasError", (message, conflict_list(py, error.conflicts())?)));
        }
        // Only `put` fails so. The binding's `get` has an `Option`.
        ErrorKind::TimedOut => {
            return Ok(PyErr::from_value(imported!(py, "queue", "Full").call1((message,))?));
        }
        ErrorKind::NeedsCopy => "NeedsCopyError",
        ErrorKind::DType => "DTypeError",
        ErrorKind::Overflow => "CastOverflowError",
        ErrorKind::ReadOnly => "ReadOnlyError",
        ErrorKind::Closed => "ClosedError",
        ErrorKind::Format => "FormatError",
        ErrorKind::NotHost => "NotHostError",
        ErrorKind::TooHard => "TooHardError",
        _ => match error.source().and_then(|source| source.downcast_ref::<PyErr>()) {
            Some(raised) => return Ok(raised.clone_ref(py)),
            None if error.kind() == ErrorKind::Device => "DeviceError",
            None => "LayoutError",
        },
    };
    Ok(named(py, class, (message,)))
}
