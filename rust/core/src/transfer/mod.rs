//! Routes every operation between any memories: leases, overlap, staging and devices.
//!
//! [`run`] shows the three routes: the host's engine, a CUDA device, and a backend's pins. A batch
//! (`join`, `border`, `rows`) takes the first, unless a device can put it together itself: its sources
//! are brought to the host, and [`Output`] sends its result on by [`run`]. The other functions here are
//! shortcuts for the host. Callers have checked the types, and that the destination may be written.

mod backend;
mod border;
mod boxes;
#[cfg(feature = "cuda")]
mod device;
mod elements;
mod host;
mod join;
mod output;
mod overlapping;
#[cfg(feature = "formats")]
mod packing;
mod rows;
mod sources;

use std::borrow::Cow;

pub(crate) use backend::{hosted, on_host};
pub(crate) use border::pad;
pub(crate) use boxes::copy_boxes;
pub(crate) use elements::{Elements, Stored};
pub(crate) use join::{Along, Slots};
pub(crate) use output::Output;
#[cfg(feature = "formats")]
pub(crate) use packing::{Entry, Packed, pack};
pub(crate) use rows::Rows;
use smallvec::SmallVec;
pub use sources::Sources;

use crate::{
    dtype::DType,
    engine::{self, Operand},
    error::Result,
    layout::Order,
    lease::{self, Mode, Pace},
    memory::{Memory, Site},
    plan::Operation,
    raw::Span,
};

/// The way that some memories' bytes can meet. The last that any of them needs is taken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Route {
    Host,
    #[cfg(feature = "cuda")]
    Device,
    Backend,
}

impl Route {
    #[inline(always)]
    fn of<'a>(all: impl IntoIterator<Item = &'a Elements>) -> Self {
        let needs = |elements: &Elements| match elements.memory.site() {
            Site::Host(_) | Site::Encoded(_) => Self::Host,
            #[cfg(feature = "cuda")]
            Site::Cuda(_) => Self::Device,
            Site::Backend(_) => Self::Backend,
        };
        all.into_iter().fold(Self::Host, |route, next| route.max(needs(next)))
    }
}

/// Whether they are a backend's, and so must go through [`on_host`].
pub(crate) fn needs_pins(elements: &Elements) -> bool {
    Route::of([elements]) == Route::Backend
}

/// Writes the destination as if the other operands were read first. They broadcast to it.
#[inline(always)]
pub(crate) fn run(operation: Operation<&Elements>) -> Result<()> {
    let Operation { dst, src, factors } = operation;
    let mut requests = SmallVec::<[_; 4]>::new();
    requests.push(dst.request(Mode::Write));
    src.reads().for_each(|read| requests.push(read));
    let read = src.layout.as_source_for(&dst.layout)?.nbytes();
    for factor in factors.into_iter().flatten() {
        factor.layout.as_source_for(&dst.layout)?;
        requests.push(factor.request(Mode::Read));
    }
    let route = Route::of(operation.operands().copied());
    let is_encoded = |side: &Elements| side.stored().is_some();
    if route != Route::Host && is_encoded(src) || factors.into_iter().flatten().any(is_encoded) {
        return run_decoded(operation);
    }
    match route {
        Route::Host => {
            src.prepare()?;
            factors.iter().flatten().chain([&dst]).try_for_each(|other| other.memory.settle())?;
            let pace = Pace::of(dst.layout.nbytes().max(read));
            lease::briefly(&requests, pace, || host::run(operation))
        }
        #[cfg(feature = "cuda")]
        Route::Device => lease::briefly(&requests, Pace::OnThisThread, || device::run(operation)),
        Route::Backend => run_pinned(operation),
    }
}

/// Only the host decodes, and only a source.
#[cold]
fn run_decoded(operation: Operation<&Elements>) -> Result<()> {
    let decoded = |side| match Elements::stored(side) {
        None => Ok(Cow::Borrowed(side)),
        Some(_) => {
            let is_final = operation.factors.is_none() && side.dtype == operation.dst.dtype;
            let dtype = if is_final { side.dtype.clone() } else { side.exact_dtype() };
            let copy = Elements { dtype, ..side.clone() }.room_on_heap(Order::C)?;
            copy_to_new(&copy, side).map(|()| Cow::Owned(copy))
        }
    };
    let all = operation.operands().copied().map(decoded).collect::<Result<Vec<_>>>()?;
    let mut all = all.iter();
    run(operation.map(|_| &**all.next().expect("there is one for each operand")))
}

#[cold]
fn run_pinned(operation: Operation<&Elements>) -> Result<()> {
    on_host(&Vec::from_iter(operation.operands().copied()), Mode::Write, |pinned| {
        let mut pinned = pinned.iter();
        run(operation.map(|_| pinned.next().expect("each operand has its pin")))
    })
}

/// [`run`], with no factors.
pub(crate) fn copy(dst: &Elements, src: &Elements) -> Result<()> {
    run(Operation::copy(dst, src))
}

/// Like [`copy`], to new memory of the same shape, which needs no lease and overlaps nothing.
pub(crate) fn copy_to_new(dst: &Elements, src: &Elements) -> Result<()> {
    if Route::of([dst, src]) != Route::Host {
        return copy(dst, src);
    }
    src.prepare()?;
    let pace = Pace::of(dst.layout.nbytes().max(src.layout.nbytes()));
    let work = || engine::copy(dst.operand(), src.operand());
    reading(src, pace, work)
}

#[inline(always)]
fn reading(src: &Elements, pace: Pace, work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    match src.stored() {
        None => lease::briefly(&[src.request(Mode::Read)], pace, work),
        Some(_) => lease::briefly(&Vec::from_iter(src.reads()), pace, work),
    }
}

/// The elements' bytes where the CPU can reach them: where they are, or else copied to the heap.
#[inline]
pub(crate) fn fetched(src: &Elements) -> Result<Cow<'_, Elements>> {
    if src.memory.is_host_visible() {
        return Ok(Cow::Borrowed(src));
    }
    let copy = src.room_on_heap(Order::C)?;
    copy_to_new(&copy, src).map(|()| Cow::Owned(copy))
}

/// Sets every element to `item`, the bytes of one `dtype`.
pub(crate) fn fill(dst: &Elements, item: &[u8], dtype: &DType) -> Result<()> {
    let layout = dtype.layout(&[], None, 0)?;
    if Route::of([dst]) != Route::Host {
        return copy(dst, &Elements::new(Memory::from_vec(item.to_vec()), dtype.clone(), layout));
    }
    dst.memory.settle()?;
    let layout = &layout.broadcast_to(dst.layout.shape())?;
    let work = || engine::copy(dst.operand(), Operand::new(Span::of(item), layout, dtype));
    lease::briefly(&[dst.request(Mode::Write)], Pace::of(dst.layout.nbytes()), work)
}

/// Copies the items' bytes, in C order, to a span of exactly that length.
#[inline]
pub(crate) fn read_into(src: &Elements, bytes: Span) -> Result<()> {
    src.prepare()?;
    match Route::of([src]) {
        Route::Host => {
            reading(src, Pace::of(bytes.len()), || host::read_into(src.operand(), bytes))
        }
        #[cfg(feature = "cuda")]
        Route::Device => {
            let staged = src.room_on_heap(Order::C)?;
            copy(&staged, src).and_then(|()| host::read_into(staged.operand(), bytes))
        }
        Route::Backend => on_host(&[src], Mode::Read, |pinned| read_into(&pinned[0], bytes)),
    }
}

/// Copies between elements that the caller has leased, that do not overlap, and that are no
/// backend's.
fn copy_leased(dst: &Elements, src: &Elements) -> Result<()> {
    match Route::of([dst, src]) {
        #[cfg(feature = "cuda")]
        Route::Device => device::run(Operation::copy(dst, src)),
        _ => engine::copy(dst.operand(), src.operand()),
    }
}

/// A private copy, at the same site, of such elements.
fn set_aside(src: &Elements) -> Result<Elements> {
    match Route::of([src]) {
        #[cfg(feature = "cuda")]
        Route::Device => device::packed(src),
        _ => host::set_aside(src),
    }
}
