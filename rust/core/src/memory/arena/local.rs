//! What this process holds of each arena, and what it knows to be idle.
//!
//! A forked child must hold what it inherits from its first instant, whatever the parent then does.
//! So the parent takes a seat for it beforehand. The seat's lock belongs to an open file, which the
//! child inherits and the parent closes.
//!
//! Some blocks are *values*: arrays that a queue has delivered, which are their receiver's alone. Before
//! a fork they are mapped privately, so that parent and child each get their own, as of any other array.

use std::{
    any::Any,
    collections::{BTreeMap, HashMap, hash_map::Entry},
    hash::{BuildHasherDefault, Hasher},
    ops::Range,
    sync::{Arc, Weak, atomic::Ordering::SeqCst},
};

use super::{
    catalog::Catalog,
    words::{Purpose, Shared},
};
use crate::{
    error::{Error, ErrorKind, Result, bail, reserve},
    lease::TICKET_SLOTS,
    memory::control::{
        Feed, Fifo, Idle, Ref, Seat, Seats,
        format::{MAX_SEATS, TICKETS, TICKETS_USED, damaged},
    },
    raw::{
        Region,
        sys::{self, Kept, descriptors, fork::global, locks, shm},
    },
};

/// The bytes in the first mapping of an arena's file. Each later one doubles what is mapped.
const FIRST_ZONE: usize = 64 << 20;

/// The number of the mapping that has an offset, and all the offsets that it has.
pub(super) fn zone_of(offset: usize) -> (usize, Range<usize>) {
    match (offset / FIRST_ZONE).checked_ilog2() {
        None => (0, 0..FIRST_ZONE),
        Some(log) => (log as usize + 1, FIRST_ZONE << log..FIRST_ZONE << (log + 1)),
    }
}

/// What the layer above keeps with an arena, and with a block that is held.
pub(super) type Note = Option<Weak<dyn Any + Send + Sync>>;

/// Hashes a block's index. The standard hash would be a tenth of a message's cost.
#[derive(Default)]
pub(super) struct ByIndex(u64);

impl Hasher for ByIndex {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_usize(byte.into()));
    }

    fn write_usize(&mut self, index: usize) {
        self.0 = (self.0 ^ index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn finish(&self) -> u64 {
        self.0.rotate_left(32)
    }
}

/// What keeps a seat's lock. On Linux the mapping does so even if the program closes the descriptor.
struct Lock {
    _file: Kept,
    _mapping: Option<Region>,
}

/// A block that this process holds.
#[derive(Default)]
pub(super) struct Holding {
    count: usize,
    /// How many of those holds are memories. The others end with some thread's call.
    pub memories: usize,
    pub note: Note,
    pub is_value: bool,
    is_private: bool,
}

impl Holding {
    /// A child has none of its parent's other threads, and so could never end their holds.
    fn is_inherited(&self) -> bool {
        self.memories > 0 || self.is_private
    }
}

pub(super) struct Local {
    shared: Arc<Shared>,
    pub note: Note,
    seat: Option<(Seat, Lock)>,
    /// The seat of the child that is being forked.
    heir: Option<(Seat, Lock)>,
    /// Seats of ancestors, which hold what this process inherited without a seat of its own.
    borrowed: Vec<Lock>,
    /// Whether this process has the arena itself.
    is_open: bool,
    /// Set once a child has been forked that has it too, with no seat to say so.
    pub has_unseen_child: bool,
    pub held: HashMap<usize, Holding, BuildHasherDefault<ByIndex>>,
    zones: Vec<Option<Arc<Region>>>,
    /// The file is at least this long.
    file_len: usize,
    pub catalog: Catalog,
}

/// Nothing that holds a block, or an arena, is dropped under this lock.
pub(super) struct Arenas {
    pub by_number: BTreeMap<u64, Local>,
    /// The number of each segment's latest store.
    pub numbers: BTreeMap<u128, u64>,
    pub last_number: u64,
}

global!(
    Arenas = Arenas { by_number: BTreeMap::new(), numbers: BTreeMap::new(), last_number: 0 },
    forked: |arenas| arenas.by_number.values_mut().for_each(Local::inherit),
    forking: |arenas, is_before| {
        for local in arenas.by_number.values_mut() {
            local.heir = None;
            if is_before && (local.is_open || !local.held.is_empty()) {
                local.bequeath();
            }
        }
    }
);

impl Local {
    pub fn new(shared: Arc<Shared>, note: Note) -> Self {
        let (seat, heir, borrowed, is_open, has_unseen_child, held, zones, file_len, catalog) =
            Default::default();
        Self {
            shared,
            note,
            seat,
            heir,
            borrowed,
            is_open,
            has_unseen_child,
            held,
            zones,
            file_len,
            catalog,
        }
    }

    /// A new seat, which holds what it `takes` of all that this process does.
    #[cold]
    fn take_seat(&self, takes: fn(&Holding) -> bool) -> Result<(Seat, Lock)> {
        let refused =
            |cause| Error::os("cannot join an arena, which takes one more descriptor", cause);
        let data = self.shared.data.get()?;
        let file = descriptors::keep(|| shm::reopen(data)).map_err(refused)?;
        let blocks = self.shared.blocks();
        for number in 0..MAX_SEATS {
            if locks::try_own_byte(&file, number as u64).map_err(refused)? {
                let seat = Seats(blocks.0).take(number, || blocks.clear(number));
                for (&index, _) in self.held.iter().filter(|(_, block)| takes(block)) {
                    blocks.mark(seat, index);
                    blocks.join(index, None);
                }
                Seats(blocks.0).set_open(seat, self.is_open);
                let _mapping = cfg!(unix).then(|| Region::map_read_only(&file, 1).ok()).flatten();
                return Ok((seat, Lock { _file: Kept::new(file), _mapping }));
            }
        }
        bail!(OutOfMemory, "{MAX_SEATS} processes are using this arena, which is the limit")
    }

    #[inline]
    pub fn seat(&mut self) -> Result<Seat> {
        if self.seat.is_none() {
            self.seat = Some(self.take_seat(|_| true)?);
            self.borrowed.clear();
        }
        Ok(self.seat.as_ref().expect("it has just been taken").0)
    }

    /// A process that cannot have a seat says so when it first needs a block.
    pub fn set_open(&mut self, is_open: bool) {
        self.is_open = is_open;
        let seat =
            if is_open { self.seat().ok() } else { self.seat.as_ref().map(|&(seat, _)| seat) };
        seat.into_iter().for_each(|seat| Seats(self.shared.all()).set_open(seat, is_open));
    }

    /// Whether no other process has a seat, and this one holds no block.
    pub fn is_alone(&self) -> bool {
        let own = self.seat.as_ref().map(|&(seat, _)| seat);
        self.held.is_empty() && Seats(self.shared.all()).taken().all(|seat| Some(seat) == own)
    }

    pub fn do_others_hold_more(&self) -> bool {
        self.seat.as_ref().is_some_and(|&(seat, _)| self.shared.blocks().do_others_hold_more(seat))
    }

    /// Maps the pages of a block anew. Returns whether that worked.
    #[cold]
    fn remap(&self, index: usize, shared: bool) -> bool {
        let blocks = self.shared.blocks();
        let (Ok(room), Ok(data)) = (blocks.room(index), self.shared.data.get()) else {
            return false;
        };
        let (number, zone) = zone_of(room.start);
        let is_whole =
            (room.start | room.end).is_multiple_of(sys::page_size()) && room.end <= zone.end;
        let mapped = self.zones.get(number).and_then(Option::as_ref).filter(|_| is_whole);
        let bytes = room.start - zone.start..room.end - zone.start;
        mapped.is_some_and(|mapped| mapped.remap(bytes, data, room.start, shared))
    }

    fn bequeath(&mut self) {
        let values = self.held.iter().filter(|(_, block)| block.is_value && !block.is_private);
        for index in Vec::from_iter(values.map(|(&index, _)| index)) {
            let is_private = self.remap(index, false);
            self.held.entry(index).and_modify(|block| block.is_private = is_private);
        }
        self.heir = self.take_seat(Holding::is_inherited).ok();
        if self.heir.is_none() {
            // The child will share this seat, so these blocks stay held for as long as either lives.
            self.held.values_mut().for_each(|block| block.count += 1);
            self.has_unseen_child |= self.is_open;
        }
    }

    fn inherit(&mut self) {
        let parents = std::mem::replace(&mut self.seat, self.heir.take());
        if self.seat.is_some() {
            self.held.retain(|_, block| block.is_inherited());
            self.held.values_mut().for_each(|block| block.count = block.memories.max(1));
        } else if !self.held.is_empty() {
            self.borrowed.extend(parents.map(|(_, lock)| lock));
        }
    }

    /// Takes hold of a block, if `step` does once it is marked.
    #[inline]
    pub fn hold(
        &mut self,
        index: usize,
        step: impl FnOnce() -> Option<Ref>,
    ) -> Result<Option<Ref>> {
        let seat = self.seat()?;
        if self.held.try_reserve(1).is_err() {
            bail!(OutOfMemory, "cannot allocate a list of over {} blocks", self.held.len());
        }
        self.held.entry(index).or_default().count += 1;
        self.shared.blocks().mark(seat, index);
        let held = step();
        if held.is_none() {
            self.let_go(index, false);
        }
        Ok(held)
    }

    #[inline]
    pub fn let_go(&mut self, index: usize, is_memory: bool) {
        let Entry::Occupied(mut entry) = self.held.entry(index) else { return };
        entry.get_mut().count -= 1;
        entry.get_mut().memories -= usize::from(is_memory);
        if entry.get().count > 0 {
            return;
        }
        let block = entry.remove();
        if block.is_private && !self.remap(index, true) {
            // This process would not see the block's next use, so there is none.
            self.held.insert(index, Holding { count: 1, ..block });
            return;
        }
        self.seat.iter().for_each(|&(seat, _)| self.shared.blocks().let_go(seat, index));
    }

    /// The bytes in use of a block that is held, and where they start in the file.
    #[inline]
    pub fn bytes(&mut self, index: usize) -> Result<(Region, usize)> {
        let (room, (len, _)) =
            (self.shared.blocks().room(index)?, self.shared.blocks().contents(index));
        let ((number, zone), data) = (zone_of(room.start), &self.shared.data);
        if len <= room.len() && room.start + len > self.file_len {
            let status =
                data.get()?.metadata().map_err(|cause| Error::os("cannot map an arena", cause))?;
            self.file_len = status.len() as usize;
        }
        if len > room.len() || room.end > zone.end || room.start + len > self.file_len {
            return Err(damaged("a block is larger than its room"));
        }
        self.zones.resize(self.zones.len().max(number + 1), None);
        let mapped = match &mut self.zones[number] {
            Some(mapped) => mapped,
            none => none.insert(Region::map_range(data.get()?, zone.clone())?.into()),
        };
        let start = room.start - zone.start;
        Ok((Region::part(mapped, start..start + len), room.start))
    }

    /// Each of `blocks`, with `Some` if it is idle. Only if it `checks_life` do the dead hold nothing.
    pub fn survey(&mut self, blocks: &[usize], checks_life: bool) -> Result<Vec<Option<Idle>>> {
        let shared = self.shared.clone();
        let words = shared.all();
        shared.check()?;
        if checks_life {
            shared.vacate_dead();
        }
        let all = shared.blocks().survey(blocks, |busy| {
            let used = TICKET_SLOTS.min(words[TICKETS_USED].load(SeqCst) as usize);
            for (slot, ticket) in words[TICKETS].iter().enumerate().take(used) {
                let block = ticket.load(SeqCst);
                if block != 0 && shared.ledger.has_ticket(slot, checks_life) {
                    busy(Ref::unpacked(block).index);
                }
            }
            let visit = |message: usize, is_current: &dyn Fn() -> bool| {
                busy(message);
                self.links(message, is_current, busy)
            };
            match shared.settings.purpose {
                Purpose::Arena => Ok(()),
                Purpose::Queue => Fifo(words).for_each(visit),
                Purpose::Topic => Feed(words).for_each(visit),
            }
        })?;
        reserve::check().map(|()| all)
    }

    /// Visits the blocks that a message names. It starts with their number, and then lists them.
    fn links(
        &mut self,
        message: usize,
        is_current: &dyn Fn() -> bool,
        visit: &mut dyn FnMut(usize),
    ) -> Result<()> {
        let shared = self.shared.clone();
        if !shared.blocks().contents(message).1 {
            return Ok(());
        }
        // It is held, and then found to be in transit still, so that nobody is writing it.
        self.hold(message, || shared.blocks().join(message, None))?;
        let bytes = is_current().then(|| self.bytes(message)).transpose();
        if let Ok(Some((bytes, _))) = &bytes {
            let mut words = (0..bytes.len() / 8).map(|i| {
                let mut word = [0; 8];
                bytes.span().read(8 * i, &mut word);
                u64::from_le_bytes(word)
            });
            let count = words.next().unwrap_or(0) as usize;
            words
                .take(count)
                .filter(|&word| word != 0)
                .for_each(|word| visit(Ref::unpacked(word).index));
        }
        self.let_go(message, false);
        match bytes {
            // While a subscriber joins, messages that are long gone can seem to be current.
            Err(error) if error.kind() != ErrorKind::Format => Err(error),
            _ => Ok(()),
        }
    }
}
