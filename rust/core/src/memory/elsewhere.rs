//! What other systems have in place of Linux's backends: an error that says so.

use std::{fs::File, io};

fn unsupported<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "only Linux has it"))
}

pub(super) mod memfd {
    use super::{File, io, unsupported};

    pub fn sealed(_name: &str, _len: usize) -> io::Result<File> {
        unsupported()
    }

    pub fn commit(_: &File, _start: usize, _len: usize) -> io::Result<()> {
        unsupported()
    }

    pub fn random_id() -> io::Result<u128> {
        unsupported()
    }

    pub fn pin(_pid: u64, _fd: u64) -> io::Result<std::os::fd::OwnedFd> {
        unsupported()
    }
}

impl crate::Memory {
    /// Fails: only Linux has dma-bufs.
    pub fn dma_buf(_nbytes: usize) -> crate::Result<Self> {
        unsupported().map_err(|cause| crate::Error::os("cannot allocate a dma-buf", cause))
    }
}
