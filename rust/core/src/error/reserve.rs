//! Turns running out of memory into an error.
//!
//! Rust aborts when a small allocation fails, and an interpreter's user expects an exception. So
//! the binding installs `raw::allocator`, which serves such allocations from memory set aside, and
//! notes that it had to. Whatever makes objects without bound calls [`check`] for each, and so
//! fails while the reserve still has room for the error.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::error::{Result, bail, error};

/// Set when the reserve is drawn on, and cleared by the [`check`] that reports it.
pub(crate) static DRAWN: AtomicBool = AtomicBool::new(false);

/// The largest allocation that the reserve serves.
pub(crate) const LARGEST: usize = 1 << 20;

/// Fails if the system has refused an allocation since the last call, and is still short.
#[inline]
pub fn check() -> Result<()> {
    if DRAWN.load(Relaxed) { report() } else { Ok(()) }
}

#[cold]
fn report() -> Result<()> {
    let outcome = match can_allocate(LARGEST + 1) {
        true => Ok(()),
        false => Err(error!(OutOfMemory, "the process has run out of memory")),
    };
    DRAWN.store(false, Relaxed);
    outcome
}

fn can_allocate(bytes: usize) -> bool {
    // The optimiser may take an allocation that is never used to have succeeded.
    let mut probe = Vec::<u8>::new();
    let is_granted = probe.try_reserve_exact(bytes).is_ok();
    std::hint::black_box(probe);
    is_granted
}

/// Call it before a thread's first use of a thread-local value that needs dropping: the C library
/// allocates to note that, and aborts if it cannot.
pub(crate) fn require_for_thread() -> Result<()> {
    require(4096, "a thread's own state")
}

/// Fails unless `bytes` can be allocated now, for work whose own allocations cannot fail politely.
pub(crate) fn require(bytes: usize, what: &str) -> Result<()> {
    if !can_allocate(bytes) {
        bail!(OutOfMemory, "cannot allocate {bytes} bytes for {what}");
    }
    check()
}

/// Pushes to a list that the user's input makes long.
pub(crate) fn push<T>(list: &mut Vec<T>, item: T) -> Result<()> {
    if list.try_reserve(1).is_err() {
        bail!(OutOfMemory, "cannot allocate a list of over {} entries", list.len());
    }
    list.push(item);
    check()
}
