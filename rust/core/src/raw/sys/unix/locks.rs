//! Locks on single bytes of a file, which `rustix` does not wrap.

use std::{fs::File, io, os::fd::AsRawFd};

use libc::{c_int, c_short};

const EXCLUSIVE: c_short = libc::F_WRLCK as _;
const NONE: c_short = libc::F_UNLCK as _;

/// Runs an `fcntl` lock command on `len` bytes from `at`, and returns the kind that it reports.
fn lock_command(file: &File, command: c_int, (at, len): (u64, u64)) -> io::Result<c_short> {
    // SAFETY: `flock` is plain integers, for which zero is valid.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_type, lock.l_start, lock.l_len) = (EXCLUSIVE, at as _, len as _);
    super::uninterrupted(|| {
        // SAFETY: the descriptor is open, and every lock command takes a pointer to one `flock`.
        match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(lock.l_type),
        }
    })
}

/// Locks one byte until this process dies or closes any descriptor of the file. A forked child
/// does not inherit the lock.
pub(crate) fn lock_byte(file: &File, at: u64) -> io::Result<()> {
    lock_command(file, libc::F_SETLK, (at, 1)).map(drop)
}

/// Locks one byte for as long as any process has this open file, a forked child too. Returns
/// whether it was free.
pub(crate) fn try_own_byte(file: &File, at: u64) -> io::Result<bool> {
    match lock_command(file, libc::F_OFD_SETLK, (at, 1)) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
            Ok(false)
        }
        locked => locked.map(|_| true),
    }
}

/// Whether another process, or another open file, has the byte locked. In doubt, it has. The caller
/// has not locked it through `file`.
pub(crate) fn is_byte_locked(file: &File, at: u64) -> bool {
    !lock_command(file, libc::F_GETLK, (at, 1)).is_ok_and(|kind| kind == NONE)
}

/// The same for any of the first 2^30.
pub(crate) fn is_any_byte_locked(file: &File) -> bool {
    !lock_command(file, libc::F_GETLK, (0, 1 << 30)).is_ok_and(|kind| kind == NONE)
}
