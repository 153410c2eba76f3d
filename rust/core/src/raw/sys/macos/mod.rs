//! What macOS has. The calls that are Apple's alone are in `calls`, and to test the rest on Linux,
//! `stand_ins` has the nearest that Linux offers.

#[cfg_attr(not(target_os = "macos"), path = "stand_ins.rs")]
mod calls;
pub(crate) mod futex;
pub(crate) mod shm;

pub(crate) use calls::{cache_bytes, stack_bounds};

pub(crate) use super::lacking::{advise_huge_pages, dmabuf};
pub(super) use super::lacking::{name_file, unnamed_file};

/// The system compresses and swaps pages, and refuses none.
pub(crate) fn available_bytes() -> Option<u64> {
    None
}

pub(crate) mod cache {
    use std::{
        fs::File,
        io::{self, Read},
    };

    pub use crate::raw::sys::lacking::hints::*;

    /// Gives a new file `len` zero bytes, with room on the disk for all of them.
    pub fn reserve(mut file: &File, len: usize) -> io::Result<()> {
        match len {
            0 => Ok(()),
            _ => match super::calls::preallocate(file, len as u64) {
                Err(error) if error.kind() == io::ErrorKind::StorageFull => Err(error),
                Err(_) => io::copy(&mut io::repeat(0).take(len as u64), &mut file).map(drop),
                Ok(()) => file.set_len(len as u64),
            },
        }
    }
}
