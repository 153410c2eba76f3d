//! Opening, telling apart and replacing files.

use std::{
    fs::{self, File, Metadata, OpenOptions, Permissions, TryLockError},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

use rustix::io::Errno;

use crate::raw::sys::place::Identity;

fn identity(status: &Metadata) -> Identity {
    (status.dev(), status.ino())
}

pub(crate) fn status(file: &File) -> io::Result<(Identity, Metadata)> {
    file.metadata().map(|status| (identity(&status), status))
}

pub(crate) fn identity_at(path: &Path) -> io::Result<Identity> {
    path.metadata().map(|status| identity(&status))
}

/// Opens a file to map it.
pub(crate) fn open(path: &Path, write: bool) -> io::Result<File> {
    // Opening a FIFO would otherwise wait for a writer.
    OpenOptions::new().read(true).write(write).custom_flags(libc::O_NONBLOCK).open(path)
}

/// Fails with `AlreadyExists` if the name is taken.
pub(in crate::raw::sys) fn create_new(path: &Path) -> io::Result<File> {
    File::create_new(path)
}

/// Refuses a folder, a device, a pipe or a socket.
pub(crate) fn require_regular(status: &Metadata) -> io::Result<()> {
    match status.is_file() {
        true => Ok(()),
        false => Err(if status.is_dir() { Errno::ISDIR } else { Errno::NODEV }.into()),
    }
}

pub(in crate::raw::sys) fn copy_permissions(from: &Metadata, to: &File) -> io::Result<()> {
    to.set_permissions(Permissions::from_mode(from.permissions().mode() & 0o777))
}

/// Marks a file as in use while it is open. Returns whether no other had done so.
pub(in crate::raw::sys) fn try_claim(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(false),
        locked => Ok(locked.map(|()| true)?),
    }
}

pub(crate) fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
}

/// Renames a file over another, in one step.
pub(in crate::raw::sys) fn replace(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)
}

/// A turn at changing the names in a folder, where its file system has locks.
pub(crate) struct Turn(File);

impl Turn {
    pub fn wait(folder: &Path) -> io::Result<Self> {
        let opened = File::open(folder)?;
        let _ = opened.lock();
        Ok(Self(opened))
    }

    /// Waits until the changes so far are on the disk.
    pub fn sync(&self) {
        let _ = self.0.sync_all();
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // A forked child may keep the open folder, and with it the lock.
        let _ = self.0.unlock();
    }
}
