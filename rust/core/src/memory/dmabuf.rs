//! dma-bufs: memory that devices share, and whose caches the CPU must bracket its access to.

use std::{
    fs::File,
    io::{Seek, SeekFrom},
    ops::Range,
    sync::Arc,
};

use super::{Backend, FileMode, Gate, Inner, Memory, Storage};
use crate::{
    error::{Error, Result, bail},
    lease::{Location, Mode},
    raw::{
        Region, blocking,
        sys::{
            self, Kept,
            dmabuf::{self, HEAP},
        },
    },
};

pub(super) struct DmaBuf {
    pub gate: Gate,
    pub file: Arc<Kept>,
}

/// The backend behind the gate.
struct Mapped {
    file: Arc<Kept>,
    mapping: Arc<Region>,
    /// What its pins are identified by.
    location: Location,
}

impl Mapped {
    fn sync(&self, mode: Mode, end: bool) -> Result<()> {
        // A write keeps the bytes around it, so it reads too.
        dmabuf::sync(self.file.get()?, mode == Mode::Write, end)
            .map_err(|cause| Error::os("cannot sync a dma-buf", cause))
    }
}

impl Backend for Mapped {
    fn nbytes(&self) -> usize {
        self.mapping.len()
    }

    fn pin(&self, bytes: Range<usize>, mode: Mode) -> Result<Memory> {
        self.sync(mode, false)?;
        let mut inner = Inner::foreign(Region::part(&self.mapping, bytes.clone()));
        inner.home.location = Location { base: bytes.start, ..self.location };
        Ok(inner.into())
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
        bail!(Layout + MapToReadAndCopy, "a dma-buf cannot be mapped copy-on-write");
    }
    let failed = |cause| Error::os("cannot map a dma-buf", cause);
    let size = file.seek(SeekFrom::End(0)).map_err(failed)?;
    let (len, writable) = (len.unwrap_or(size as usize), mode == FileMode::ReadWrite);
    let mapping =
        if writable { Region::map(&file, len, true)? } else { Region::map_read_only(&file, len)? };
    let location = Location::of(sys::status(&file).map_err(failed)?.0);
    let file = Arc::new(Kept::new(file));
    let gate = Gate::new(Mapped { file: file.clone(), mapping: Arc::new(mapping), location });
    let mut inner = Inner::new(Storage::DmaBuf(Box::new(DmaBuf { gate, file })));
    (inner.home.location, inner.writable) = (location, writable);
    Ok(inner.into())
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
