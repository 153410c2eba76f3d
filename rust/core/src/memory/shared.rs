//! Memory that processes share.

use std::{io, sync::Arc};

use super::{
    FileMode, Inner, Memory, Storage,
    mapping::{LABEL_WORDS, Mapping},
    names::{self, Name},
    segments,
};
use crate::{
    error::{Error, Result},
    raw::{
        Region, blocking,
        sys::{
            self,
            shm::{self, Hold},
        },
    },
};

/// Shared memory is committed this many bytes at a time, with signals answered in between.
const COMMIT_STEP: usize = 64 << 20;

impl Memory {
    /// `nbytes` zeroed bytes that other processes can [`attach`](Self::attach).
    ///
    /// The pages are committed now, so using them cannot fail later. The segment lives while any
    /// process holds it. On Linux it cannot be shrunk and has no name to leak; elsewhere it is a file
    /// in a folder of the user's own.
    pub fn shared(nbytes: usize) -> Result<Self> {
        Self::new_segment(nbytes, "strideview", segments::new_id()?, 0)
    }

    /// The shared memory of that name, and its description. If there is none, it is made as `new`
    /// says: with that many bytes, and that description.
    pub(crate) fn named(name: &str, new: Option<(usize, &str)>) -> Result<(Self, String)> {
        let make = new.map(|(nbytes, description)| {
            move |label: &str, id| {
                Ok((Self::new_segment(nbytes, label, id, LABEL_WORDS)?, description.into()))
            }
        });
        names::open(&Name::new("view", name)?, make.as_ref().map(|make| make as _))
    }

    fn new_segment(nbytes: usize, label: &str, id: u128, annex: usize) -> Result<Self> {
        let refused = |why: &str, cause: io::Error| {
            Error::os(format_args!("cannot allocate {nbytes} bytes of shared memory{why}"), cause)
        };
        // The kernel would rather kill some process than refuse.
        if let Some(free) = shm::room().filter(|&free| free < nbytes as u64) {
            return Err(refused(&format!(" with {free} available"), sys::out_of_memory()));
        }
        let (hold, file) = Hold::fixed(id, label, nbytes).map_err(|cause| refused("", cause))?;
        for start in (0..nbytes).step_by(COMMIT_STEP) {
            blocking::detached(|| shm::commit(&file, start, COMMIT_STEP.min(nbytes - start)))
                .map_err(|cause| refused("", cause))?;
            blocking::poll()?;
        }
        segments::share(hold, Mapping::new(Arc::new(file), None, FileMode::ReadWrite)?, id, annex)
    }

    /// Stands in for shared memory that could not be attached. Every layout fits it, and every
    /// use of it fails with `why`.
    pub(crate) fn lost(why: String) -> Self {
        let mut inner = Inner::new(Storage::Lost(Region::from_vec(Vec::<u8>::new())));
        inner.home.lost = Some(why.into());
        inner.into()
    }
}
