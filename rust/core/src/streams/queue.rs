//! Each message to one consumer.

use std::{fmt, sync::Arc, task::Waker, time::Duration};

use super::{
    builder::Builder,
    message::{self, Meaning, Message},
    opened::Opened,
    outbox::{self, Closing},
    outgoing::Outgoing,
    receiver::Receiver,
    wait,
    watch::{self, Awaited, Watch},
};
use crate::{
    error::{ErrorKind, Result, error},
    memory::{
        Arena, Handle, Purpose, Store,
        control::{EventCount, Fifo},
    },
    view::View,
};

/// A queue of views, for any number of producers and consumers, in any threads and processes.
///
/// One producer's messages arrive in order. A message that has been put is delivered at most once, and is
/// lost only with a consumer that died taking it. No process that dies or stops blocks the others.
/// Python's `strideview.Queue` of the same name is the same queue.
///
/// ```
/// use strideview::{Allocation, DType, Queue};
///
/// let queue = Queue::builder().max_len(4).open()?;
/// let frame = Allocation::default().arena(queue.arena()).zeros(&[480, 640], DType::of::<u8>())?;
/// queue.put(&frame, None)?;
/// assert_eq!(queue.get(None)?.memory(), frame.memory());
/// # Ok::<(), strideview::Error>(())
/// ```
pub struct Queue {
    #[doc(hidden)]
    pub end: Receiver,
    _closing: Closing,
}

#[inline]
fn is_full(Store { words, .. }: &Store) -> Result<bool> {
    words.settings.messages.map_or(Ok(false), |most| Ok(Fifo(words.all()).len()? >= most))
}

struct Vacancy(Arc<Store>);

impl Awaited for Vacancy {
    fn event(&self) -> EventCount<'_> {
        self.0.words.vacancies()
    }

    fn may_have_come(&self) -> bool {
        !is_full(&self.0).unwrap_or(false)
    }
}

impl Builder<'_, Queue> {
    /// Makes `put` wait while the queue has this many messages.
    pub fn max_len(mut self, len: impl Into<Option<usize>>) -> Self {
        self.max_len = len.into();
        self
    }

    /// The queue.
    pub fn open(self) -> Result<Queue> {
        self.arena(Purpose::Queue).map(Queue::of)
    }
}

impl Queue {
    /// A queue with no name and no limits.
    pub fn new() -> Result<Self> {
        Self::builder().open()
    }

    /// The options for any other.
    pub fn builder<'a>() -> Builder<'a, Self> {
        Builder::new()
    }

    fn of(arena: Arena) -> Self {
        Self { end: Receiver::of(arena, None), _closing: Closing }
    }

    /// The queue whose arena's handle this is.
    pub fn attach(handle: &Handle) -> Result<Self> {
        super::attach(handle, Purpose::Queue).map(Self::of)
    }

    /// Where messages lie. A view that is allocated here is sent with no copy.
    pub fn arena(&self) -> &Arena {
        &self.end.arena
    }

    #[inline]
    fn fifo(&self) -> Fifo<'_> {
        Fifo(self.end.arena.0.words.all())
    }

    /// How many messages it has.
    pub fn len(&self) -> Result<usize> {
        self.end.arena.0.words.check()?;
        Ok(self.fifo().len()?.saturating_add(self.end.returned()))
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// Whether it has as many messages as it may.
    #[inline]
    pub fn is_full(&self) -> Result<bool> {
        is_full(&self.end.arena.0)
    }

    /// Adds a view. One of shared memory goes by reference, and any other is copied into the arena.
    /// If this process may end before a reference is taken, call [`before_exit`](crate::before_exit).
    ///
    /// It waits for room for up to `timeout`, or for ever, and then fails with
    /// [`ErrorKind::TimedOut`](crate::ErrorKind::TimedOut).
    pub fn put(&self, view: &View, timeout: Option<Duration>) -> Result<()> {
        message::check_is_plain(view)?;
        self.put_message(&[(view, Meaning::View)], &[], timeout)
    }

    /// Takes the oldest view. It waits for one, and times out, as [`put`](Self::put) does.
    pub fn get(&self, timeout: Option<Duration>) -> Result<View> {
        Message::into_view(self.get_message(timeout, Message::check_is_view)?)
    }

    /// [`get`](Self::get) as a future, for any runtime. Dropping it before it is ready loses no view,
    /// so it can go in a `select!` or under a timeout.
    pub async fn get_async(&self) -> Result<View> {
        let attempt = || self.get_message(Some(Duration::ZERO), Message::check_is_view);
        Message::into_view(Some(watch::until(|waker| self.end.watch(waker), attempt).await?))
    }

    /// [`put`](Self::put) as a future. One that is dropped before it is ready has put nothing.
    pub async fn put_async(&self, view: &View) -> Result<()> {
        let attempt = || match self.put(view, Some(Duration::ZERO)) {
            Err(error) if error.kind() == ErrorKind::TimedOut => Ok(None),
            outcome => outcome.map(Some),
        };
        watch::until(|waker| self.watch_room(waker), attempt).await
    }

    /// Has `waker` called when there may be more room, or this end is closed.
    #[doc(hidden)]
    pub fn watch_room(&self, waker: Waker) -> Result<Watch> {
        Watch::new(Arc::new(Vacancy(self.end.arena.0.clone())), waker)
    }

    #[doc(hidden)]
    pub fn put_message(
        &self,
        views: &[(&View, Meaning)],
        payload: &[u8],
        timeout: Option<Duration>,
    ) -> Result<()> {
        let (store, deadline) = (&self.end.arena.0, wait::deadline(timeout));
        let (outgoing, mut written) = (Outgoing::new(store, views, payload)?, None);
        let attempt = || {
            if written.is_none() && !self.is_full()? {
                written = outgoing.write()?;
                // Empty and with no cap, it is full only of blocks that users keep: fail, do not wait.
                let is_stuck = || store.words.settings.nbytes.is_none() && !outgoing.has_handles();
                if written.is_none() && is_stuck() && self.fifo().len()? == 0 {
                    written =
                        Some(outgoing.write()?.ok_or_else(|| store.refusal(outgoing.nbytes()))?);
                }
            }
            let Some(ready) = &written else { return Ok(None) };
            let is_in = self.fifo().push(ready.message().index, store.words.settings.messages)?;
            Ok(is_in.then_some(()))
        };
        let has_room = || !self.is_full().unwrap_or(false);
        let sign = store.words.settings.nbytes.is_none().then_some(&has_room as _);
        let full = || error!(TimedOut, "the queue, or its arena, is full");
        self.end
            .waiter
            .until(store.words.vacancies(), deadline, sign, attempt)?
            .ok_or_else(full)?;
        store.words.arrivals().notify();
        let written = written.expect("it was put");
        let (message, references) = (written.message(), written.sent());
        if !references.is_empty() {
            outbox::add(store, message, references);
        }
        Ok(())
    }

    /// A message that `accept` refuses stays in the queue.
    #[doc(hidden)]
    pub fn get_message(
        &self,
        timeout: Option<Duration>,
        accept: impl Fn(&Message) -> Result<()>,
    ) -> Result<Option<Message>> {
        let (store, fifo) = (&self.end.arena.0, self.fifo());
        self.end.receive(timeout, || {
            store.words.check()?;
            // Another consumer may be first at either step.
            while let Some(front) = fifo.front()? {
                if let Some(opened) = Opened::read(store, front.block, || fifo.has(front))? {
                    accept(&opened.message)?;
                    if fifo.take(front) {
                        store.words.vacancies().notify();
                        return Ok(Some(opened.received()));
                    }
                }
            }
            Ok(None)
        })
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Queue({} items)", self.len().unwrap_or(0))
    }
}
