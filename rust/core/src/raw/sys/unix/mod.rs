//! What Linux and macOS both have.

pub(crate) mod descriptors;
pub(super) mod files;
pub(super) mod folder;
pub(crate) mod fork;
#[cfg(feature = "cuda")]
pub(crate) mod inherited;
pub(crate) mod locks;

use std::{fs::File, io, os::fd::AsRawFd, time::Duration};

pub(crate) use descriptors::Descriptor;
pub(crate) use rustix::param::page_size;
use rustix::{
    io::Errno,
    process::{Resource, getrlimit},
    time::{ClockId, clock_gettime},
};

pub(crate) fn not_found() -> io::Error {
    Errno::NOENT.into()
}

pub(crate) fn out_of_memory() -> io::Error {
    Errno::NOMEM.into()
}

pub(crate) fn already_exists() -> io::Error {
    Errno::EXIST.into()
}

pub(super) fn too_many_links() -> io::Error {
    Errno::LOOP.into()
}

/// A clock that all processes share, and that never goes back.
pub(crate) fn now() -> Duration {
    let time = clock_gettime(ClockId::Monotonic);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub(crate) fn random_id() -> io::Result<u128> {
    let mut id = [0; 16];
    #[cfg(target_os = "linux")]
    rustix::rand::getrandom(&mut id, rustix::rand::GetRandomFlags::empty())?;
    #[cfg(target_os = "macos")]
    // SAFETY: it fills the buffer, whose length it is given.
    unsafe {
        libc::arc4random_buf(id.as_mut_ptr().cast(), id.len());
    }
    Ok(u128::from_le_bytes(id))
}

/// Whether writable private pages, or any addresses, are rationed.
pub(crate) fn has_mapping_limit() -> bool {
    getrlimit(Resource::Data).current.is_some() || getrlimit(Resource::As).current.is_some()
}

/// Whether writable private pages should be spared, since even those that map a file are rationed.
pub(crate) fn rations_private_pages() -> bool {
    getrlimit(Resource::Data).current.is_some()
}

/// Maps `len` bytes of `file` from `offset`, writably, in place of the pages at `start`.
///
/// # Safety
///
/// Those are whole pages of a mapping that the caller owns, and no reference points into them.
pub(crate) unsafe fn remap(
    start: *mut u8,
    len: usize,
    (file, offset): (&File, usize),
    is_shared: bool,
) -> io::Result<()> {
    let kind = if is_shared { libc::MAP_SHARED } else { libc::MAP_PRIVATE | libc::MAP_NORESERVE };
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, kind | libc::MAP_FIXED);
    // SAFETY: the caller's promise. The pages are replaced in one step.
    match unsafe { libc::mmap(start.cast(), len, access, flags, file.as_raw_fd(), offset as _) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Repeats a call that a signal has interrupted, as any can be on NFS, SMB and FUSE.
pub(super) fn uninterrupted<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

/// What may have made the system refuse a mapping, as words for a message.
pub(crate) fn mapping_limits() -> String {
    const OTHERS: &str = match cfg!(target_os = "linux") {
        true => "limits on mappings (vm.max_map_count) and on committed memory",
        false => "system's limits on mappings",
    };
    let limits = [(Resource::As, "RLIMIT_AS"), (Resource::Data, "RLIMIT_DATA")];
    let set = limits.into_iter().filter_map(|(resource, name)| {
        Some(format!("{name} of {} bytes", getrlimit(resource).current?))
    });
    set.reduce(|first, second| format!("{first} and {second}")).unwrap_or_else(|| OTHERS.into())
}
