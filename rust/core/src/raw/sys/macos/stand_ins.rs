//! Linux's nearest to each of Apple's own calls, so that the code above them can be tested there.

use std::{
    fs::File, io, ops::Range, os::fd::AsRawFd, path::PathBuf, sync::atomic::AtomicU64,
    time::Duration,
};

use rustix::fs::{FallocateFlags, fallocate};

pub(crate) fn cache_bytes() -> Option<usize> {
    None
}

pub(crate) fn stack_bounds() -> Option<Range<usize>> {
    None
}

pub(crate) fn user_cache() -> io::Result<PathBuf> {
    Ok(std::env::temp_dir())
}

pub(crate) fn path_of(file: &File) -> io::Result<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))
}

pub(super) fn preallocate(file: &File, len: u64) -> io::Result<()> {
    Ok(fallocate(file, FallocateFlags::KEEP_SIZE, 0, len)?)
}

pub(super) fn punch_hole(file: &File, start: u64, len: u64) -> io::Result<()> {
    Ok(fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, start, len)?)
}

/// As before macOS 14.4.
pub(super) fn wait(_: *mut u64, _seen: u64, _: Duration) -> bool {
    false
}

pub(super) fn wake_all(_: &AtomicU64) {}
