//! Private mappings of files that become writable a part at a time.

use std::{fs::File, io};

use memmap2::{MmapOptions, MmapRaw};
use rustix::process::{Resource, getrlimit};

/// Whether writable private pages should be spared, since even those that map a file are rationed.
pub(crate) fn rations_private_pages() -> bool {
    getrlimit(Resource::Data).current.is_some()
}

/// Maps the first `len` bytes of `file`, read-only until [`allow_writes`].
pub(crate) fn map_guarded(file: &File, len: usize) -> io::Result<MmapRaw> {
    // SAFETY: the hazard is a reference into a file that changes, and `MmapRaw` forms none.
    unsafe { MmapOptions::new().len(len).no_reserve_swap().map_copy_read_only(file) }
        .map(MmapRaw::from)
}

/// Makes writable the pages that these bytes lie in. Writes stay in this process.
///
/// # Safety
///
/// The bytes lie in a [`map_guarded`] that the caller owns.
pub(crate) unsafe fn allow_writes(start: *mut u8, len: usize) -> io::Result<()> {
    let before = start.addr() % rustix::param::page_size();
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: a mapping is whole pages, so these are the caller's. No access is taken away.
    match unsafe { libc::mprotect(start.wrapping_sub(before).cast(), before + len, access) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
