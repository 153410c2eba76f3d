//! Shared ownership of runs of bytes, and what identifies those bytes.

mod backend;
mod cuda;
mod dmabuf;
mod exported;
mod file;
mod handle;
mod segments;

use std::{
    fmt,
    fs::File,
    ops::Range,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use bytemuck::Pod;

pub use backend::Backend;
pub(crate) use backend::Pin;
pub use file::FileMode;
pub use handle::Handle;
use segments::Segment;
pub(crate) use segments::wait_for_receivers;

use crate::{
    error::Result,
    lease::{Home, Keeper, Place},
    raw::{self, Region, sys::Identity},
};

/// Where a memory's bytes come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// This library's allocation, or a `Vec` that it took over.
    Heap,
    /// Lent by another owner.
    Foreign,
    /// A mapped file.
    File,
    /// A segment that other processes can attach, and whose leases they all see.
    Shared,
    /// A Linux dma-buf.
    DmaBuf,
    /// On a CUDA device.
    Cuda,
    /// Host memory that is pinned for CUDA devices.
    Pinned,
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Heap => "heap",
            Self::Foreign => "foreign",
            Self::File => "file",
            Self::Shared => "shared",
            Self::DmaBuf => "dmabuf",
            Self::Cuda => "cuda",
            Self::Pinned => "pinned",
        })
    }
}

/// A reference-counted run of bytes. It lives as long as any view of it does.
#[derive(Clone)]
pub struct Memory(Arc<Inner>);

struct Inner {
    /// Empty if the bytes are a backend's, or on a CUDA device.
    region: Region,
    len: usize,
    device: Option<Box<backend::Device>>,
    cuda: Option<Box<raw::cuda::Region>>,
    dma_buf: Option<Arc<File>>,
    kind: MemoryKind,
    writable: bool,
    home: Home,
    backing: Option<Backing>,
    /// Whether code outside the leases may have the address.
    exported: AtomicBool,
    /// Whether it is a copy of another process's memory, which a write would not reach.
    came_by_value: AtomicBool,
}

/// The file under a mapping.
struct Backing {
    file: Arc<File>,
    identity: Identity,
    mode: FileMode,
    /// Set once another process can ask for the file.
    segment: OnceLock<Arc<Segment>>,
}

impl Inner {
    fn new(region: Region, kind: MemoryKind, backing: Option<Backing>) -> Self {
        let place = match &backing {
            Some(Backing { identity, mode: FileMode::Read | FileMode::ReadWrite, .. }) => {
                Place::of(identity)
            }
            _ => Place::at_address(region.as_ptr().addr()),
        };
        let writable =
            region.is_writable() && backing.as_ref().is_none_or(|b| b.mode != FileMode::Read);
        let exported = AtomicBool::new(kind == MemoryKind::Foreign);
        Self {
            len: region.len(),
            device: None,
            cuda: None,
            dma_buf: None,
            region,
            kind,
            writable,
            home: Home::at(place),
            backing,
            exported,
            came_by_value: AtomicBool::new(false),
        }
    }

    /// Where the bytes are, on the host or on a CUDA device. A backend's have no addresses.
    #[inline]
    fn addresses(&self) -> Range<usize> {
        let start = self.region.as_ptr().addr();
        self.cuda.as_ref().map_or(start..start + self.region.len(), |region| region.addresses())
    }
}

impl AsRef<Region> for Inner {
    fn as_ref(&self) -> &Region {
        &self.region
    }
}

impl AsRef<Home> for Inner {
    #[inline]
    fn as_ref(&self) -> &Home {
        &self.home
    }
}

impl Drop for Inner {
    #[inline]
    fn drop(&mut self) {
        if *self.exported.get_mut() && self.kind != MemoryKind::Foreign {
            exported::forget(self.addresses());
            // Whoever had the address may still have work queued on it.
            let _ = self.wait_for_device();
        }
        if let Some(segment) = self.backing.as_mut().and_then(|backing| backing.segment.take()) {
            self.home.ledger = None;
            segments::release(segment);
        }
    }
}

impl Memory {
    /// `nbytes` zeroed bytes, aligned to at least 64.
    pub fn heap(nbytes: usize) -> Result<Self> {
        Region::zeroed(nbytes).map(Self::owned)
    }

    /// Takes over a vector's items without copying them.
    pub fn from_vec<T: Pod + Send + Sync>(items: Vec<T>) -> Self {
        Self::owned(Region::from_vec(items))
    }

    pub(crate) fn owned(region: Region) -> Self {
        Self(Arc::new(Inner::new(region, MemoryKind::Heap, None)))
    }

    pub(crate) fn foreign(region: Region) -> Self {
        Self(Arc::new(Inner::new(region, MemoryKind::Foreign, None)))
    }

    /// Some of this host memory, as a memory of its own that its addresses identify.
    pub(crate) fn part(&self, bytes: Range<usize>, writable: bool) -> Self {
        let mut inner = Inner::new(Region::part(&self.0, bytes), MemoryKind::Foreign, None);
        inner.writable &= writable && self.is_writable();
        Self(Arc::new(inner))
    }

    /// Stands in for shared memory that could not be attached. Every layout fits it, and every
    /// use of it fails with `why`.
    pub(crate) fn lost(why: String) -> Self {
        let mut inner = Inner::new(Region::from_vec(Vec::<u8>::new()), MemoryKind::Shared, None);
        inner.home.lost = Some(why.into());
        Self(Arc::new(inner))
    }

    /// Where the bytes come from.
    pub fn kind(&self) -> MemoryKind {
        self.0.kind
    }

    /// The length in bytes.
    #[inline]
    pub fn nbytes(&self) -> usize {
        self.0.len
    }

    /// Whether views of it may write.
    #[inline]
    pub fn is_writable(&self) -> bool {
        self.0.writable
    }

    #[inline]
    pub(crate) fn region(&self) -> &Region {
        &self.0.region
    }

    #[inline]
    pub(crate) fn addresses(&self) -> Range<usize> {
        self.0.addresses()
    }

    #[inline]
    pub(crate) fn place(&self) -> Place {
        self.0.home.place
    }

    #[inline]
    pub(crate) fn home(&self) -> &Home {
        &self.0.home
    }

    #[inline]
    pub(crate) fn keeper(&self) -> Keeper {
        self.0.clone()
    }

    pub(crate) fn came_by_value(&self) -> bool {
        self.0.came_by_value.load(Ordering::Relaxed)
    }

    pub(crate) fn note_came_by_value(&self) {
        self.0.came_by_value.store(true, Ordering::Relaxed);
    }

    /// A number that no other live memory has.
    #[inline]
    pub(crate) fn id(&self) -> usize {
        self.0.home.id()
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.0.home.lost.is_some()
    }

    /// Whether nothing but this library's leased operations can reach the bytes.
    pub(crate) fn is_private(&self) -> bool {
        self.0.kind == MemoryKind::Heap && !self.0.exported.load(Ordering::Acquire)
    }

    /// Whether both map one file. A copy-on-write mapping shows the others' writes too.
    #[inline]
    pub(crate) fn maps_same_file(&self, other: &Self) -> bool {
        matches!((&self.0.backing, &other.0.backing), (Some(a), Some(b)) if a.identity == b.identity)
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Memory({}, {} bytes)", self.kind(), self.nbytes())
    }
}
