//! Mappings of files that are too large to be private.
//!
//! A copy-on-write view counts as committed in full, written or not, and no documented call makes a
//! part of another view so. A file that does not fit the limit is therefore read-only for good.

use std::{fs::File, io};

use memmap2::{MmapOptions, MmapRaw};
use windows_sys::Win32::Foundation::ERROR_NOT_ENOUGH_MEMORY;

use super::call::error;

pub(crate) fn rations_private_pages() -> bool {
    false
}

pub(crate) fn map_guarded(file: &File, len: usize) -> io::Result<MmapRaw> {
    MmapOptions::new().len(len).map_raw_read_only(file)
}

/// # Safety
///
/// It has the signature of Unix's, and asks nothing.
pub(crate) unsafe fn allow_writes(_start: *mut u8, _len: usize) -> io::Result<()> {
    Err(error(ERROR_NOT_ENOUGH_MEMORY))
}
