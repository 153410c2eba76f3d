//! Sleeping on a word that processes share.

use std::{
    sync::atomic::{AtomicU32, AtomicU64},
    time::Duration,
};

use rustix::thread::futex::{self, Flags, Timespec};

fn low_half(word: &AtomicU64) -> &AtomicU32 {
    // SAFETY: it is aligned and lies in the word. Only the kernel reads through it, so Rust makes no
    // atomic access of another size.
    unsafe {
        AtomicU32::from_ptr(word.as_ptr().cast::<u32>().add(cfg!(target_endian = "big").into()))
    }
}

/// Sleeps for at most `time`, unless the word's low half is no longer that of `seen`. A segment's
/// words that are slept on lie in one page.
pub(crate) fn sleep(word: &AtomicU64, _segment: u128, seen: u64, time: Duration) {
    let time = Timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos() as _ };
    // However it ends, the caller looks again.
    let _ = futex::wait(low_half(word), Flags::empty(), seen as u32, Some(&time));
}

/// Wakes those who saw `seen` in the word, which has since changed.
pub(crate) fn wake_all(word: &AtomicU64, _segment: u128, _seen: u64) {
    let _ = futex::wake(low_half(word), Flags::empty(), i32::MAX as u32);
}
