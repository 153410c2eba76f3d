//! What `folder` needs of the system.

use std::{
    fs::{DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use rustix::{io::Errno, process::geteuid};

use super::calls;
pub(in crate::raw::sys) use super::calls::{path_of, user_cache as usual_parent};
use crate::raw::sys::unix::{files, locks, page_size};

/// A growing file has its full length from the start, as a hole. The only call that would lengthen
/// it later could also shorten it, if two processes made it at once.
pub(in crate::raw::sys) const GROWING_LEN: u64 = 1 << 40;

/// The user's folder in `parent`, which is made if need be. No other user can enter it.
pub(in crate::raw::sys) fn own_folder(parent: &Path) -> io::Result<PathBuf> {
    let user = geteuid().as_raw();
    let folder = parent.join(format!("strideview-{user}"));
    let status = folder.symlink_metadata().or_else(|_| {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        folder.symlink_metadata()
    })?;
    if !status.is_dir() || status.uid() != user || status.mode() & 0o077 != 0 {
        let why = format!("'{}' is not a folder of this user's alone", folder.display());
        return Err(io::Error::other(why));
    }
    Ok(folder)
}

pub(in crate::raw::sys) fn create(path: &Path) -> io::Result<File> {
    files::create_new(path, None)
}

pub(in crate::raw::sys) fn free_bytes(folder: &Path) -> io::Result<u64> {
    let status = rustix::fs::statfs(folder)?;
    Ok(status.f_bavail.saturating_mul(status.f_bsize as u64))
}

/// Gives a new file `len` zeros that take no room.
pub(in crate::raw::sys) fn make_sparse(file: &File, len: u64) -> io::Result<()> {
    /// APFS has been known to refuse a single step that is far larger than its free room.
    const STEP: u64 = 1 << 30;
    file.set_len(len).or_else(|cause| match cause.kind() {
        io::ErrorKind::StorageFull => {
            (1..=len.div_ceil(STEP)).try_for_each(|step| file.set_len(len.min(step * STEP)))
        }
        _ => Err(cause),
    })?;
    // It also fills in a hole of some megabytes, unless it is asked for one.
    let _ = calls::punch_hole(file, 0, len - len % page_size() as u64);
    Ok(())
}

/// The same file, with locks of its own.
pub(crate) fn reopen(file: &File) -> io::Result<File> {
    let again = files::open(&path_of(file)?, true)?;
    let is_same = files::status(&again)?.0 == files::status(file)?.0;
    if is_same { Ok(again) } else { Err(Errno::NOENT.into()) }
}

pub(crate) fn prepare_to_map(_: &File, end: usize) -> io::Result<()> {
    if end as u64 <= GROWING_LEN { Ok(()) } else { Err(Errno::FBIG.into()) }
}

pub(crate) fn discard(file: &File, start: usize, len: usize) -> io::Result<()> {
    calls::punch_hole(file, start as u64, len as u64)
}

/// Like `try_own_byte`, but others can share the byte too.
pub(in crate::raw::sys) fn try_share_byte(file: &File, at: u64) -> io::Result<bool> {
    locks::try_lock(file, libc::F_RDLCK as _, at)
}
