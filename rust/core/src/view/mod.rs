//! Memory, a type and a layout that fits.

mod alias;
mod allocation;
mod bulk;
mod copy;
mod cuda;
mod derive;
mod remote;
mod window;

use std::{fmt, sync::Arc};

pub use alias::Overlap;
pub use allocation::Allocation;
pub use window::Window;

use crate::{
    dtype::{DType, Element},
    error::{Result, Tuple, bail},
    layout::{Layout, Order},
    lease::{Mode, Request, Scope},
    memory::Memory,
    overlap,
};

/// Typed, strided elements in some memory, which the view keeps alive.
///
/// A view is immutable and cheap to clone. Its elements can change: through the copying methods,
/// which take `&self` and a short lease, or through a [`Window`].
#[derive(Clone)]
pub struct View {
    memory: Memory,
    dtype: DType,
    /// Its span lies within the memory, and within the window's leased bytes if there is a window.
    layout: Layout,
    /// Never set if two indices may reach the same byte.
    writable: bool,
    /// The window that this view was derived from.
    scope: Option<Arc<Scope>>,
}

#[inline(always)]
fn check_items(dtype: &DType, layout: &Layout) -> Result<()> {
    if (layout.itemsize(), layout.block_size()) != (dtype.itemsize(), dtype.block_size()) {
        bail!(Layout, "{layout:?} does not have the items of {dtype}. Use DType::layout.");
    }
    Ok(())
}

impl View {
    /// Lays `layout` over `memory`. The view is read-only if the memory is, or if two indices may
    /// reach the same byte.
    #[inline(always)]
    pub fn new(memory: Memory, dtype: DType, layout: Layout) -> Result<Self> {
        check_items(&dtype, &layout)?;
        if layout.span().end > memory.nbytes() && !memory.is_lost() {
            let (end, nbytes) = (layout.span().end, memory.nbytes());
            bail!(Layout, "{layout} of {dtype} needs {end} bytes, but the memory has {nbytes}");
        }
        let writable = memory.is_writable() && !overlap::may_overlap_itself(&layout);
        Ok(Self { memory, dtype, layout, writable, scope: None })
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

    /// A C-ordered array of zeros on the heap. [`Allocation`] has the other choices.
    pub fn zeros(shape: &[usize], dtype: DType) -> Result<Self> {
        Allocation::default().zeros(shape, dtype)
    }

    /// The memory under the view.
    #[inline]
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The type of the items.
    #[inline]
    pub fn dtype(&self) -> &DType {
        &self.dtype
    }

    /// Where the elements lie in the memory.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// Whether writes through the view are refused.
    #[inline]
    pub fn is_readonly(&self) -> bool {
        !self.writable
    }

    /// Whether every item is aligned for its type. Copies work either way.
    pub fn is_aligned(&self) -> bool {
        let strides = self.layout.axes().filter(|&(count, _)| count > 1);
        let bits = strides.fold(self.address(), |bits, (_, stride)| bits | stride as usize);
        self.layout.is_empty() || bits.is_multiple_of(self.dtype.alignment())
    }

    /// The address of element `[0, 0, ...]`, valid while the memory lives.
    ///
    /// Whoever has it is outside the leases, so the memory lends no safe slices from then on.
    #[inline]
    pub fn data_ptr(&self) -> Result<*mut u8> {
        self.check_open()?;
        if !self.memory.is_host_visible() {
            bail!(
                NotHost,
                "the CPU reaches this {} memory only through a window. Use `with v.map() as w`, \
                 or .copy(memory='heap').",
                self.memory.kind()
            );
        }
        Ok(self.memory.export().wrapping_add(self.layout.offset()))
    }

    /// The same address as a number, for arithmetic alone.
    pub(crate) fn address(&self) -> usize {
        let base = if self.memory.has_backend() { 0 } else { self.memory.addresses().start };
        base.wrapping_add(self.layout.offset())
    }

    #[inline]
    pub(crate) fn scope(&self) -> Option<&Scope> {
        self.scope.as_deref()
    }

    #[inline]
    pub(crate) fn check_open(&self) -> Result<()> {
        self.memory.home().check_present()?;
        self.scope().map_or(Ok(()), Scope::check_open)
    }

    #[inline]
    fn check_writable(&self) -> Result<()> {
        if self.writable {
            return Ok(());
        }
        self.check_open()?;
        let why = if self.scope().is_some_and(|scope| scope.mode == Mode::Read) {
            "it lies in a window mapped 'r'. Map it 'w'"
        } else if overlap::may_overlap_itself(&self.layout) {
            "several of its indices reach the same bytes. Write to a .copy()"
        } else if self.memory.came_by_value() {
            "it came by value, so a write would never reach the original. A worker can write \
             views that were allocated with memory=\"shared\", and sent by multiprocessing, \
             joblib or a handle. Otherwise write to a .copy()"
        } else if !self.memory.is_writable() {
            "its memory is read-only. Write to a .copy()"
        } else {
            "it, or a view that it came from, is read-only. Write to a .copy()"
        };
        bail!(ReadOnly, "cannot write to {}: {why}.", self.layout)
    }

    #[inline]
    fn request<'a>(&'a self, layout: &'a Layout, mode: Mode) -> Request<'a> {
        Request { home: self.memory.home(), through: self.scope(), layout, mode }
    }
}

/// All of the memory, as one axis of bytes.
impl From<Memory> for View {
    fn from(memory: Memory) -> Self {
        let layout = Layout::bytes(0, memory.nbytes()).expect("a memory's length fits `isize`");
        let writable = memory.is_writable();
        Self { memory, dtype: DType::of::<u8>(), layout, writable, scope: None }
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View({}, {}, {:?})", self.dtype, self.layout, self.memory)
    }
}
