//! What every Unix has.

pub(crate) mod descriptors;
pub(crate) mod fork;
#[cfg(feature = "cuda")]
pub(crate) mod inherited;
pub(crate) mod locks;

use std::{
    fs::{File, Metadata, OpenOptions},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
    time::Duration,
};

pub(crate) use descriptors::Descriptor;
pub(crate) use rustix::param::page_size;
use rustix::{
    io::Errno,
    process::{Resource, getrlimit},
    time::{ClockId, clock_gettime},
};

/// A file's device and inode.
pub(crate) type Identity = (u64, u64);

pub(crate) fn identity(status: &Metadata) -> Identity {
    (status.dev(), status.ino())
}

/// Opens a file to map it.
pub(crate) fn open(path: &Path, write: bool) -> io::Result<File> {
    // Opening a FIFO would otherwise wait for a writer.
    OpenOptions::new().read(true).write(write).custom_flags(libc::O_NONBLOCK).open(path)
}

/// Refuses a folder, a device, a pipe or a socket.
pub(crate) fn require_regular(status: &Metadata) -> io::Result<()> {
    match status.is_file() {
        true => Ok(()),
        false => Err(if status.is_dir() { Errno::ISDIR } else { Errno::NODEV }.into()),
    }
}

pub(crate) fn not_found() -> io::Error {
    Errno::NOENT.into()
}

pub(crate) fn out_of_memory() -> io::Error {
    Errno::NOMEM.into()
}

/// A clock that all processes share, and that never goes back.
pub(crate) fn now() -> Duration {
    let time = clock_gettime(ClockId::Monotonic);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Whether writable private pages are rationed, even those that map a file.
pub(crate) fn has_data_limit() -> bool {
    getrlimit(Resource::Data).current.is_some()
}

/// Whether they are, or any addresses.
pub(crate) fn has_mapping_limit() -> bool {
    has_data_limit() || getrlimit(Resource::As).current.is_some()
}

/// What may have made the system refuse a mapping, as words for a message.
pub(crate) fn mapping_limits() -> String {
    let limits = [(Resource::As, "RLIMIT_AS"), (Resource::Data, "RLIMIT_DATA")];
    let set = limits.into_iter().filter_map(|(resource, name)| {
        Some(format!("{name} of {} bytes", getrlimit(resource).current?))
    });
    set.reduce(|first, second| format!("{first} and {second}"))
        .unwrap_or_else(|| "limits on mappings (vm.max_map_count) and on committed memory".into())
}

/// Makes writable the pages that these bytes lie in.
///
/// # Safety
///
/// The bytes lie in a private mapping that the caller owns.
pub(crate) unsafe fn allow_writes(start: *mut u8, len: usize) -> io::Result<()> {
    let before = start.addr() % rustix::param::page_size();
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: a mapping is whole pages, so these are the caller's. No access is taken away.
    match unsafe { libc::mprotect(start.wrapping_sub(before).cast(), before + len, access) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
