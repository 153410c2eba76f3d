//! The folder that is one user's alone, inside a parent that others may write too.
//!
//! Its name cannot be relied on. Another user may take it first, and in a user namespace the same user
//! has another number. So it is the oldest such folder that the user really owns.

use std::{
    fs::{DirBuilder, File, Metadata, OpenOptions},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Mutex,
};

use rustix::process::geteuid;

const PREFIX: &str = "strideview-";

/// Whether the file is this user's.
pub(crate) fn is_own(status: &Metadata) -> bool {
    status.uid() == geteuid().as_raw()
}

fn status_if_own(folder: &Path) -> io::Result<Option<Metadata>> {
    // Where users are not mapped they all have one number, but only the owner may ask for this.
    #[cfg(target_os = "linux")]
    const AS_OWNER: i32 = libc::O_NOATIME;
    #[cfg(not(target_os = "linux"))]
    const AS_OWNER: i32 = 0;
    let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW | AS_OWNER;
    match OpenOptions::new().read(true).custom_flags(flags).open(folder) {
        Ok(opened) => Ok(Some(opened.metadata()?).filter(is_own)),
        Err(error) => match error.raw_os_error() {
            Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP | libc::EACCES | libc::EPERM) => {
                Ok(None)
            }
            // To pass over one that may be the user's would be to have two.
            _ => Err(error),
        },
    }
}

fn oldest(parent: &Path) -> io::Result<Option<(PathBuf, Metadata)>> {
    let mut own = Vec::new();
    for entry in parent.read_dir()? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        let numbers = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
        if numbers.is_some_and(|all| all.split('-').all(|it| it.parse::<u64>().is_ok())) {
            own.extend(status_if_own(&path)?.map(|status| (path, status)));
        }
    }
    Ok(own.into_iter().min_by_key(|(_, status)| (status.created().ok(), status.ino())))
}

fn find_or_make(parent: &Path) -> io::Result<(PathBuf, Metadata)> {
    std::fs::create_dir_all(parent)?;
    let usual = format!("{PREFIX}{}", geteuid().as_raw());
    for name in [usual.clone(), format!("{usual}-{}", super::random_id()? as u64)] {
        if let Some(found) = oldest(parent)? {
            return Ok(found);
        }
        match DirBuilder::new().mode(0o700).create(parent.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    oldest(parent)?.ok_or_else(|| io::Error::other("its file system does not keep owners"))
}

/// The user's folder in `parent`, which is made if need be. No other user can enter it.
pub(crate) fn own_folder(parent: &Path) -> io::Result<PathBuf> {
    // Nobody waits for it, since a fork may have left it locked.
    static LAST: Mutex<Option<PathBuf>> = Mutex::new(None);
    let last = LAST.try_lock().ok().and_then(|last| last.clone());
    let known = last.filter(|folder| folder.parent() == Some(parent)).and_then(|folder| {
        let status = folder.symlink_metadata().ok()?;
        (status.is_dir() && is_own(&status)).then_some((folder, status))
    });
    let (folder, status) = known.map_or_else(|| find_or_make(parent), Ok)?;
    if status.mode() & 0o077 != 0 {
        let why = format!("'{}' is not a folder of this user's alone", folder.display());
        return Err(io::Error::other(why));
    }
    let _ = LAST.try_lock().map(|mut last| *last = Some(folder.clone()));
    Ok(folder)
}

/// A new file there.
pub(crate) fn create(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path)
}

pub(crate) fn free_bytes(folder: &Path) -> io::Result<u64> {
    let status = rustix::fs::statfs(folder)?;
    Ok(status.f_bavail.saturating_mul(status.f_bsize as u64))
}
