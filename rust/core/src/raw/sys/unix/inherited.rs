//! Anonymous pages that a forked child shares with its parent.

use std::{
    io,
    ptr::{NonNull, null_mut},
};

/// Unmaps them.
pub(crate) struct Inherited {
    start: usize,
    len: usize,
}

/// The first of `len` zeroed bytes, which are valid while their owner lives.
pub(crate) fn map_inherited(len: usize) -> io::Result<(NonNull<u8>, Inherited)> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANON);
    // SAFETY: the system chooses the address, so no other mapping is replaced.
    let start = unsafe { libc::mmap(null_mut(), len, access, flags, -1, 0) };
    match NonNull::new(start.cast::<u8>()).filter(|_| start != libc::MAP_FAILED) {
        Some(first) => Ok((first, Inherited { start: start.expose_provenance(), len })),
        None => Err(io::Error::last_os_error()),
    }
}

impl Drop for Inherited {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map_inherited` made, and its borrowers have gone.
        unsafe { libc::munmap(std::ptr::with_exposed_provenance_mut(self.start), self.len) };
    }
}
