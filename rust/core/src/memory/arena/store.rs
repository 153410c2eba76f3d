//! An arena in this process, holds on its blocks, and those blocks as memories.

use std::sync::{Arc, Weak, atomic::Ordering::SeqCst};

use super::{
    local::{Arenas, Local},
    words::{ANNEX, Settings, Shared},
};
use crate::{
    control::{
        Ref, Seat,
        format::{TICKETS, TICKETS_USED},
    },
    error::{Error, Result},
    lease::{Ledger, Location, TICKET_SLOTS, Ticket},
    memory::{
        FileMode, Handle, Inner, Memory, Storage,
        mapping::Mapping,
        names::{self, Name},
        segments,
    },
    raw::{
        Region,
        sys::{fork::Global, shm::Hold},
    },
};

pub(crate) struct Store {
    pub(super) number: u64,
    /// Declared first: the ledger must be closed by the root, which knows when that is safe.
    pub words: Arc<Shared>,
    /// None of the arena's bytes, as a memory. It holds the segment, and travels as any does.
    pub root: Memory,
}

pub(super) fn numbered(number: u64) -> Option<Arc<Store>> {
    Arenas::lock().by_number.get(&number)?.note.as_ref()?.upgrade()?.downcast().ok()
}

impl Store {
    pub fn create(settings: Settings) -> Result<Arc<Self>> {
        Self::open(Self::new_root("strideview-arena", segments::new_id()?, settings)?)
    }

    /// The arena of that name, which is made with `settings` if there is none.
    pub fn named(name: &Name, settings: Settings) -> Result<Arc<Self>> {
        let make =
            |label: &str, id| Self::new_root(label, id, settings).map(|root| (root, String::new()));
        Self::open(names::open(name, Some(&make))?.0)
    }

    fn new_root(label: &str, id: u128, settings: Settings) -> Result<Memory> {
        let (hold, file) =
            Hold::growing(id, label).map_err(|cause| Error::os("cannot create an arena", cause))?;
        let root = segments::share(
            hold,
            Mapping::new(Arc::new(file), Some(0), FileMode::ReadWrite)?,
            id,
            ANNEX.end,
        )?;
        Shared::begin(segments::publish(&root)?, settings).map(|()| root)
    }

    /// A process has one store for an arena, however it came by it.
    pub fn open(root: Memory) -> Result<Arc<Self>> {
        let segment = segments::publish(&root)?;
        let mut arenas = Arenas::lock();
        let same = arenas.by_number.values().filter(|local| local.is_of(&segment.data));
        if let Some(store) = same.filter_map(|local| local.note.as_ref()?.upgrade()).next() {
            return Ok(store.downcast().expect("an arena's note is its store"));
        }
        let words = Arc::new(Shared::open(segment)?);
        arenas.last_number += 1;
        let store = Arc::new(Self { number: arenas.last_number, words: words.clone(), root });
        arenas
            .by_number
            .insert(store.number, Local::new(words, Some(Arc::downgrade(&store) as Weak<_>)));
        Ok(store)
    }

    #[inline]
    pub(super) fn with_local<T>(&self, work: impl FnOnce(&mut Local) -> T) -> T {
        work(Arenas::lock().by_number.get_mut(&self.number).expect("a store is listed"))
    }

    pub fn seat(&self) -> Result<Seat> {
        self.with_local(Local::seat)
    }

    /// Takes hold of a block in use: of that generation, or of whichever it has.
    #[inline]
    pub fn join(self: &Arc<Self>, index: usize, generation: Option<u32>) -> Result<Option<Held>> {
        let block = self.with_local(|local| {
            local.hold(index, || self.words.blocks().join(index, generation))
        })?;
        Ok(block.map(|block| Held { store: self.clone(), block, rings: true }))
    }

    /// A handle of the arena that stays good until it is first attached.
    pub fn send(&self) -> Result<Handle> {
        self.root.send().inspect(|handle| self.attach_to(handle.ticket, None))
    }

    /// Whether nothing else, in any process or on its way to one, holds the arena. The caller is
    /// about to let go of it.
    pub fn is_last_holder(self: &Arc<Self>) -> bool {
        let Ok(segment) = segments::publish(&self.root) else { return false };
        Arc::strong_count(self) == 1
            && !(0..TICKET_SLOTS).any(|slot| segment.ledger.has_ticket(slot, true))
            && segment.hold.is_last(&Ledger::name(segment.id))
    }

    /// Makes a ticket hold this block, which the caller holds meanwhile, or none.
    pub(in crate::memory) fn attach_to(&self, ticket: Ticket, block: Option<Ref>) {
        self.words.all()[TICKETS_USED].fetch_max(ticket.slot + 1, SeqCst);
        self.words.all()[TICKETS][ticket.slot as usize].store(block.map_or(0, Ref::packed), SeqCst);
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let local = Arenas::lock().by_number.remove(&self.number);
        drop(local);
    }
}

/// Keeps a block from being reused.
pub(crate) struct Held {
    pub store: Arc<Store>,
    pub block: Ref,
    /// Whether letting go wakes those who wait for room.
    pub(super) rings: bool,
}

impl Held {
    /// A hold that is given up if room is short. Ringing then would wake its own holder, for ever.
    pub(super) fn tentative(store: &Arc<Store>, block: Ref) -> Self {
        Self { store: store.clone(), block, rings: false }
    }

    /// The bytes in use. They are the block's only while this lives.
    #[inline]
    pub fn bytes(&self) -> Result<Region> {
        Ok(self.store.with_local(|local| local.bytes(self.block.index))?.0)
    }

    /// A process has one memory for a block, however often it receives it.
    #[inline]
    pub fn into_memory(self) -> Result<Memory> {
        let (store, index, mut unused) = (self.store.clone(), self.block.index, Some(self));
        store.with_local(|local| {
            if let Some(known) = local.held[&index].1.as_ref().and_then(Weak::upgrade) {
                return Ok(Memory(known.downcast().expect("a block's note is its memory")));
            }
            let (region, base) = local.bytes(index)?;
            let held = unused.take().expect("it is taken once");
            let mut inner = Inner::new(Storage::Block(Box::new((region, held))));
            inner.home.location = Location { base, ..store.root.home().location };
            inner.home.ledger = Some(store.words.ledger.clone());
            let inner = Arc::new(inner);
            local.held.get_mut(&index).expect("it is held").1 =
                Some(Arc::downgrade(&inner) as Weak<_>);
            Ok(Memory(inner))
        })
    }
}

impl Drop for Held {
    #[inline]
    fn drop(&mut self) {
        self.store.with_local(|local| local.let_go(self.block.index));
        if self.rings {
            self.store.words.room_bell().ring();
        }
    }
}
