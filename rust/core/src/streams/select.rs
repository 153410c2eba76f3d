//! Waiting on several streams at once.

use std::{
    sync::Arc,
    task::{Wake, Waker},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use super::{receiver::Receiver, wait, watch::Watch};
use crate::{
    error::Result,
    raw::blocking::{self, POLL_EVERY},
};

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// The places in `ends` of those that have a message, as soon as any has. There are none after `timeout`.
pub fn wait_for_any(ends: &[&Receiver], timeout: Option<Duration>) -> Result<Vec<usize>> {
    let (start, deadline) = (Instant::now(), wait::deadline(timeout));
    let is_worthwhile = || ends.iter().any(|end| end.has_any() || end.waiter.is_closed());
    if !is_worthwhile() && !wait::left(deadline).is_zero() {
        ends.first().inspect(|end| end.waiter.spin(start, &is_worthwhile));
    }
    let (mut watches, mut waker) = (Vec::<Watch>::new(), None);
    loop {
        ends.iter().try_for_each(|end| end.waiter.check_open())?;
        let ready = Vec::from_iter((0..ends.len()).filter(|&i| ends[i].has_any()));
        if !ready.is_empty() || wait::left(deadline).is_zero() {
            ends.first().inspect(|end| end.waiter.note_wait(start));
            return Ok(ready);
        }
        // A watch is spent if another consumer took its message, or a signal handler forked.
        if watches.len() < ends.len() || watches.iter().any(Watch::is_spent) {
            let waker =
                waker.get_or_insert_with(|| Waker::from(Arc::new(Unpark(thread::current()))));
            watches = ends.iter().map(|end| end.watch(waker.clone())).collect::<Result<_>>()?;
            continue;
        }
        blocking::detached(|| thread::park_timeout(wait::left(deadline).min(POLL_EVERY)));
        blocking::poll()?;
    }
}
