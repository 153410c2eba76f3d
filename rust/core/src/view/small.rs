//! Jobs so small that planning and leasing them would take several times as long as their bytes.
//!
//! These take only what is regular: one type, C order, and a process that holds no lease at all.
//! Each is then one run of bytes, copied while nobody can take one. Anything else, every error
//! included, gives `None` with nothing written, and is left to the general way.

use crate::{
    dtype::DType,
    layout::{Index, Layout, Order, resolve_axis},
    lease::{self, Mode, Request},
    plan::tuning::ONE_THREAD,
    raw::{Contents, Span},
    view::{Allocation, View},
};

/// Elements that lie in C order with no gaps, in host memory of this process alone.
pub struct Contiguous<'a> {
    /// Exactly their bytes, from position 0.
    pub(crate) span: Span<'a>,
    pub(crate) dtype: DType,
    pub(crate) shape: &'a [usize],
}

/// Whether the CPU reaches the view's bytes with no window, and no wait.
#[inline(always)]
fn is_at_hand(view: &View) -> bool {
    let memory = view.memory();
    !view.is_in_window()
        && memory.is_host_visible()
        && memory.home().lost.is_none()
        && !memory.may_be_in_flight()
}

#[inline(always)]
fn is_same(a: &[usize], b: &[usize]) -> bool {
    // Shapes are too short to repay a call to `memcmp`.
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b)
}

impl<'a> Contiguous<'a> {
    /// The view's elements, if they are such.
    #[inline(always)]
    pub fn of(view: &'a View) -> Option<Self> {
        let (layout, dtype, memory) = (view.layout(), view.dtype(), view.memory());
        let bytes = layout.is_contiguous(Order::C).then(|| layout.nbytes())?;
        // Two mappings of one file can overlap whatever their addresses are.
        let is_own = is_at_hand(view) && memory.home().ledger.is_none() && memory.fd().is_none();
        if !is_own || bytes == 0 || layout.block_size() > 1 || dtype.has_holes() {
            return None;
        }
        let span = memory.span().rebased(layout.offset()).within(0..bytes);
        let span = if view.is_readonly() { span.read_only() } else { span };
        Some(Self { span, dtype: dtype.clone(), shape: layout.shape() })
    }

    /// Whether it may be written as `shape` items of `dtype`.
    #[inline(always)]
    fn takes(&self, shape: &[usize], dtype: &DType) -> bool {
        self.span.is_writable() && self.dtype.is(dtype) && is_same(self.shape, shape)
    }

    /// The two may overlap.
    #[inline(always)]
    pub fn copy_from(&self, src: &Self) -> Option<()> {
        let bytes = src.span.len();
        (bytes <= ONE_THREAD && self.takes(src.shape, &src.dtype)).then_some(())?;
        lease::unopposed(None, || self.span.move_from(0, src.span, 0, bytes))
    }

    /// Copies its bytes to a span of their length.
    #[inline(always)]
    pub(crate) fn read_into(&self, dst: Span) -> Option<()> {
        (dst.len() <= ONE_THREAD).then_some(())?;
        lease::unopposed(None, || dst.move_from(0, self.span, 0, dst.len()))
    }

    /// The elements in a new view.
    #[inline]
    pub fn copy(&self) -> Option<View> {
        (self.span.len() <= ONE_THREAD).then_some(())?;
        let heap = Allocation::from(Order::C);
        let new = heap.allocate(self.shape, self.dtype.clone(), Contents::Overwritten).ok()?;
        self.read_into(new.memory().span()).map(|()| new)
    }
}

/// Calls `access` with the position of the element that `index` has an integer of on each axis, which
/// has `size` bytes. Unlike the rest here, it takes any strides, and files and shared memory too.
#[inline(always)]
fn element(
    view: &View,
    index: &[Index],
    size: usize,
    mode: Mode,
    access: impl FnOnce(usize),
) -> Option<()> {
    let (layout, home) = (view.layout(), view.memory().home());
    let is_one =
        index.len() == layout.ndim() && (layout.itemsize(), layout.block_size()) == (size, 1);
    (is_one && is_at_hand(view)).then_some(())?;
    let mut at = layout.offset();
    for ((entry, &len), &stride) in index.iter().zip(layout.shape()).zip(layout.strides()) {
        let &Index::At(position) = entry else { return None };
        at = at.wrapping_add_signed(resolve_axis(position, len).ok()? as isize * stride);
    }
    if home.ledger.is_none() {
        return lease::unopposed(None, || access(at));
    }
    let layout = &Layout::bytes(at, size).ok()?;
    lease::unopposed(Some(&Request { home, through: None, layout, parts: None, mode }), || {
        access(at)
    })
}

/// Reads the element at `index`. Returns whether it could.
#[inline(always)]
pub fn read_element(view: &View, index: &[Index], item: &mut [u8]) -> bool {
    element(view, index, item.len(), Mode::Read, |at| view.memory().span().read(at, item)).is_some()
}

/// Writes it.
#[inline(always)]
pub fn write_element(view: &View, index: &[Index], item: &[u8]) -> bool {
    let write = |at| view.memory().span().write(at, item);
    !(view.is_readonly() || view.dtype().has_holes())
        && element(view, index, item.len(), Mode::Write, write).is_some()
}
