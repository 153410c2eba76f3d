//! Routes a copy between any two memories: leases, overlap, staging and devices.
//!
//! [`copy`] shows every route. The other operations here are shortcuts for the host, and fall back
//! on it. Callers have checked the types, and that the destination may be written.

mod backend;
mod boxes;
#[cfg(feature = "cuda")]
mod device;
mod elements;
mod host;
mod output;
mod overlapping;
mod rows;
mod sources;
#[cfg(feature = "formats")]
mod stream;

use std::borrow::Cow;

pub(crate) use backend::{hosted, on_host};
pub(crate) use boxes::copy_boxes;
#[cfg(feature = "cuda")]
pub(crate) use device::{uploaded, write_slots};
pub(crate) use elements::Elements;
pub(crate) use output::Output;
pub(crate) use rows::Rows;
use smallvec::SmallVec;
pub use sources::Sources;
#[cfg(feature = "formats")]
pub(crate) use stream::{Entry, Packed, stream};

use crate::{
    dtype::DType,
    engine::{self, Operand},
    error::Result,
    layout::Order,
    lease::{self, Mode, Pace},
    memory::{Memory, Site},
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
    fn of(first: &Elements, others: &[&Elements]) -> Self {
        let needs = |elements: &Elements| match elements.memory.site() {
            Site::Host(_) => Self::Host,
            #[cfg(feature = "cuda")]
            Site::Cuda(_) => Self::Device,
            Site::Backend(_) => Self::Backend,
        };
        others.iter().fold(needs(first), |route, other| route.max(needs(other)))
    }
}

/// Whether any of them is a backend's, and so must go through [`on_host`].
pub(crate) fn needs_pins(first: &Elements, others: &[&Elements]) -> bool {
    Route::of(first, others) == Route::Backend
}

/// Writes `dst` from a source, or from a source, a scale and a bias, as if they were read first.
#[inline]
pub(crate) fn copy<const N: usize>(dst: &Elements, sources: [&Elements; N]) -> Result<()> {
    let (mut requests, mut layouts) = (SmallVec::<[_; 4]>::new(), SmallVec::<[_; N]>::new());
    requests.push(dst.request(Mode::Write));
    for src in sources {
        requests.push(src.request(Mode::Read));
        layouts.push(src.layout.as_source_for(&dst.layout)?);
    }
    match Route::of(dst, &sources) {
        Route::Host => {
            sources[0].prepare()?;
            sources[1..].iter().chain([&dst]).try_for_each(|other| other.memory.settle())?;
            let pace = Pace::of(dst.layout.nbytes().max(layouts[0].nbytes()));
            lease::briefly(&requests, pace, || host::copy(dst, &sources, &layouts))
        }
        #[cfg(feature = "cuda")]
        Route::Device => {
            lease::briefly(&requests, Pace::OnThisThread, || device::copy(dst, &sources))
        }
        Route::Backend => on_host(&[&[dst][..], &sources].concat(), Mode::Write, |pinned| {
            copy::<N>(&pinned[0], std::array::from_fn(|i| &pinned[1 + i]))
        }),
    }
}

/// Like [`copy`], to new memory of the same shape, which needs no lease and overlaps nothing.
pub(crate) fn copy_to_new(dst: &Elements, src: &Elements) -> Result<()> {
    if Route::of(dst, &[src]) != Route::Host {
        return copy(dst, [src]);
    }
    src.prepare()?;
    let pace = Pace::of(dst.layout.nbytes().max(src.layout.nbytes()));
    let work = || engine::copy_fields(&[dst.operand(), src.operand()]);
    lease::briefly(&[src.request(Mode::Read)], pace, work)
}

/// The elements where the CPU can reach them: where they are, or else copied to the heap.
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
    if Route::of(dst, &[]) != Route::Host {
        return copy(dst, [&Elements::new(Memory::from_vec(item.to_vec()), dtype.clone(), layout)]);
    }
    dst.memory.settle()?;
    let src =
        Operand { span: Span::of(item), layout: &layout.broadcast_to(dst.layout.shape())?, dtype };
    let work = || engine::copy_fields(&[dst.operand(), src]);
    lease::briefly(&[dst.request(Mode::Write)], Pace::of(dst.layout.nbytes()), work)
}

/// Copies the items' bytes, in C order, to a span of exactly that length.
#[inline]
pub(crate) fn read_into(src: &Elements, bytes: Span) -> Result<()> {
    src.prepare()?;
    match Route::of(src, &[]) {
        Route::Host => lease::briefly(&[src.request(Mode::Read)], Pace::of(bytes.len()), || {
            host::read_into(src.operand(), bytes)
        }),
        #[cfg(feature = "cuda")]
        Route::Device => {
            let staged = src.room_on_heap(Order::C)?;
            copy(&staged, [src]).and_then(|()| host::read_into(staged.operand(), bytes))
        }
        Route::Backend => on_host(&[src], Mode::Read, |pinned| read_into(&pinned[0], bytes)),
    }
}

/// Copies between elements that the caller has leased, that do not overlap, and that are no
/// backend's.
fn copy_leased(dst: &Elements, src: &Elements) -> Result<()> {
    match Route::of(dst, &[src]) {
        #[cfg(feature = "cuda")]
        Route::Device => device::copy(dst, &[src]),
        _ => engine::copy_fields(&[dst.operand(), src.operand()]),
    }
}

/// A private copy, at the same site, of such elements.
fn set_aside(src: &Elements) -> Result<Elements> {
    match Route::of(src, &[]) {
        #[cfg(feature = "cuda")]
        Route::Device => device::packed(src),
        _ => host::set_aside(src),
    }
}
