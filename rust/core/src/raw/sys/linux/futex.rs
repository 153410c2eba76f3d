//! Sleeping on a word that processes share.

use std::{sync::atomic::AtomicU64, time::Duration};

fn futex(word: &AtomicU64, operation: libc::c_int, value: u32, timeout: Option<&libc::timespec>) {
    let low_half = word.as_ptr().cast::<u32>().wrapping_add(cfg!(target_endian = "big").into());
    let timeout = timeout.map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: both pointers are valid, and the kernel only reads through them.
    unsafe { libc::syscall(libc::SYS_futex, low_half, operation, value, timeout) };
}

/// Sleeps for at most `time`, unless the word's low half is no longer that of `seen`. A segment's
/// words that are slept on lie in one page.
pub(crate) fn sleep(word: &AtomicU64, _segment: u128, seen: u64, time: Duration) {
    let time = libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos() as _ };
    futex(word, libc::FUTEX_WAIT, seen as u32, Some(&time));
}

/// Wakes those who saw `seen` in the word, which has since changed.
pub(crate) fn wake_all(word: &AtomicU64, _segment: u128, _seen: u64) {
    futex(word, libc::FUTEX_WAKE, i32::MAX as u32, None);
}
