//! Memory that processes share.

use std::{io, sync::Arc};

use super::{FileMode, Inner, Memory, Storage, mapping::Mapping, segments};
use crate::{
    error::{Error, Result},
    raw::{
        Region, blocking,
        sys::{self, descriptors, memfd},
    },
};

/// Shared memory is committed this many bytes at a time, with signals answered in between.
const COMMIT_STEP: usize = 64 << 20;

impl Memory {
    /// `nbytes` zeroed bytes that other processes can [`attach`](Self::attach).
    ///
    /// The pages are committed now, so using them cannot fail later. The segment cannot be
    /// shrunk, has no name to leak, and lives while any process holds it.
    pub fn shared(nbytes: usize) -> Result<Self> {
        let refused = |why: &str, cause: io::Error| {
            Error::os(format_args!("cannot allocate {nbytes} bytes of shared memory{why}"), cause)
        };
        // The kernel would rather kill some process than refuse.
        if let Some(free) = sys::available_bytes().filter(|&free| free < nbytes as u64) {
            return Err(refused(&format!(" with {free} available"), sys::out_of_memory()));
        }
        let file = descriptors::keep(|| memfd::sealed("strideview", nbytes))
            .map_err(|cause| refused("", cause))?;
        for start in (0..nbytes).step_by(COMMIT_STEP) {
            blocking::detached(|| memfd::commit(&file, start, COMMIT_STEP.min(nbytes - start)))
                .map_err(|cause| refused("", cause))?;
            blocking::poll()?;
        }
        segments::share(Mapping::new(Arc::new(file), None, FileMode::ReadWrite)?)
    }

    /// Stands in for shared memory that could not be attached. Every layout fits it, and every
    /// use of it fails with `why`.
    pub(crate) fn lost(why: String) -> Self {
        let mut inner = Inner::new(Storage::Lost(Region::from_vec(Vec::<u8>::new())));
        inner.home.lost = Some(why.into());
        inner.into()
    }
}
