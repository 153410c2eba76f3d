//! Files that live in memory alone, and have no name to leak.

use std::{fs::File, io};

use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags};

/// A memfd of `len` bytes whose length nobody can change.
pub(crate) fn sealed(name: &str, len: usize) -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = File::from(rustix::fs::memfd_create(name, flags)?);
    file.set_len(len as u64)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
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

pub(crate) fn random_id() -> io::Result<u128> {
    let mut id = [0; 16];
    rustix::rand::getrandom(&mut id, rustix::rand::GetRandomFlags::empty())?;
    Ok(u128::from_le_bytes(id))
}
