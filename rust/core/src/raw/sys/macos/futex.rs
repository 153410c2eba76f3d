//! Sleeping on a word that processes share. Before macOS 14.4, a sleeper polls.

use std::{
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use super::calls;

const LONGEST_PAUSE: Duration = Duration::from_millis(2);

pub(crate) fn sleep(word: &AtomicU64, _segment: u128, seen: u64, time: Duration) {
    let start = Instant::now();
    if calls::wait(word.as_ptr(), seen, time) {
        return;
    }
    while word.load(SeqCst) == seen
        && let Some(left) = time.checked_sub(start.elapsed())
    {
        let pause = (start.elapsed() / 8).clamp(Duration::from_micros(50), LONGEST_PAUSE);
        thread::sleep(pause.min(left));
    }
}

pub(crate) fn wake_all(word: &AtomicU64, _segment: u128, _seen: u64) {
    calls::wake_all(word);
}

/// As Linux's, but macOS sleeps on only one word.
#[derive(Default)]
pub(crate) struct Set(Option<(*mut u64, u64)>);

impl Set {
    pub fn capacity() -> usize {
        1
    }

    pub fn add(&mut self, word: &AtomicU64, _segment: u128, seen: u64) {
        self.0 = Some((word.as_ptr(), seen));
    }

    pub fn sleep(self, time: Duration) {
        if !self.0.is_some_and(|(word, seen)| calls::wait(word, seen, time)) {
            thread::sleep(time.min(LONGEST_PAUSE));
        }
    }
}
