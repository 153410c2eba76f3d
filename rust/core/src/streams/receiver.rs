//! What a queue and a subscription have in common, as the receiving end of a stream.

use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::Waker,
    time::Duration,
};

use super::{
    message::Message,
    wait::{self, Waiter},
    watch::{Awaited, Watch},
};
use crate::{
    error::Result,
    memory::{
        Arena, Store,
        control::{EventCount, Feed, Fifo, Subscriber},
    },
    raw::sys::fork,
};

/// A message in a queue, or for a topic's subscriber.
struct Arrival(Arc<Store>, Option<Subscriber>);

/// Damage counts as one, so that the waiter goes on to find it.
#[inline]
fn has_message(store: &Store, subscriber: Option<Subscriber>) -> bool {
    match subscriber {
        Some(own) => !matches!(Feed(store.words.all()).next(own), Ok(None)),
        None => !matches!(Fifo(store.words.all()).front(), Ok(None)),
    }
}

impl Awaited for Arrival {
    fn event(&self) -> EventCount<'_> {
        self.0.words.arrivals()
    }

    fn may_have_come(&self) -> bool {
        has_message(&self.0, self.1)
    }
}

/// The receiving end of a stream.
pub struct Receiver {
    pub(super) arena: Arena,
    pub(super) waiter: Waiter,
    subscriber: Option<Subscriber>,
    /// Messages that were taken and could not be handed to the caller, each with the fork generation of
    /// the process that it belongs to. They come first next time.
    returned: Mutex<Vec<(u32, Message)>>,
    has_returned: AtomicBool,
}

impl Receiver {
    pub(super) fn of(arena: Arena, subscriber: Option<Subscriber>) -> Self {
        let (waiter, returned, has_returned) = Default::default();
        Self { arena, waiter, subscriber, returned, has_returned }
    }

    fn with<T>(&self, work: impl FnOnce(&mut Vec<(u32, Message)>) -> T) -> T {
        let mut all = self.returned.lock().unwrap_or_else(PoisonError::into_inner);
        let result = work(&mut all);
        self.has_returned.store(all.iter().any(is_own), SeqCst);
        result
    }

    /// How many messages have been given back.
    pub(super) fn returned(&self) -> usize {
        let count = || self.with(|all| all.iter().filter(|it| is_own(it)).count());
        if self.has_returned.load(SeqCst) { count() } else { 0 }
    }

    /// A cheap sign that there is a message.
    #[inline]
    pub(super) fn has_any(&self) -> bool {
        has_message(&self.arena.0, self.subscriber) || self.has_returned.load(SeqCst)
    }

    /// Has `waker` called when a message may have come, or this end is closed.
    pub fn watch(&self, waker: Waker) -> Result<Watch> {
        Watch::new(Arc::new(Arrival(self.arena.0.clone(), self.subscriber)), waker)
    }

    /// Tries to `take` a message until it times out.
    #[inline]
    pub(super) fn receive(
        &self,
        timeout: Option<Duration>,
        take: impl Fn() -> Result<Option<Message>>,
    ) -> Result<Option<Message>> {
        let pop = || self.with(|all| all.pop_if(|it| is_own(it)));
        let attempt = || match self.has_returned.load(SeqCst).then(pop).flatten() {
            Some((_, message)) => Ok(Some(message)),
            None => take(),
        };
        self.waiter.until(
            self.arena.0.words.arrivals(),
            wait::deadline(timeout),
            Some(&|| has_message(&self.arena.0, self.subscriber)),
            attempt,
        )
    }

    /// Puts back a message that could not be delivered, so that this receiver returns it next.
    pub fn give_back(&self, message: Message) {
        self.with(|all| all.push((fork::generation(), message)));
        self.arena.0.words.arrivals().notify();
    }

    /// Wakes the threads that are waiting on this end, and makes their calls fail as closed.
    pub fn interrupt(&self) {
        self.waiter.close();
        self.arena.0.words.arrivals().notify();
        self.arena.0.words.vacancies().notify();
    }
}

fn is_own((generation, _): &(u32, Message)) -> bool {
    *generation == fork::generation()
}
