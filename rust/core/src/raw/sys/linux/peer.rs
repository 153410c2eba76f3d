//! Reaches the open files of another process, through procfs.

use std::{
    fs::{DirEntry, File},
    io,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::Path,
};

use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
    process::geteuid,
};

use super::path_of;
use crate::raw::sys::{place::Identity, unix::files};

/// What a peer's descriptor referred to at one moment. The number may have been reused for a
/// device or a pipe, so the file is not opened until the caller has checked what it is.
pub(super) struct PeerFile(OwnedFd);

impl PeerFile {
    /// Fails with `NotFound` if the process or the descriptor is gone.
    pub fn find(pid: u64, descriptor: u64) -> io::Result<Self> {
        let path = format!("/proc/{pid}/fd/{descriptor}");
        match rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
            Err(Errno::SRCH) => Err(io::ErrorKind::NotFound.into()),
            found => Ok(Self(found?)),
        }
    }

    /// The same, and also unless it is a memfd that was created with this name.
    pub fn find_memfd(pid: u64, descriptor: u64, name: &str) -> io::Result<Self> {
        let file = Self::find(pid, descriptor)?;
        match path_of(&file.0).read_link()? == Path::new(&format!("/memfd:{name} (deleted)")) {
            true => Ok(file),
            false => Err(io::ErrorKind::NotFound.into()),
        }
    }

    pub fn identity(&self) -> io::Result<Identity> {
        files::identity_at(&path_of(&self.0))
    }

    pub fn len(&self) -> io::Result<u64> {
        Ok(path_of(&self.0).metadata()?.len())
    }

    pub fn open(self, write: bool) -> io::Result<File> {
        files::open(&path_of(&self.0), write)
    }
}

/// A memfd that some process has open.
pub(super) struct Memfd {
    pub pid: u64,
    pub descriptor: u64,
    pub name: String,
}

/// This user's memfds whose names start with `prefix`, in every process that can be looked into.
pub(super) fn memfds(prefix: &str) -> io::Result<Vec<Memfd>> {
    let numbered = |folder: &str| -> io::Result<Vec<u64>> {
        let number = |entry: DirEntry| entry.file_name().to_str()?.parse().ok();
        Ok(std::fs::read_dir(folder)?.flatten().filter_map(number).collect())
    };
    let is_own =
        |path: &str| std::fs::metadata(path).is_ok_and(|status| status.uid() == geteuid().as_raw());
    let mut found = Vec::new();
    for pid in numbered("/proc")?.into_iter().filter(|pid| is_own(&format!("/proc/{pid}"))) {
        let descriptors = match numbered(&format!("/proc/{pid}/fd")) {
            // To pass over a process that is still there would be to miss what it holds.
            Err(error)
                if matches!(
                    Errno::from_io_error(&error),
                    Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM)
                ) =>
            {
                return Err(error);
            }
            listed => listed.unwrap_or_default(),
        };
        found.extend(descriptors.into_iter().filter_map(|descriptor| {
            let path = format!("/proc/{pid}/fd/{descriptor}");
            let link = std::fs::read_link(&path).ok()?;
            let name = link.to_str()?.strip_prefix("/memfd:")?.strip_suffix(" (deleted)")?;
            (name.starts_with(prefix) && is_own(&path)).then(|| Memfd {
                pid,
                descriptor,
                name: name.into(),
            })
        }));
    }
    Ok(found)
}
