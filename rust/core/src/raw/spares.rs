//! Freed buffers that are kept for a moment, since new pages take longer than copying into them.
//!
//! A loop that makes and drops arrays gets the same few buffers again and again. They take at most an
//! eighth of the memory that is available, and a thread frees each once it has lain for half a second
//! to a second. Only a megabyte may stay for longer.

use std::{alloc, ptr::NonNull, thread, time::Duration};

use super::{
    blocking,
    sys::{
        self,
        fork::{Global, global},
    },
};

/// Buffers, at most.
const MOST: usize = 16;

/// Bytes that need no thread to watch them.
const UNWATCHED: usize = 1 << 20;

const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Bytes from the global allocator.
pub(super) struct Buffer {
    start: NonNull<u8>,
    layout: alloc::Layout,
    /// Whether it began as zeros, so that every byte has a value.
    is_initialised: bool,
    was_spare: bool,
    /// Whether the watcher has seen it among the spares.
    is_stale: bool,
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
        Some(Self {
            start: NonNull::new(start)?,
            layout,
            is_initialised: zeroed,
            was_spare: false,
            is_stale: false,
        })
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
    /// The latest last.
    buffers: Vec<Buffer>,
    /// The bytes that they may take, while a thread watches them.
    room: Option<usize>,
}

const NONE: Spares = Spares { buffers: Vec::new(), room: None };

// A child has no watcher, and no business with what its parent's arrays held.
global!(Spares = NONE, forked: |spares| *spares = NONE);

/// A spare of at least `size` bytes, and not much more.
pub(super) fn take(size: usize, is_initialised: bool) -> Option<Buffer> {
    let mut spares = Spares::lock();
    let fits = |spare: &Buffer| {
        (size..=size + size / 4).contains(&spare.layout.size())
            && spare.is_initialised >= is_initialised
    };
    spares.buffers.iter().rposition(fits).map(|i| spares.buffers.remove(i))
}

pub(super) fn keep(mut buffer: Buffer) {
    let (mut spares, size) = (Spares::lock(), buffer.layout.size());
    let mut bytes = size + spares.buffers.iter().map(|spare| spare.layout.size()).sum::<usize>();
    if bytes > UNWATCHED && spares.room.is_none() {
        let room = Some(room()).filter(|&room| room > UNWATCHED);
        spares.room = room.filter(|_| blocking::builder().spawn(watch).is_ok());
    } else if bytes > UNWATCHED && !buffer.was_spare && sys::has_mapping_limit() {
        spares.room = Some(UNWATCHED);
    }
    let (room, mut freed) = (spares.room.unwrap_or(UNWATCHED), Vec::new());
    if size <= room {
        while bytes > room || spares.buffers.len() >= MOST {
            bytes -= spares.buffers[0].layout.size();
            freed.push(spares.buffers.remove(0));
        }
        (buffer.was_spare, buffer.is_stale) = (true, false);
        spares.buffers.push(buffer);
    }
    // Unmapping is slow, so it waits until the lock has gone.
    drop(spares);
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
    let buffers = std::mem::take(&mut Spares::lock().buffers);
    drop(buffers);
}

fn watch() {
    loop {
        thread::sleep(LOOK_EVERY);
        let (room, mut spares) = (room(), Spares::lock());
        let is_stale = |spare: &mut Buffer| std::mem::replace(&mut spare.is_stale, true);
        let stale = Vec::from_iter(spares.buffers.extract_if(.., is_stale));
        let is_over = spares.buffers.is_empty();
        spares.room = (!is_over).then_some(room);
        drop((spares, stale));
        if is_over {
            return;
        }
    }
}
