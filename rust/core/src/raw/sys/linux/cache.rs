//! The page cache, and room on disk.

use std::{fs::File, io, io::IoSliceMut, ops::Range, os::fd::AsRawFd};

use rustix::io::{Errno, ReadWriteFlags};

use crate::raw::sys::unix::uninterrupted;

/// Whether the page of `file` at `offset`, which is mapped at `address`, can be read without the disk.
pub(crate) fn is_cached(file: &File, offset: usize, address: usize) -> bool {
    let (page, mut answer) = (address & !(rustix::param::page_size() - 1), 1_u8);
    // SAFETY: it writes one byte for the one page, and touches nothing at the address.
    unsafe { libc::mincore(std::ptr::without_provenance_mut(page), 1, &raw mut answer) };
    // For a file that this user may not write, that call always says yes.
    let read = || {
        rustix::io::preadv2(
            file,
            &mut [IoSliceMut::new(&mut [0])],
            offset as u64,
            ReadWriteFlags::NOWAIT,
        )
    };
    answer & 1 == 1 && read() != Err(Errno::AGAIN)
}

/// Starts reading these bytes of a file, and no others.
pub(crate) fn request(file: &File, bytes: Range<usize>) {
    // The kernel cuts each request down to the device's read-ahead, which is at least this.
    const STEP: usize = 128 << 10;
    for start in bytes.clone().step_by(STEP) {
        let len = (STEP.min(bytes.end - start) as u64).try_into().ok();
        let _ = rustix::fs::fadvise(file, start as u64, len, rustix::fs::Advice::WillNeed);
    }
}

/// Starts writing these bytes to the disk, so that a later sync has less to wait for.
pub(crate) fn start_writing(file: &File, bytes: Range<u64>) {
    let (start, len) = (bytes.start as _, (bytes.end - bytes.start) as _);
    // SAFETY: it takes no pointer.
    unsafe { libc::sync_file_range(file.as_raw_fd(), start, len, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Gives a new file `len` zero bytes, with room on the disk for all of them.
pub(crate) fn reserve(file: &File, len: usize) -> io::Result<()> {
    // Finding that out a step at a time would fill the disk first.
    if rustix::fs::fstatvfs(file).is_ok_and(|disk| {
        disk.f_blocks > 0 && len as u64 > disk.f_bfree.saturating_mul(disk.f_frsize)
    }) {
        return Err(Errno::NOSPC.into());
    }
    // A signal undoes a call on tmpfs, so one for a large file might never end under a timer.
    const STEP: usize = 1 << 20;
    (0..len).step_by(STEP).try_for_each(|at| {
        let len = STEP.min(len - at);
        uninterrupted(|| {
            // SAFETY: it takes no pointer. The C library writes zeros where the file system cannot reserve.
            match unsafe { libc::posix_fallocate(file.as_raw_fd(), at as _, len as _) } {
                0 => Ok(()),
                code => Err(io::Error::from_raw_os_error(code)),
            }
        })
    })
}
