//! Sleeping on a word that processes share.
//!
//! `WaitOnAddress` stays within a process. So sleepers wait for an event that is named after the
//! word *and the value that they saw*, and whoever replaces that value sets the event if it exists.
//! A sleeper opens it before its last look at the word, so no wake is missed. An event is never
//! reset, and ends with its last handle, so a death leaves nothing to mend.

use std::{
    os::windows::io::AsRawHandle,
    ptr,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use windows_sys::Win32::System::Threading::{
    CreateEventW, EVENT_MODIFY_STATE, INFINITE, OpenEventW, SetEvent, WaitForSingleObject,
};

use super::{call::owned, machine::page_size};

/// It ends with a zero. A word's place in its page is the same in every process.
fn name(word: &AtomicU64, segment: u128, seen: u64) -> Vec<u16> {
    let place = word.as_ptr().addr() % page_size();
    format!("Local\\strideview-{segment:032x}-{place}-{seen}\0").encode_utf16().collect()
}

pub(crate) fn sleep(word: &AtomicU64, segment: u128, seen: u64, time: Duration) {
    let (name, stays_set, starts_set) = (name(word, segment, seen), 1, 0);
    // SAFETY: the name ends with a zero, and the result is null or a new handle.
    let event = unsafe { owned(CreateEventW(ptr::null(), stays_set, starts_set, name.as_ptr())) };
    if word.load(SeqCst) != seen {
        return;
    }
    let Ok(event) = event else { return std::thread::sleep(time.min(Duration::from_millis(1))) };
    let milliseconds = time.as_micros().div_ceil(1000).min((INFINITE - 1).into()) as u32;
    // SAFETY: the handle is open.
    unsafe { WaitForSingleObject(event.as_raw_handle(), milliseconds) };
}

pub(crate) fn wake_all(word: &AtomicU64, segment: u128, seen: u64) {
    let name = name(word, segment, seen);
    // SAFETY: as in `sleep`, and the handle is open while it is used.
    unsafe {
        if let Ok(event) = owned(OpenEventW(EVENT_MODIFY_STATE, 0, name.as_ptr())) {
            SetEvent(event.as_raw_handle());
        }
    }
}
