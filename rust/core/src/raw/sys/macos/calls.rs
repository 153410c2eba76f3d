//! The calls that only macOS has.

use std::{
    ffi::{CStr, OsStr, c_int, c_void},
    fs::File,
    io,
    ops::Range,
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    path::PathBuf,
    ptr,
    sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed},
    time::Duration,
};

/// The size of the first-level data cache.
pub(crate) fn cache_bytes() -> Option<usize> {
    let size = |name: &CStr| {
        // Some are of 32 bits, which on these little-endian machines fill the low half.
        let (mut value, mut len) = (0_u64, size_of::<u64>());
        let (name, into) = (name.as_ptr(), (&raw mut value).cast());
        // SAFETY: it writes at most `len` bytes to `value`, and is given nothing to set.
        let result = unsafe { libc::sysctlbyname(name, into, &mut len, ptr::null_mut(), 0) };
        (result == 0 && value > 0).then_some(value as usize)
    };
    // Level 0 is the fastest sort of core.
    size(c"hw.perflevel0.l1dcachesize").or_else(|| size(c"hw.l1dcachesize"))
}

/// The addresses of this thread's stack.
pub(crate) fn stack_bounds() -> Option<Range<usize>> {
    // SAFETY: both only read what the system knows of this thread, which is running.
    let (top, len) = unsafe {
        let thread = libc::pthread_self();
        (libc::pthread_get_stackaddr_np(thread).addr(), libc::pthread_get_stacksize_np(thread))
    };
    Some(top.checked_sub(len)?..top)
}

/// The user's folder for caches. The one for temporary files loses what lies there for three days.
pub(crate) fn user_cache() -> io::Result<PathBuf> {
    let mut path = [0_u8; libc::PATH_MAX as usize];
    let name = libc::_CS_DARWIN_USER_CACHE_DIR;
    // SAFETY: it writes at most the length that it is given.
    match unsafe { libc::confstr(name, path.as_mut_ptr().cast(), path.len()) } {
        // The count includes a final zero.
        count if (2..=path.len()).contains(&count) => {
            Ok(OsStr::from_bytes(&path[..count - 1]).into())
        }
        _ => Err(io::Error::other("this user has no folder for caches: set STRIDEVIEW_SHARED_DIR")),
    }
}

/// The path that an open file has, or last had.
pub(crate) fn path_of(file: &File) -> io::Result<PathBuf> {
    Ok(OsStr::from_bytes(rustix::fs::getpath(file)?.as_bytes()).into())
}

/// # Safety
///
/// `command` takes a pointer to a `T`.
unsafe fn fcntl<T>(file: &File, command: c_int, mut argument: T) -> io::Result<()> {
    // SAFETY: the caller's promise.
    while unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut argument) } == -1 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(())
}

/// Sets room aside for an empty file's first `len` bytes.
pub(super) fn preallocate(file: &File, len: u64) -> io::Result<()> {
    let request = libc::fstore_t {
        fst_flags: libc::F_ALLOCATEALL,
        fst_posmode: libc::F_PEOFPOSMODE,
        fst_offset: 0,
        fst_length: len as _,
        fst_bytesalloc: 0,
    };
    // SAFETY: that is the command's structure.
    unsafe { fcntl(file, libc::F_PREALLOCATE, request) }
}

/// The bytes are whole blocks of the file system, as pages are.
pub(super) fn punch_hole(file: &File, start: u64, len: u64) -> io::Result<()> {
    let hole =
        libc::fpunchhole_t { fp_flags: 0, reserved: 0, fp_offset: start as _, fp_length: len as _ };
    // SAFETY: that is the command's structure.
    unsafe { fcntl(file, libc::F_PUNCHHOLE, hole) }
}

/// A function that came with macOS 14.4. Linking to it would keep older systems from loading this.
struct Newer {
    name: &'static CStr,
    /// Dangling until it is looked up. A fork could catch a `OnceLock` half done.
    address: AtomicPtr<c_void>,
}

impl Newer {
    const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicPtr::new(ptr::dangling_mut()) }
    }

    fn find(&self) -> Option<*mut c_void> {
        if self.address.load(Relaxed) == ptr::dangling_mut() {
            // SAFETY: the name ends with a zero.
            self.address
                .store(unsafe { libc::dlsym(libc::RTLD_DEFAULT, self.name.as_ptr()) }, Relaxed);
        }
        Some(self.address.load(Relaxed)).filter(|address| !address.is_null())
    }
}

type Wait = unsafe extern "C" fn(*mut c_void, u64, usize, u32, u32, u64) -> c_int;
type Wake = unsafe extern "C" fn(*mut c_void, usize, u32) -> c_int;

// The compiler checks those against libc's declarations, and nothing is linked for it.
const _: (Wait, Wake) =
    (libc::os_sync_wait_on_address_with_timeout, libc::os_sync_wake_by_address_all);

/// Sleeps for at most `time` if the word still has `seen`. Returns false if the system cannot.
pub(super) fn wait(word: *mut u64, seen: u64, time: Duration) -> bool {
    static WAIT: Newer = Newer::new(c"os_sync_wait_on_address_with_timeout");
    let Some(address) = WAIT.find() else { return false };
    let (shared, clock) = (libc::OS_SYNC_WAIT_ON_ADDRESS_SHARED, libc::OS_CLOCK_MACH_ABSOLUTE_TIME);
    // A time of zero is refused.
    let nanoseconds = time.as_nanos().clamp(1, u64::MAX.into()) as u64;
    // SAFETY: the function has that type, and only has the kernel read the word, whose address that checks.
    let result = unsafe {
        let wait = std::mem::transmute::<*mut c_void, Wait>(address);
        wait(word.cast(), seen, 8, shared, clock, nanoseconds)
    };
    result >= 0
        || matches!(io::Error::last_os_error().raw_os_error(), Some(libc::ETIMEDOUT | libc::EINTR))
}

pub(super) fn wake_all(word: &AtomicU64) {
    static WAKE: Newer = Newer::new(c"os_sync_wake_by_address_all");
    if let Some(address) = WAKE.find() {
        // SAFETY: the function has that type, and uses the word's address only to find its sleepers.
        unsafe {
            let wake = std::mem::transmute::<*mut c_void, Wake>(address);
            wake(word.as_ptr().cast(), 8, libc::OS_SYNC_WAKE_BY_ADDRESS_SHARED);
        }
    }
}
