//! What macOS and Windows have in place of calls that only Linux has: nothing, or an error that
//! says so.

use std::{
    fs::{File, Metadata},
    io,
    ops::Range,
    path::Path,
};

fn unsupported<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "only Linux has it"))
}

pub(crate) fn advise_huge_pages(_start: *mut u8, _len: usize) {}

pub(super) fn unnamed_file(_folder: &Path, _model: Option<&Metadata>) -> io::Result<File> {
    unsupported()
}

pub(super) fn name_file(_: &File, _name: &Path) -> io::Result<()> {
    unsupported()
}

/// Shared memory is always in a folder. macOS's `shm_open` objects have no locks and cannot grow, and a
/// section of Windows has no locks and never gives a page back.
pub(super) mod in_folder {
    use super::{File, io, unsupported};
    use crate::raw::sys::place::{Holder, Identity};

    pub const HAS_ANONYMOUS: bool = false;

    pub fn anonymous(_label: &str, _len: Option<usize>) -> io::Result<File> {
        unsupported()
    }

    pub fn reach_ledger(_: Holder, _label: &str) -> io::Result<File> {
        Err(io::ErrorKind::NotFound.into())
    }

    pub fn reach_data(_: Holder, _: Identity, _write: bool) -> io::Result<File> {
        Err(io::ErrorKind::NotFound.into())
    }

    pub fn exists(_pid: u64) -> bool {
        true
    }
}

/// Reading ahead and writing behind are left to the system.
pub(super) mod hints {
    use super::{File, Range};

    pub fn is_cached(_: &File, _offset: usize, _address: usize) -> bool {
        true
    }

    pub fn request(_: &File, _bytes: Range<usize>) {}

    pub fn start_writing(_: &File, _bytes: Range<u64>) {}
}

pub(crate) mod dmabuf {
    use super::{File, io, unsupported};

    pub const HEAP: &str = "a dma-heap";

    pub fn is_dma_buf(_: &File) -> bool {
        false
    }

    pub fn sync(_: &File, _write: bool, _end: bool) -> io::Result<()> {
        unsupported()
    }

    pub fn allocate(_len: usize) -> io::Result<File> {
        unsupported()
    }
}
