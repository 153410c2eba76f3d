//! Files that live in memory alone, and have no name to leak.

use std::{fs::File, io, os::unix::fs::MetadataExt};

use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags};

use super::path_of;
use crate::raw::sys::unix;

/// A memfd of `len` bytes whose length nobody can change.
pub(crate) fn sealed(name: &str, len: usize) -> io::Result<File> {
    let file = create(name)?;
    file.set_len(len as u64)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// An empty memfd that [`commit`] lengthens, and that nobody can shorten.
pub(crate) fn growing(name: &str) -> io::Result<File> {
    let file = create(name)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(file)
}

fn create(name: &str) -> io::Result<File> {
    Ok(rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?.into())
}

/// Backs `len` bytes of a memfd with pages. A signal undoes a call, so each does only a little.
pub(crate) fn commit(file: &File, start: usize, len: usize) -> io::Result<()> {
    const STEP: usize = 1 << 20;
    (start..start + len).step_by(STEP).try_for_each(|at| {
        let len = STEP.min(start + len - at) as u64;
        let step = || rustix::fs::fallocate(file, FallocateFlags::empty(), at as u64, len);
        Ok(rustix::io::retry_on_intr(step)?)
    })
}

/// Gives back the whole pages among these bytes, which then read as zero.
pub(crate) fn discard(file: &File, start: usize, len: usize) -> io::Result<()> {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok(rustix::io::retry_on_intr(|| rustix::fs::fallocate(file, flags, start as u64, len as u64))?)
}

/// The bytes that have pages behind them.
pub(crate) fn committed(file: &File) -> io::Result<usize> {
    Ok(file.metadata()?.blocks() as usize * 512)
}

/// Opens the memfd anew.
pub(crate) fn reopen(file: &File) -> io::Result<File> {
    unix::open(&path_of(file), true)
}

/// Locks one byte for as long as any process has this open file, a forked child too. Returns
/// whether it was free.
pub(crate) fn try_own_byte(file: &File, at: u64) -> io::Result<bool> {
    match unix::locks::byte_lock(file, libc::F_OFD_SETLK, at) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
            Ok(false)
        }
        locked => locked.map(|_| true),
    }
}

pub(crate) fn random_id() -> io::Result<u128> {
    let mut id = [0; 16];
    rustix::rand::getrandom(&mut id, rustix::rand::GetRandomFlags::empty())?;
    Ok(u128::from_le_bytes(id))
}
