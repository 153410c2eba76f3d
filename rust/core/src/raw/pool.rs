//! Threads that help with a copy.
//!
//! The caller always works, and never waits for a helper that has not started, so offering a
//! 50 µs copy to the pool costs almost nothing. General pools wait for every task they spawn.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{PoisonError, atomic::Ordering},
    thread,
    time::{Duration, Instant},
};

use super::{
    blocking,
    sync::{AtomicUsize, Condvar, MutexGuard, spin_loop, yield_now},
    sys::fork::{Global, global},
};

/// How long a helper stays awake for the next copy, and how long it then sleeps before it exits.
const SPIN: Duration = Duration::from_micros(100);
const IDLE: Duration = Duration::from_secs(2);

type Work = &'static (dyn Fn() + Sync);

struct Pool {
    /// The work on offer. It really lives only until its `Offer` drops.
    work: Option<Work>,
    /// How many more helpers may join it.
    seats: usize,
    /// Whether some caller has the pool; others work alone meanwhile.
    taken: bool,
    panicked: bool,
    threads: usize,
    sleepers: usize,
}

const EMPTY: Pool =
    Pool { work: None, seats: 0, taken: false, panicked: false, threads: 0, sleepers: 0 };

static WAKE: Condvar = Condvar::new();
/// Counts offers, so that a spinning helper need not take the lock.
static OFFERS: AtomicUsize = AtomicUsize::new(0);
/// Helpers inside the work. It rises only under the lock.
static WORKING: AtomicUsize = AtomicUsize::new(0);

global!(Pool = EMPTY, forked: |pool| {
    *pool = EMPTY;
    WORKING.store(0, Ordering::Relaxed);
});

/// Withdraws the work and waits for the helpers inside it, even if the caller unwinds.
struct Offer;

impl Drop for Offer {
    fn drop(&mut self) {
        Pool::lock().work = None;
        for spins in 0_u64.. {
            match WORKING.load(Ordering::Acquire) {
                0 => break,
                _ if spins < 2000 => spin_loop(),
                _ => yield_now(),
            }
        }
        let mut pool = Pool::lock();
        pool.taken = false;
        let panicked = std::mem::take(&mut pool.panicked);
        drop(pool);
        assert!(!panicked || thread::panicking(), "a copy thread panicked");
    }
}

/// Runs `work` on this thread, and on up to `helpers` others that turn up before it returns here.
pub(crate) fn run(helpers: usize, work: &(dyn Fn() + Sync)) {
    let _offer = (helpers > 0).then(|| offer(helpers, work)).flatten();
    work();
}

fn offer(helpers: usize, work: &(dyn Fn() + Sync)) -> Option<Offer> {
    let mut pool = Pool::lock();
    if pool.taken {
        return None;
    }
    // If the system refuses a thread, the copy is merely slower.
    while pool.threads < helpers && blocking::spawn(help).is_ok() {
        pool.threads += 1;
    }
    // SAFETY: helpers copy the reference only under the lock, counting themselves in `WORKING` as
    // they do. `run` drops the `Offer` before `work` ends, and that waits for all of them.
    pool.work = Some(unsafe { std::mem::transmute::<&(dyn Fn() + Sync), Work>(work) });
    (pool.seats, pool.taken) = (helpers, true);
    let wake = pool.sleepers > 0;
    drop(pool);
    OFFERS.fetch_add(1, Ordering::Release);
    if wake {
        WAKE.notify_all();
    }
    Some(Offer)
}

fn help() {
    while let Some(work) = next_work() {
        if catch_unwind(AssertUnwindSafe(work)).is_err() {
            Pool::lock().panicked = true;
        }
        let seen = OFFERS.load(Ordering::Acquire);
        WORKING.fetch_sub(1, Ordering::Release);
        let start = Instant::now();
        while OFFERS.load(Ordering::Acquire) == seen && start.elapsed() < SPIN {
            spin_loop();
        }
    }
}

fn next_work() -> Option<Work> {
    let mut pool: MutexGuard<Pool> = Pool::lock();
    let mut idle = false;
    loop {
        if let Some(work) = pool.work.filter(|_| pool.seats > 0) {
            pool.seats -= 1;
            WORKING.fetch_add(1, Ordering::Relaxed);
            return Some(work);
        }
        if idle {
            pool.threads -= 1;
            return None;
        }
        pool.sleepers += 1;
        let (guard, wait) = WAKE.wait_timeout(pool, IDLE).unwrap_or_else(PoisonError::into_inner);
        (pool, idle) = (guard, wait.timed_out());
        pool.sleepers -= 1;
    }
}
