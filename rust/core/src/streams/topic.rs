//! Each message to every subscriber.

use std::{
    fmt,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use super::{
    builder::Builder,
    message::{self, Meaning, Message},
    opened::Opened,
    outgoing::Outgoing,
    receiver::Receiver,
    watch,
};
use crate::{
    error::{Result, bail},
    memory::{
        Arena, Handle, Purpose,
        control::{
            Feed, Subscriber,
            format::{MAX_DEPTH, MAX_SUBSCRIBERS},
        },
    },
    raw::sys::fork,
    view::View,
};

/// Views for every subscriber, such as a camera's frames. Publishing never waits for any of them.
///
/// ```
/// use strideview::{Topic, View};
///
/// let topic = Topic::new()?;
/// let latest = topic.subscribe(1)?;
/// for step in 0..3_u32 {
///     topic.publish(&View::from_vec(vec![step], &[1])?)?;
/// }
/// assert_eq!(latest.get(None)?.to_vec::<u32>()?, [2]);
/// assert_eq!(latest.dropped()?, 2);
/// # Ok::<(), strideview::Error>(())
/// ```
#[derive(Debug)]
pub struct Topic {
    arena: Arena,
}

impl Builder<'_, Topic> {
    /// The topic.
    pub fn open(self) -> Result<Topic> {
        Ok(Topic { arena: self.arena(Purpose::Topic)? })
    }
}

impl Topic {
    /// A topic with no name and no cap.
    pub fn new() -> Result<Self> {
        Self::builder().open()
    }

    /// The options for any other.
    pub fn builder<'a>() -> Builder<'a, Self> {
        Builder::new()
    }

    /// The topic whose arena's handle this is.
    pub fn attach(handle: &Handle) -> Result<Self> {
        Ok(Self { arena: super::attach(handle, Purpose::Topic)? })
    }

    /// Where messages lie. A view that is allocated here is sent with no copy.
    pub fn arena(&self) -> &Arena {
        &self.arena
    }

    /// Sends a view, which is copied unless it lies in the arena.
    ///
    /// If the arena is full, the oldest unread messages are dropped. It fails only if that makes no room.
    pub fn publish(&self, view: &View) -> Result<()> {
        message::check_is_plain(view)?;
        self.publish_message(&[(view, Meaning::View)], &[])
    }

    #[doc(hidden)]
    pub fn publish_message(&self, views: &[(&View, Meaning)], payload: &[u8]) -> Result<()> {
        let store = &self.arena.0;
        let outgoing = Outgoing::new(store, views, payload)?;
        let written = outgoing.write()?.ok_or_else(|| store.refusal(outgoing.nbytes()))?;
        Feed(store.words.all()).publish(written.message().index)?;
        store.words.arrivals().notify();
        written.sent();
        Ok(())
    }

    /// Gets the latest `depth` of the messages that are published from now on.
    pub fn subscribe(&self, depth: usize) -> Result<Subscription> {
        if !(1..=MAX_DEPTH).contains(&depth) {
            bail!(Layout, "a subscriber's depth must be 1 to {MAX_DEPTH}, not {depth}");
        }
        let store = &self.arena.0;
        store.words.check()?;
        store.words.vacate_dead();
        let Some(subscriber) = Feed(store.words.all()).subscribe(store.seat()?, depth)? else {
            bail!(OutOfMemory, "this topic has {MAX_SUBSCRIBERS} subscribers, which is the limit");
        };
        let (end, generation) =
            (Receiver::of(self.arena.clone(), Some(subscriber)), fork::generation());
        Ok(Subscription { end, subscriber, generation, missed: 0.into() })
    }
}

/// One subscriber's end of a [`Topic`]. It belongs to the process that subscribed.
pub struct Subscription {
    #[doc(hidden)]
    pub end: Receiver,
    subscriber: Subscriber,
    generation: u32,
    /// The messages missed before the last one that it got.
    missed: AtomicU64,
}

impl Subscription {
    #[inline]
    fn feed(&self) -> Result<Feed<'_>> {
        if self.generation != fork::generation() {
            bail!(Closed, "this subscription belongs to the parent process. Subscribe again.");
        }
        self.end.arena.0.words.check().map(|()| Feed(self.end.arena.0.words.all()))
    }

    /// The oldest message that it still has, read-only. It waits as [`Queue::get`](crate::Queue::get) does.
    pub fn get(&self, timeout: Option<Duration>) -> Result<View> {
        Message::into_view(self.get_message(timeout, Message::check_is_view)?)
    }

    /// [`get`](Self::get) as a future, as [`Queue::get_async`](crate::Queue::get_async) is.
    pub async fn get_async(&self) -> Result<View> {
        let attempt = || self.get_message(Some(Duration::ZERO), Message::check_is_view);
        Message::into_view(Some(watch::until(|waker| self.end.watch(waker), attempt).await?))
    }

    /// Its end, if it is this process's.
    #[doc(hidden)]
    pub fn own_end(&self) -> Result<&Receiver> {
        self.feed().map(|_| &self.end)
    }

    /// How many messages it has missed, because later ones came before it asked, or needed their room.
    pub fn dropped(&self) -> Result<u64> {
        Ok(self.missed.load(Relaxed).saturating_add(self.feed()?.missed(self.subscriber)?))
    }

    #[doc(hidden)]
    pub fn get_message(
        &self,
        timeout: Option<Duration>,
        accept: impl Fn(&Message) -> Result<()>,
    ) -> Result<Option<Message>> {
        let (store, own) = (&self.end.arena.0, self.subscriber);
        self.end.receive(timeout, || {
            let feed = self.feed()?;
            while let Some(next) = feed.next(own)? {
                if let Some(opened) = Opened::read(store, next.block, || feed.wants(own, next))? {
                    accept(&opened.message)?;
                    if let Some(missed) = feed.take(own, next) {
                        self.missed.fetch_add(missed, Relaxed);
                        return Ok(Some(opened.received()));
                    }
                }
            }
            Ok(None)
        })
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.feed().into_iter().for_each(|feed| feed.unsubscribe(self.subscriber));
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Subscription({} dropped)", self.dropped().unwrap_or(0))
    }
}
