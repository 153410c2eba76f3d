//! The segments that this process holds, each opened once, and those kept for a receiver.

use std::{
    collections::BTreeMap,
    fs::File,
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use super::{
    FileMode, Inner, Memory, MemoryKind,
    control::{Control, Ticket},
    memfd,
};
use crate::{
    error::{Error, Result, bail},
    raw::fork::{Global, global},
};

/// The two descriptors through which other processes attach.
pub(super) struct Segment {
    pub id: u128,
    /// Declared first so that it closes first: while it is open, `data` has not been reused.
    pub control: Control,
    pub data: Arc<File>,
}

struct Entry {
    /// Its last reference drops under the lock, so that nobody reopens it while it closes.
    segment: Arc<Segment>,
    memory: Weak<Inner>,
    /// This process's handles in transit. They keep the segment open after its memory has gone.
    tickets: Vec<Ticket>,
}

struct Segments {
    by_id: BTreeMap<u128, Entry>,
    /// Whether a thread is waiting to close the segments that only tickets keep open.
    watched: bool,
}

global!(Segments = Segments { by_id: BTreeMap::new(), watched: false }, forked: |segments| {
    segments.by_id.values_mut().for_each(|entry| entry.tickets.clear());
    segments.watched = segments.sweep();
});

impl Entry {
    fn is_in_transit(&mut self) -> bool {
        self.tickets.retain(|&ticket| self.segment.control.is_outstanding(ticket));
        !self.tickets.is_empty()
    }

    fn is_mapped(&self) -> bool {
        Arc::strong_count(&self.segment) > 1
    }
}

impl Segments {
    /// Closes what nothing needs. Returns whether tickets alone still keep some segment open.
    fn sweep(&mut self) -> bool {
        self.by_id.retain(|_, entry| entry.is_mapped() || entry.is_in_transit());
        self.by_id.values().any(|entry| !entry.is_mapped())
    }
}

/// Makes `memory` attachable, if it is not yet.
pub(super) fn publish(memory: &Memory) -> Result<&Segment> {
    memory.check_present()?;
    let Some(backing) = memory.0.backing.as_ref().filter(|b| b.mode != FileMode::CopyOnWrite)
    else {
        bail!(
            NeedsCopy,
            "other processes cannot attach this {} memory: only shared memory and files opened \
             'r' or 'r+'. Use .copy(memory='shared').",
            memory.kind()
        );
    };
    let mut segments = Segments::lock();
    if let Some(segment) = backing.segment.get() {
        return Ok(segment);
    }
    let id =
        memfd::random_id().map_err(|cause| Error::os("cannot name a shared segment", cause))?;
    let segment =
        Arc::new(Segment { id, control: Control::create(id)?, data: backing.file.clone() });
    let entry =
        Entry { segment: segment.clone(), memory: Arc::downgrade(&memory.0), tickets: vec![] };
    segments.by_id.insert(id, entry);
    Ok(backing.segment.get_or_init(|| segment))
}

/// Keeps `segment` open until the ticket is torn up.
pub(super) fn issue(segment: &Segment) -> Result<Ticket> {
    let mut segments = Segments::lock();
    let ticket = segment.control.issue()?;
    let entry = segments.by_id.get_mut(&segment.id).expect("a mapped segment is listed");
    entry.is_in_transit();
    entry.tickets.push(ticket);
    Ok(ticket)
}

/// This process's mapping of segment `id`, made if need be from the descriptors that `open` gives.
pub(super) fn attach(
    id: u128,
    (len, mode, kind): (usize, FileMode, MemoryKind),
    open: impl FnOnce() -> Result<Segment>,
) -> Result<Memory> {
    let mut segments = Segments::lock();
    let entry = segments.by_id.get(&id);
    if let Some(inner) = entry.and_then(|entry| entry.memory.upgrade()) {
        return Ok(Memory(inner));
    }
    let segment = match entry {
        Some(entry) => entry.segment.clone(),
        None => Arc::new(open()?),
    };
    let inner = Arc::new(Inner::map(segment.data.clone(), Some(len), mode, kind)?);
    inner.backing.as_ref().expect("it was mapped").segment.get_or_init(|| segment.clone());
    let entry = segments.by_id.entry(id);
    entry.or_insert(Entry { segment, memory: Weak::new(), tickets: vec![] }).memory =
        Arc::downgrade(&inner);
    Ok(Memory(inner))
}

/// Called as a mapping of `segment` ends.
pub(super) fn release(segment: Arc<Segment>) {
    let (mut segments, id) = (Segments::lock(), segment.id);
    drop(segment);
    let Some(entry) = segments.by_id.get_mut(&id).filter(|entry| !entry.is_mapped()) else {
        return;
    };
    if !entry.is_in_transit() {
        segments.by_id.remove(&id);
    } else if !segments.watched {
        // If the system refuses the thread, the next release asks again.
        segments.watched = thread::Builder::new().name("strideview".into()).spawn(watch).is_ok();
    }
}

fn watch() {
    let start = Instant::now();
    loop {
        pause(start);
        let mut segments = Segments::lock();
        segments.watched = segments.sweep();
        if !segments.watched {
            return;
        }
    }
}

/// Sleeps for longer as a wait goes on.
fn pause(start: Instant) {
    thread::sleep(
        (start.elapsed() / 8).clamp(Duration::from_micros(200), Duration::from_millis(20)),
    );
}

/// Waits, for at most `patience`, until every handle that this process sent has been received.
pub(crate) fn wait_for_receivers(patience: Duration) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < patience
        && Segments::lock().by_id.values_mut().any(Entry::is_in_transit)
    {
        crate::blocking::detached(|| pause(start));
        crate::blocking::poll()?;
    }
    Ok(())
}
