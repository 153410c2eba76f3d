//! Deals numbered tiles, or chunks, to threads.
//!
//! Each thread starts on a share of its own, which its cache may still hold from the last copy,
//! and then helps with the others' shares.

use std::{
    ops::Range,
    sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed},
};

use smallvec::SmallVec;

use super::worker;
use crate::{
    error::Result,
    plan::tuning::{CLAIMS, MAX_CLAIM},
    raw::{
        Faults,
        blocking::{self, Stop},
        pool,
        sync::this_thread,
    },
};

/// A counter in a cache line of its own.
#[repr(align(64))]
struct Alone(AtomicUsize);

/// What one thread claims: a few numbers at a time, each with the end of the share that they are from.
pub(super) type Claims<'a> = dyn Iterator<Item = (Range<usize>, usize)> + 'a;

/// Calls `work` on up to `threads` threads, this one included. Each call must drain its claims or
/// take none. Returns whether any call started on them.
pub(super) fn deal(
    count: usize,
    threads: usize,
    work: impl Fn(&mut Claims) + Sync,
) -> Result<bool> {
    let share = count.div_ceil(threads);
    let (claim, stop) = (share.div_ceil(CLAIMS).min(MAX_CLAIM), Stop::current());
    let taken: SmallVec<[_; 32]> = (0..threads).map(|_| Alone(AtomicUsize::new(0))).collect();
    let (arrived, faults, caller) = (AtomicUsize::new(0), AtomicU8::new(0), this_thread());
    let from_share = |owner: usize| {
        let (end, taken, stop) = (count.min((owner + 1) * share), &taken[owner].0, &stop);
        std::iter::from_fn(move || {
            let start = owner * share + taken.fetch_add(claim, Relaxed);
            let is_wanted = start < end && !stop.as_ref().is_some_and(Stop::is_set);
            is_wanted.then(|| (start..end.min(start + claim), end))
        })
    };
    pool::run(threads - 1, &|| {
        if this_thread() != caller && worker::prepare_thread().is_err() {
            return;
        }
        let first = std::iter::once_with(|| arrived.fetch_add(1, Relaxed));
        let owners = first.flat_map(|first| (first..first + threads).map(|i| i % threads));
        work(&mut owners.flat_map(from_share));
        faults.fetch_or(Faults::take().0, Relaxed);
    });
    Faults(faults.into_inner()).note();
    blocking::check_stop().map(|()| arrived.into_inner() > 0)
}
