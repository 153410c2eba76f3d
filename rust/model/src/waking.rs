//! Futures that wait for other processes, through the core's own watches and event counts.
//!
//! No sleep times out unless a producer dies, so a missed wake is a deadlock, which shuttle reports.

use std::{
    fs::File,
    pin::pin,
    sync::{Arc, atomic::Ordering::SeqCst},
    task::{Context, Waker},
};

use shuttle::rand::{Rng, thread_rng};

use crate::{
    control::EventCount,
    machine::{self, Machine},
    raw::Words,
    watch::{Awaited, Watch, until},
};

/// A count of items, and its event count.
struct Stream(Words);

impl Awaited for Stream {
    fn event(&self) -> EventCount<'_> {
        EventCount { word: &self.0[1], segment: &0 }
    }

    fn may_have_come(&self) -> bool {
        self.0[0].load(SeqCst) > 0
    }
}

impl Stream {
    fn put(&self) {
        self.0[0].fetch_add(1, SeqCst);
        self.event().notify();
    }

    fn take(&self) -> Option<()> {
        loop {
            let count = self.0[0].load(SeqCst);
            if self.0[0].compare_exchange(count, count.checked_sub(1)?, SeqCst, SeqCst).is_ok() {
                return Some(());
            }
        }
    }

    /// Gives up on some waits before it sees one through.
    fn get(self: &Arc<Self>) {
        let future = || until(|waker| Watch::new(self.clone(), waker), || Ok(self.take()));
        while thread_rng().gen_ratio(1, 3) {
            if pin!(future()).poll(&mut Context::from_waker(Waker::noop())).is_ready() {
                return;
            }
        }
        shuttle::future::block_on(future()).unwrap();
    }
}

/// Four waiters on three streams, with watchers that sleep on `capacity` words each.
///
/// If `producers_die`, each does so after adding its item: before its notification, or within it.
pub fn waiters(capacity: usize, producers_die: bool) {
    machine::with(|it| *it = Machine { capacity, times_out: producers_die, ..Machine::default() });
    let file = &File::open(std::env::current_exe().unwrap()).unwrap();
    let streams = [0, 2, 4].map(|at| Arc::new(Stream(Words::map(file, at..at + 2).unwrap())));
    let mut threads = Vec::new();
    for (process, stream) in (1..).zip([0, 0, 1, 2].map(|i| &streams[i])) {
        let fuse = thread_rng().gen_range(1..4);
        machine::with(|machine| machine.fuses.extend(producers_die.then_some((process, fuse))));
        let (one, other) = (stream.clone(), stream.clone());
        threads.push(machine::spawn_in(0, move || one.get()));
        threads.push(machine::spawn_in(process, move || {
            (0..thread_rng().gen_range(0..60)).for_each(|_| machine::switch());
            other.put()
        }));
    }
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    assert!(streams.iter().all(|stream| !stream.may_have_come()));

    // Now time passes, and every watcher must end.
    let asleep = machine::with(|machine| {
        machine.times_out = true;
        std::mem::take(&mut machine.asleep)
    });
    asleep.into_iter().for_each(|(_, thread)| thread.unpark());
}
