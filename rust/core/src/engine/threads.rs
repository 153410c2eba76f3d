//! How many threads a large copy may use.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{
    error::{Result, bail},
    plan::tuning::PER_THREAD,
};

/// Far above what memory bandwidth can feed.
const MAX_THREADS: usize = 1024;

/// Zero until it is first set or asked for.
static THREADS: AtomicUsize = AtomicUsize::new(0);

/// Sets how many threads a large copy may use, the caller's included: 1 to 1024.
pub fn set_num_threads(count: usize) -> Result<()> {
    if !(1..=MAX_THREADS).contains(&count) {
        bail!(Layout, "the number of threads must be 1 to {MAX_THREADS}, not {count}");
    }
    THREADS.store(count, Relaxed);
    Ok(())
}

/// How many threads a large copy may use.
///
/// Until it is set, that is `STRIDEVIEW_NUM_THREADS`, or else the CPUs that the process's affinity
/// and cgroup allow. It is an error if the variable holds anything but a valid count.
pub fn num_threads() -> Result<usize> {
    if THREADS.load(Relaxed) == 0 {
        let text = std::env::var("STRIDEVIEW_NUM_THREADS").unwrap_or_default();
        let count = match text.trim().parse() {
            Ok(count @ 1..=MAX_THREADS) => count,
            _ if text.is_empty() => std::thread::available_parallelism().map_or(1, usize::from),
            _ => bail!(Layout, "STRIDEVIEW_NUM_THREADS is '{text}'; it must be 1 to {MAX_THREADS}"),
        };
        let _ = THREADS.compare_exchange(0, count.min(MAX_THREADS), Relaxed, Relaxed);
    }
    Ok(THREADS.load(Relaxed))
}

/// The threads that are worth waking to read and write this many bytes.
#[inline]
pub(super) fn worth(traffic: usize) -> Result<usize> {
    Ok((traffic / PER_THREAD).clamp(1, num_threads()?))
}
