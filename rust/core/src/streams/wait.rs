//! Waiting for another process.

use std::{
    hint::spin_loop,
    sync::atomic::{
        AtomicBool,
        Ordering::{Relaxed, SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use crate::{
    error::{Result, bail},
    memory::control::EventCount,
    raw::blocking::{self, POLL_EVERY},
};

/// A waiter spins until `SPIN`, yields its core until `YIELD`, and then sleeps. `YIELD` must be longer
/// than a wake-up takes, or two processes that answer each other would sleep on every message.
const SPIN: Duration = Duration::from_micros(25);
const YIELD: Duration = Duration::from_micros(300);

/// How many times a spinning waiter polls between two readings of the clock.
const LOOKS: usize = 16;

/// After a wait this long, the next begins with sleep.
const LONG_WAIT: Duration = Duration::from_millis(1);

/// A yield that takes longer than this means that another thread ran, so the core is contended.
const REFUSED_YIELD: Duration = Duration::from_micros(4);

/// One process's end of a stream.
#[derive(Default)]
pub(super) struct Waiter {
    is_closed: AtomicBool,
    /// Set if the last wait was so long that spinning through the next would be a waste.
    is_patient: AtomicBool,
    /// Set if others want this core, so that spinning may keep out the very process that is awaited.
    is_contended: AtomicBool,
}

impl Waiter {
    /// Makes waits in other threads fail, once they are woken.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    #[inline]
    pub fn check_open(&self) -> Result<()> {
        if self.is_closed() {
            bail!(Closed, "it was closed while this thread waited on it");
        }
        Ok(())
    }

    /// Waits a short while from `start` without sleeping, unless the last wait was long.
    #[inline]
    pub fn spin(&self, start: Instant, is_worthwhile: &(dyn Fn() -> bool + Sync)) {
        if self.is_patient.load(Relaxed) {
            return;
        }
        blocking::detached(|| {
            while !is_worthwhile()
                && let waited = start.elapsed()
                && waited < YIELD
            {
                if waited < SPIN && !self.is_contended.load(Relaxed) {
                    // Reading the clock takes longer than a look, and would delay the answer.
                    (0..LOOKS).take_while(|_| !is_worthwhile()).for_each(|_| spin_loop());
                } else {
                    thread::yield_now();
                    self.is_contended.store(start.elapsed() - waited > REFUSED_YIELD, Relaxed);
                }
            }
        });
    }

    /// Call it as a wait that began at `start` ends.
    pub fn note_wait(&self, start: Instant) {
        self.is_patient.store(start.elapsed() > LONG_WAIT, Relaxed);
    }

    /// Repeats `attempt` until it gives something, or `deadline` passes. `is_worthwhile` is a cheap
    /// test of whether to try. Sleeps are short, since a process that dies wakes nobody.
    #[inline]
    pub fn until<T>(
        &self,
        event: EventCount,
        deadline: Deadline,
        is_worthwhile: Option<&(dyn Fn() -> bool + Sync)>,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        if let done @ Some(_) = attempt()? {
            return Ok(done);
        }
        let start = Instant::now();
        let left = || left(deadline);
        if left().is_zero() {
            return Ok(None);
        }
        if let Some(is_worthwhile) = is_worthwhile {
            self.spin(start, is_worthwhile);
            if let done @ Some(_) = attempt()? {
                return Ok(done);
            }
        }
        loop {
            let seen = event.prepare_wait();
            self.check_open()?;
            let (began, done) = (Instant::now(), attempt()?);
            if done.is_some() || left().is_zero() {
                self.note_wait(start);
                return Ok(done);
            }
            // Looking for room in a very deep queue is slow, so it is done only a part of the time.
            let rest =
                Some(began.elapsed()).filter(|&took| is_worthwhile.is_none() && took > YIELD);
            blocking::detached(|| {
                rest.inspect(|&took| thread::sleep((took * 16).min(4 * POLL_EVERY).min(left())));
                event.sleep(seen, left().min(POLL_EVERY))
            });
            blocking::poll()?;
            // Preparing to wait first would cost whoever notifies next a system call.
            if is_worthwhile.is_some_and(|test| test())
                && let done @ Some(_) = attempt()?
            {
                self.note_wait(start);
                return Ok(done);
            }
        }
    }
}

/// `None` is never.
pub(super) type Deadline = Option<Instant>;

#[inline]
pub(super) fn left(deadline: Deadline) -> Duration {
    deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()))
}

#[inline]
pub(super) fn deadline(timeout: Option<Duration>) -> Deadline {
    timeout.and_then(|timeout| Instant::now().checked_add(timeout))
}
