//! Locks on single bytes of a file, which `rustix` does not wrap.

use std::{fs::File, io, os::fd::AsRawFd};

/// Runs an `fcntl` lock command on the one byte at `at`, and returns whether it reports no lock.
pub(in crate::raw::sys) fn byte_lock(
    file: &File,
    command: libc::c_int,
    at: u64,
) -> io::Result<bool> {
    // SAFETY: `flock` is plain integers, for which zero is valid.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_type, lock.l_start, lock.l_len) = (libc::F_WRLCK as _, at as _, 1);
    // SAFETY: the descriptor is open, and both commands take a pointer to one `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock.l_type == libc::F_UNLCK as libc::c_short),
    }
}

/// Locks one byte until this process dies or closes any descriptor of the file. A forked child
/// does not inherit the lock.
pub(crate) fn lock_byte(file: &File, at: u64) -> io::Result<()> {
    byte_lock(file, libc::F_SETLK, at).map(drop)
}

/// Whether another process, or an open file, has the byte locked. In doubt, it has.
pub(crate) fn is_byte_locked(file: &File, at: u64) -> bool {
    !byte_lock(file, libc::F_GETLK, at).unwrap_or(false)
}
