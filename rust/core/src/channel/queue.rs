//! Each item to one consumer.

use std::{fmt, time::Duration};

use super::{
    draft::Draft,
    message::{self, Item, Meaning},
    opened::Opened,
    outbox::{self, Closing},
    returned::Returned,
    wait::{self, Waiter},
};
use crate::{
    control::{Fifo, Front},
    error::{Result, error},
    memory::{Arena, Handle, Purpose, Settings},
    view::View,
};

/// A queue of views, for any number of producers and consumers, in any threads and processes.
///
/// One producer's items arrive in order. An item that has been put is delivered at most once, and is
/// lost only with a consumer that died taking it. No process that dies or stops blocks the others.
/// Python's `strideview.Queue` of the same name is the same queue.
///
/// ```
/// use strideview::{Allocation, DType, Queue};
///
/// let queue = Queue::new(None, None, None)?;
/// let frame = Allocation::default().arena(queue.arena()).zeros(&[480, 640], DType::of::<u8>())?;
/// queue.put(&frame, None)?;
/// assert_eq!(queue.get(None)?.unwrap().memory(), frame.memory());
/// # Ok::<(), strideview::Error>(())
/// ```
pub struct Queue {
    arena: Arena,
    waiter: Waiter,
    returned: Returned,
    _closing: Closing,
}

impl Queue {
    /// A queue of at most `maxsize` items, whose arena has at most `nbytes`.
    ///
    /// With a `name`, it is the queue that this user's processes know by that. Its first opener sets
    /// the limits, and it lives while any process holds it.
    pub fn new(name: Option<&str>, maxsize: Option<usize>, nbytes: Option<usize>) -> Result<Self> {
        let store =
            super::store(name, Settings { purpose: Purpose::Queue, nbytes, items: maxsize })?;
        Ok(Self::of(Arena::of(store)))
    }

    fn of(arena: Arena) -> Self {
        Self { arena, waiter: Waiter::default(), returned: Returned::default(), _closing: Closing }
    }

    /// The queue whose arena's handle this is.
    pub fn attach(handle: &Handle) -> Result<Self> {
        super::attach(handle, Purpose::Queue).map(Self::of)
    }

    /// Where items lie. A view that is allocated here is sent with no copy.
    pub fn arena(&self) -> &Arena {
        &self.arena
    }

    #[inline]
    fn fifo(&self) -> Fifo<'_> {
        Fifo(self.arena.0.words.all())
    }

    /// How many items it has.
    pub fn len(&self) -> Result<usize> {
        self.arena.0.words.check()?;
        Ok(self.fifo().len()?.saturating_add(self.returned.len()))
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// Whether it has `maxsize`.
    #[inline]
    pub fn is_full(&self) -> Result<bool> {
        self.arena.0.words.settings.items.map_or(Ok(false), |most| Ok(self.fifo().len()? >= most))
    }

    /// Adds a view. One of shared memory goes by reference, and any other is copied into the arena.
    /// If this process may end before a reference is taken, call [`before_exit`](crate::before_exit).
    ///
    /// It waits for room for up to `timeout`, or for ever, and then fails with
    /// [`ErrorKind::Full`](crate::ErrorKind::Full).
    pub fn put(&self, view: &View, timeout: Option<Duration>) -> Result<()> {
        message::check_is_plain(view)?;
        self.put_item(&[(view, Meaning::View)], &[], timeout)
    }

    /// Takes the oldest view. It waits for one for up to `timeout`, or for ever.
    pub fn get(&self, timeout: Option<Duration>) -> Result<Option<View>> {
        Ok(self.get_item(timeout, Item::check_is_view)?.and_then(|mut item| item.views.pop()))
    }

    #[doc(hidden)]
    pub fn put_item(
        &self,
        views: &[(&View, Meaning)],
        payload: &[u8],
        timeout: Option<Duration>,
    ) -> Result<()> {
        let (store, deadline) = (&self.arena.0, wait::deadline(timeout));
        let (draft, mut written) = (Draft::new(store, views, payload)?, None);
        let attempt = || {
            if written.is_none() && !self.is_full()? {
                written = draft.write()?;
                // With no cap and no items, only what its holders keep can have used up its blocks.
                let is_stuck = || store.words.settings.nbytes.is_none() && !draft.has_handles();
                if written.is_none() && is_stuck() && self.fifo().len()? == 0 {
                    written = Some(draft.write()?.ok_or_else(|| store.refusal(draft.nbytes()))?);
                }
            }
            let Some(ready) = &written else { return Ok(None) };
            Ok(self.fifo().push(ready.message().index, store.words.settings.items)?.then_some(()))
        };
        let has_room = || !self.is_full().unwrap_or(false);
        let sign = store.words.settings.nbytes.is_none().then_some(&has_room as _);
        let full = || error!(Full, "the queue, or its arena, is full");
        self.waiter.until(store.words.room_bell(), deadline, sign, attempt)?.ok_or_else(full)?;
        store.words.item_bell().ring();
        let written = written.expect("it was put");
        let (message, loans) = (written.message(), written.sent());
        if !loans.is_empty() {
            outbox::add(store, message, loans);
        }
        Ok(())
    }

    /// An item that `accept` refuses stays in the queue.
    #[doc(hidden)]
    pub fn get_item(
        &self,
        timeout: Option<Duration>,
        accept: impl Fn(&Item) -> Result<()>,
    ) -> Result<Option<Item>> {
        let (store, fifo) = (&self.arena.0, self.fifo());
        let attempt = || {
            if let item @ Some(_) = self.returned.pop() {
                return Ok(item);
            }
            store.words.check()?;
            while let Some(front) = fifo.front()? {
                if let Some(item) = self.take(front, &accept)? {
                    return Ok(Some(item));
                }
            }
            Ok(None)
        };
        let has_item = || !matches!(fifo.front(), Ok(None));
        self.waiter.until(
            store.words.item_bell(),
            wait::deadline(timeout),
            Some(&has_item),
            attempt,
        )
    }

    /// `None` if another consumer was first.
    #[inline]
    fn take(&self, front: Front, accept: impl Fn(&Item) -> Result<()>) -> Result<Option<Item>> {
        let (store, fifo) = (&self.arena.0, self.fifo());
        let Some(opened) = Opened::read(store, front.block, || fifo.has(front))? else {
            return Ok(None);
        };
        accept(&opened.item)?;
        Ok(fifo.take(front).then(|| {
            store.words.room_bell().ring();
            opened.received()
        }))
    }

    /// Makes an item that this value has taken the next that it gives.
    #[doc(hidden)]
    pub fn give_back(&self, item: Item) {
        self.returned.push(item);
        self.arena.0.words.item_bell().ring();
    }

    /// Ends the waits of this value's other users.
    #[doc(hidden)]
    pub fn interrupt(&self) {
        self.waiter.close();
        self.arena.0.words.item_bell().ring();
        self.arena.0.words.room_bell().ring();
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Queue({} items)", self.len().unwrap_or(0))
    }
}
