//! What the Python binding needs beyond the public API. It changes without notice.

use std::{ops::Range, time::Duration};

use crate::{
    Casting, DEFAULT_MAX_WORK, DType, Handle, Index, Layout, Memory, Mode, Result, View,
    overlap::{self, Placed},
};
pub use crate::{
    lease::Hold,
    raw::{
        allocator::WithReserve,
        blocking::{Blocking, set_blocking},
    },
    reserve::check as check_memory,
};

/// A view inside a new lease that [`unmap`] can end at any time.
#[inline]
pub fn map(
    view: &View,
    mode: Mode,
    nbytes: Option<usize>,
    timeout: Option<Duration>,
    host: bool,
) -> Result<View> {
    // Such a lease could end under a slice that a window inside it had lent, so there are none.
    view.memory().export();
    let leased = view.leased(mode, nbytes, timeout, true)?;
    if host { leased.for_host() } else { Ok(leased) }
}

/// Ends a lease that [`map`] took.
#[inline]
pub fn unmap(window: &View) -> Result<()> {
    window.scope().filter(|scope| scope.revocable).map_or(Ok(()), |scope| scope.unmap())
}

/// Keeps `value` alive until a window on a backend's memory has been written back.
pub fn keep_until_written(window: &View, value: impl Send + 'static) {
    if let Some(scope) = window.scope() {
        scope.keep_until_finished(value);
    }
}

/// The span of a host view, as a memory of its own.
pub fn span_as_memory(view: &View) -> Memory {
    let memory = view.memory();
    memory.export();
    if memory.is_host_visible() {
        memory.part(view.layout().span(), !view.is_readonly())
    } else {
        memory.clone()
    }
}

/// Waits until the CUDA device that has the memory, if one does, has finished all its work.
pub fn wait_for_device(memory: &Memory) -> Result<()> {
    memory.wait_for_device()
}

/// Whether the view lies inside a window.
pub fn is_in_window(view: &View) -> bool {
    view.scope().is_some()
}

/// Fails if the view's window has ended or its memory was lost.
#[inline]
pub fn check_open(view: &View) -> Result<()> {
    view.check_open()
}

/// Fails unless `casting` allows the cast.
pub fn check_cast(casting: Casting, from: &DType, to: &DType) -> Result<()> {
    casting.check(from, to)
}

/// Sets every element to `item`, the bytes of one of the view's own type.
pub fn fill(view: &View, item: &[u8]) -> Result<()> {
    view.fill_with(item, view.dtype())
}

/// This library's memory that holds all of `addresses`, and where in it they start.
pub fn memory_containing(addresses: &Range<usize>) -> Option<(Memory, usize)> {
    Memory::containing(addresses)
}

/// Where `addresses` start in `memory`, if they all lie in it.
pub fn position_in(memory: &Memory, addresses: &Range<usize>) -> Option<usize> {
    let own = memory.addresses();
    addresses.start.checked_sub(own.start).filter(|_| addresses.end <= own.end)
}

/// The same bytes as items of `dtype`.
pub fn reinterpret(layout: &Layout, dtype: &DType) -> Result<Layout> {
    layout.reinterpret_blocks(dtype.itemsize(), dtype.block_size())
}

/// A number that no other live memory has.
pub fn memory_id(memory: &Memory) -> usize {
    memory.id()
}

/// `view`, inside the window that its address was exported from.
pub fn inside(view: View, origin: &View) -> View {
    view.inside(origin)
}

/// Lays out anew the bytes of `view`, which has no gaps. `layout` counts from its lowest byte.
pub fn relay(view: &View, dtype: DType, layout: Layout) -> Result<View> {
    view.relaid(dtype, layout)
}

/// Whether other processes can attach the memory.
pub fn has_handle(memory: &Memory) -> bool {
    memory.has_handle()
}

/// A handle that holds the memory until it is received.
pub fn send(memory: &Memory) -> Result<Handle> {
    memory.send()
}

/// Attaches the bytes of a handle from [`send`]. If that fails, the sender is told to let go.
pub fn receive(handle: &[u8]) -> Result<Memory> {
    let handle = Handle::from_bytes(handle)?;
    Memory::attach(&handle).inspect_err(|_| handle.decline())
}

/// Stands in for memory that could not be received. Its every use fails with `why`.
pub fn lost(why: String) -> Memory {
    Memory::lost(why)
}

/// Makes the refusal to write this memory say that it is a copy of another process's.
pub fn note_came_by_value(memory: &Memory) {
    memory.note_came_by_value();
}

/// Makes writers of the view's bytes wait, while code outside the library reads them.
pub fn hold(view: &View) -> Result<Hold> {
    Hold::new(view.memory().keeper(), view.layout())
}

/// Makes it harmless to write a view of a file that was opened to read.
pub fn tolerate_writes(view: &View) -> Result<()> {
    view.memory().region().tolerate_writes(view.layout().span())
}

/// Waits, for at most `patience`, until all that [`send`] gave out has been received.
pub fn wait_for_receivers(patience: Duration) -> Result<()> {
    crate::memory::wait_for_receivers(patience)
}

/// An empty view of the same memory, for one of the functions below to overwrite.
#[inline(always)]
pub fn blank(view: &View) -> View {
    view.blank()
}

/// [`View::index`], into `out`, which is best the view's [`blank`].
#[inline(always)]
pub fn index_into(view: &View, index: &[Index], out: &mut View) -> Result<()> {
    view.derive_into(
        out,
        #[inline(always)]
        |layout, out| layout.index_into(index, out),
    )
}

/// [`View::transpose`], into `out`, which is best the view's [`blank`].
#[inline]
pub fn transpose_into(view: &View, axes: &[isize], out: &mut View) -> Result<()> {
    view.derive_into(out, |layout, out| layout.transpose_into(axes, out))
}

/// [`View::reshape`], into `out`, which is best the view's [`blank`].
#[inline]
pub fn reshape_into(view: &View, shape: &[isize], out: &mut View) -> Result<()> {
    view.derive_into(out, |layout, out| layout.reshape_into(shape, out))
}

/// Whether two layouts at these addresses share a byte, if addresses settle that quickly.
pub fn share_addresses(
    a: (&Layout, Range<usize>),
    b: (&Layout, Range<usize>),
    max_work: u64,
) -> Option<bool> {
    let placed = [&a, &b].map(|(layout, addresses)| Placed { layout, base: addresses.start });
    let shares = overlap::shares(placed[0], placed[1], max_work.min(DEFAULT_MAX_WORK)).ok()?;
    (shares || Memory::containing(&a.1).is_none()).then_some(shares)
}

/// How far after byte 0 of `a` that of `b` lies, for memories that share bytes.
pub fn distance(a: &Memory, b: &Memory) -> isize {
    b.place().base.wrapping_sub(a.place().base) as isize
}

/// [`View::reinterpret`], into `out`, which is best the view's [`blank`].
#[inline]
pub fn reinterpret_into(view: &View, dtype: &DType, out: &mut View) -> Result<()> {
    view.reinterpret_into(dtype, out)
}
