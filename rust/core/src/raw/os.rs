//! System calls that `rustix` does not wrap.

use std::{
    fs::File,
    io,
    os::fd::{AsRawFd, FromRawFd},
};

/// Runs an `fcntl` lock command on the one byte at `at`, and returns the lock type it reports.
fn byte_lock(file: &File, command: libc::c_int, at: u64) -> io::Result<libc::c_int> {
    // SAFETY: `flock` is plain integers, for which zero is valid.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_type, lock.l_start, lock.l_len) = (libc::F_WRLCK as _, at as _, 1);
    // SAFETY: the descriptor is open, and both commands take a pointer to one `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock.l_type.into()),
    }
}

/// Locks one byte until this process dies or closes any descriptor of the file. A forked child
/// does not inherit the lock.
pub(crate) fn lock_byte(file: &File, at: u64) -> io::Result<()> {
    byte_lock(file, libc::F_SETLK, at).map(drop)
}

/// Whether another process has the byte locked. In doubt, it has.
pub(crate) fn is_byte_locked(file: &File, at: u64) -> bool {
    !matches!(byte_lock(file, libc::F_GETLK, at), Ok(libc::F_UNLCK))
}

/// Runs an `ioctl`, again if it was interrupted.
///
/// # Safety
///
/// Whatever the file is, `request` takes a pointer to a `T`, or fails.
unsafe fn ioctl<T>(file: &File, request: u32, argument: &mut T) -> io::Result<()> {
    // SAFETY: the caller's promise.
    while unsafe { libc::ioctl(file.as_raw_fd(), request as _, &raw mut *argument) } == -1 {
        let error = io::Error::last_os_error();
        if !matches!(error.raw_os_error(), Some(libc::EINTR | libc::EAGAIN)) {
            return Err(error);
        }
    }
    Ok(())
}

/// `DMA_BUF_IOCTL_SYNC`: starts or ends the CPU's access. A start waits for the devices' fences.
pub(crate) fn dma_buf_sync(file: &File, write: bool, end: bool) -> io::Result<()> {
    let mut flags = 1 | u64::from(write) << 1 | u64::from(end) << 2;
    // SAFETY: the request's number encodes its argument's size, that of one `u64`.
    unsafe { ioctl(file, 0x4008_6200, &mut flags) }
}

/// `DMA_HEAP_IOCTL_ALLOC`.
pub(crate) fn dma_heap_allocate(heap: &File, len: usize) -> io::Result<File> {
    #[repr(C)]
    struct Request {
        len: u64,
        fd: u32,
        fd_flags: u32,
        heap_flags: u64,
    }
    let mut request = Request {
        len: len as u64,
        fd: 0,
        fd_flags: (libc::O_RDWR | libc::O_CLOEXEC) as u32,
        heap_flags: 0,
    };
    // SAFETY: the number encodes this structure's size. On success the descriptor is a new one.
    unsafe { ioctl(heap, 0xc018_4800, &mut request).map(|()| File::from_raw_fd(request.fd as i32)) }
}
