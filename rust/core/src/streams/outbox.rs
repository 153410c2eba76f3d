//! The messages that this process has put in queues, and that refer to memory which it holds for them.
//!
//! Such a message must outlive its sender. So a sender that exits first leaves a spare copy of those bytes
//! in the queue's arena. And the sender must not hold the memory for ever: once no process has the queue,
//! it lets go.

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use super::{message, outgoing::Reference};
use crate::{
    error::Result,
    memory::{
        Company, Held, Memory, Store,
        control::{Fifo, Ref},
    },
    raw::{
        chore::Chore,
        sys::fork::{Global, global},
    },
};

const LOOK_EVERY: Duration = Duration::from_millis(50);

/// No spares are made of more of a memory than this while the process that made it holds it. Workers
/// would each copy their parent's weights as they left.
const LARGE: usize = 64 << 20;

struct Parcel {
    store: Arc<Store>,
    message: Ref,
    references: Vec<Reference>,
}

/// No parcel is dropped under this lock.
struct Outbox {
    parcels: Vec<Arc<Parcel>>,
    /// The parent's parcels. A fork handler cannot drop them, so the child's next review does.
    inherited: Vec<Arc<Parcel>>,
    /// How many parcels were left at the last review.
    reviewed: usize,
    is_exiting: bool,
}

global!(
    Outbox = Outbox { parcels: Vec::new(), inherited: Vec::new(), reviewed: 0, is_exiting: false },
    forked: |outbox| {
        outbox.inherited.append(&mut outbox.parcels);
        (outbox.reviewed, outbox.is_exiting) = (0, false);
    }
);

/// A reference that is in transit, in a message that this process holds meanwhile.
struct Owed<'a> {
    message: Arc<Held>,
    link: usize,
    reference: &'a Reference,
}

/// Leaves spares of one memory in one arena. References that overlap, as columns do, share one.
fn leave_spares_of(memory: &Memory, mut owed: Vec<Owed>) -> Result<()> {
    owed.sort_by_key(|it| it.reference.bytes.start);
    let mut hulls = Vec::<(Range<usize>, Vec<&Owed>)>::new();
    for one @ Owed { reference: Reference { bytes, .. }, .. } in &owed {
        match hulls.last_mut().filter(|(hull, _)| bytes.start < hull.end) {
            Some((hull, all)) => {
                hull.end = hull.end.max(bytes.end);
                all.push(one);
            }
            None => hulls.push((bytes.clone(), vec![one])),
        }
    }
    let total = hulls.iter().map(|(hull, _)| hull.len()).sum::<usize>();
    if total <= LARGE || !owed[0].reference.handle.is_held_by_maker() {
        for (hull, all) in hulls {
            let spare = all[0].message.store.allocate_beyond_cap(hull.len())?;
            // As for any reference, it is for the receiver to keep clear of writers.
            spare.bytes()?.span().move_from(0, memory.span(), hull.start, hull.len());
            // Link it before letting go, so that a search for idle blocks sees the hold or the link.
            for Owed { message, link, .. } in all {
                message::set_spare(&message.bytes()?, *link, spare.block, hull.start)?;
            }
        }
    }
    owed.iter().for_each(|it| it.reference.handle.decline());
    Ok(())
}

/// Copies what these messages refer to into their arenas, so that they can outlive this process.
fn leave_spares_for(parcels: &[&Arc<Parcel>]) -> Result<()> {
    let mut by_memory = BTreeMap::<_, (Memory, Vec<Owed>)>::new();
    for Parcel { store, message, references } in parcels.iter().map(|parcel| &***parcel) {
        let Some(message) = store.join(message.index, Some(message.generation))?.map(Arc::new)
        else {
            continue;
        };
        for (link, reference) in
            references.iter().enumerate().filter(|(_, it)| it.handle.is_in_transit())
        {
            let memory = match Memory::attach_for_now(&reference.handle) {
                Err(_) if !reference.handle.is_in_transit() => continue,
                memory => memory?,
            };
            let key = (Arc::as_ptr(store), memory.home().id());
            let (_, owed) = by_memory.entry(key).or_insert((memory, Vec::new()));
            owed.push(Owed { message: message.clone(), link, reference });
        }
    }
    by_memory.into_values().try_for_each(|(memory, owed)| leave_spares_of(&memory, owed))
}

impl Parcel {
    fn is_in_transit(&self) -> bool {
        self.references.iter().any(|reference| reference.handle.is_in_transit())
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

/// Call it once the message is in its queue.
#[cold]
pub(super) fn add(store: &Arc<Store>, message: Ref, references: Vec<Reference>) {
    let mut outbox = Outbox::lock();
    outbox.parcels.push(Arc::new(Parcel { store: store.clone(), message, references }));
    let (is_due, is_exiting) = (outbox.parcels.len() > 2 * outbox.reviewed + 16, outbox.is_exiting);
    drop(outbox);
    if is_due || is_exiting {
        review();
    }
}

/// Drops parcels that are received or unreachable, and leaves spares if due. True if any remain.
fn review() -> bool {
    let mut outbox = Outbox::lock();
    let (all, inherited) = (outbox.parcels.clone(), std::mem::take(&mut outbox.inherited));
    let is_exiting = outbox.is_exiting;
    drop((outbox, inherited));
    let (mut left, mut companies, mut done) = (Vec::new(), BTreeMap::new(), Vec::new());
    for parcel in &all {
        let company = || parcel.discard_if_alone().unwrap_or(Company::Users);
        match parcel
            .is_in_transit()
            .then(|| &*companies.entry(Arc::as_ptr(&parcel.store)).or_insert_with(company))
        {
            None => {}
            Some(Company::Nobody) => {
                parcel.references.iter().for_each(|reference| reference.handle.decline())
            }
            Some(Company::Users) if !is_exiting => continue,
            Some(_) => {
                left.push(parcel);
                continue;
            }
        }
        done.push(Arc::as_ptr(parcel));
    }
    // If the machine has no room for them, the exit waits for the receiver instead.
    if leave_spares_for(&left).is_ok() {
        done.extend(left.into_iter().map(Arc::as_ptr));
    }
    done.sort_unstable();
    let mut outbox = Outbox::lock();
    outbox.parcels.retain(|parcel| done.binary_search(&Arc::as_ptr(parcel)).is_err());
    outbox.reviewed = outbox.parcels.len();
    outbox.reviewed > 0
}

/// A queue's last field. Dropped after the arena, it keeps the outbox reviewed until that is empty.
#[derive(Default)]
pub(super) struct Closing;

impl Drop for Closing {
    fn drop(&mut self) {
        static REVIEW: Chore = Chore::new(LOOK_EVERY..=LOOK_EVERY, review);
        if review() {
            REVIEW.request();
        }
    }
}

/// Leaves spares for every message in transit, now and from now on.
pub fn leave_spares() {
    Outbox::lock().is_exiting = true;
    review();
}
