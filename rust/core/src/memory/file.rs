//! Mapped files.

use std::{
    fs::File,
    ops::Range,
    path::Path,
    sync::{Arc, LazyLock},
};

use super::{FileMode, Inner, Memory, Storage, dmabuf, mapping::Mapping};
use crate::{
    error::{Error, Result},
    lease::Location,
    raw::{
        Region, blocking,
        sys::{self, Draft, Kept, descriptors},
    },
};

/// Counts the live mappings that `private_pages` has made: each holds a clone.
static MAPPED: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

impl Memory {
    /// Maps the whole of the file at `path`. Pages are read only when they are used.
    pub fn map_file(path: impl AsRef<Path>, mode: FileMode) -> Result<Self> {
        let path = path.as_ref();
        let file = descriptors::with_room(|| sys::open(path, mode == FileMode::ReadWrite))
            .map_err(|cause| Error::os(format_args!("cannot open '{}'", path.display()), cause))?;
        Self::from_file(file, mode)
    }

    /// Makes a file of `nbytes` zeros and maps it as [`FileMode::ReadWrite`].
    ///
    /// Its room on the disk is reserved now. It replaces any file at `path`, whose views keep their
    /// values.
    pub fn create_file(path: impl AsRef<Path>, nbytes: usize) -> Result<Self> {
        let path = path.as_ref();
        let failed = |cause| Error::os(format_args!("cannot create '{}'", path.display()), cause);
        let draft = descriptors::with_room(|| Draft::new(path)).map_err(failed)?;
        sys::cache::reserve(draft.file(), nbytes).map_err(failed)?;
        let memory = Self::from_file(
            descriptors::with_room(|| draft.file().try_clone()).map_err(failed)?,
            FileMode::ReadWrite,
        )?;
        draft.publish().map_err(failed).map(|()| memory)
    }

    /// Waits until what has been written to a file is on the disk. Other memory has nothing to flush.
    pub fn flush(&self) -> Result<()> {
        let Storage::File(mapping) = &self.0.storage else { return Ok(()) };
        if mapping.mode != FileMode::ReadWrite {
            return Ok(());
        }
        let whole = self.clone();
        let flush =
            move || whole.0.storage.mapping().map_or(Ok(()), |mapping| mapping.region.flush());
        blocking::abandonable(flush)?.map_err(|cause| Error::os("cannot flush the file", cause))
    }

    /// Maps the whole of an open file, memfd or dma-buf.
    pub fn from_file(file: File, mode: FileMode) -> Result<Self> {
        let file = descriptors::stow(file);
        if sys::dmabuf::is_dma_buf(&file) {
            return dmabuf::map(file, None, mode);
        }
        Ok(Mapping::new(Arc::new(Kept::new(file)), None, mode)?.stored(Storage::File).into())
    }

    /// Whether `path` leads to the file that this maps.
    pub(crate) fn is_file_at(&self, path: &Path) -> bool {
        self.0
            .storage
            .mapping()
            .is_some_and(|own| sys::identity_at(path).is_ok_and(|other| other == own.identity))
    }

    /// Whether to avoid [`private_pages`](Self::private_pages) for now. Linux allows a process 65,530
    /// mappings, and `malloc` fails without any.
    pub(crate) fn has_many_private_pages(&self) -> bool {
        let is_read_file =
            matches!(&self.0.storage, Storage::File(it) if it.mode == FileMode::Read);
        is_read_file && Arc::strong_count(&MAPPED) > 8 << 10
    }

    /// These bytes in pages of their own, if they are of a file that was opened to read.
    pub(crate) fn private_pages(&self, bytes: Range<usize>) -> Result<Option<Self>> {
        let Storage::File(mapping) = &self.0.storage else { return Ok(None) };
        if mapping.mode != FileMode::Read || bytes.is_empty() {
            return Ok(None);
        }
        let region = Region::map_private(mapping.file.get()?, bytes.clone(), MAPPED.clone())?;
        let mut inner = Inner::new(Storage::Foreign(region));
        // Pages that nobody has written still show the file, so a copy to that may overlap them.
        inner.home.location = Location { base: bytes.start, ..self.home().location };
        inner.writable = false;
        Ok(Some(inner.into()))
    }
}
