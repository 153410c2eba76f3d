//! The one door to the operating system. The rest of the crate uses only the names below, so a
//! new system is a folder that defines them.

mod draft;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod other_unix;
mod unix;

pub(crate) use draft::Draft;
#[cfg(target_os = "linux")]
use linux as system;
#[cfg(not(target_os = "linux"))]
use other_unix as system;
pub(crate) use system::{
    HAS_SHARED_MEMORY, advise_huge_pages, available_bytes, cache, cache_bytes, dmabuf, futex,
    memfd, peer, stack_bounds,
};
#[cfg(feature = "cuda")]
pub(crate) use unix::inherited::map_inherited;
pub(crate) use unix::{
    Descriptor, Identity, allow_writes, descriptors, fork, has_data_limit, has_mapping_limit,
    identity, locks, mapping_limits, not_found, now, open, out_of_memory, page_size,
    require_regular,
};
