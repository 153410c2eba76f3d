//! Whether a segment has ended, which must be decided once and for all.
//!
//! Each holder has a lock, which the system drops when it dies. But a look at the locks is out of date
//! at once. So a holder takes its lock and then changes a stamp, and the segment is ended by swapping
//! a stamp that was read before no lock was found. Either the swap fails, or the joiner does.

use std::sync::atomic::Ordering::SeqCst;

use crate::raw::sync::AtomicU64;

const ENDED: u64 = u64::MAX;

/// The stamp.
#[derive(Clone, Copy)]
pub(crate) struct Tenancy<'a>(pub &'a AtomicU64);

impl Tenancy<'_> {
    /// Makes the caller, who has its lock, a holder. Returns whether it was in time.
    pub fn join(self) -> bool {
        loop {
            let stamp = self.0.load(SeqCst);
            if stamp == ENDED {
                return false;
            } else if self.0.compare_exchange(stamp, (stamp + 1) % ENDED, SeqCst, SeqCst).is_ok() {
                return true;
            }
        }
    }

    /// Ends it, unless any lock `is_held`. Returns whether it has ended, now or before.
    pub fn end_unless(self, is_held: impl Fn() -> bool) -> bool {
        loop {
            let stamp = self.0.load(SeqCst);
            if stamp != ENDED && is_held() {
                return false;
            } else if self.0.compare_exchange(stamp, ENDED, SeqCst, SeqCst).is_ok() {
                return true;
            }
        }
    }
}
