//! Sleeping on a word that processes share. Before macOS 14.4, a sleeper polls.

use std::{
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use super::calls;

pub(crate) fn sleep(word: &AtomicU64, _segment: u128, seen: u64, time: Duration) {
    let start = Instant::now();
    if calls::wait(word, seen, time) {
        return;
    }
    while word.load(SeqCst) == seen
        && let Some(left) = time.checked_sub(start.elapsed())
    {
        let pause =
            (start.elapsed() / 8).clamp(Duration::from_micros(50), Duration::from_millis(2));
        thread::sleep(pause.min(left));
    }
}

pub(crate) fn wake_all(word: &AtomicU64, _segment: u128, _seen: u64) {
    calls::wake_all(word);
}
