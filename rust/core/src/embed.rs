//! What a binding to an interpreter needs beyond the public API. It changes without notice.

use std::{mem::MaybeUninit, ops::Range, time::Duration};

use crate::{
    dtype::DType,
    error::Result,
    layout::{Index, Layout, Order},
    lease::{self, Mode},
    memory::Memory,
    overlap::{self, DEFAULT_MAX_WORK, Placed},
    raw::Span,
    transfer,
    view::View,
};
pub use crate::{
    error::{Remedy, reserve::check as check_memory},
    lease::Hold,
    raw::{
        Faults,
        allocator::WithReserve,
        blocking::{Blocking, set_blocking},
    },
    transfer::Sources,
    view::{Contiguous, read_element, write_element},
};
#[cfg(feature = "formats")]
pub use crate::{
    formats::Format,
    io::{FileName, NewFile, measure_pickle, name_of_file},
};
#[cfg(feature = "shared")]
pub use crate::{
    memory::{stop_lingering, wait_for_receivers},
    streams::{Meaning, Message, Receiver, Watch, leave_spares, wait_for_any},
};

// Leases that a garbage collector, and not a borrow checker, is in charge of.

/// A view inside a new lease that [`unmap`] can end at any time.
#[inline]
pub fn map(
    view: &View,
    mode: Mode,
    nbytes: Option<usize>,
    timeout: Option<Duration>,
    host: bool,
) -> Result<View> {
    // This lease can end at any time, even while a Rust slice of it is borrowed. Marking the memory
    // as exported makes windows refuse to lend slices safely.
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

/// Makes writers of the view's bytes wait, while code outside the library reads them.
pub fn hold(view: &View) -> Result<Hold> {
    view.memory().settle()?;
    lease::hold(view.memory().keeper(), view.layout())
}

// Addresses that have been handed to other libraries, and that come back.

/// The same elements in pages of their own, if the view is of a file that was opened to read. A write
/// to those reaches neither the file nor any other view.
pub fn apart_from_file(view: &View) -> Result<Option<View>> {
    let (layout, span) = (view.layout(), view.layout().span());
    if layout.nbytes() <= 1 << 20 && view.memory().has_many_private_pages() {
        return view.copy(Order::C).map(Some);
    }
    let Some(memory) = view.memory().private_pages(span.clone())? else { return Ok(None) };
    let (shape, strides) = (layout.shape(), Some(layout.strides()));
    let layout = view.dtype().layout(shape, strides, layout.offset() - span.start)?;
    View::new(memory, view.dtype().clone(), layout).map(Some)
}

/// Waits for a CUDA device, or for all that are in use, in a way that suits a release: it spoils no
/// graph that is being captured.
#[cfg(feature = "cuda")]
pub fn drain_cuda(device: Option<usize>) -> Result<()> {
    use crate::raw::{blocking, cuda::Device};
    blocking::detached(|| match device {
        Some(device) => Device::get(device)?.drain(),
        None => Device::drain_all(),
    })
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

/// This library's memory that holds all of `addresses`, and where in it they start.
pub fn memory_containing(addresses: &Range<usize>) -> Option<(Memory, usize)> {
    Memory::containing(addresses)
}

/// `view`, inside the window that its address was exported from.
pub fn inside(view: View, origin: &View) -> View {
    view.inside(origin)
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

/// Like [`View::read_into`], to bytes that hold nothing yet. Success has written them all.
#[inline]
pub fn read_into_new(view: &View, bytes: &mut [MaybeUninit<u8>]) -> Result<()> {
    assert_eq!(bytes.len(), view.layout().nbytes());
    let dst = Span::of_unwritten(bytes);
    let small = Contiguous::of(view).and_then(|src| src.read_into(dst));
    small.map_or_else(|| transfer::read_into(view.elements(), dst), Ok)
}

// Views inside pickled messages.

/// The bytes of a handle that holds the memory until it is received.
#[cfg(feature = "shared")]
pub fn send(memory: &Memory) -> Result<Vec<u8>> {
    Ok(memory.send()?.to_bytes())
}

/// Attaches what [`send`] gave. If that fails, the sender is told to let go, and the error comes
/// with a memory whose every use repeats it.
#[cfg(feature = "shared")]
pub fn receive(handle: &[u8]) -> (Memory, Option<crate::Error>) {
    let attach = |handle: crate::Handle| Memory::attach(&handle).inspect_err(|_| handle.decline());
    match crate::Handle::from_bytes(handle).and_then(attach) {
        Ok(memory) => (memory, None),
        Err(error) => (Memory::lost(error.to_string()), Some(error)),
    }
}

/// Lets go of the memory that a handle from [`send`] or [`send_arena`] holds, since it was never sent.
#[cfg(feature = "shared")]
pub fn unsend(handle: &[u8]) {
    crate::Handle::from_bytes(handle).into_iter().for_each(|handle| handle.decline());
}

/// As [`send`], for an arena, and so for its queue or topic.
#[cfg(feature = "shared")]
pub fn send_arena(arena: &crate::Arena) -> Result<Vec<u8>> {
    Ok(arena.0.send()?.to_bytes())
}

/// Has `attach` open what [`send_arena`] gave. If that fails, the sender is told to let go.
#[cfg(feature = "shared")]
pub fn receive_arena<T>(handle: &[u8], attach: fn(&crate::Handle) -> Result<T>) -> Result<T> {
    let handle = crate::Handle::from_bytes(handle)?;
    attach(&handle).inspect_err(|_| handle.decline())
}

/// Makes the refusal to write this memory say that it is a copy of another process's.
pub fn note_came_by_value(memory: &Memory) {
    memory.note_came_by_value();
}

// Views that are built inside an object of the interpreter's, since moving one doubles the cost.

/// The most frequent of [`View`]'s methods of those names.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Derivation<'a> {
    Index(&'a [Index]),
    Transpose(&'a [isize]),
    Reshape(&'a [isize]),
    Reinterpret(&'a DType),
}

/// An empty view of the same memory, for [`derive_into`] to overwrite.
#[inline(always)]
pub fn blank(view: &View) -> View {
    view.blank()
}

/// Derives a view into `out`. If that is the view's [`blank`], nothing is dropped.
#[inline(always)]
pub fn derive_into(view: &View, derivation: Derivation, out: &mut View) -> Result<()> {
    match derivation {
        Derivation::Index(index) => view.derive_into(
            out,
            #[inline(always)]
            |layout, out| layout.index_into(index, out),
        ),
        Derivation::Transpose(axes) => {
            view.derive_into(out, |layout, out| layout.transpose_into(axes, out))
        }
        Derivation::Reshape(shape) => {
            view.derive_into(out, |layout, out| layout.reshape_into(shape, out))
        }
        Derivation::Reinterpret(dtype) => view.reinterpret_into(dtype, out),
    }
}
