//! Opening, telling apart and replacing files.

use std::{
    fs::{self, File, Metadata, OpenOptions, Permissions, TryLockError},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

use rustix::io::Errno;

use super::uninterrupted;
use crate::raw::sys::place::Identity;

fn identity(status: &Metadata) -> Identity {
    (status.dev(), status.ino())
}

pub(crate) fn status(file: &File) -> io::Result<(Identity, Metadata)> {
    uninterrupted(|| file.metadata()).map(|status| (identity(&status), status))
}

pub(crate) fn identity_at(path: &Path) -> io::Result<Identity> {
    uninterrupted(|| path.metadata()).map(|status| identity(&status))
}

/// Opens a file to map it.
pub(crate) fn open(path: &Path, write: bool) -> io::Result<File> {
    // Opening a FIFO would otherwise wait for a writer.
    OpenOptions::new().read(true).write(write).custom_flags(libc::O_NONBLOCK).open(path)
}

/// The permissions that a file must have at most, to stand in for `model`.
pub(in crate::raw::sys) fn mode_like(model: Option<&Metadata>) -> u32 {
    model.map_or(0o666, |model| model.permissions().mode() & 0o777)
}

/// Fails with `AlreadyExists` if the name is taken.
pub(in crate::raw::sys) fn create_new(path: &Path, model: Option<&Metadata>) -> io::Result<File> {
    // Its owner can write it, or a dead writer's could not be claimed.
    let mode = mode_like(model) | 0o600;
    OpenOptions::new().read(true).write(true).create_new(true).mode(mode).open(path)
}

/// Whether the error says that a file has been removed.
pub(crate) fn is_gone(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound
}

/// Refuses a folder, a device, a pipe or a socket.
pub(crate) fn require_regular(status: &Metadata) -> io::Result<()> {
    match status.is_file() {
        true => Ok(()),
        false => Err(if status.is_dir() { Errno::ISDIR } else { Errno::NODEV }.into()),
    }
}

/// Some file systems, such as Azure Files, refuse. The file was made with no more than these for others.
pub(in crate::raw::sys) fn copy_permissions(from: &Metadata, to: &File) {
    let _ = to.set_permissions(Permissions::from_mode(mode_like(Some(from))));
}

/// Marks a file as in use while it is open. Returns whether no other had done so.
pub(in crate::raw::sys) fn try_claim(file: &File) -> io::Result<bool> {
    uninterrupted(|| match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(false),
        locked => Ok(locked.map(|()| true)?),
    })
}

pub(crate) fn remove(path: &Path) -> io::Result<()> {
    uninterrupted(|| fs::remove_file(path))
}

/// Frees a file's name, whoever has it open.
pub(crate) fn unlink(path: &Path) -> io::Result<()> {
    remove(path)
}

/// Renames a file over another, in one step.
pub(in crate::raw::sys) fn replace(from: &Path, to: &Path) -> io::Result<()> {
    uninterrupted(|| fs::rename(from, to))
}

/// Waits until a file is on the disk, as far as its file system can say.
pub(crate) fn sync(file: &File) -> io::Result<()> {
    let is_refusal = |error: &io::Error| {
        let refusals = [Errno::INVAL, Errno::NOSYS, Errno::NOTSUP, Errno::OPNOTSUPP, Errno::NOTTY];
        Errno::from_io_error(error).is_some_and(|code| refusals.contains(&code))
    };
    // On macOS the first asks for the drive's own cache too, which SMB refuses.
    match file.sync_all() {
        Err(error) if is_refusal(&error) => uninterrupted(|| Ok(rustix::fs::fsync(file)?))
            .or_else(|error| if is_refusal(&error) { Ok(()) } else { Err(error) }),
        synced => synced,
    }
}

/// Waits until the changes to a folder's names are on the disk. Not every file system can.
pub(crate) fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| sync(&folder));
}
