//! The primitives that leases, arenas and the thread pool are built from. `rust/model` compiles those
//! modules against its own, which let a model checker choose every interleaving.

pub(crate) use std::{
    hint::spin_loop,
    sync::{
        Condvar, MutexGuard,
        atomic::{AtomicU64, AtomicUsize},
    },
    thread::yield_now,
};

pub(crate) const IS_MODEL: bool = false;

/// A number that no other live thread has.
#[inline]
pub(crate) fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}
