//! Mapped files.

use std::{fs::File, path::Path, sync::Arc};

use super::{FileMode, Memory, Site, Storage, dmabuf, mapping::Mapping};
use crate::{
    error::{Error, Result},
    raw::sys::{self, descriptors},
};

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
            return dmabuf::map(file, None, mode);
        }
        Ok(Mapping::new(Arc::new(file), None, mode)?.stored(Storage::File).into())
    }

    /// Makes it harmless to write these bytes, if they are of a file that was opened to read.
    pub(crate) fn tolerate_writes(&self, bytes: std::ops::Range<usize>) -> Result<()> {
        if let Site::Host(region) = self.site() { region.tolerate_writes(bytes) } else { Ok(()) }
    }
}
