//! Tidying up in the background, on a thread that lives only while there is something to tidy.

use std::{
    ops::RangeInclusive,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use super::{blocking, sys::fork};

/// Work to repeat until it is done. It has no lock, so it can be requested under any.
pub(crate) struct Chore {
    pauses: RangeInclusive<Duration>,
    /// Does a round, and returns whether another is needed.
    round: fn() -> bool,
    /// Zero if no thread runs, or else a tag of its process, plus [`REQUESTED`] if a round is owed.
    state: AtomicU64,
}

const REQUESTED: u64 = 1;

/// Sleeps for longer as a wait that began at `start` goes on.
pub(crate) fn back_off(start: Instant, pauses: &RangeInclusive<Duration>) {
    thread::sleep((start.elapsed() / 8).clamp(*pauses.start(), *pauses.end()));
}

impl Chore {
    pub const fn new(pauses: RangeInclusive<Duration>, round: fn() -> bool) -> Self {
        Self { pauses, round, state: AtomicU64::new(0) }
    }

    /// Makes sure that a round begins after this. If the system refuses a thread it returns false,
    /// and the next request asks again. Only callers that take turns can rely on a true.
    pub fn request(&'static self) -> bool {
        // The tag comes from the fork generation, so a child starts a thread of its own.
        let running = (u64::from(fork::generation()) + 1) << 1;
        if self.state.swap(running | REQUESTED, SeqCst) & !REQUESTED == running {
            return true;
        }
        let start = Instant::now();
        let repeat = move || loop {
            back_off(start, &self.pauses);
            self.state.store(running, SeqCst);
            if !(self.round)() && self.state.compare_exchange(running, 0, SeqCst, SeqCst).is_ok() {
                return;
            }
        };
        blocking::spawn(repeat).inspect_err(|_| self.state.store(0, SeqCst)).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_request_is_missed_and_the_thread_ends() {
        static WANTED: AtomicU64 = AtomicU64::new(0);
        static DONE: AtomicU64 = AtomicU64::new(0);
        static CHORE: Chore = Chore::new(Duration::ZERO..=Duration::ZERO, || {
            DONE.store(WANTED.load(SeqCst), SeqCst);
            // The next request comes while this round is ending, or just after.
            (0..fastrand::u8(..4)).for_each(|_| thread::yield_now());
            false
        });
        let wait_for = |is_so: &dyn Fn() -> bool| {
            let start = Instant::now();
            while !is_so() {
                assert!(start.elapsed() < Duration::from_secs(60));
                thread::yield_now();
            }
        };
        for number in 1..=300 {
            WANTED.store(number, SeqCst);
            assert!(CHORE.request());
            wait_for(&|| DONE.load(SeqCst) == number);
        }
        wait_for(&|| CHORE.state.load(SeqCst) == 0);
    }
}
