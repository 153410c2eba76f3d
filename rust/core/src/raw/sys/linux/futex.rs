//! Sleeping on a word that processes share.

use std::{
    sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use rustix::{
    io::Errno,
    thread::futex::{self, ClockId, Flags, Timespec, Wait, WaitFlags, WaitPtr, WaitvFlags},
};

fn timespec(time: Duration) -> Timespec {
    Timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos() as _ }
}

fn low_half(word: &AtomicU64) -> &AtomicU32 {
    // SAFETY: it is aligned and lies in the word. Only the kernel reads through it, so Rust makes no
    // atomic access of another size.
    unsafe {
        AtomicU32::from_ptr(word.as_ptr().cast::<u32>().add(cfg!(target_endian = "big").into()))
    }
}

/// Sleeps for at most `time`, unless the word's low half is no longer that of `seen`.
pub(crate) fn sleep(word: &AtomicU64, _segment: u128, seen: u64, time: Duration) {
    // However it ends, the caller looks again.
    let _ = futex::wait(low_half(word), Flags::empty(), seen as u32, Some(&timespec(time)));
}

/// Wakes those who saw `seen` in the word, which has since changed.
pub(crate) fn wake_all(word: &AtomicU64, _segment: u128, _seen: u64) {
    let _ = futex::wake(low_half(word), Flags::empty(), i32::MAX as u32);
}

/// Words to sleep on together. It does not borrow them: one that is unmapped meanwhile ends the sleep,
/// or is ignored.
#[derive(Default)]
pub(crate) struct Set(Vec<Wait>);

impl Set {
    /// The most words. `futex_waitv` came with Linux 5.16, and a sandbox may refuse it.
    pub fn capacity() -> usize {
        static KNOWN: AtomicUsize = AtomicUsize::new(0);
        if KNOWN.load(Relaxed) == 0 {
            let refusal = futex::waitv(&[], WaitvFlags::empty(), None, ClockId::Monotonic);
            KNOWN.store(if refusal == Err(Errno::INVAL) { 128 } else { 1 }, Relaxed);
        }
        KNOWN.load(Relaxed)
    }

    pub fn add(&mut self, word: &AtomicU64, _segment: u128, seen: u64) {
        let mut wait = Wait::new();
        wait.uaddr = WaitPtr::new(low_half(word).as_ptr().cast());
        (wait.val, wait.flags) = ((seen as u32).into(), WaitFlags::SIZE_U32);
        self.0.push(wait);
    }

    pub fn sleep(self, time: Duration) {
        if let [Wait { uaddr, val, .. }] = self.0[..] {
            let (seconds, nanoseconds) = (time.as_secs() as _, time.subsec_nanos() as _);
            let time = libc::timespec { tv_sec: seconds, tv_nsec: nanoseconds };
            // SAFETY: the kernel reads the time, which is ours, and the word, whose address it checks.
            unsafe {
                libc::syscall(libc::SYS_futex, uaddr.ptr, libc::FUTEX_WAIT, val as u32, &time)
            };
        } else {
            let end = timespec(crate::raw::sys::family::now() + time);
            match futex::waitv(&self.0, WaitvFlags::empty(), Some(&end), ClockId::Monotonic) {
                Ok(_) | Err(Errno::AGAIN | Errno::TIMEDOUT | Errno::INTR | Errno::FAULT) => {}
                // A sandbox may begin to refuse the call. The caller then polls, and must not spin.
                Err(_) => std::thread::sleep(time.min(Duration::from_millis(2))),
            }
        }
    }
}
