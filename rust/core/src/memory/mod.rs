//! Shared ownership of runs of bytes, and what identifies those bytes.
//!
//! Each kind of memory is a variant of [`Storage`] and a file that makes it. Code outside this
//! module asks only for a memory's [`Site`].

#[cfg(feature = "shared")]
mod arena;
mod backend;
#[cfg(feature = "cuda")]
mod cuda;
mod dmabuf;
mod exported;
mod file;
#[cfg(feature = "shared")]
mod folder;
#[cfg(feature = "shared")]
mod handle;
mod heap;
mod mapping;
#[cfg(feature = "shared")]
mod names;
mod scattered;
#[cfg(feature = "shared")]
mod segment;
#[cfg(feature = "shared")]
mod segments;
#[cfg(feature = "shared")]
mod sending;
#[cfg(feature = "shared")]
mod shared;

use std::{
    any::Any,
    fmt,
    hash::{Hash, Hasher},
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

#[cfg(feature = "shared")]
pub use arena::{Arena, stop_lingering};
#[cfg(feature = "shared")]
pub(crate) use arena::{Company, Held, Purpose, Settings, Store, control};
pub use backend::Backend;
pub(crate) use backend::{Gate, Pin};
#[cfg(feature = "shared")]
pub use handle::Handle;
pub use mapping::FileMode;
use mapping::Mapping;
#[cfg(feature = "shared")]
pub(crate) use names::Name;
#[cfg(feature = "shared")]
pub(crate) use segments::leave_cards;
#[cfg(feature = "shared")]
pub use segments::wait_for_receivers;

use crate::{
    lease::{Home, Keeper, Location},
    raw::{
        Region, Span,
        sys::{Descriptor, descriptors},
    },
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

/// What owns a memory's bytes.
enum Storage {
    Heap(Region),
    Foreign(Region),
    File(Box<Mapping>),
    #[cfg(feature = "shared")]
    Shared(Box<Mapping>),
    /// A block of an arena.
    #[cfg(feature = "shared")]
    Block(Box<(Region, Held)>),
    /// No bytes, in place of shared memory that could not be attached.
    #[cfg(feature = "shared")]
    Lost(Region),
    Backend(Box<Gate>),
    /// No bytes, but whatever the values of an encoded array are computed from.
    Encoded(Box<dyn Any + Send + Sync>),
    DmaBuf(Box<dmabuf::DmaBuf>),
    #[cfg(feature = "cuda")]
    Cuda(Box<crate::raw::cuda::Region>),
    #[cfg(feature = "cuda")]
    Pinned(Region),
}

/// How the bytes are reached, which is all that a copy needs to know of a memory.
#[derive(Clone, Copy)]
pub(crate) enum Site<'a> {
    Host(&'a Region),
    Backend(&'a Gate),
    Encoded(&'a dyn Any),
    #[cfg(feature = "cuda")]
    Cuda(&'a crate::raw::cuda::Region),
}

impl Storage {
    #[inline(always)]
    fn describe(&self) -> (MemoryKind, Site<'_>) {
        match self {
            Self::Heap(region) => (MemoryKind::Heap, Site::Host(region)),
            Self::Foreign(region) => (MemoryKind::Foreign, Site::Host(region)),
            Self::File(mapping) => (MemoryKind::File, Site::Host(&mapping.region)),
            #[cfg(feature = "shared")]
            Self::Shared(mapping) => (MemoryKind::Shared, Site::Host(&mapping.region)),
            #[cfg(feature = "shared")]
            Self::Block(block) => (MemoryKind::Shared, Site::Host(&block.0)),
            #[cfg(feature = "shared")]
            Self::Lost(nothing) => (MemoryKind::Shared, Site::Host(nothing)),
            Self::Backend(gate) => (MemoryKind::Foreign, Site::Backend(gate)),
            Self::Encoded(parts) => (MemoryKind::Foreign, Site::Encoded(&**parts)),
            Self::DmaBuf(buffer) => (MemoryKind::DmaBuf, Site::Backend(&buffer.gate)),
            #[cfg(feature = "cuda")]
            Self::Cuda(region) => (MemoryKind::Cuda, Site::Cuda(region)),
            #[cfg(feature = "cuda")]
            Self::Pinned(region) => (MemoryKind::Pinned, Site::Host(region)),
        }
    }

    #[inline]
    fn mapping(&self) -> Option<&Mapping> {
        match self {
            Self::File(mapping) => Some(mapping),
            #[cfg(feature = "shared")]
            Self::Shared(mapping) => Some(mapping),
            _ => None,
        }
    }
}

impl Site<'_> {
    /// The host and the devices share one space of addresses. A backend's bytes have none.
    #[inline]
    fn addresses(self) -> Range<usize> {
        match self {
            Self::Host(region) => region.as_ptr().addr()..region.as_ptr().addr() + region.len(),
            Self::Backend(_) | Self::Encoded(_) => 0..0,
            #[cfg(feature = "cuda")]
            Self::Cuda(region) => region.addresses(),
        }
    }
}

/// A reference-counted run of bytes. It lives as long as any view of it does.
///
/// A memory equals its own clones, and nothing else.
#[derive(Clone)]
pub struct Memory(Arc<Inner>);

struct Inner {
    storage: Storage,
    home: Home,
    len: usize,
    writable: bool,
    export: exported::State,
    /// Whether it is a copy of another process's memory, which a write would not reach.
    came_by_value: AtomicBool,
}

impl Inner {
    /// Bytes that their addresses identify, and that are writable if the site allows.
    #[inline]
    fn new(storage: Storage) -> Self {
        let site = storage.describe().1;
        let (len, writable) = match site {
            Site::Host(region) => (region.len(), region.is_writable()),
            Site::Backend(gate) => (gate.nbytes, true),
            Site::Encoded(_) => (0, false),
            #[cfg(feature = "cuda")]
            Site::Cuda(region) => (region.addresses().len(), region.is_writable()),
        };
        let home = Home::at(Location::at_address(site.addresses().start));
        Self {
            storage,
            home,
            len,
            writable,
            export: Default::default(),
            came_by_value: false.into(),
        }
    }
}

impl From<Inner> for Memory {
    #[inline]
    fn from(inner: Inner) -> Self {
        Self(Arc::new(inner))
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
        let site = self.storage.describe().1;
        if self.export.is_listed() {
            exported::forget(site.addresses());
        }
        // Only its segment may be the last to let go of a ledger.
        self.home.ledger = None;
        #[cfg(feature = "shared")]
        if let Storage::File(mapping) | Storage::Shared(mapping) = &mut self.storage
            && let Some(segment) = mapping.segment.take()
        {
            segments::release(segment);
        }
    }
}

impl Memory {
    pub(crate) fn encoded(parts: Box<dyn Any + Send + Sync>) -> Self {
        Inner::new(Storage::Encoded(parts)).into()
    }

    /// Where the bytes come from.
    pub fn kind(&self) -> MemoryKind {
        self.0.storage.describe().0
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

    /// Whether the CPU can reach the bytes without a window.
    #[inline]
    pub fn is_host_visible(&self) -> bool {
        matches!(self.site(), Site::Host(_))
    }

    /// Where the bytes lie, on the host or on a CUDA device; `0..0` for a [`Backend`]'s. These
    /// are numbers to compare: [`View::data_ptr`](crate::View::data_ptr) gives a pointer.
    #[inline]
    pub fn addresses(&self) -> Range<usize> {
        self.site().addresses()
    }

    /// The descriptor of a dma-buf, a mapped file or a shared segment. An arena's block has none.
    ///
    /// It is a `BorrowedFd`, or on Windows a `BorrowedHandle`.
    pub fn fd(&self) -> Option<Descriptor<'_>> {
        let file = match &self.0.storage {
            Storage::DmaBuf(buffer) => &buffer.file,
            other => &other.mapping()?.file,
        };
        file.get().ok().map(descriptors::borrow)
    }

    #[inline(always)]
    pub(crate) fn site(&self) -> Site<'_> {
        self.0.storage.describe().1
    }

    /// The bytes on the host; none if they are elsewhere.
    #[inline(always)]
    pub(crate) fn span(&self) -> Span<'_> {
        if let Site::Host(region) = self.site() { region.span() } else { Span::of(&[]) }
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

    /// Whether nothing but this library's leased operations can reach the bytes.
    pub(crate) fn is_private(&self) -> bool {
        matches!(self.0.storage, Storage::Heap(_)) && !self.0.export.is_exported()
    }

    /// Whether both map one file. A copy-on-write mapping shows the others' writes too.
    #[inline]
    pub(crate) fn maps_same_file(&self, other: &Self) -> bool {
        let [a, b] = [self, other].map(|memory| memory.0.storage.mapping());
        a.zip(b).is_some_and(|(a, b)| a.identity == b.identity)
    }
}

/// Without CUDA, no device copies the host's memory.
#[cfg(not(feature = "cuda"))]
impl Memory {
    pub(crate) fn may_be_in_flight(&self) -> bool {
        false
    }

    pub(crate) fn settle(&self) -> Result<(), crate::error::Error> {
        Ok(())
    }
}

impl PartialEq for Memory {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Memory {}

impl Hash for Memory {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.home.id().hash(state);
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Memory({}, {} bytes)", self.kind(), self.nbytes())
    }
}
