//! Reaches the open files of another process, through procfs.

use std::{fs::File, io, os::fd::OwnedFd, path::Path};

use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
};

use super::path_of;
use crate::raw::sys::unix::{self, Identity};

/// What a peer's descriptor referred to at one moment. The number may have been reused for a
/// device or a pipe, so the file is not opened until the caller has checked what it is.
pub(crate) struct PeerFile(OwnedFd);

impl PeerFile {
    /// Fails with `NotFound` if the process or the descriptor is gone.
    pub fn find(pid: u64, descriptor: u64) -> io::Result<Self> {
        let path = format!("/proc/{pid}/fd/{descriptor}");
        match rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
            Err(Errno::SRCH) => Err(io::ErrorKind::NotFound.into()),
            found => Ok(Self(found?)),
        }
    }

    pub fn identity(&self) -> io::Result<Identity> {
        Ok(unix::identity(&path_of(&self.0).metadata()?))
    }

    /// Whether it is a memfd that was created with this name.
    pub fn is_memfd(&self, name: &str) -> io::Result<bool> {
        Ok(path_of(&self.0).read_link()? == Path::new(&format!("/memfd:{name} (deleted)")))
    }

    pub fn open(self, write: bool) -> io::Result<File> {
        unix::open(&path_of(&self.0), write)
    }
}
