//! The Linux calls that shared segments rest on.

use std::{fs::File, io, os::fd::OwnedFd};

use rustix::fs::{FallocateFlags, MemfdFlags, Mode, OFlags, SealFlags};

/// A memfd of `len` bytes whose length nobody can change.
pub(super) fn sealed(name: &str, len: usize) -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = File::from(rustix::fs::memfd_create(name, flags)?);
    file.set_len(len as u64)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// Backs `len` bytes of a memfd with pages. A signal undoes a call, so each does only a little.
pub(super) fn commit(file: &File, start: usize, len: usize) -> io::Result<()> {
    const STEP: usize = 1 << 20;
    (start..start + len).step_by(STEP).try_for_each(|at| {
        let len = STEP.min(start + len - at) as u64;
        let step = || rustix::fs::fallocate(file, FallocateFlags::empty(), at as u64, len);
        Ok(rustix::io::retry_on_intr(step)?)
    })
}

pub(super) fn random_id() -> io::Result<u128> {
    let mut id = [0; 16];
    rustix::rand::getrandom(&mut id, rustix::rand::GetRandomFlags::empty())?;
    Ok(u128::from_le_bytes(id))
}

/// Holds on to what another process's descriptor now refers to, without opening it.
pub(super) fn pin(pid: u64, fd: u64) -> io::Result<OwnedFd> {
    let path = format!("/proc/{pid}/fd/{fd}");
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}
