//! The segments that this process holds, each opened once, and those kept for a receiver.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io,
    ops::RangeInclusive,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use super::{
    FileMode, Inner, Memory, MemoryKind, Storage,
    mapping::Mapping,
    segment::{self, Begun, Segment},
};
use crate::{
    error::{Result, bail},
    lease::{Ledger, Ticket},
    raw::{
        blocking,
        chore::{self, Chore},
        sys::{
            Kept, descriptors,
            fork::{Global, global},
        },
    },
};

struct Entry {
    /// Its last reference drops under the lock, so that nobody reopens it while it closes.
    segment: Arc<Segment>,
    memory: Weak<Inner>,
    /// This process's handles in transit. They keep the segment open after its memory has gone.
    tickets: Vec<Ticket>,
}

/// Opens the ledger of a segment that this process could not attach.
type Opener = Box<dyn Fn() -> io::Result<File> + Send>;

struct Segments {
    by_id: BTreeMap<u128, Entry>,
    /// The segments that tickets alone may be keeping open.
    parked: BTreeSet<u128>,
    /// Tickets of handles that nobody will attach. Tearing one up may need a free descriptor.
    declined: Vec<(u128, Ticket, Opener)>,
}

global!(
    Segments = Segments { by_id: BTreeMap::new(), parked: BTreeSet::new(), declined: Vec::new() },
    forked: |segments| {
        for entry in segments.by_id.values_mut() {
            entry.tickets.clear();
            entry.segment.enrol();
        }
        segments.declined.clear();
        segments.sweep();
    }
);

impl Entry {
    fn is_in_transit(&mut self) -> bool {
        self.tickets.retain(|&ticket| self.segment.ledger.is_outstanding(ticket));
        !self.tickets.is_empty()
    }

    fn is_mapped(&self) -> bool {
        Arc::strong_count(&self.segment) > 1
    }
}

impl Segments {
    /// Closes what nothing needs. Returns whether something is left to see to.
    fn sweep(&mut self) -> bool {
        let Self { by_id, parked, declined, .. } = self;
        parked.retain(|id| {
            let Some(entry) = by_id.get_mut(id).filter(|entry| !entry.is_mapped()) else {
                return false;
            };
            entry.is_in_transit() || by_id.remove(id).is_none()
        });
        while let Some((id, ticket, open)) = declined.last() {
            // Opening a ledger that is open already would, on closing, end this process's leases.
            match by_id.get(id) {
                Some(entry) => entry.segment.ledger.tear_up(*ticket),
                None => match open() {
                    Err(error) if descriptors::is_exhausted(&error) => break,
                    file => {
                        _ = file
                            .map(|file| Ledger::open(Kept::new(file)).map(|l| l.tear_up(*ticket)))
                    }
                },
            }
            declined.pop();
        }
        !parked.is_empty() || !declined.is_empty()
    }

    /// Makes a new mapping of `segment` this process's. Only shared memory has leases in the ledger.
    fn adopt(&mut self, mapping: Mapping, segment: Arc<Segment>, kind: MemoryKind) -> Memory {
        let is_shared = kind == MemoryKind::Shared;
        let mut inner = mapping.stored(if is_shared { Storage::Shared } else { Storage::File });
        inner.home.ledger = is_shared.then(|| segment.ledger.clone());
        let inner = Arc::new(inner);
        self.list(&inner, segment);
        Memory(inner)
    }

    fn list(&mut self, inner: &Arc<Inner>, segment: Arc<Segment>) {
        inner.storage.mapping().expect("it was mapped").segment.get_or_init(|| segment.clone());
        let entry = self.by_id.entry(segment.id);
        entry.or_insert(Entry { segment, memory: Weak::new(), tickets: vec![] }).memory =
            Arc::downgrade(inner);
    }
}

/// Makes a segment of a mapping of its new data, with that many words in its ledger's annex.
pub(super) fn share(begun: Begun, mapping: Mapping, annex: usize) -> Result<Memory> {
    let mut segments = Segments::lock();
    let segment = Arc::new(begun.finish(mapping.file.clone(), annex)?);
    Ok(segments.adopt(mapping, segment, MemoryKind::Shared))
}

/// The mapping that other processes could make too, if there is one.
pub(super) fn attachable(memory: &Memory) -> Option<&Mapping> {
    memory.0.storage.mapping().filter(|mapping| mapping.mode != FileMode::CopyOnWrite)
}

/// Makes `memory` attachable, if it is not yet.
pub(super) fn publish(memory: &Memory) -> Result<&Segment> {
    memory.home().check_present()?;
    let Some(mapping) = attachable(memory) else {
        bail!(
            NeedsCopy + CopyToShared,
            "other processes cannot attach this {} memory: only shared memory and files opened \
             'r' or 'r+'",
            memory.kind()
        );
    };
    let mut segments = Segments::lock();
    if mapping.segment.get().is_none() {
        if !segment::can_send(&mapping.file) {
            bail!(
                NeedsCopy + CopyToShared,
                "other processes cannot attach this file: on this system they need a path that \
                 leads to it"
            );
        }
        let begun = Begun::of_file(mapping.file.get()?).map_err(segment::failure)?;
        segments.list(&memory.0, Arc::new(begun.finish(mapping.file.clone(), 0)?));
    }
    Ok(mapping.segment.get().expect("it has been listed"))
}

/// A *ticket* for a handle in transit. It keeps `segment` open until the receiver tears it up.
pub(super) fn issue(segment: &Segment) -> Result<Ticket> {
    let mut segments = Segments::lock();
    let ticket = segment.ledger.issue()?;
    let entry = segments.by_id.get_mut(&segment.id).expect("a mapped segment is listed");
    // Sweeping only when the list would grow keeps the cost of each ticket constant.
    if entry.tickets.len() == entry.tickets.capacity() && entry.is_in_transit() {
        entry.tickets.reserve(entry.tickets.len());
    }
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
    Ok(segments.adopt(Mapping::new(segment.data.clone(), Some(len), mode)?, segment, kind))
}

/// Whether a ticket of this process's has yet to be torn up.
pub(super) fn is_outstanding(id: u128, ticket: Ticket) -> bool {
    Segments::lock().by_id.get(&id).is_some_and(|entry| entry.segment.ledger.is_outstanding(ticket))
}

/// Stops holding every card, as a process that is about to exit would. Unlike its exit, that removes the
/// files that it was the last to hold.
pub(crate) fn leave_cards() {
    let segments = Segments::lock();
    segments.by_id.values().flat_map(|entry| &entry.segment.card).for_each(|card| card.leave());
}

/// Tears up another process's ticket without attaching its segment.
pub(super) fn decline(id: u128, ticket: Ticket, open: Opener) {
    let mut segments = Segments::lock();
    segments.declined.push((id, ticket, open));
    if segments.sweep() {
        SWEEP.request();
    }
}

/// Called as a mapping of `segment` ends.
pub(super) fn release(segment: Arc<Segment>) {
    let (mut segments, id) = (Segments::lock(), segment.id);
    drop(segment);
    let Some(entry) = segments.by_id.get_mut(&id).filter(|entry| !entry.is_mapped()) else {
        return;
    };
    if entry.is_in_transit() {
        segments.parked.insert(id);
        SWEEP.request();
    } else {
        segments.by_id.remove(&id);
    }
}

const PAUSES: RangeInclusive<Duration> = Duration::from_micros(200)..=Duration::from_millis(20);

static SWEEP: Chore = Chore::new(PAUSES, || Segments::lock().sweep());

/// Waits, for at most `patience`, until every handle that this process sent has been received.
pub fn wait_for_receivers(patience: Duration) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < patience
        && Segments::lock().by_id.values_mut().any(Entry::is_in_transit)
    {
        blocking::detached(|| chore::back_off(start, &PAUSES));
        blocking::poll()?;
    }
    Ok(())
}
