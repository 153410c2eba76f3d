//! The one door to the operating system. The rest of the crate uses only the names below.
//!
//! | | Linux | macOS | Windows |
//! |---|---|---|---|
//! | `family`: files, locks, limits and forks | `unix` | `unix` | `windows` |
//! | `system`: the machine, and waiting | `linux` | `macos` | `windows` |
//! | `shm`: the files of shared memory | `linux::shm` | `folder` | `folder` |
//!
//! `--cfg strideview_as_macos` selects the middle column on Linux, so that it can be tested there.

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
compile_error!("strideview runs on Linux, macOS and Windows");

mod draft;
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
#[cfg(all(target_os = "linux", not(strideview_as_macos)))]
pub(crate) use linux::shm;

#[cfg(any(target_os = "macos", strideview_as_macos))]
mod macos;
#[cfg(any(target_os = "macos", strideview_as_macos))]
use macos as system;

#[cfg(windows)]
mod windows;
#[cfg(windows)]
use {windows as family, windows as system};

#[cfg(any(not(target_os = "linux"), strideview_as_macos))]
pub(crate) mod folder;
#[cfg(any(not(target_os = "linux"), strideview_as_macos))]
mod lacking;
#[cfg(any(not(target_os = "linux"), strideview_as_macos))]
pub(crate) use folder as shm;

pub(crate) use draft::{Draft, link_or_rename};
#[cfg(feature = "cuda")]
pub(crate) use family::inherited::map_inherited;
pub(crate) use family::{
    Descriptor, already_exists, descriptors,
    files::{identity_at, open, require_regular, status, sync, sync_folder, unlink},
    fork, has_mapping_limit, locks, mapping_limits, not_found, now, out_of_memory, page_size,
    random_id, rations_private_pages,
};
pub(crate) use place::{Identity, Place};
pub(crate) use system::{
    advise_huge_pages, available_bytes, cache, cache_bytes, dmabuf, futex, stack_bounds,
};
pub(crate) use turn::Turn;
