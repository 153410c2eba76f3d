//! Reads a message from an arena, as `message` describes.

use std::sync::Arc;

use super::message::{Message, Route, maybe_detached, type_of};
use crate::{
    error::{Error, ErrorKind, Result, error, reserve},
    layout::{Dims, MAX_RANK},
    memory::{
        Handle, Held, Memory, Purpose, Store,
        control::{Ref, format::damaged},
    },
    raw::{Region, Span},
    view::View,
};

/// Once a receiver holds more blocks than this, arrays that were sent as copies move to its heap. One
/// that keeps every message would otherwise use up the arena's blocks, or its own mappings at a fork.
const MANY_BLOCKS: usize = 4096;

/// A message whose blocks this process holds, and which may still go to another.
pub(super) struct Opened {
    pub message: Message,
    handles: Vec<(Handle, Lent)>,
}

/// The memory that a handle led to: the original, its spare, or a placeholder if both are gone.
struct Lent {
    memory: Memory,
    /// Where it starts in what the handle names, if it is a spare.
    start: usize,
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
        let opened = Reader { store, bytes: own.bytes()?.span(), at: 0 }.message();
        if is_current() { opened.map(Some) } else { Ok(None) }
    }

    /// Call it once the message is this process's alone.
    #[inline]
    pub fn received(self) -> Message {
        self.handles.iter().for_each(|(handle, lent)| lent.memory.acknowledge(handle));
        self.message
    }
}

fn wrong() -> Error {
    damaged("a message describes no view")
}

fn on_heap(bytes: Span) -> Result<Memory> {
    let (len, copy) = (bytes.len(), Region::unwritten(bytes.len())?);
    maybe_detached(len, || copy.span().move_from(0, bytes, 0, len));
    Ok(Memory::owned(copy))
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    store: &'a Arc<Store>,
    bytes: Span<'a>,
    at: usize,
}

impl<'a> Reader<'a> {
    #[inline]
    fn next(&mut self, len: usize) -> Result<Span<'a>> {
        if self.bytes.len().saturating_sub(self.at) < len {
            return Err(damaged("a message is cut short"));
        }
        let bytes = self.bytes.rebased(self.at).within(0..len);
        self.at += len.next_multiple_of(8);
        Ok(bytes)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.next(N).map(|next| next.read(0, &mut bytes)).map(|()| bytes)
    }

    #[inline]
    fn word(&mut self) -> Result<usize> {
        Ok(u64::from_le_bytes(self.array()?) as usize)
    }

    /// Takes hold of the block that a link names, unless it is zero.
    #[inline]
    fn link(&self, number: usize) -> Result<Option<Held>> {
        let word = Self { at: number.saturating_add(1).saturating_mul(8), ..*self }.word()?;
        let Ref { index, generation } = Ref::unpacked(word as u64);
        (word != 0).then(|| self.store.join(index, Some(generation))?.ok_or_else(wrong)).transpose()
    }

    #[cold]
    fn handle(&mut self, number: usize) -> Result<(Handle, Lent)> {
        let handle =
            Handle::from_bytes(&self.array::<{ Handle::BYTES }>()?).map_err(|_| wrong())?;
        // A sender sets the spare's start before it lets go, so read it only once attaching has failed.
        let mut start = *self;
        self.next(8)?;
        let lent = match Memory::attach_for_now(&handle) {
            // Its holders are gone. Any other failure is this process's, and the message can wait.
            Err(error) if error.kind() == ErrorKind::Closed => match self.link(number)? {
                Some(spare) => Lent { memory: spare.into_memory()?, start: start.word()? },
                None => Lent { memory: Memory::lost(error.to_string()), start: 0 },
            },
            attached => Lent { memory: attached?, start: 0 },
        };
        Ok((handle, lent))
    }

    #[inline]
    fn view(&mut self, handles: &[(Handle, Lent)]) -> Result<View> {
        let [route, link, readonly, code, mut offset, ndim] =
            [self.word()?, self.word()?, self.word()?, self.word()?, self.word()?, self.word()?];
        let dtype = type_of(code as u64).filter(|_| ndim <= MAX_RANK).ok_or_else(wrong)?;
        let shape: Dims<_> = (0..ndim).map(|_| self.word()).collect::<Result<_>>()?;
        let strides: Dims<_> =
            (0..ndim).map(|_| Ok(self.word()? as isize)).collect::<Result<_>>()?;
        let is_topic = self.store.words.settings.purpose == Purpose::Topic;
        let layout = |offset| dtype.layout(&shape, Some(&strides), offset).map_err(|_| wrong());
        let memory = match *Route::ALL.get(route).ok_or_else(wrong)? {
            Route::Inline => on_heap(self.next(layout(0)?.nbytes())?)?,
            Route::ByHandle => {
                let (_, Lent { memory, start }) = handles.get(link).ok_or_else(wrong)?;
                offset = offset.wrapping_sub(*start);
                memory.clone()
            }
            route => match self.link(link)?.ok_or_else(wrong)? {
                held if route != Route::Linked && self.store.held() > MANY_BLOCKS => {
                    on_heap(held.bytes()?.span())?
                }
                held if route == Route::Value && !is_topic => held.into_value()?,
                held => held.into_memory()?,
            },
        };
        let layout = layout(offset)?;
        let view = View::new(memory, dtype, layout).map_err(|_| wrong())?;
        Ok(if readonly != 0 || is_topic { view.as_readonly() } else { view })
    }

    #[inline]
    fn message(mut self) -> Result<Opened> {
        let (mut message, mut handles) = (Message::default(), Vec::new());
        self.at = self.word()?.saturating_add(1).saturating_mul(8);
        for number in 0..self.word()? {
            handles.push(self.handle(number)?);
        }
        for _ in 0..self.word()? {
            message.views.push(self.view(&handles)?);
            reserve::check()?;
        }
        let len = self.bytes.len().saturating_sub(self.at);
        let bytes = self.next(len)?;
        message.payload = bytemuck::try_zeroed_vec(len)
            .map_err(|()| error!(OutOfMemory, "cannot allocate {len} bytes for an item"))?;
        maybe_detached(len, || bytes.read(0, &mut message.payload));
        Ok(Opened { message, handles })
    }
}
