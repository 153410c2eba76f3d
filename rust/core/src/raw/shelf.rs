//! A few freed buffers, of any kind, that wait to be used again.

use std::{ops::RangeInclusive, time::Duration};

/// Buffers, at most.
const MOST: usize = 16;

/// Up to this many bytes may stay on a shelf with no background thread to free them.
pub(super) const UNWATCHED: usize = 1 << 20;

/// How often such a thread sweeps. So a buffer lies for between one and two of these.
pub(super) const SWEEP_EVERY: RangeInclusive<Duration> =
    Duration::from_millis(500)..=Duration::from_millis(500);

struct Spare<T> {
    buffer: T,
    size: usize,
    /// Whether a sweep has seen it.
    is_stale: bool,
}

/// The latest is last. Freeing is slow, so what is taken off is returned: its owner drops that once
/// it has let go of its lock.
pub(super) struct Shelf<T>(Vec<Spare<T>>);

impl<T> Shelf<T> {
    pub const EMPTY: Self = Self(Vec::new());

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|spare| spare.size).sum()
    }

    /// A buffer of at least `size` bytes, and not much more.
    pub fn take(&mut self, size: usize, suits: impl Fn(&T) -> bool) -> Option<T> {
        let sizes = size..=size.saturating_add(size / 4);
        let fits = |spare: &Spare<T>| sizes.contains(&spare.size) && suits(&spare.buffer);
        self.0.iter().rposition(fits).map(|i| self.0.remove(i).buffer)
    }

    /// Adds a buffer, and returns those evicted to stay within `room` bytes and `MOST` buffers.
    pub fn put(&mut self, buffer: T, size: usize, room: usize) -> Vec<T> {
        if size > room {
            return vec![buffer];
        }
        let mut evicted = Vec::new();
        while self.bytes() + size > room || self.0.len() >= MOST {
            evicted.push(self.0.remove(0).buffer);
        }
        self.0.push(Spare { buffer, size, is_stale: false });
        evicted
    }

    /// Returns those that have lain since the sweep before.
    pub fn sweep(&mut self) -> Vec<T> {
        let is_stale = |spare: &mut Spare<T>| std::mem::replace(&mut spare.is_stale, true);
        self.0.extract_if(.., is_stale).map(|spare| spare.buffer).collect()
    }
}
