//! An arena in this process, holds on its blocks, and those blocks as memories.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use super::{
    local::{Arenas, Local},
    words::{ANNEX, Settings, Shared},
};
use crate::{
    error::{Error, Result},
    lease::{Location, TICKET_SLOTS, Ticket},
    memory::{
        FileMode, Handle, Inner, Memory, Storage,
        control::{
            Ref, Seat, Seats,
            format::{TICKETS, TICKETS_USED},
        },
        mapping::Mapping,
        names::{self, Name},
        segment::{Begun, Naming},
        segments,
    },
    raw::{
        Region,
        sys::{Kept, fork::Global},
    },
};

pub(crate) struct Store {
    pub(super) number: u64,
    /// Declared first: the ledger must be closed by the root, which knows when that is safe.
    pub words: Arc<Shared>,
    /// None of the arena's bytes, as a memory. It holds the segment, and travels as any does.
    pub root: Memory,
    /// How many `Arena`s of it there are.
    pub(super) users: AtomicUsize,
    /// Whether `linger` is to look at it.
    pub(super) is_untidy: AtomicBool,
}

/// Who else has an arena.
#[derive(PartialEq)]
pub(crate) enum Company {
    /// Some process has the arena itself, or it is on its way to one.
    Users,
    /// Some have blocks of it, and could open it again by its name.
    Holders,
    Nobody,
}

impl Store {
    pub fn create(settings: Settings) -> Result<Arc<Self>> {
        Self::open(Self::new_root(None, settings)?)
    }

    /// The arena of that name, which is made with `settings` if there is none.
    pub fn named(name: &Name, settings: Settings) -> Result<Arc<Self>> {
        let make = |naming| Self::new_root(Some(naming), settings);
        Self::open(names::open(name, Some(("", &make)))?.memory)
    }

    fn new_root(naming: Option<Naming>, settings: Settings) -> Result<Memory> {
        let (begun, file) =
            Begun::new(None, naming).map_err(|cause| Error::os("cannot create an arena", cause))?;
        let mapping = Mapping::new(Arc::new(Kept::new(file)), Some(0), FileMode::ReadWrite)?;
        let root = segments::share(begun, mapping, ANNEX.end)?;
        Shared::begin(segments::publish(&root)?, settings).map(|()| root)
    }

    /// A process has one store for an arena, however it came by it.
    pub fn open(root: Memory) -> Result<Arc<Self>> {
        let segment = segments::publish(&root)?;
        let mut arenas = Arenas::lock();
        let same = arenas.numbers.get(&segment.id).and_then(|number| arenas.by_number.get(number));
        if let Some(store) = same.and_then(|local| local.note.as_ref()?.upgrade()) {
            return Ok(store.downcast().expect("an arena's note is its store"));
        }
        let words = Arc::new(Shared::open(segment)?);
        arenas.last_number += 1;
        let (number, (users, is_untidy)) = (arenas.last_number, Default::default());
        arenas.numbers.insert(segment.id, number);
        let store = Arc::new(Self { number, words: words.clone(), root, users, is_untidy });
        arenas
            .by_number
            .insert(store.number, Local::new(words, Some(Arc::downgrade(&store) as Weak<_>)));
        Ok(store)
    }

    #[inline]
    pub(super) fn with_local<T>(&self, work: impl FnOnce(&mut Local) -> T) -> T {
        work(Arenas::lock().by_number.get_mut(&self.number).expect("a store is listed"))
    }

    /// Whether this process has the arena itself, and not only blocks of it.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.users.load(SeqCst) > 0
    }

    /// How many blocks this process holds.
    pub fn held(&self) -> usize {
        self.with_local(|local| local.held.len())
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
        Ok(block.map(|block| {
            let mut held = Held::tentative(self, block);
            held.rings = true;
            held
        }))
    }

    /// A handle of the arena that stays good until it is first attached.
    pub fn send(&self) -> Result<Handle> {
        self.root.send().inspect(|handle| self.attach_to(handle.ticket, None))
    }

    /// It is decided by the seats' locks, which no namespace hides.
    pub fn company(&self) -> Company {
        // A receiver takes its seat before it tears up its ticket.
        let is_in_transit = (0..TICKET_SLOTS).any(|slot| self.words.ledger.has_ticket(slot, true));
        self.words.vacate_dead();
        self.with_local(|local| {
            if is_in_transit
                || self.is_open()
                || local.has_unseen_child
                || Seats(self.words.all()).is_any_open()
            {
                Company::Users
            } else if local.is_alone() {
                Company::Nobody
            } else {
                Company::Holders
            }
        })
    }

    /// Makes a ticket hold this block, which the caller holds meanwhile, or none.
    pub(in crate::memory) fn attach_to(&self, ticket: Ticket, block: Option<Ref>) {
        self.words.all()[TICKETS_USED].fetch_max(ticket.slot + 1, SeqCst);
        self.words.all()[TICKETS][ticket.slot as usize].store(block.map_or(0, Ref::packed), SeqCst);
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let mut arenas = Arenas::lock();
        if arenas.numbers.get(&self.words.id) == Some(&self.number) {
            arenas.numbers.remove(&self.words.id);
        }
        let local = arenas.by_number.remove(&self.number);
        drop((arenas, local));
    }
}

/// Keeps a block from being reused.
pub(crate) struct Held {
    pub store: Arc<Store>,
    pub block: Ref,
    /// Whether letting go wakes those who wait for room.
    pub(super) rings: bool,
    /// Whether the user of this process allocated it, and did not receive it.
    pub is_allocated: bool,
    is_memory: bool,
}

impl Held {
    /// A hold that is given up if room is short. Ringing then would wake its own holder, for ever.
    pub(super) fn tentative(store: &Arc<Store>, block: Ref) -> Self {
        Self { store: store.clone(), block, rings: false, is_allocated: false, is_memory: false }
    }

    /// The bytes in use. They are the block's only while this lives.
    #[inline]
    pub fn bytes(&self) -> Result<Region> {
        Ok(self.store.with_local(|local| local.bytes(self.block.index))?.0)
    }

    /// The bytes of a block that only this process will use, as memory of its own.
    pub fn into_value(mut self) -> Result<Memory> {
        struct Value(Region, #[allow(dead_code, reason = "it keeps the bytes")] Held);

        impl AsRef<Region> for Value {
            fn as_ref(&self) -> &Region {
                &self.0
            }
        }

        let region = self
            .store
            .clone()
            .with_local(|local| {
                let block = local.held.get_mut(&self.block.index).expect("it is held");
                (block.is_value, block.memories, self.is_memory) = (true, block.memories + 1, true);
                local.bytes(self.block.index)
            })?
            .0;
        let bytes = 0..region.len();
        Ok(Memory::foreign(Region::part(&Arc::new(Value(region, self)), bytes)))
    }

    /// A process has one memory for a block, however often it receives it.
    #[inline]
    pub fn into_memory(self) -> Result<Memory> {
        let (store, index, mut unused) = (self.store.clone(), self.block.index, Some(self));
        store.with_local(|local| {
            if let Some(known) = local.held[&index].note.as_ref().and_then(Weak::upgrade) {
                return Ok(Memory(known.downcast().expect("a block's note is its memory")));
            }
            let (region, base) = local.bytes(index)?;
            let mut held = unused.take().expect("it is taken once");
            held.is_memory = true;
            let mut inner = Inner::new(Storage::Block(Box::new((region, held))));
            inner.home.location = Location { base, ..store.root.home().location };
            inner.home.ledger = Some(store.words.ledger.clone());
            let inner = Arc::new(inner);
            let block = local.held.get_mut(&index).expect("it is held");
            block.note = Some(Arc::downgrade(&inner) as Weak<_>);
            block.memories += 1;
            Ok(Memory(inner))
        })
    }
}

impl Drop for Held {
    #[inline]
    fn drop(&mut self) {
        self.store.with_local(|local| local.let_go(self.block.index, self.is_memory));
        if self.rings {
            self.store.words.vacancies().notify();
            self.store.tidy_later();
        }
    }
}
