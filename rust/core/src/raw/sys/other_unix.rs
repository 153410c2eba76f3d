//! What other Unix systems have in place of Linux's calls: nothing, or an error that says so.

use std::{fs::File, io, ops::Range, path::Path};

use super::unix::Identity;

pub(crate) const HAS_SHARED_MEMORY: bool = false;

fn unsupported<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "only Linux has it"))
}

pub(crate) fn advise_huge_pages(_start: *mut u8, _len: usize) {}

pub(crate) fn available_bytes() -> Option<u64> {
    None
}

pub(crate) fn cache_bytes() -> [Option<usize>; 2] {
    [None; 2]
}

pub(crate) fn stack_bounds() -> Option<Range<usize>> {
    None
}

pub(super) fn unnamed_file(_folder: &Path) -> io::Result<File> {
    unsupported()
}

pub(super) fn name_file(_: &File, _name: &Path) -> io::Result<()> {
    unsupported()
}

pub(crate) mod cache {
    use std::io::Read;

    use super::{File, Range, io};

    pub fn is_cached(_: &File, _offset: usize, _address: usize) -> bool {
        true
    }

    pub fn request(_: &File, _bytes: Range<usize>) {}

    pub fn start_writing(_: &File, _bytes: Range<u64>) {}

    pub fn reserve(mut file: &File, len: usize) -> io::Result<()> {
        io::copy(&mut io::repeat(0).take(len as u64), &mut file).map(drop)
    }
}

pub(crate) mod dmabuf {
    use super::{File, io, unsupported};

    pub const HEAP: &str = "a dma-heap";

    pub fn is_dma_buf(_: &File) -> bool {
        false
    }

    pub fn sync(_: &File, _write: bool, _end: bool) -> io::Result<()> {
        unsupported()
    }

    pub fn allocate(_len: usize) -> io::Result<File> {
        unsupported()
    }
}

pub(crate) mod memfd {
    use super::{File, io, unsupported};

    pub fn sealed(_name: &str, _len: usize) -> io::Result<File> {
        unsupported()
    }

    pub fn commit(_: &File, _start: usize, _len: usize) -> io::Result<()> {
        unsupported()
    }

    pub fn growing(_name: &str) -> io::Result<File> {
        unsupported()
    }

    pub fn discard(_: &File, _start: usize, _len: usize) -> io::Result<()> {
        unsupported()
    }

    pub fn committed(_: &File) -> io::Result<usize> {
        unsupported()
    }

    pub fn reopen(_: &File) -> io::Result<File> {
        unsupported()
    }

    pub fn try_own_byte(_: &File, _at: u64) -> io::Result<bool> {
        unsupported()
    }

    pub fn random_id() -> io::Result<u128> {
        unsupported()
    }
}

pub(crate) mod futex {
    use std::{sync::atomic::AtomicU64, time::Duration};

    pub fn sleep(_: &AtomicU64, _seen: u64, time: Duration) {
        std::thread::sleep(time);
    }

    pub fn wake_all(_: &AtomicU64) {}
}

pub(crate) mod peer {
    use super::{File, Identity, io, unsupported};

    pub struct Sighting {
        pub pid: u64,
        pub descriptor: u64,
        pub name: String,
    }

    pub fn memfds(_prefix: &str) -> io::Result<Vec<Sighting>> {
        unsupported()
    }

    pub enum PeerFile {}

    impl PeerFile {
        pub fn find(_pid: u64, _descriptor: u64) -> io::Result<Self> {
            unsupported()
        }

        pub fn identity(&self) -> io::Result<Identity> {
            match *self {}
        }

        pub fn len(&self) -> io::Result<u64> {
            match *self {}
        }

        pub fn is_memfd(&self, _name: &str) -> io::Result<bool> {
            match *self {}
        }

        pub fn open(self, _write: bool) -> io::Result<File> {
            match self {}
        }
    }
}
