//! Sleeping on a word that processes share.
//!
//! `WaitOnAddress` stays within a process. So sleepers wait for an event that is named after the
//! word *and the value that they saw*, and whoever replaces that value sets the event if it exists.
//! A sleeper opens it before its last look at the word, so no wake is missed. An event is never
//! reset, and ends with its last handle, so a death leaves nothing to mend.

use std::{
    os::windows::io::{AsRawHandle, OwnedHandle},
    ptr,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use windows_sys::Win32::System::Threading::{
    CreateEventW, EVENT_MODIFY_STATE, INFINITE, OpenEventW, SetEvent, WaitForMultipleObjects,
};

use super::{call::owned, machine::page_size};

/// It ends with a zero. A word's place in its page is the same in every process, and a segment's words
/// that are slept on lie in one page.
fn name(word: &AtomicU64, segment: u128, seen: u64) -> Vec<u16> {
    let place = word.as_ptr().addr() % page_size();
    format!("Local\\strideview-{segment:032x}-{place}-{seen}\0").encode_utf16().collect()
}

pub(crate) fn sleep(word: &AtomicU64, segment: u128, seen: u64, time: Duration) {
    let mut set = Set::default();
    set.add(word, segment, seen);
    set.sleep(time);
}

/// Words to sleep on together.
#[derive(Default)]
pub(crate) struct Set {
    events: Vec<OwnedHandle>,
    has_changed: bool,
    /// Set if the system refused an event, so that the caller must look again soon.
    is_incomplete: bool,
}

impl Set {
    /// `MAXIMUM_WAIT_OBJECTS`
    pub fn capacity() -> usize {
        64
    }

    pub fn add(&mut self, word: &AtomicU64, segment: u128, seen: u64) {
        let (name, stays_set, starts_set) = (name(word, segment, seen), 1, 0);
        // SAFETY: the name ends with a zero, and the result is null or a new handle.
        let event =
            unsafe { owned(CreateEventW(ptr::null(), stays_set, starts_set, name.as_ptr())) };
        self.has_changed |= word.load(SeqCst) != seen;
        self.is_incomplete |= event.map(|event| self.events.push(event)).is_err();
    }

    pub fn sleep(self, time: Duration) {
        if self.has_changed {
            return;
        } else if self.is_incomplete {
            return std::thread::sleep(time.min(Duration::from_millis(1)));
        }
        let handles = Vec::from_iter(self.events.iter().map(AsRawHandle::as_raw_handle));
        let milliseconds = time.as_micros().div_ceil(1000).min((INFINITE - 1).into()) as u32;
        // SAFETY: there are that many handles, and they are open.
        unsafe { WaitForMultipleObjects(handles.len() as u32, handles.as_ptr(), 0, milliseconds) };
    }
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
