//! Writes a message into an arena, as `message` describes.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, btree_map::Entry},
    ops::Range,
    sync::Arc,
};

use smallvec::SmallVec;

use super::message::{Meaning, Route, maybe_detached, type_code};
use crate::{
    error::{ErrorKind, Result},
    layout::{Dims, Order},
    lease::TICKET_SLOTS,
    memory::{
        Handle, Held, Memory, MemoryKind, Purpose, Store,
        control::{Ref, format::damaged},
    },
    plan::LINE,
    raw::{Span, sys},
    transfer,
    view::{Contiguous, View},
};

/// A value of fewer pages than this is inline. A block of its own would share a page, or waste one.
const INLINE_PAGES: usize = 4;

/// A message that has no blocks yet.
pub(super) struct Outgoing<'a> {
    store: &'a Arc<Store>,
    parts: SmallVec<[(&'a View, Route); 2]>,
    /// Each memory that goes by a handle, by its number, with the bytes of it that the views lie in.
    lent: BTreeMap<usize, (&'a Memory, Range<usize>)>,
    payload: &'a [u8],
    /// The bytes of each block to allocate: the message's own, and then one for each copied view.
    sizes: SmallVec<[usize; 2]>,
}

#[inline]
fn route(store: &Arc<Store>, view: &View, meaning: Meaning) -> Route {
    let memory = view.memory();
    let own = memory.held().filter(|held| Arc::ptr_eq(&held.store, store));
    // A handle holds its memory for one receiver, and a topic has many.
    let takes_handles = store.words.settings.purpose == Purpose::Queue;
    match meaning {
        Meaning::View | Meaning::Reference if own.is_some() => Route::Linked,
        Meaning::Array if own.is_some_and(|held| held.is_allocated) => Route::Linked,
        Meaning::View if takes_handles && memory.kind() == MemoryKind::Shared => Route::ByHandle,
        Meaning::Reference if takes_handles && memory.has_handle() => Route::ByHandle,
        Meaning::View | Meaning::Reference => Route::Copied,
        _ if view.layout().nbytes() < INLINE_PAGES * sys::page_size() => Route::Inline,
        _ => Route::Value,
    }
}

impl<'a> Outgoing<'a> {
    #[inline]
    pub fn new(
        store: &'a Arc<Store>,
        views: &[(&'a View, Meaning)],
        payload: &'a [u8],
    ) -> Result<Self> {
        let sizes = SmallVec::from_elem(24 + payload.len(), 1);
        let mut outgoing =
            Self { store, parts: SmallVec::new(), lent: BTreeMap::new(), payload, sizes };
        let mut linked = SmallVec::<[_; 2]>::new();
        for &(view, meaning) in views {
            view.check_open()?;
            let (memory, nbytes, route) =
                (view.memory(), view.layout().nbytes(), route(store, view, meaning));
            let more = match route {
                Route::Linked => {
                    linked.push((memory.home().id(), memory.nbytes()));
                    8
                }
                Route::Copied | Route::Value => {
                    outgoing.sizes.push(nbytes);
                    8
                }
                Route::Inline => nbytes.next_multiple_of(8),
                Route::ByHandle => outgoing.lend(memory, view.layout().span()),
            };
            outgoing.sizes[0] += 8 * (6 + 2 * view.shape().len()) + more;
            outgoing.parts.push((view, route));
        }
        if store.words.settings.nbytes.is_some() {
            linked.sort_unstable();
            linked.dedup();
            store.check_fits(
                linked.iter().map(|&(_, nbytes)| nbytes).chain(outgoing.sizes.iter().copied()),
            )?;
        }
        Ok(outgoing)
    }

    /// Notes that `span` of `memory` goes by a handle. Returns the bytes that this adds to the message.
    fn lend(&mut self, memory: &'a Memory, span: Range<usize>) -> usize {
        // A spare then has the alignment of what it stands in for.
        let span = span.start / LINE * LINE..span.end;
        match self.lent.entry(memory.home().id()) {
            Entry::Vacant(entry) => {
                entry.insert((memory, span));
                16 + Handle::BYTES
            }
            Entry::Occupied(mut entry) => {
                let hull = &mut entry.get_mut().1;
                *hull = hull.start.min(span.start)..hull.end.max(span.end);
                0
            }
        }
    }

    pub fn has_handles(&self) -> bool {
        !self.lent.is_empty()
    }

    pub fn nbytes(&self) -> usize {
        self.sizes.iter().sum()
    }

    /// `None` if too many handles of some memory are in transit just now.
    #[inline]
    fn references(&self) -> Result<Option<References>> {
        let mut references = References(Vec::new());
        for (memory, bytes) in self.lent.values() {
            match memory.send() {
                Err(error)
                    if error.kind() == ErrorKind::Alias && references.0.len() < TICKET_SLOTS =>
                {
                    return Ok(None);
                }
                sent => references.0.push(Reference { handle: sent?, bytes: bytes.clone() }),
            }
        }
        Ok(Some(references))
    }

    /// Writes it into the arena, unless that is too full just now.
    #[inline]
    pub fn write(&self) -> Result<Option<Written>> {
        let Some(references) = self.references()? else { return Ok(None) };
        let Some(holds) = self.store.allocate(&self.sizes)? else { return Ok(None) };
        let bytes = holds[0].bytes()?;
        if bytes.len() != self.sizes[0] {
            return Err(damaged("a block has changed its length"));
        }
        let has_link = |(_, route): &&(_, Route)| !matches!(route, Route::ByHandle | Route::Inline);
        let count = references.0.len() + self.parts.iter().filter(has_link).count();
        let mut links = Writer { bytes: bytes.span(), at: 0 };
        let mut out = Writer { at: 8 * (1 + count), ..links };
        links.words([count]);
        out.words([references.0.len()]);
        for Reference { handle, .. } in &references.0 {
            links.words([0]);
            out.next(Handle::BYTES).write(0, &handle.to_bytes());
            out.words([0]);
        }
        out.words([self.parts.len()]);
        let (mut copies, lent) = (holds[1..].iter(), Vec::from_iter(self.lent.keys()));
        for &(view, route) in &self.parts {
            let (layout, mut link) = (view.layout(), links.at / 8 - 1);
            let (is_copy, mut block) = (!matches!(route, Route::Linked | Route::ByHandle), None);
            match route {
                Route::Linked => links.link(view.memory().held().expect("it is a block").block),
                Route::ByHandle => {
                    link = lent.partition_point(|&&id| id < view.memory().home().id())
                }
                Route::Copied | Route::Value => {
                    links.link(block.insert(copies.next().expect("each copy has a size")).block)
                }
                Route::Inline => {}
            }
            let (is_readonly, offset) =
                if is_copy { (false, 0) } else { (view.is_readonly(), layout.offset()) };
            let code = type_code(view.dtype()) as usize;
            out.words([route as usize, link, is_readonly.into(), code, offset, layout.ndim()]);
            out.words(layout.shape().iter().copied());
            if !is_copy {
                out.words(layout.strides().iter().map(|&stride| stride as usize));
                continue;
            }
            let strides = out.next(8 * layout.ndim());
            match block.map(Held::bytes).transpose()? {
                Some(room) if room.len() == layout.nbytes() => pack(view, room.span(), strides)?,
                Some(_) => return Err(damaged("a block has changed its length")),
                None => pack(view, out.next(layout.nbytes()), strides)?,
            }
        }
        maybe_detached(self.payload.len(), || out.bytes.write(out.at, self.payload));
        self.store.words.blocks().set_contents(holds[0].block, bytes.len(), count > 0);
        Ok(Some(Written { holds, references }))
    }
}

struct Writer<'a> {
    bytes: Span<'a>,
    at: usize,
}

impl<'a> Writer<'a> {
    #[inline]
    fn words(&mut self, words: impl IntoIterator<Item = usize>) {
        for word in words {
            self.bytes.write(self.at, &(word as u64).to_le_bytes());
            self.at += 8;
        }
    }

    #[inline]
    fn link(&mut self, block: Ref) {
        self.words([block.packed() as usize]);
    }

    /// Leaves the next `len` bytes to the caller.
    #[inline]
    fn next(&mut self, len: usize) -> Span<'a> {
        let bytes = self.bytes.rebased(self.at).within(0..len);
        self.at += len.next_multiple_of(8);
        bytes
    }
}

/// Copies `view` to `bytes` with no gaps, and writes the `strides` that it has there. Its axes keep their
/// order in memory, so that a Fortran array or a channels-last tensor arrives as such.
fn pack(view: &View, bytes: Span, strides: Span) -> Result<()> {
    let (layout, dtype) = (view.layout(), view.dtype());
    let mut axes = Dims::from_iter(0..layout.ndim() as isize);
    let repeats = || layout.axes().any(|(len, stride)| len > 1 && stride == 0);
    let is_turned = !(layout.is_contiguous(Order::C) || dtype.block_size() > 1 || repeats());
    if is_turned {
        axes.sort_by_key(|&axis| Reverse(layout.strides()[axis as usize].unsigned_abs()));
    }
    let turned = is_turned.then(|| view.transpose(&axes)).transpose()?;
    let view = turned.as_ref().unwrap_or(view);
    for (&axis, stride) in axes.iter().zip(dtype.layout(view.shape(), None, 0)?.strides()) {
        strides.write(8 * axis as usize, &(*stride as u64).to_le_bytes());
    }
    match Contiguous::of(view).and_then(|small| small.read_into(bytes)) {
        None if !layout.is_empty() => transfer::read_into(view.elements(), bytes),
        _ => Ok(()),
    }
}

/// A message in the arena, which its sender still holds.
pub(super) struct Written {
    /// The message, and then the copies.
    holds: SmallVec<[Held; 2]>,
    references: References,
}

/// A memory that goes by a handle, and the bytes of it that the message needs.
pub(super) struct Reference {
    pub handle: Handle,
    pub bytes: Range<usize>,
}

/// In the order of their links. Unless they are sent, their memories are let go of.
struct References(Vec<Reference>);

impl Written {
    pub fn message(&self) -> Ref {
        self.holds[0].block
    }

    /// Call it once the message is in a ring, where it holds its blocks by itself.
    pub fn sent(mut self) -> Vec<Reference> {
        std::mem::take(&mut self.references.0)
    }
}

impl Drop for References {
    fn drop(&mut self) {
        self.0.iter().for_each(|reference| reference.handle.decline());
    }
}
