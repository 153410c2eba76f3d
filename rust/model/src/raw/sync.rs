//! Primitives at each of which another thread may run.

use std::{
    ops::{Deref, DerefMut},
    sync::{
        LockResult,
        atomic::{self, Ordering},
    },
    time::Duration,
};

use shuttle::rand::{Rng, thread_rng};
pub use shuttle::thread::{yield_now, yield_now as spin_loop};

use crate::machine::{self, switch};

pub const IS_MODEL: bool = true;

pub fn this_thread() -> usize {
    1 + usize::from(shuttle::current::me())
}

pub struct MutexGuard<'a, T>(pub &'a shuttle::sync::Mutex<T>, pub shuttle::sync::MutexGuard<'a, T>);

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.1
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.1
    }
}

/// Every wait in the core has a timeout, so any may end at any moment.
pub struct Condvar;

pub struct Wait(bool);

impl Wait {
    pub fn timed_out(&self) -> bool {
        self.0
    }
}

impl Condvar {
    pub const fn new() -> Self {
        Self
    }

    pub fn notify_all(&self) {}

    pub fn wait_timeout<'a, T>(
        &self,
        MutexGuard(mutex, held): MutexGuard<'a, T>,
        _: Duration,
    ) -> LockResult<(MutexGuard<'a, T>, Wait)> {
        drop(held);
        yield_now();
        Ok((MutexGuard(mutex, mutex.lock().unwrap()), Wait(thread_rng().gen_ratio(1, 4))))
    }
}

pub struct AtomicUsize(atomic::AtomicUsize);

impl AtomicUsize {
    pub const fn new(value: usize) -> Self {
        Self(atomic::AtomicUsize::new(value))
    }
}

impl Deref for AtomicUsize {
    type Target = atomic::AtomicUsize;

    fn deref(&self) -> &Self::Target {
        switch();
        &self.0
    }
}

pub enum AtomicU64 {
    Own(atomic::AtomicU64),
    /// The ledger's word of this number.
    Shared(usize),
}

impl Default for AtomicU64 {
    fn default() -> Self {
        Self::Own(0.into())
    }
}

impl AtomicU64 {
    /// Returns the value before.
    fn update(&self, change: impl Fn(u64) -> u64) -> u64 {
        switch();
        let process = machine::process();
        match self {
            Self::Own(word) => word.swap(change(word.load(Ordering::SeqCst)), Ordering::SeqCst),
            Self::Shared(_) if machine::is_dead(process) => 0,
            Self::Shared(number) => machine::with(|machine| {
                machine.fuses.entry(process).and_modify(|left| *left -= 1);
                let word = machine.words.entry(*number).or_default();
                std::mem::replace(word, change(*word))
            }),
        }
    }

    pub fn load(&self, _: Ordering) -> u64 {
        self.update(|word| word)
    }

    pub fn store(&self, value: u64, _: Ordering) {
        self.update(|_| value);
    }

    pub fn fetch_add(&self, value: u64, _: Ordering) -> u64 {
        self.update(|word| word + value)
    }

    pub fn fetch_or(&self, value: u64, _: Ordering) -> u64 {
        self.update(|word| word | value)
    }

    pub fn fetch_and(&self, value: u64, _: Ordering) -> u64 {
        self.update(|word| word & value)
    }

    pub fn fetch_max(&self, value: u64, _: Ordering) -> u64 {
        self.update(|word| word.max(value))
    }

    pub fn compare_exchange(
        &self,
        old: u64,
        new: u64,
        _: Ordering,
        _: Ordering,
    ) -> Result<u64, u64> {
        let before = self.update(|word| if word == old { new } else { word });
        if before == old { Ok(before) } else { Err(before) }
    }
}
