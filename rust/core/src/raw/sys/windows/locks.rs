//! Locks on single bytes of a file. Each belongs to the open file, and ends with it or its process.

use std::{fs::File, io, os::windows::io::AsRawHandle};

use windows_sys::Win32::{
    Foundation::ERROR_LOCK_VIOLATION,
    Storage::FileSystem::{
        LOCKFILE_EXCLUSIVE_LOCK, LOCKFILE_FAIL_IMMEDIATELY, LockFileEx, UnlockFile,
    },
    System::IO::{OVERLAPPED, OVERLAPPED_0, OVERLAPPED_0_0},
};

use super::call::{check, error, is};

/// The low and the high half of where byte `at` is locked. These locks also refuse reads and writes,
/// so they lie far beyond the end of any file.
fn halves(at: u64) -> (u32, u32) {
    (at as u32, (at >> 32) as u32 | 1 << 30)
}

/// Returns whether no other lock was in the way.
fn try_lock(file: &File, flags: u32, at: u64, len: u32) -> io::Result<bool> {
    let ((low, high), flags) = (halves(at), flags | LOCKFILE_FAIL_IMMEDIATELY);
    let place = OVERLAPPED_0 { Anonymous: OVERLAPPED_0_0 { Offset: low, OffsetHigh: high } };
    let mut request = OVERLAPPED { Anonymous: place, ..Default::default() };
    // SAFETY: the call does not wait, so it has done with `request` when it returns.
    match check(unsafe { LockFileEx(file.as_raw_handle(), flags, 0, len, 0, &mut request) }) {
        Err(error) if is(&error, ERROR_LOCK_VIOLATION) => Ok(false),
        locked => locked.map(|()| true),
    }
}

pub(crate) fn try_own_byte(file: &File, at: u64) -> io::Result<bool> {
    try_lock(file, LOCKFILE_EXCLUSIVE_LOCK, at, 1)
}

pub(crate) fn lock_byte(file: &File, at: u64) -> io::Result<()> {
    try_own_byte(file, at)?.then_some(()).ok_or_else(|| error(ERROR_LOCK_VIOLATION))
}

/// The caller has not locked the byte through `file`.
pub(crate) fn is_byte_locked(file: &File, at: u64) -> bool {
    is_locked(file, at, 1)
}

/// The same for any of the first 2^30.
pub(crate) fn is_any_byte_locked(file: &File) -> bool {
    is_locked(file, 0, 1 << 30)
}

/// There is no call that only asks, so it shares the bytes for a moment. Others who ask are not misled
/// by that.
fn is_locked(file: &File, at: u64, len: u32) -> bool {
    let is_free = try_lock(file, 0, at, len).unwrap_or(false);
    if is_free {
        let (low, high) = halves(at);
        // SAFETY: it takes no pointer.
        unsafe { UnlockFile(file.as_raw_handle(), low, high, len, 0) };
    }
    !is_free
}
