//! Waiting for another process with no thread of one's own.
//!
//! A *watcher* is a thread that sleeps on the event counts of many waiters at once, and calls their wakers.
//! It takes no message, so a waiter can give up at any time and lose nothing. One watcher serves as many
//! event counts as the system can sleep on together, and it ends when it has none.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Weak},
    task::{Poll, Waker},
    time::Duration,
};

use crate::{
    error::{Error, Result},
    memory::control::EventCount,
    raw::{
        blocking,
        sync::AtomicU64,
        sys::{
            self,
            fork::{Global, global},
            futex,
        },
    },
};

/// A process that is killed notifies nobody of what it has just done, or of the room that it held.
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub(crate) trait Awaited: Send + Sync {
    fn event(&self) -> EventCount<'_>;

    /// A cheap sign, which takes no lock.
    fn may_have_come(&self) -> bool;
}

/// Tells one event count's word from another: its segment, and its address.
type WordId = (u128, usize);

struct Entry {
    /// Its [`Watch`] has the strong reference, so nothing is dropped under the lock or kept by a sleep.
    awaited: Weak<dyn Awaited>,
    seen: u64,
    waker: Waker,
}

/// An event count of a watcher's own, which tells it of a new word.
struct Wakeup(AtomicU64, u128);

impl Wakeup {
    fn event(&self) -> EventCount<'_> {
        EventCount { word: &self.0, segment: &self.1 }
    }
}

struct Watcher {
    wakeup: Arc<Wakeup>,
    /// Only the watcher removes a word, so those that it is asleep on are all here.
    words: BTreeMap<WordId, BTreeMap<u64, Entry>>,
}

/// No waker is called or dropped under this lock.
struct Watchers {
    all: BTreeMap<u64, Watcher>,
    /// The last number that was given to a watch, and perhaps to a watcher that it started.
    count: u64,
}

// A child has none of the threads, and a fork handler cannot run a waker's destructor.
global!(
    Watchers = Watchers { all: BTreeMap::new(), count: 0 },
    forked: |watchers| std::mem::forget(std::mem::take(&mut watchers.all))
);

/// Calls a waker once, at the next notification, unless it is dropped first.
///
/// Make it, then look once more for what is awaited, and only then sleep.
pub struct Watch {
    awaited: Arc<dyn Awaited>,
    watcher: u64,
    number: u64,
}

/// Repeats `attempt` until it gives something. A poll that gets something returns it at once, so
/// dropping the future loses nothing.
pub(crate) async fn until<T>(
    watch: impl Fn(Waker) -> Result<Watch>,
    attempt: impl Fn() -> Result<Option<T>>,
) -> Result<T> {
    let mut kept = None;
    poll_fn(|context| {
        let mut outcome = attempt()?;
        if outcome.is_none() {
            kept = Some(watch(context.waker().clone())?);
            outcome = attempt()?;
        }
        outcome.map_or(Poll::Pending, |done| Poll::Ready(Ok(done)))
    })
    .await
}

fn word_of(event: EventCount) -> WordId {
    (*event.segment, std::ptr::from_ref(event.word).addr())
}

impl Watch {
    pub(crate) fn new(awaited: Arc<dyn Awaited>, waker: Waker) -> Result<Self> {
        let (event, mut watchers) = (awaited.event(), Watchers::lock());
        watchers.count += 1;
        let (word, number) = (word_of(event), watchers.count);
        let find = |suits: &dyn Fn(&Watcher) -> bool| {
            watchers.all.iter().find_map(|(&number, watcher)| suits(watcher).then_some(number))
        };
        let known = find(&|watcher| watcher.words.contains_key(&word));
        let watcher = match known.or_else(|| find(&|it| it.words.len() < futex::Set::capacity())) {
            Some(watcher) => watcher,
            None => watchers.start(number).map(|()| number)?,
        };
        let Watcher { wakeup, words } = watchers.all.get_mut(&watcher).expect("it was just found");
        let entry = Entry { awaited: Arc::downgrade(&awaited), seen: event.prepare_wait(), waker };
        words.entry(word).or_default().insert(number, entry);
        // A watcher that has the word is either awake, or asleep on a value that the next notification ends.
        let wakeup = known.is_none().then(|| wakeup.clone());
        drop(watchers);
        wakeup.inspect(|wakeup| wakeup.event().notify());
        Ok(Self { awaited, watcher, number })
    }

    /// Whether it has called its waker, or never will since this is a forked child.
    pub(crate) fn is_spent(&self) -> bool {
        self.entries(&mut Watchers::lock()).is_none_or(|all| !all.contains_key(&self.number))
    }

    fn entries<'a>(&self, watchers: &'a mut Watchers) -> Option<&'a mut BTreeMap<u64, Entry>> {
        watchers.all.get_mut(&self.watcher)?.words.get_mut(&word_of(self.awaited.event()))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watchers = Watchers::lock();
        let entry = self.entries(&mut watchers).and_then(|all| all.remove(&self.number));
        drop(watchers);
        drop(entry);
    }
}

impl Watchers {
    fn start(&mut self, number: u64) -> Result<()> {
        let id = sys::random_id()
            .and_then(|id| blocking::spawn(move || keep_watch(number)).map(|()| id))
            .map_err(|cause| Error::os("cannot start a thread to wait for streams", cause))?;
        let wakeup = Arc::new(Wakeup(AtomicU64::default(), id));
        self.all.insert(number, Watcher { wakeup, words: BTreeMap::new() });
        Ok(())
    }
}

impl Watcher {
    /// Takes out the wakers that are due, and gives what to sleep on for the rest. If it `looks`, those whose
    /// message has come without a notification are due too.
    fn take_due(&mut self, looks: bool) -> (Vec<Waker>, futex::Set) {
        let (mut due, mut set) = (Vec::new(), futex::Set::default());
        let awaited = |entry: &Entry| entry.awaited.upgrade().expect("its watch holds it");
        self.words.retain(|_, entries| {
            let is_due = |_: &u64, entry: &mut Entry| {
                let awaited = awaited(entry);
                awaited.event().was_notified(entry.seen) || looks && awaited.may_have_come()
            };
            due.extend(entries.extract_if(.., is_due).map(|(_, entry)| entry.waker));
            // Those that are left all saw the same value.
            entries
                .values()
                .next()
                .inspect(|it| awaited(it).event().add_to(&mut set, it.seen))
                .is_some()
        });
        // A full watcher is given no new word.
        if self.words.len() < futex::Set::capacity() {
            self.wakeup.event().add_to(&mut set, self.wakeup.event().prepare_wait());
        }
        (due, set)
    }
}

fn keep_watch(number: u64) {
    let mut next_look = sys::now() + LOOK_EVERY;
    loop {
        let looks = sys::now() >= next_look;
        if looks {
            next_look = sys::now() + LOOK_EVERY;
        }
        let mut watchers = Watchers::lock();
        let own = watchers.all.get_mut(&number).expect("only its thread removes a watcher");
        let (due, set) = own.take_due(looks);
        let ends = looks && own.words.is_empty();
        if ends {
            watchers.all.remove(&number);
        }
        drop(watchers);
        // A waker that panics must not strand this thread's other watches.
        due.into_iter().for_each(|waker| drop(catch_unwind(AssertUnwindSafe(|| waker.wake()))));
        if ends {
            return;
        }
        set.sleep(next_look.saturating_sub(sys::now()));
    }
}
