//! Each item to one consumer.

use std::{
    fmt,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use super::{
    message::{self, Draft, Item, Opened},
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
    has_sent_handles: AtomicBool,
}

impl Queue {
    /// A queue of at most `maxsize` items, whose arena has at most `nbytes`.
    ///
    /// With a `name`, it is the queue that this user's processes know by that. Its first opener sets
    /// the limits, and it lives while any process holds it.
    pub fn new(name: Option<&str>, maxsize: Option<usize>, nbytes: Option<usize>) -> Result<Self> {
        let store =
            super::store(name, Settings { purpose: Purpose::Queue, nbytes, items: maxsize })?;
        Ok(Self { arena: Arena(store), waiter: Waiter::default(), has_sent_handles: false.into() })
    }

    /// The queue whose arena's handle this is.
    pub fn attach(handle: &Handle) -> Result<Self> {
        Ok(Self {
            arena: super::attach(handle, Purpose::Queue)?,
            waiter: Waiter::default(),
            has_sent_handles: false.into(),
        })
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
        self.arena.0.words.check().and_then(|()| self.fifo().len())
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// Whether it has `maxsize`.
    #[inline]
    pub fn is_full(&self) -> Result<bool> {
        self.arena.0.words.settings.items.map_or(Ok(false), |most| Ok(self.len()? >= most))
    }

    /// Adds a view. One of shared memory goes by reference, and any other is copied into the arena.
    ///
    /// It waits for room for up to `timeout`, or for ever, and then fails with
    /// [`ErrorKind::Full`](crate::ErrorKind::Full).
    pub fn put(&self, view: &View, timeout: Option<Duration>) -> Result<()> {
        message::check_is_plain(view)?;
        self.put_item(&[(view, true)], &[], timeout)
    }

    /// Takes the oldest view. It waits for one for up to `timeout`, or for ever.
    pub fn get(&self, timeout: Option<Duration>) -> Result<Option<View>> {
        Ok(self.get_item(timeout, Item::check_is_view)?.and_then(|mut item| item.views.pop()))
    }

    /// Each view comes with whether it may go by a handle.
    #[doc(hidden)]
    pub fn put_item(
        &self,
        views: &[(&View, bool)],
        payload: &[u8],
        timeout: Option<Duration>,
    ) -> Result<()> {
        let (store, deadline) = (&self.arena.0, wait::deadline(timeout));
        let (draft, mut written) = (Draft::new(store, views, payload)?, None);
        let attempt = || {
            if written.is_none() && !self.is_full()? {
                written = draft.write()?;
            }
            let Some(ready) = &written else { return Ok(None) };
            Ok(self.fifo().push(ready.index(), store.words.settings.items)?.then_some(()))
        };
        let has_room = || !self.is_full().unwrap_or(false);
        let sign = store.words.settings.nbytes.is_none().then_some(&has_room as _);
        let full = || error!(Full, "the queue, or its arena, is full");
        self.waiter.until(store.words.room_bell(), deadline, sign, attempt)?.ok_or_else(full)?;
        store.words.item_bell().ring();
        if written.is_some_and(message::Written::sent) {
            self.has_sent_handles.store(true, Relaxed);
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

    /// Items that nobody can ever get would keep this process holding their other memories.
    fn discard_if_last(&self) -> Result<()> {
        if self.is_empty()? {
            return Ok(());
        }
        // Someone may open the queue by name just after the answer, and what they put must stay.
        let end = self.fifo().end()?;
        if self.arena.0.is_last_holder() {
            while let Some(front) = self.fifo().front()?.filter(|front| front.position() < end) {
                self.take(front, |_| Ok(()))?;
            }
        }
        Ok(())
    }

    /// Ends the waits of this value's other users.
    #[doc(hidden)]
    pub fn interrupt(&self) {
        self.waiter.close();
        self.arena.0.words.item_bell().ring();
        self.arena.0.words.room_bell().ring();
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if *self.has_sent_handles.get_mut() {
            let _ = self.discard_if_last();
        }
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Queue({} items)", self.len().unwrap_or(0))
    }
}
