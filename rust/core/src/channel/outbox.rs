//! The items that this process has put in queues, and that refer to memory which it holds for them.
//!
//! Such an item must outlive its sender. So a sender that exits first leaves a spare copy of those bytes
//! in the queue's arena. And the sender must not hold the memory for ever: once no process has the queue,
//! it lets go.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
    thread,
    time::Duration,
};

use super::draft::Loan;
use crate::{
    control::{Fifo, Ref},
    error::Result,
    memory::{Company, Held, Memory, Store},
    raw::{
        blocking,
        sys::fork::{Global, global},
    },
};

const LOOK_EVERY: Duration = Duration::from_millis(50);

/// No spare is made of more bytes than this while the process that made the memory holds it. Workers
/// would each copy their parent's weights as they left.
const LARGE: usize = 64 << 20;

struct Parcel {
    store: Arc<Store>,
    message: Ref,
    loans: Vec<Loan>,
}

/// No parcel is dropped under this lock.
struct Outbox {
    parcels: Vec<Arc<Parcel>>,
    /// The parent's, which a child cannot drop as it starts.
    inherited: Vec<Arc<Parcel>>,
    /// How many parcels were left at the last review.
    reviewed: usize,
    has_thread: bool,
    is_exiting: bool,
}

global!(
    Outbox = Outbox { parcels: Vec::new(), inherited: Vec::new(), reviewed: 0, has_thread: false, is_exiting: false },
    forked: |outbox| {
        outbox.inherited.append(&mut outbox.parcels);
        (outbox.reviewed, outbox.has_thread, outbox.is_exiting) = (0, false, false);
    }
);

/// The spares made so far: by their arena, their memory's number, and their bytes.
type Spares = BTreeMap<(*const Store, usize, usize, usize), (Held, Memory)>;

impl Parcel {
    fn is_in_transit(&self) -> bool {
        self.loans.iter().any(|loan| loan.handle.is_in_transit())
    }

    /// Makes the item need this process no longer.
    fn leave_spares(&self, spares: &mut Spares) -> Result<()> {
        let Ref { index, generation } = self.message;
        let Some(message) = self.store.join(index, Some(generation))? else { return Ok(()) };
        let in_transit = self.loans.iter().enumerate().filter(|(_, it)| it.handle.is_in_transit());
        for (link, Loan { handle, bytes }) in in_transit {
            if !(bytes.len() > LARGE && handle.is_held_by_maker()) {
                let memory = Memory::attach_for_now(handle)?;
                let key = (Arc::as_ptr(&self.store), memory.home().id(), bytes.start, bytes.end);
                let (spare, _) = match spares.entry(key) {
                    Entry::Occupied(made) => made.into_mut(),
                    Entry::Vacant(entry) => {
                        let spare = self.store.allocate_beyond_cap(bytes.len())?;
                        // As for any reference, it is for the receiver to keep clear of writers.
                        spare.bytes()?.span().move_from(0, memory.span(), bytes.start, bytes.len());
                        entry.insert((spare, memory))
                    }
                };
                // A survey that finds the spare no longer held here reads the message later, and so this.
                message.bytes()?.store_word(8 * (1 + link), spare.block.packed().to_le());
            }
            handle.decline();
        }
        Ok(())
    }

    /// Empties a queue that nobody else has. What a newcomer puts meanwhile stays.
    fn discard_if_alone(&self) -> Result<Company> {
        let fifo = Fifo(self.store.words.all());
        let (end, company) = (fifo.end()?, self.store.company());
        if company == Company::Nobody {
            while let Some(front) = fifo.front()?.filter(|front| front.position() < end) {
                fifo.take(front);
            }
        }
        Ok(company)
    }
}

/// Call it once the item is in its queue.
#[cold]
pub(super) fn add(store: &Arc<Store>, message: Ref, loans: Vec<Loan>) {
    let mut outbox = Outbox::lock();
    outbox.parcels.push(Arc::new(Parcel { store: store.clone(), message, loans }));
    let (is_due, is_exiting) = (outbox.parcels.len() > 2 * outbox.reviewed + 16, outbox.is_exiting);
    drop(outbox);
    if is_due || is_exiting {
        review();
    }
}

/// Forgets what has been received, and sees to what cannot wait for that. Returns whether any are left.
fn review() -> bool {
    let mut outbox = Outbox::lock();
    let (all, inherited) = (outbox.parcels.clone(), std::mem::take(&mut outbox.inherited));
    let is_exiting = outbox.is_exiting;
    drop((outbox, inherited));
    let (mut spares, mut companies, mut done) = (Spares::new(), BTreeMap::new(), Vec::new());
    for parcel in &all {
        let company = || parcel.discard_if_alone().unwrap_or(Company::Users);
        match parcel
            .is_in_transit()
            .then(|| &*companies.entry(Arc::as_ptr(&parcel.store)).or_insert_with(company))
        {
            None => {}
            Some(Company::Nobody) => parcel.loans.iter().for_each(|loan| loan.handle.decline()),
            Some(Company::Users) if !is_exiting => continue,
            // If the machine has no room for them, the exit waits for the receiver instead.
            Some(_) if parcel.leave_spares(&mut spares).is_err() => continue,
            Some(_) => {}
        }
        done.push(Arc::as_ptr(parcel));
    }
    done.sort_unstable();
    let mut outbox = Outbox::lock();
    outbox.parcels.retain(|parcel| done.binary_search(&Arc::as_ptr(parcel)).is_err());
    outbox.reviewed = outbox.parcels.len();
    outbox.reviewed > 0
}

/// It drops after a queue's arena, and watches the items that are still in transit.
#[derive(Default)]
pub(super) struct Closing;

impl Drop for Closing {
    fn drop(&mut self) {
        let watch = || loop {
            thread::sleep(LOOK_EVERY);
            review();
            let mut outbox = Outbox::lock();
            outbox.has_thread = !outbox.parcels.is_empty();
            if !outbox.has_thread {
                return;
            }
        };
        if review() {
            let mut outbox = Outbox::lock();
            outbox.has_thread = outbox.has_thread || blocking::spawn(watch).is_ok();
        }
    }
}

/// Leaves spares for every item in transit, now and from now on.
pub(super) fn before_exit() {
    Outbox::lock().is_exiting = true;
    review();
}
