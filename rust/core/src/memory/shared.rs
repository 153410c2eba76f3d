//! Memory that processes share.

use std::{io, sync::Arc};

use super::{
    FileMode, Inner, Memory, Storage, folder,
    mapping::Mapping,
    names::{self, Name},
    segment::{Begun, Naming},
    segments,
};
use crate::{
    error::{Error, Result},
    raw::{
        Region, blocking,
        sys::{self, Kept, shm},
    },
};

/// Shared memory is committed this many bytes at a time, with signals answered in between.
const COMMIT_STEP: usize = 64 << 20;

fn refusal(nbytes: usize, why: &str, cause: io::Error) -> Error {
    Error::os(format_args!("cannot allocate {nbytes} bytes of shared memory{why}"), cause)
}

impl Memory {
    /// `nbytes` zeroed bytes that other processes can [`attach`](Self::attach).
    ///
    /// The pages are committed now, so using them cannot fail later. The segment lives while any
    /// process holds it. On Linux it is by default a memfd, which cannot be shrunk; otherwise it is a file
    /// in a folder of the user's own.
    pub fn shared(nbytes: usize) -> Result<Self> {
        Self::uncommitted(nbytes, None)?.committed()
    }

    /// The shared memory of that name, and its description. If there is none, it is made as `new`
    /// says: with that many bytes, and that description.
    pub(crate) fn named(name: &str, new: Option<(usize, &str)>) -> Result<(Self, String)> {
        let make = |naming| Self::uncommitted(new.unwrap_or_default().0, Some(naming));
        let named = names::open(&Name::new("view", name)?, new.map(|new| (new.1, &make as _)))?;
        // Commit only after winning the name, so that processes that lose the race use no memory.
        Ok((if named.is_new { named.memory.committed()? } else { named.memory }, named.description))
    }

    fn uncommitted(nbytes: usize, naming: Option<Naming>) -> Result<Self> {
        // Check first: short of memory, the kernel would run its OOM killer instead of failing.
        if let Some(free) = folder::room().filter(|&free| free < nbytes as u64) {
            return Err(refusal(nbytes, &format!(" with {free} available"), sys::out_of_memory()));
        }
        let (begun, file) =
            Begun::new(Some(nbytes), naming).map_err(|it| refusal(nbytes, "", it))?;
        segments::share(
            begun,
            Mapping::new(Arc::new(Kept::new(file)), None, FileMode::ReadWrite)?,
            0,
        )
    }

    fn committed(self) -> Result<Self> {
        let (nbytes, data) = (self.nbytes(), &segments::publish(&self)?.data);
        for start in (0..nbytes).step_by(COMMIT_STEP) {
            let file = data.get()?;
            blocking::detached(|| shm::commit(file, start, COMMIT_STEP.min(nbytes - start)))
                .map_err(|cause| refusal(nbytes, "", cause))?;
            blocking::poll()?;
        }
        Ok(self)
    }

    /// Stands in for shared memory that could not be attached. Every layout fits it, and every
    /// use of it fails with `why`.
    pub(crate) fn lost(why: String) -> Self {
        let mut inner = Inner::new(Storage::Lost(Region::from_vec(Vec::<u8>::new())));
        inner.home.lost = Some(why.into());
        inner.into()
    }
}
