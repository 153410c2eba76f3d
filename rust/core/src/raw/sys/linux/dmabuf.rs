//! The `ioctl`s of dma-bufs and their heaps.

use std::{
    fs::File,
    io,
    os::fd::{AsRawFd, FromRawFd},
};

/// Where [`allocate`] gets its memory.
pub(crate) const HEAP: &str = "/dev/dma_heap/system";

pub(crate) fn is_dma_buf(file: &File) -> bool {
    const MAGIC: u32 = u32::from_be_bytes(*b"DMAB");
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type as u32 == MAGIC)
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
pub(crate) fn sync(file: &File, write: bool, end: bool) -> io::Result<()> {
    let mut flags = 1 | u64::from(write) << 1 | u64::from(end) << 2;
    // SAFETY: the request's number encodes its argument's size, that of one `u64`.
    unsafe { ioctl(file, 0x4008_6200, &mut flags) }
}

/// `DMA_HEAP_IOCTL_ALLOC`.
pub(crate) fn allocate(len: usize) -> io::Result<File> {
    #[repr(C)]
    struct Request {
        len: u64,
        fd: u32,
        fd_flags: u32,
        heap_flags: u64,
    }
    let heap = &File::open(HEAP)?;
    let mut request = Request {
        len: len as u64,
        fd: 0,
        fd_flags: (libc::O_RDWR | libc::O_CLOEXEC) as u32,
        heap_flags: 0,
    };
    // SAFETY: the number encodes this structure's size. On success the descriptor is a new one.
    unsafe { ioctl(heap, 0xc018_4800, &mut request).map(|()| File::from_raw_fd(request.fd as i32)) }
}
