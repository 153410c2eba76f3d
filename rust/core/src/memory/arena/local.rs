//! What this process holds of each arena, and what it knows to be idle.
//!
//! A forked child must hold what it inherits from its first instant, whatever the parent then does.
//! So the parent takes a seat for it beforehand. The seat's lock belongs to an open file, which the
//! child inherits and the parent closes.

use std::{
    any::Any,
    collections::{BTreeMap, HashMap, hash_map::Entry},
    fs::File,
    hash::{BuildHasherDefault, Hasher},
    ops::Range,
    sync::{Arc, Weak, atomic::Ordering::SeqCst},
};

use super::words::{Purpose, Shared};
use crate::{
    control::{
        Feed, Fifo, Idle, Ref, Seat, Seats,
        format::{MAX_SEATS, TICKETS, TICKETS_USED, damaged},
    },
    error::{Error, ErrorKind, Result, bail},
    lease::TICKET_SLOTS,
    raw::{
        Region,
        sys::{descriptors, fork::global, locks, shm},
    },
    reserve,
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

pub(super) struct Local {
    shared: Arc<Shared>,
    pub note: Note,
    seat: Option<(Seat, File)>,
    /// The seat of the child that is being forked.
    heir: Option<(Seat, File)>,
    /// Seats of ancestors, which hold what this process inherited without a seat of its own.
    borrowed: Vec<File>,
    /// How many holds there are on each block.
    pub held: HashMap<usize, (usize, Note), BuildHasherDefault<ByIndex>>,
    zones: Vec<Option<Arc<Region>>>,
    /// The file is at least this long.
    file_len: usize,
    /// By the logarithm of their room, with the best to use last.
    pub idle: Vec<Vec<Idle>>,
    /// The bytes allocated since the last survey, and the blocks and messages that it looked at.
    pub allocated: usize,
    pub surveyed: usize,
}

/// Nothing that holds a block, or an arena, is dropped under this lock.
pub(super) struct Arenas {
    pub by_number: BTreeMap<u64, Local>,
    pub last_number: u64,
}

global!(
    Arenas = Arenas { by_number: BTreeMap::new(), last_number: 0 },
    forked: |arenas| arenas.by_number.values_mut().for_each(Local::inherit),
    forking: |arenas, is_before| {
        for local in arenas.by_number.values_mut() {
            local.heir = None;
            if is_before && !local.held.is_empty() {
                local.bequeath();
            }
        }
    }
);

impl Local {
    pub fn new(shared: Arc<Shared>, note: Note) -> Self {
        let (seat, heir, borrowed, held, zones, idle) = Default::default();
        Self {
            shared,
            note,
            seat,
            heir,
            borrowed,
            held,
            zones,
            file_len: 0,
            idle,
            allocated: 0,
            surveyed: 0,
        }
    }

    pub fn is_of(&self, data: &Arc<File>) -> bool {
        Arc::ptr_eq(&self.shared.data, data)
    }

    /// A new seat, which holds all that this process does.
    #[cold]
    fn take_seat(&self) -> Result<(Seat, File)> {
        let refused =
            |cause| Error::os("cannot join an arena, which takes one more descriptor", cause);
        let file = descriptors::keep(|| shm::reopen(&self.shared.data)).map_err(refused)?;
        let blocks = self.shared.blocks();
        for number in 0..MAX_SEATS {
            if locks::try_own_byte(&file, number as u64).map_err(refused)? {
                let seat = Seats(blocks.0).take(number, || blocks.clear(number));
                for &index in self.held.keys() {
                    blocks.mark(seat, index);
                    blocks.join(index, None);
                }
                return Ok((seat, file));
            }
        }
        bail!(OutOfMemory, "{MAX_SEATS} processes are using this arena, which is the limit")
    }

    #[inline]
    pub fn seat(&mut self) -> Result<Seat> {
        if self.seat.is_none() {
            self.seat = Some(self.take_seat()?);
            self.borrowed.clear();
        }
        Ok(self.seat.as_ref().expect("it has just been taken").0)
    }

    fn bequeath(&mut self) {
        self.heir = self.take_seat().ok();
        if self.heir.is_none() {
            // The child will share this seat, so these blocks stay held for as long as either lives.
            self.held.values_mut().for_each(|(count, _)| *count += 1);
        }
    }

    fn inherit(&mut self) {
        let parents = std::mem::replace(&mut self.seat, self.heir.take());
        if self.seat.is_none() && !self.held.is_empty() {
            self.borrowed.extend(parents.map(|(_, file)| file));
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
        self.held.entry(index).or_default().0 += 1;
        self.shared.blocks().mark(seat, index);
        let held = step();
        if held.is_none() {
            self.let_go(index);
        }
        Ok(held)
    }

    #[inline]
    pub fn let_go(&mut self, index: usize) {
        let Entry::Occupied(mut entry) = self.held.entry(index) else { return };
        entry.get_mut().0 -= 1;
        if entry.get().0 == 0 {
            entry.remove();
            self.seat.iter().for_each(|&(seat, _)| self.shared.blocks().let_go(seat, index));
        }
    }

    /// The bytes in use of a block that is held, and where they start in the file.
    #[inline]
    pub fn bytes(&mut self, index: usize) -> Result<(Region, usize)> {
        let (room, (len, _)) =
            (self.shared.blocks().room(index)?, self.shared.blocks().contents(index));
        let ((number, zone), data) = (zone_of(room.start), &self.shared.data);
        if len <= room.len() && room.start + len > self.file_len {
            let status =
                data.metadata().map_err(|cause| Error::os("cannot map an arena", cause))?;
            self.file_len = status.len() as usize;
        }
        if len > room.len() || room.end > zone.end || room.start + len > self.file_len {
            return Err(damaged("a block is larger than its room"));
        }
        self.zones.resize(self.zones.len().max(number + 1), None);
        let mapped = match &mut self.zones[number] {
            Some(mapped) => mapped,
            none => none.insert(Region::map_range(data, zone.clone())?.into()),
        };
        let start = room.start - zone.start;
        Ok((Region::part(mapped, start..start + len), room.start))
    }

    /// Each block, with `Some` if it is idle. Only if it `checks_life` do the dead hold nothing.
    pub fn survey(&mut self, checks_life: bool) -> Result<Vec<Option<Idle>>> {
        let shared = self.shared.clone();
        let (words, mut messages) = (shared.all(), 0);
        shared.check()?;
        if checks_life {
            shared.vacate_dead();
        }
        let all = shared.blocks().survey(|busy| {
            let used = TICKET_SLOTS.min(words[TICKETS_USED].load(SeqCst) as usize);
            for (slot, ticket) in words[TICKETS].iter().enumerate().take(used) {
                let block = ticket.load(SeqCst);
                if block != 0 && shared.ledger.has_ticket(slot, checks_life) {
                    busy(Ref::unpacked(block).index);
                }
            }
            let visit = |message: usize, is_current: &dyn Fn() -> bool| {
                messages += 1;
                busy(message);
                self.links(message, is_current, busy)
            };
            match shared.settings.purpose {
                Purpose::Arena => Ok(()),
                Purpose::Queue => Fifo(words).for_each(visit),
                Purpose::Topic => Feed(words).for_each(visit),
            }
        })?;
        (self.allocated, self.surveyed) = (0, all.len() + 4 * messages);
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
            words.take(count).for_each(|word| visit(Ref::unpacked(word).index));
        }
        self.let_go(message);
        match bytes {
            // While a subscriber joins, messages that are long gone can seem to be current.
            Err(error) if error.kind() != ErrorKind::Format => Err(error),
            _ => Ok(()),
        }
    }
}
