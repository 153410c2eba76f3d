//! Mapped files and shared segments.

use std::{
    fs::File,
    io,
    path::Path,
    str::FromStr,
    sync::{Arc, OnceLock},
};

use super::{Backing, Inner, Memory, MemoryKind, segments};
use crate::{
    error::{Error, Result, bail},
    raw::{
        Region, blocking,
        sys::{self, Descriptor, descriptors, memfd},
    },
};

/// Shared memory is committed this many bytes at a time, with signals answered in between.
const COMMIT_STEP: usize = 64 << 20;

/// How a file is mapped. It parses from `np.memmap`'s names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FileMode {
    /// `"r"`: views are read-only. The pages underneath are private and writable, so a consumer
    /// that ignores the flag can neither crash nor change the file.
    #[default]
    Read,
    /// `"r+"`: writes reach the file.
    ReadWrite,
    /// `"c"`: writes stay in this mapping.
    CopyOnWrite,
}

impl FromStr for FileMode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "r" => Ok(Self::Read),
            "r+" => Ok(Self::ReadWrite),
            "c" => Ok(Self::CopyOnWrite),
            _ => bail!(Layout, "a file's mode must be 'r', 'r+' or 'c', not '{name}'"),
        }
    }
}

impl Inner {
    /// Maps `len` bytes of `file`, or all of them.
    pub(super) fn map(
        file: Arc<File>,
        len: Option<usize>,
        mode: FileMode,
        kind: MemoryKind,
    ) -> Result<Self> {
        let status = file.metadata().map_err(|cause| Error::os("cannot map the file", cause))?;
        sys::require_regular(&status)
            .map_err(|cause| Error::os("only regular files map", cause))?;
        let size = status.len() as usize;
        if let Some(len) = len.filter(|&len| len > size) {
            bail!(Closed, "the file has shrunk from {len} bytes to {size}");
        }
        let len = len.unwrap_or(size);
        let region = match mode {
            FileMode::Read => Region::map_to_read(&file, len)?,
            _ => Region::map(&file, len, mode == FileMode::ReadWrite)?,
        };
        let identity = sys::identity(&status);
        Ok(Self::new(
            region,
            kind,
            Some(Backing { file, identity, mode, segment: OnceLock::new() }),
        ))
    }
}

impl Memory {
    /// Maps the whole of the file at `path`. Pages are read only when they are used.
    pub fn map_file(path: impl AsRef<Path>, mode: FileMode) -> Result<Self> {
        let path = path.as_ref();
        let file = descriptors::with_room(|| sys::open(path, mode == FileMode::ReadWrite))
            .map_err(|cause| Error::os(format_args!("cannot open '{}'", path.display()), cause))?;
        Self::from_file(file, mode)
    }

    /// Maps the whole of an open file, memfd or dma-buf.
    pub fn from_file(file: File, mode: FileMode) -> Result<Self> {
        let file = descriptors::stow(file);
        if sys::dmabuf::is_dma_buf(&file) {
            return super::dmabuf::map(file, None, mode);
        }
        Ok(Self(Arc::new(Inner::map(Arc::new(file), None, mode, MemoryKind::File)?)))
    }

    /// The descriptor of a dma-buf, a mapped file or a shared segment.
    pub fn fd(&self) -> Option<Descriptor<'_>> {
        self.0
            .dma_buf
            .as_ref()
            .or(self.0.backing.as_ref().map(|backing| &backing.file))
            .map(|file| descriptors::borrow(file))
    }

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
        segments::share(Inner::map(Arc::new(file), None, FileMode::ReadWrite, MemoryKind::Shared)?)
    }
}
