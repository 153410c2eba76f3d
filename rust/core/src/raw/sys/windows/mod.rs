//! What Windows has.

mod call;
pub(crate) mod descriptors;
pub(super) mod files;
pub(crate) mod fork;
pub(crate) mod futex;
#[cfg(feature = "cuda")]
pub(crate) mod inherited;
pub(crate) mod locks;
mod machine;
pub(crate) mod shm;

use std::io;

use call::error;
pub(crate) use descriptors::Descriptor;
pub(crate) use machine::{available_bytes, cache_bytes, now, page_size, random_id, stack_bounds};
use windows_sys::Win32::Foundation::{
    ERROR_CANT_RESOLVE_FILENAME, ERROR_FILE_EXISTS, ERROR_FILE_NOT_FOUND, ERROR_NOT_ENOUGH_MEMORY,
};

pub(crate) use super::lacking::{advise_huge_pages, dmabuf};
pub(super) use super::lacking::{name_file, unnamed_file};

pub(crate) fn not_found() -> io::Error {
    error(ERROR_FILE_NOT_FOUND)
}

pub(crate) fn out_of_memory() -> io::Error {
    error(ERROR_NOT_ENOUGH_MEMORY)
}

pub(crate) fn already_exists() -> io::Error {
    error(ERROR_FILE_EXISTS)
}

pub(super) fn too_many_links() -> io::Error {
    error(ERROR_CANT_RESOLVE_FILENAME)
}

/// The limit on committed memory is the whole machine's, and `available_bytes` allows for it.
pub(crate) fn has_mapping_limit() -> bool {
    false
}

pub(crate) fn rations_private_pages() -> bool {
    false
}

/// Only a fork needs it.
///
/// # Safety
///
/// It has the signature of Unix's, and asks nothing.
pub(crate) unsafe fn remap(
    _: *mut u8,
    _len: usize,
    _: (&std::fs::File, usize),
    _is_shared: bool,
) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// No signal interrupts a call.
pub(super) fn uninterrupted<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    call()
}

pub(crate) fn mapping_limits() -> String {
    "limit on committed memory".into()
}

pub(crate) mod cache {
    use std::{fs::File, io};

    pub use crate::raw::sys::lacking::hints::*;

    /// A file that is not marked sparse gets its room as it gets its length.
    pub fn reserve(file: &File, len: usize) -> io::Result<()> {
        file.set_len(len as u64)
    }
}
