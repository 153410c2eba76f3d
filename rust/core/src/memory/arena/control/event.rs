//! An event count: a word that waiters sleep on, and that a notifier changes.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use crate::raw::{sync::AtomicU64, sys::futex};

/// Its word is odd while anyone may be asleep on it. A sleeper that dies costs one idle wake.
#[derive(Clone, Copy)]
pub(crate) struct EventCount<'a> {
    pub word: &'a AtomicU64,
    /// The id of the memory that the word is in.
    pub segment: &'a u128,
}

impl EventCount<'_> {
    /// Call it, then look once more for what is awaited, and only then sleep.
    pub fn prepare_wait(self) -> u64 {
        self.word.fetch_or(1, SeqCst) | 1
    }

    pub fn was_notified(self, seen: u64) -> bool {
        self.word.load(SeqCst) != seen
    }

    pub fn sleep(self, seen: u64, time: Duration) {
        futex::sleep(self.word, *self.segment, seen, time);
    }

    /// For a sleep on several.
    pub fn add_to(self, set: &mut futex::Set, seen: u64) {
        set.add(self.word, *self.segment, seen);
    }

    #[inline]
    pub fn notify(self) {
        let word = self.word.load(SeqCst);
        if word & 1 == 1
            && self.word.compare_exchange(word, word.wrapping_add(1), SeqCst, SeqCst).is_ok()
        {
            futex::wake_all(self.word, *self.segment, word);
        }
    }
}
