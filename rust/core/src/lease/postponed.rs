//! Write-backs that must wait for the end of this thread's transfer.
//!
//! A backend has one transfer at a time, and a garbage collector may drop a window on it in the
//! middle of one.

use std::{cell::RefCell, mem::ManuallyDrop};

use crate::{error::Result, raw::blocking};

/// Ends the host's access to a window on a backend: writes its copy back, or ends its pin.
pub(crate) type Finish = Box<dyn FnOnce() -> Result<()> + Send>;

thread_local! {
    /// Set during a transfer. It has no destructor, which would allocate on first use.
    static POSTPONED: ManuallyDrop<RefCell<Option<Vec<Finish>>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
}

/// Runs a transfer, and then whatever was postponed during it.
pub(crate) fn transferring<T>(work: impl FnOnce() -> T) -> T {
    struct Outermost;

    impl Drop for Outermost {
        fn drop(&mut self) {
            POSTPONED
                .with(|queue| queue.take())
                .into_iter()
                .flatten()
                .for_each(|finish| blocking::report(finish()));
        }
    }

    let _outermost = (!is_transferring()).then(|| {
        POSTPONED.with(|queue| queue.replace(Some(Vec::new())));
        Outermost
    });
    work()
}

pub(super) fn is_transferring() -> bool {
    POSTPONED.with(|queue| queue.borrow().is_some())
}

/// Postpones the write-back that `take` gives, if this thread is in a transfer.
pub(super) fn postpone(take: impl FnOnce() -> Option<Finish>) {
    POSTPONED.with(|queue| {
        queue.borrow_mut().iter_mut().zip([take]).for_each(|(queue, take)| queue.extend(take()))
    });
}
