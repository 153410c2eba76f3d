//! Freed buffers that are kept for a moment, since new pages take longer than copying into them.
//!
//! A loop that makes and drops arrays gets the same few buffers again and again. They take at most an
//! eighth of the memory that is available, and a thread frees each once it has lain for half a second
//! to a second. Only a megabyte may stay for longer.

use std::{alloc, ptr::NonNull};

use super::{
    chore::Chore,
    shelf::{SWEEP_EVERY, Shelf, UNWATCHED},
    sys::{
        self,
        fork::{Global, global},
    },
};

/// Bytes from the global allocator.
pub(super) struct Buffer {
    start: NonNull<u8>,
    layout: alloc::Layout,
    /// Whether it began as zeros, so that every byte has a value.
    is_initialised: bool,
    was_spare: bool,
}

// SAFETY: it only frees, which the global allocator allows on any thread.
unsafe impl Send for Buffer {}
// SAFETY: no method reaches the bytes.
unsafe impl Sync for Buffer {}

impl Buffer {
    #[inline]
    pub fn new(layout: alloc::Layout, zeroed: bool) -> Option<Self> {
        assert!(layout.size() > 0);
        // SAFETY: the size is not zero.
        let start =
            unsafe { if zeroed { alloc::alloc_zeroed(layout) } else { alloc::alloc(layout) } };
        Some(Self { start: NonNull::new(start)?, layout, is_initialised: zeroed, was_spare: false })
    }

    pub fn start(&self) -> NonNull<u8> {
        self.start
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: `new` got this pointer with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}

struct Spares {
    shelf: Shelf<Buffer>,
    /// The bytes that they may take, while a thread watches them.
    room: Option<usize>,
}

const NONE: Spares = Spares { shelf: Shelf::EMPTY, room: None };

// A forked child frees them: it has no sweeping thread, and must not see its parent's old data.
global!(Spares = NONE, forked: |spares| *spares = NONE);

/// A spare of at least `size` bytes, and not much more.
pub(super) fn take(size: usize, is_initialised: bool) -> Option<Buffer> {
    Spares::lock().shelf.take(size, |spare| spare.is_initialised >= is_initialised)
}

pub(super) fn keep(mut buffer: Buffer) {
    let (mut spares, size) = (Spares::lock(), buffer.layout.size());
    let bytes = size + spares.shelf.bytes();
    if bytes > UNWATCHED && spares.room.is_none() {
        let room = Some(room()).filter(|&room| room > UNWATCHED);
        spares.room = room.filter(|_| SWEEP.request());
    } else if bytes > UNWATCHED && !buffer.was_spare && sys::has_mapping_limit() {
        spares.room = Some(UNWATCHED);
    }
    let room = spares.room.unwrap_or(UNWATCHED);
    buffer.was_spare = true;
    let evicted = spares.shelf.put(buffer, size, room);
    drop((spares, evicted));
}

/// The bytes that they may take now.
fn room() -> usize {
    // Under a limit, spares could be the cause of any other library's `MemoryError`.
    if sys::has_mapping_limit() {
        return UNWATCHED;
    }
    sys::available_bytes().map_or(256 << 20, |bytes| bytes as usize / 8)
}

/// Frees them all.
pub(super) fn give_back() {
    let buffers = std::mem::replace(&mut Spares::lock().shelf, Shelf::EMPTY);
    drop(buffers);
}

static SWEEP: Chore = Chore::new(SWEEP_EVERY, || {
    let (room, mut spares) = (room(), Spares::lock());
    let stale = spares.shelf.sweep();
    let has_more = spares.shelf.bytes() > 0;
    spares.room = has_more.then_some(room);
    drop((spares, stale));
    has_more
});
