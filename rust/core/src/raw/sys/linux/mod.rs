//! What only Linux has.

mod available;
pub(crate) mod cache;
pub(crate) mod dmabuf;
pub(crate) mod futex;
pub(crate) mod shm;

use std::{
    fs::{File, Metadata},
    io,
    mem::MaybeUninit,
    ops::Range,
    os::fd::{AsFd, AsRawFd},
    path::{Path, PathBuf},
};

pub(crate) use available::available_bytes;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};

use super::unix::{files, uninterrupted};

/// Asks for huge pages under the whole pages of these bytes. A refusal only costs speed.
pub(crate) fn advise_huge_pages(start: *mut u8, len: usize) {
    let skip = start.addr().wrapping_neg() % rustix::param::page_size();
    let (start, len) = (start.wrapping_add(skip).cast(), len.saturating_sub(skip));
    // SAFETY: the advice changes no contents, whatever the addresses are.
    unsafe { libc::madvise(start, len, libc::MADV_HUGEPAGE) };
}

/// The size of the first-level data cache.
pub(crate) fn cache_bytes() -> Option<usize> {
    // The kernel lists caches by level, with data before instructions.
    let size = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index0/size").ok()?;
    Some(size.trim().strip_suffix('K')?.parse::<usize>().ok()? << 10)
}

/// The addresses of this thread's stack.
pub(crate) fn stack_bounds() -> Option<Range<usize>> {
    let (mut attributes, mut low, mut len) = (MaybeUninit::uninit(), std::ptr::null_mut(), 0);
    // SAFETY: the pointers are to locals, and the attributes are used only once they are filled.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return None;
        }
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut low, &mut len);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    Some(low.addr()..low.addr() + len)
}

/// A path that leads to whatever one of this process's descriptors refers to.
fn path_of(descriptor: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_fd().as_raw_fd()).into()
}

/// A new file in `folder` that vanishes with its last descriptor unless it is given a name.
pub(super) fn unnamed_file(folder: &Path, model: Option<&Metadata>) -> io::Result<File> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let mode = Mode::from(files::mode_like(model));
    let file = File::from(uninterrupted(|| Ok(rustix::fs::open(folder, flags, mode)?))?);
    // Naming it needs procfs, and it is better to learn that before writing it.
    path_of(&file).metadata().map(|_| file)
}

/// Names an [`unnamed_file`]. It fails if the name is taken.
pub(super) fn name_file(file: &File, name: &Path) -> io::Result<()> {
    uninterrupted(|| {
        Ok(rustix::fs::linkat(CWD, path_of(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    })
}
