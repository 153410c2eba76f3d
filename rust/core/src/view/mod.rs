//! Memory, a type and a layout that fits.

mod alias;
mod allocation;
mod borrowed;
mod copy;
mod derive;
mod encoded;
mod frame;
mod pixels;
#[cfg(feature = "shared")]
mod shared;
mod small;
mod window;

use std::fmt;

pub use alias::Overlap;
pub use allocation::Allocation;
pub use borrowed::{SliceView, SliceViewMut};
pub use encoded::{Array, Encoded, Source};
pub use frame::Frame;
pub use pixels::PixelFormat;
pub use small::{Contiguous, read_element, write_element};
pub use window::Window;

use crate::{
    dtype::{DType, Element},
    error::{Remedy, Result, Tuple, bail, error},
    layout::{Layout, Order},
    lease::{Mode, Scope},
    memory::Memory,
    overlap,
    transfer::Elements,
};

/// Typed, strided elements in some memory, which the view keeps alive.
///
/// A view is immutable and cheap to clone. Its elements can change: through the copying methods,
/// which take `&self` and a short lease, or through a [`Window`].
#[derive(Clone)]
pub struct View {
    elements: Elements,
    /// Never set if two indices may reach the same byte.
    writable: bool,
}

impl View {
    /// Lays `layout` over `memory`. The view is read-only if the memory is, or if two indices may
    /// reach the same byte.
    #[inline(always)]
    pub fn new(memory: Memory, dtype: DType, layout: Layout) -> Result<Self> {
        dtype.check_items(&layout)?;
        if layout.span().end > memory.nbytes() && memory.home().lost.is_none() {
            let (end, nbytes) = (layout.span().end, memory.nbytes());
            bail!(Layout, "{layout} of {dtype} needs {end} bytes, but the memory has {nbytes}");
        }
        let writable = memory.is_writable() && !overlap::may_overlap_itself(&layout);
        Ok(Self { elements: Elements::new(memory, dtype, layout), writable })
    }

    /// Takes over `items`, without copying them, as a C-ordered array of `shape`.
    pub fn from_vec<T: Element>(items: Vec<T>, shape: &[usize]) -> Result<Self> {
        let layout = Layout::contiguous(shape, size_of::<T>(), Order::C)?;
        if layout.size() != items.len() {
            bail!(
                Layout,
                "shape {} has {} elements, not {}",
                Tuple(shape),
                layout.size(),
                items.len()
            );
        }
        Self::new(Memory::from_vec(items), DType::of::<T>(), layout)
    }

    /// Gives back the vector that [`from_vec`](Self::from_vec) took, without copying. That needs
    /// the only reference to a memory whose address was never given out, and `T`s in C order from its
    /// start. Otherwise it gives back the view, for [`to_vec`](Self::to_vec).
    #[allow(clippy::result_large_err, reason = "the error is the caller's own view")]
    pub fn into_vec<T: Element>(mut self) -> std::result::Result<Vec<T>, Self> {
        let (layout, is_typed) = (self.layout(), self.check_type::<T>().is_ok());
        let (size, is_whole) =
            (layout.size(), layout.offset() == 0 && layout.is_contiguous(Order::C));
        match (is_typed && is_whole).then(|| self.elements.memory.take_vec()).flatten() {
            Some(mut items) => {
                items.truncate(size);
                Ok(items)
            }
            None => Err(self),
        }
    }

    /// A C-ordered array of zeros on the heap. [`Allocation`] has the other choices.
    pub fn zeros(shape: &[usize], dtype: DType) -> Result<Self> {
        Allocation::default().zeros(shape, dtype)
    }

    /// The memory under the view.
    #[inline]
    pub fn memory(&self) -> &Memory {
        &self.elements.memory
    }

    /// The type of the items.
    #[inline]
    pub fn dtype(&self) -> &DType {
        &self.elements.dtype
    }

    /// Where the elements lie in the memory.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.elements.layout
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.layout().shape()
    }

    /// Whether writes through the view are refused.
    #[inline]
    pub fn is_readonly(&self) -> bool {
        !self.writable
    }

    /// Whether every item is aligned for its type. Copies work either way.
    pub fn is_aligned(&self) -> bool {
        self.elements.is_aligned()
    }

    /// The address of element `[0, 0, ...]`, valid while the memory lives.
    ///
    /// Whoever has it is outside the leases, so the memory lends no safe slices from then on.
    #[inline]
    pub fn data_ptr(&self) -> Result<*mut u8> {
        self.check_open()?;
        if !self.memory().is_host_visible() {
            let kind = self.memory().kind();
            bail!(
                NotHost + MapOrCopyToHeap,
                "the CPU reaches this {kind} memory only through a window"
            );
        }
        self.memory().export();
        Ok(self.memory().span().base().wrapping_add(self.layout().offset()))
    }

    /// The address of element `[0, 0, ...]` on its CUDA device, valid while the memory lives.
    ///
    /// The memory is not freed until the device has finished all that was queued by then.
    #[cfg(feature = "cuda")]
    pub fn cuda_ptr(&self) -> Result<u64> {
        self.check_open()?;
        if self.memory().cuda_device().is_none() {
            bail!(Device, "this {} memory is not on a CUDA device", self.memory().kind());
        }
        self.memory().export();
        Ok(self.elements.address() as u64)
    }

    /// Whether it was derived from a [`Window`], and so lies inside that lease.
    #[inline]
    pub fn is_in_window(&self) -> bool {
        self.elements.scope.is_some()
    }

    /// Fails as any access would if the view's window has ended, or its memory was lost in transit.
    #[inline]
    pub fn check_open(&self) -> Result<()> {
        self.memory().home().check_present()?;
        self.scope().map_or(Ok(()), Scope::check_open)
    }

    #[inline]
    pub(crate) fn elements(&self) -> &Elements {
        &self.elements
    }

    /// For elements that stand in for this view's on the host.
    pub(crate) fn standing_for(&self, elements: Elements) -> Self {
        Self { writable: self.writable && elements.memory.is_writable(), elements }
    }

    #[inline]
    pub(crate) fn scope(&self) -> Option<&Scope> {
        self.elements.scope.as_deref()
    }

    #[inline]
    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.writable { Ok(()) } else { self.refuse_write() }
    }

    #[cold]
    fn refuse_write(&self) -> Result<()> {
        use Remedy::*;
        self.check_open()?;
        let (why, remedy) = if self.scope().is_some_and(|scope| scope.mode == Mode::Read) {
            ("it lies in a window mapped 'r'", MapToWrite)
        } else if overlap::may_overlap_itself(self.layout()) {
            ("several of its indices reach the same bytes", WriteACopy)
        } else if self.memory().came_by_value() {
            ("it came by value, so a write would never reach the original", ShareWithWorkers)
        } else if !self.memory().is_writable() {
            ("its memory is read-only", WriteACopy)
        } else {
            ("it, or a view that it came from, is read-only", WriteACopy)
        };
        Err(error!(ReadOnly, "cannot write to {}: {why}", self.layout()).with_remedy(remedy))
    }
}

/// All of the memory, as one axis of bytes.
impl From<Memory> for View {
    fn from(memory: Memory) -> Self {
        let layout = Layout::bytes(0, memory.nbytes()).expect("a memory's length fits `isize`");
        let writable = memory.is_writable();
        Self { elements: Elements::new(memory, DType::of::<u8>(), layout), writable }
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View({}, {}, {:?})", self.dtype(), self.layout(), self.memory())
    }
}
