//! Between Python's descriptors and the system's open files.
//!
//! On Windows a descriptor is an entry in a table of Python's C library, which need not be this
//! module's. So only Python's own functions are given one.

use std::{fs::File, net::TcpStream};

use pyo3::prelude::*;
use strideview::Memory;

use super::{Any, calls, objects::intern};

fn call<'py>(
    py: Python<'py>,
    (module, name): (&str, &str),
    argument: impl IntoPyObject<'py>,
) -> PyResult<Any<'py>> {
    calls::call(&calls::import(py, module)?.getattr(name)?, &(argument,).into_pyobject(py)?)
}

/// The same socket as a Python one. It need not be TCP's, if it is only written to.
pub(crate) fn duplicate_socket(socket: &Any) -> PyResult<TcpStream> {
    let number = calls::method(socket, intern!(socket.py(), "fileno")?)?;
    let own = call(socket.py(), ("_socket", "dup"), number)?.extract()?;
    #[cfg(unix)]
    // SAFETY: `dup` has just opened it, and nothing else knows its number.
    return Ok(unsafe { std::os::fd::FromRawFd::from_raw_fd(own) });
    #[cfg(windows)]
    // SAFETY: as above.
    return Ok(unsafe { std::os::windows::io::FromRawSocket::from_raw_socket(own) });
}

/// The same open file as an integer, or an object with `fileno`, stands for.
pub(crate) fn duplicate(fd: &Any) -> PyResult<File> {
    let (py, fileno) = (fd.py(), intern!(fd.py(), "fileno")?);
    let fd = if fd.hasattr(fileno)? { &calls::method(fd, fileno)? } else { fd };
    #[cfg(unix)]
    {
        let own = call(py, ("posix", "dup"), fd)?.extract()?;
        // SAFETY: `dup` has just opened it, and nothing else knows its number.
        Ok(unsafe { std::os::fd::FromRawFd::from_raw_fd(own) })
    }
    #[cfg(windows)]
    {
        let own = call(py, ("nt", "dup"), fd)?;
        let file = call(py, ("msvcrt", "get_osfhandle"), &own).and_then(|number| {
            let handle = std::ptr::without_provenance_mut(number.extract()?);
            // SAFETY: it stays open until `own` is closed, whose number nothing else knows.
            let handle = unsafe { std::os::windows::io::BorrowedHandle::borrow_raw(handle) };
            Ok(handle.try_clone_to_owned()?.into())
        });
        call(py, ("nt", "close"), own).and(file)
    }
}

/// The descriptor of a memory that has one. It is open while `owner`, which holds the memory, lives.
#[cfg(unix)]
pub(crate) fn of(memory: &Memory, _owner: &Any) -> PyResult<Option<i32>> {
    Ok(memory.fd().map(|fd| std::os::fd::AsRawFd::as_raw_fd(&fd)))
}

#[cfg(windows)]
pub(crate) fn of(memory: &Memory, owner: &Any) -> PyResult<Option<i32>> {
    let (py, Some(handle)) = (owner.py(), memory.fd()) else { return Ok(None) };
    let number = std::os::windows::io::AsRawHandle::as_raw_handle(&handle).addr();
    let make = calls::import(py, "strideview._processes.descriptors")?.getattr("descriptor")?;
    calls::call(&make, &(owner, number).into_pyobject(py)?)?.extract()
}
