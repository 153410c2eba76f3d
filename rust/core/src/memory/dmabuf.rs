//! dma-bufs: memory that devices share, and whose caches the CPU must bracket its access to.

use std::{
    fs::File,
    io::{Seek, SeekFrom},
    ops::Range,
    sync::Arc,
};

use super::{Backend, FileMode, Inner, Memory, MemoryKind};
use crate::{
    error::{Error, Result, bail},
    lease::{Mode, Place},
    raw::{
        Region, blocking,
        sys::{
            self,
            dmabuf::{self, HEAP},
        },
    },
};

struct DmaBuf {
    file: Arc<File>,
    mapping: Arc<Region>,
    /// What its pins are identified by.
    place: Place,
}

impl DmaBuf {
    fn sync(&self, mode: Mode, end: bool) -> Result<()> {
        // A write keeps the bytes around it, so it reads too.
        dmabuf::sync(&self.file, mode == Mode::Write, end)
            .map_err(|cause| Error::os("cannot sync a dma-buf", cause))
    }
}

impl Backend for DmaBuf {
    fn nbytes(&self) -> usize {
        self.mapping.len()
    }

    fn pin(&self, bytes: Range<usize>, mode: Mode) -> Result<Memory> {
        self.sync(mode, false)?;
        let mut inner =
            Inner::new(Region::part(&self.mapping, bytes.clone()), MemoryKind::Foreign, None);
        inner.home.place = Place { base: bytes.start, ..self.place };
        Ok(Memory(Arc::new(inner)))
    }

    fn unpin(&self, _: Memory, _: Range<usize>, mode: Mode) -> Result<()> {
        self.sync(mode, true)
    }

    fn lends(&self) -> bool {
        true
    }
}

/// Maps the first `len` bytes of a dma-buf, or all of them.
pub(super) fn map(mut file: File, len: Option<usize>, mode: FileMode) -> Result<Memory> {
    if mode == FileMode::CopyOnWrite {
        bail!(Layout, "a dma-buf cannot be mapped copy-on-write. Use mode 'r' and .copy().");
    }
    let failed = |cause| Error::os("cannot map a dma-buf", cause);
    let (size, status) =
        (file.seek(SeekFrom::End(0)).map_err(failed)?, file.metadata().map_err(failed)?);
    let (len, writable) = (len.unwrap_or(size as usize), mode == FileMode::ReadWrite);
    let mapping =
        if writable { Region::map(&file, len, true)? } else { Region::map_read_only(&file, len)? };
    let (file, place) = (Arc::new(file), Place::of(sys::identity(&status)));
    let mut inner = Inner::remote(
        DmaBuf { file: file.clone(), mapping: Arc::new(mapping), place },
        MemoryKind::DmaBuf,
    );
    (inner.home.place, inner.writable, inner.dma_buf) = (place, writable, Some(file));
    Ok(Memory(Arc::new(inner)))
}

impl Memory {
    /// `nbytes` zeroed bytes from the kernel's system dma-heap.
    pub fn dma_buf(nbytes: usize) -> Result<Self> {
        let failed =
            |cause| Error::os(format_args!("cannot allocate {nbytes} bytes from {HEAP}"), cause);
        let allocate = || sys::descriptors::keep(|| dmabuf::allocate(nbytes.max(1)));
        let file = blocking::detached(allocate).map_err(failed)?;
        map(file, Some(nbytes), FileMode::ReadWrite)
    }
}
