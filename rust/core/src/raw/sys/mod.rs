//! The one door to the operating system. The rest of the crate uses only the names below.
//!
//! | | Linux | macOS | Windows |
//! |---|---|---|---|
//! | `family`: files, locks, limits and forks | `unix` | `unix` | `windows` |
//! | `system`: the machine, waiting, shared memory | `linux` | `macos` | `windows` |
//!
//! `--cfg strideview_as_macos` selects the middle column on Linux, so that it can be tested there.

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
compile_error!("strideview runs on Linux, macOS and Windows");

mod draft;
mod kept;
mod place;
mod turn;

#[cfg(unix)]
mod unix;
#[cfg(unix)]
use unix as family;

#[cfg(all(target_os = "linux", not(strideview_as_macos)))]
mod linux;
#[cfg(all(target_os = "linux", not(strideview_as_macos)))]
use linux as system;

#[cfg(any(target_os = "macos", strideview_as_macos))]
mod macos;
#[cfg(any(target_os = "macos", strideview_as_macos))]
use macos as system;

#[cfg(windows)]
mod windows;
#[cfg(windows)]
use {windows as family, windows as system};

#[cfg(any(not(target_os = "linux"), strideview_as_macos))]
mod lacking;

pub(crate) use draft::{Draft, link_or_rename};
#[cfg(feature = "cuda")]
pub(crate) use family::inherited::map_inherited;
pub(crate) use family::{
    Descriptor, already_exists, descriptors,
    files::{
        identity_at, is_gone, open, remove, require_regular, status, sync, sync_folder, unlink,
    },
    fork, has_mapping_limit, locks, mapping_limits, not_found, now, out_of_memory, page_size,
    random_id, rations_private_pages, remap,
};
pub(crate) use kept::Kept;
pub(crate) use place::{Holder, Identity};
pub(crate) use system::{
    advise_huge_pages, available_bytes, cache, cache_bytes, dmabuf, futex, shm, stack_bounds,
};
pub(crate) use turn::Turn;
