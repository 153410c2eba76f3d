//! An item as it lies in an arena: one block that describes its views, and the blocks that they are of.
//!
//! The words of that block, little-endian, are:
//!
//! | Words | Hold |
//! |---|---|
//! | 1, and that many | The other blocks of the arena that it holds |
//! | 1 | The number of views |
//! | 5 for each view | Its block, or zero; whether it is read-only; its type; its offset; its rank |
//! | Then for that view | Its lengths and strides, and a handle if it has no block |
//! | The rest | The payload |

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use smallvec::SmallVec;

use crate::{
    control::{Ref, format::damaged},
    dtype::{BLOCKS, DType, Scalar},
    error::{ErrorKind, Result, bail, error},
    layout::{Dims, Layout, MAX_RANK, Order},
    lease::TICKET_SLOTS,
    memory::{Handle, Held, Memory, MemoryKind, Purpose, Store},
    raw::{Region, blocking},
    reserve, transfer,
    view::View,
};

/// What a binding sends: some views, and bytes that say what they are part of.
#[doc(hidden)]
#[derive(Default)]
pub struct Item {
    pub views: SmallVec<[View; 1]>,
    pub payload: Vec<u8>,
}

impl Item {
    /// Whether it is one array. A payload of one byte only says what kind of array it was.
    pub(super) fn check_is_view(&self) -> Result<()> {
        if self.views.len() != 1 || self.payload.len() > 1 {
            bail!(
                Format,
                "the next item is a Python object other than an array, and stays where it is"
            );
        }
        Ok(())
    }
}

/// A record's fields have no place in a message, so it would arrive as mere bytes.
pub(super) fn check_is_plain(view: &View) -> Result<()> {
    if view.dtype().as_opaque().is_some() {
        bail!(
            DType + ReinterpretAsBytes,
            "only numbers and blocks can be sent, not {}",
            view.dtype()
        );
    }
    Ok(())
}

fn type_code(dtype: &DType) -> u64 {
    let block = || BLOCKS.iter().position(|block| Some(block) == dtype.as_block());
    (match dtype.scalar() {
        Some(scalar) => (scalar as usize) << 2 | usize::from(dtype.is_swapped()),
        None => block().map_or(dtype.itemsize() << 2 | 3, |number| number << 2 | 2),
    }) as u64
}

fn type_of(code: u64) -> Option<DType> {
    let number = code as usize >> 2;
    match code & 3 {
        0 => Scalar::ALL.get(number).map(|&scalar| scalar.into()),
        1 => Scalar::ALL.get(number).map(|&scalar| DType::from(scalar).byte_swapped()),
        2 => BLOCKS.get(number).map(DType::from),
        _ => DType::opaque(format!("V{number}"), number).ok(),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Route {
    /// It lies in the arena already.
    Linked(Ref),
    /// It lies in other shared memory, which its sender holds until it is received.
    ByHandle,
    Copied,
}

/// An item that has no blocks yet.
pub(super) struct Draft<'a> {
    store: &'a Arc<Store>,
    parts: SmallVec<[(&'a View, Route); 2]>,
    payload: &'a [u8],
    /// The message's own, and then each copy's.
    sizes: SmallVec<[usize; 2]>,
}

impl<'a> Draft<'a> {
    /// Each view comes with whether it may go by handle.
    #[inline]
    pub fn new(
        store: &'a Arc<Store>,
        views: &[(&'a View, bool)],
        payload: &'a [u8],
    ) -> Result<Self> {
        let mut draft = Self {
            store,
            parts: SmallVec::new(),
            payload,
            sizes: SmallVec::from_elem(16 + payload.len(), 1),
        };
        let mut linked = SmallVec::<[_; 2]>::new();
        for &(view, may_refer) in views {
            view.check_open()?;
            let memory = view.memory();
            // A handle holds its memory for one receiver, and a topic has many.
            let refers = may_refer
                && memory.kind() == MemoryKind::Shared
                && store.words.settings.purpose == Purpose::Queue;
            let route = match memory.held().filter(|held| Arc::ptr_eq(&held.store, store)) {
                Some(held) => Route::Linked(held.block),
                None if refers => Route::ByHandle,
                None => Route::Copied,
            };
            match route {
                Route::Linked(block) => linked.push((block.index, memory.nbytes())),
                Route::Copied => draft.sizes.push(view.layout().nbytes()),
                Route::ByHandle => {}
            }
            draft.sizes[0] += 8 * (5 + 2 * view.shape().len())
                + if route == Route::ByHandle { Handle::BYTES } else { 8 };
            draft.parts.push((view, route));
        }
        if store.words.settings.nbytes.is_some() {
            linked.sort_unstable();
            linked.dedup();
            store.check_fits(
                linked.iter().map(|&(_, nbytes)| nbytes).chain(draft.sizes.iter().copied()),
            )?;
        }
        Ok(draft)
    }

    pub fn nbytes(&self) -> usize {
        self.sizes.iter().sum()
    }

    /// A handle for each memory that goes by one, unless too many of those are in transit just now.
    #[inline]
    fn handles(&self) -> Result<Option<Handles>> {
        let mut handles = Handles(BTreeMap::new());
        for (view, _) in self.parts.iter().filter(|(_, route)| *route == Route::ByHandle) {
            let count = handles.0.len();
            if let Entry::Vacant(entry) = handles.0.entry(view.memory().home().id()) {
                match view.memory().send() {
                    Err(error) if error.kind() == ErrorKind::Alias && count < TICKET_SLOTS => {
                        return Ok(None);
                    }
                    sent => _ = entry.insert(sent?),
                }
            }
        }
        Ok(Some(handles))
    }

    /// Writes it into the arena, unless that is too full just now.
    #[inline]
    pub fn write(&self) -> Result<Option<Written>> {
        let Some(handles) = self.handles()? else { return Ok(None) };
        let Some(holds) = self.store.allocate(&self.sizes)? else { return Ok(None) };
        let mut holds = holds.into_iter();
        let own = holds.next().expect("the first size is its own");
        let mut written = Written { own, copies: SmallVec::new(), handles };
        let (mut links, mut words) =
            (SmallVec::<[u64; 4]>::from_elem(0, 1), SmallVec::<[u64; 32]>::new());
        words.push(self.parts.len() as u64);
        for &(view, route) in &self.parts {
            let (sent, block) = match route {
                Route::Linked(block) => (view, Some(block)),
                Route::ByHandle => (view, None),
                Route::Copied => {
                    let held = holds.next().expect("each copy has a size");
                    let block = held.block;
                    written.copies.push(copied(view, held.into_memory()?)?);
                    (&written.copies[written.copies.len() - 1], Some(block))
                }
            };
            let (layout, block) = (sent.layout(), block.map(Ref::packed));
            links.extend(block);
            words.extend([block.unwrap_or(0), sent.is_readonly().into(), type_code(sent.dtype())]);
            words.extend(
                [layout.offset(), layout.ndim()].iter().chain(layout.shape()).map(|&n| n as u64),
            );
            words.extend(layout.strides().iter().map(|&stride| stride as u64));
            if route == Route::ByHandle {
                let handle = &written.handles.0[&view.memory().home().id()];
                words.extend(
                    handle.to_bytes().as_chunks().0.iter().copied().map(u64::from_le_bytes),
                );
            }
        }
        links[0] = links.len() as u64 - 1;
        let (bytes, mut at) = (written.own.bytes()?, 0);
        if bytes.len() != self.sizes[0] {
            return Err(damaged("a block has changed its length"));
        }
        for word in links.iter().chain(&words) {
            bytes.span().write(at, &word.to_le_bytes());
            at += 8;
        }
        maybe_detached(self.payload.len(), || bytes.span().write(at, self.payload));
        self.store.words.blocks().set_contents(written.own.block, bytes.len(), links[0] > 0);
        Ok(Some(written))
    }
}

fn maybe_detached(bytes: usize, work: impl FnOnce() + Send) {
    if bytes < 1 << 20 { work() } else { blocking::detached(work) }
}

/// `view` in `memory`, packed. Fortran order is kept, as in a pickle.
fn copied(view: &View, memory: Memory) -> Result<View> {
    let (own, dtype) = (view.layout(), view.dtype());
    let is_fortran =
        !own.is_contiguous(Order::C) && own.is_contiguous(Order::F) && dtype.block_size() == 1;
    let order = if is_fortran { Order::F } else { Order::C };
    let layout = Layout::packed(own.shape(), dtype.itemsize(), dtype.block_size(), order, None)?;
    let copy = View::new(memory, dtype.clone(), layout)?;
    transfer::copy_to_new(copy.elements(), view.elements()).map(|()| copy)
}

/// An item in the arena, which its sender still holds.
pub(super) struct Written {
    own: Held,
    copies: SmallVec<[View; 1]>,
    handles: Handles,
}

/// By their memories' numbers. Unless they are sent, their memories are let go of.
struct Handles(BTreeMap<usize, Handle>);

impl Written {
    pub fn index(&self) -> usize {
        self.own.block.index
    }

    /// Call it once the item is in a ring, where it holds its blocks by itself.
    /// Returns whether it has handles.
    pub fn sent(mut self) -> bool {
        !std::mem::take(&mut self.handles.0).is_empty()
    }
}

impl Drop for Handles {
    fn drop(&mut self) {
        self.0.values().for_each(Handle::decline);
    }
}

/// An item whose blocks this process holds, and which may still go to another.
pub(super) struct Opened {
    pub item: Item,
    handles: Vec<(Handle, Memory)>,
}

impl Opened {
    /// `None` if the message in that block stopped being current before all of it was held.
    #[inline]
    pub fn read(
        store: &Arc<Store>,
        index: usize,
        is_current: impl Fn() -> bool,
    ) -> Result<Option<Self>> {
        store.words.check()?;
        let Some(own) = store.join(index, None)?.filter(|_| is_current()) else { return Ok(None) };
        let mut reader = Reader { bytes: own.bytes()?, at: 0 };
        let opened = reader.item(store);
        if is_current() { opened.map(Some) } else { Ok(None) }
    }

    /// Call it once the item is this process's alone.
    #[inline]
    pub fn received(self) -> Item {
        self.handles.iter().for_each(|(handle, memory)| memory.acknowledge(handle));
        self.item
    }
}

struct Reader {
    bytes: Region,
    at: usize,
}

impl Reader {
    #[inline]
    fn next<const N: usize>(&mut self) -> Result<[u8; N]> {
        if self.bytes.len().saturating_sub(self.at) < N {
            return Err(damaged("a message is cut short"));
        }
        let mut bytes = [0; N];
        self.bytes.span().read(self.at, &mut bytes);
        self.at += N;
        Ok(bytes)
    }

    #[inline]
    fn word(&mut self) -> Result<usize> {
        Ok(u64::from_le_bytes(self.next()?) as usize)
    }

    #[inline]
    fn item(&mut self, store: &Arc<Store>) -> Result<Opened> {
        let mut opened = Opened { item: Item::default(), handles: Vec::new() };
        self.at = self.word()?.saturating_add(1).saturating_mul(8);
        for _ in 0..self.word()? {
            let [block, readonly, code, offset, ndim] =
                [self.word()?, self.word()?, self.word()?, self.word()?, self.word()?];
            let wrong = || damaged("a message describes no view");
            let dtype = type_of(code as u64).filter(|_| ndim <= MAX_RANK).ok_or_else(wrong)?;
            let shape: Dims<_> = (0..ndim).map(|_| self.word()).collect::<Result<_>>()?;
            let strides: Dims<_> =
                (0..ndim).map(|_| Ok(self.word()? as isize)).collect::<Result<_>>()?;
            let memory = if block == 0 {
                let handle =
                    Handle::from_bytes(&self.next::<{ Handle::BYTES }>()?).map_err(|_| wrong())?;
                let memory = match Memory::attach_for_now(&handle) {
                    // Its sender is gone. Any other failure is this process's, and the item can wait.
                    Err(error) if error.kind() == ErrorKind::Closed => {
                        Memory::lost(error.to_string())
                    }
                    attached => attached?,
                };
                opened.handles.push((handle, memory.clone()));
                memory
            } else {
                let Ref { index, generation } = Ref::unpacked(block as u64);
                store.join(index, Some(generation))?.ok_or_else(wrong)?.into_memory()?
            };
            let view = dtype
                .layout(&shape, Some(&strides), offset)
                .and_then(|layout| View::new(memory, dtype, layout))
                .map_err(|_| wrong())?;
            let is_readonly = readonly != 0 || store.words.settings.purpose == Purpose::Topic;
            reserve::check()?;
            opened.item.views.push(if is_readonly { view.as_readonly() } else { view });
        }
        let len = self.bytes.len() - self.at;
        opened.item.payload = bytemuck::try_zeroed_vec(len)
            .map_err(|()| error!(OutOfMemory, "cannot allocate {len} bytes for an item"))?;
        maybe_detached(len, || self.bytes.span().read(self.at, &mut opened.item.payload));
        Ok(opened)
    }
}
