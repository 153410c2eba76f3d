//! The files of shared memory. Beside those in a folder, Linux has *anonymous* ones: memfds, which no
//! mount's size limits and which leave nothing behind. Other processes reach them through the
//! descriptors of one that holds them.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use rustix::{
    fs::{Access, FallocateFlags, MemfdFlags, Mode, OFlags, SealFlags},
    io::Errno,
};

use super::path_of as link_to;
pub(crate) use crate::raw::sys::unix::folder::{create, free_bytes, is_own, own_folder};
use crate::raw::sys::{
    place::{Holder, Identity},
    unix::files,
};

pub(crate) const HAS_ANONYMOUS: bool = true;

/// The length that a growing file starts with.
pub(crate) const GROWING_LEN: u64 = 0;

/// It depends on no variable, which a service and a login would set differently.
pub(crate) fn usual_parent() -> io::Result<PathBuf> {
    let is_usable = rustix::fs::access("/dev/shm", Access::WRITE_OK).is_ok();
    Ok(if is_usable { "/dev/shm" } else { "/tmp" }.into())
}

/// `len` zeros whose length nobody can change, or else an empty file that nobody can shorten.
pub(crate) fn anonymous(label: &str, len: Option<usize>) -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = File::from(rustix::fs::memfd_create(label, flags)?);
    file.set_len(len.unwrap_or(0) as u64)?;
    let growth = len.map_or(SealFlags::empty(), |_| SealFlags::GROW);
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL | growth)?;
    Ok(file)
}

/// What a holder's descriptor refers to now. The number may have been reused for a device or a pipe,
/// so the file is not opened until the caller has checked what it is.
fn find(pid: u64, descriptor: u64) -> io::Result<File> {
    let path = format!("/proc/{pid}/fd/{descriptor}");
    match rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
        Err(Errno::SRCH) => Err(io::ErrorKind::NotFound.into()),
        found => Ok(found?.into()),
    }
}

/// Opens a holder's anonymous ledger, if it still has the one with this label.
pub(crate) fn reach_ledger(holder: Holder, label: &str) -> io::Result<File> {
    let found = find(holder.pid, holder.ledger_fd)?;
    match link_to(&found).read_link()? == Path::new(&format!("/memfd:{label} (deleted)")) {
        true => files::open(&link_to(&found), true),
        false => Err(io::ErrorKind::NotFound.into()),
    }
}

/// Opens a holder's data, if it still has the file of this identity.
pub(crate) fn reach_data(holder: Holder, identity: Identity, write: bool) -> io::Result<File> {
    let found = find(holder.pid, holder.data_fd)?;
    match files::identity_at(&link_to(&found))? == identity {
        true => files::open(&link_to(&found), write),
        false => Err(io::ErrorKind::NotFound.into()),
    }
}

/// Whether some process has this id.
pub(crate) fn exists(pid: u64) -> bool {
    let pid = rustix::process::Pid::from_raw(pid as i32);
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(Errno::SRCH))
}

/// The path that an open file had last.
pub(crate) fn path_of(file: &File) -> io::Result<PathBuf> {
    link_to(file).read_link()
}

/// Gives a new file `len` zeros that take no room.
pub(crate) fn make_sparse(file: &File, len: u64) -> io::Result<()> {
    file.set_len(len)
}

/// Gives a new file `len` zeros, which have room once they are [committed](commit).
pub(crate) fn make_fixed(file: &File, len: usize) -> io::Result<()> {
    file.set_len(len as u64)
}

/// Backs `len` bytes with pages. A signal undoes a call, so each does only a little.
pub(crate) fn commit(file: &File, start: usize, len: usize) -> io::Result<()> {
    const STEP: usize = 1 << 20;
    (start..start + len).step_by(STEP).try_for_each(|at| {
        let len = STEP.min(start + len - at) as u64;
        let step = || rustix::fs::fallocate(file, FallocateFlags::empty(), at as u64, len);
        Ok(rustix::io::retry_on_intr(step)?)
    })
}

/// Lets a growing file be mapped up to `end`. Here a mapping may reach beyond its file.
pub(crate) fn prepare_to_map(_: &File, _end: usize) -> io::Result<()> {
    Ok(())
}

/// Gives back the whole pages among these bytes, whose values are then lost. gVisor punches no holes,
/// and then the pages are kept to be reused.
pub(crate) fn discard(file: &File, start: usize, len: usize) -> io::Result<()> {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    match rustix::io::retry_on_intr(|| rustix::fs::fallocate(file, flags, start as u64, len as u64))
    {
        Err(Errno::OPNOTSUPP) => Ok(()),
        punched => Ok(punched?),
    }
}

/// The same file, with locks of its own.
pub(crate) fn reopen(file: &File) -> io::Result<File> {
    files::open(&link_to(file), true)
}
