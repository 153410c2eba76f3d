//! Publishes this process's leases on a segment, and reads the others'.
//!
//! A process claims a slot, describes its lease there, marks it *proposed*, and only then reads
//! the other slots. Of two processes that do so at once, at least one sees the other, and withdraws
//! to try again. A slot's state word names its process, so whoever finds a dead one's slot in the
//! way frees it, whatever step that had reached.
//!
//! Everything here runs under the lease table's lock.

use std::{
    sync::atomic::Ordering::{Release, SeqCst},
    time::Duration,
};

use super::{
    Ledger, Sort,
    format::{self, FAR, HEADER, STATES, TIMES, USED},
};
use crate::{
    error::{Error, Result},
    layout::{Dims, Layout, MAX_RANK},
    lease::claim::{Claim, Location, Mode, Standing},
    raw::{Words, sync::AtomicU64, sys::shm},
};

/// A state is zero, or a stamp with one of these in its lowest bits.
const CLAIMED: u64 = 0;
const PROPOSED: u64 = 1;
const HELD: u64 = 2;
const PHASE: u64 = 3;

/// A slot, and the stamp of the lease that had it at one time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::lease) struct Slot {
    pub(super) sort: Sort,
    pub(super) index: usize,
    stamp: u64,
}

/// What became of the lease in a [`Slot`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::lease) enum Seen {
    Gone,
    Proposed,
    Held,
}

/// Another process's lease, or its place in the queue.
pub(in crate::lease) struct Record {
    pub slot: Slot,
    pub layout: Layout,
    pub mode: Mode,
    pub pid: u32,
}

impl Record {
    /// `location` is that of any memory in the segment.
    pub fn claim(&self, location: Location) -> Claim<'_> {
        Claim {
            layout: &self.layout,
            parts: None,
            location: Location { base: 0, ..location },
            mode: self.mode,
        }
    }
}

/// A slot of this process's, freed on drop.
pub(in crate::lease) struct Entry<'a> {
    ledger: &'a Ledger,
    slot: Slot,
}

impl Entry<'_> {
    pub fn confirm(&self) {
        self.ledger.state(self.slot.sort, self.slot.index).store(self.slot.stamp | HELD, SeqCst);
    }

    /// Rewrites a waiter's times. Each is valid alone, so a reader may mix old and new.
    pub fn stand(&self, Standing { since, seen, stuck_from }: Standing) -> Result<()> {
        // A signal handler may have forked, and the slot is then the parent's.
        if !self.ledger.is_own(self.slot.stamp) {
            return Ok(());
        }
        let words = &self.ledger.body(self.slot.sort, self.slot.index)?[TIMES];
        for (word, time) in words.iter().zip([since, seen, stuck_from]) {
            word.store(time.as_nanos().try_into().unwrap_or(u64::MAX), SeqCst);
        }
        self.confirm();
        Ok(())
    }

    /// Leaves the slot to [`Ledger::withdraw`].
    pub fn keep(self) -> Slot {
        std::mem::ManuallyDrop::new(self).slot
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.ledger.withdraw(self.slot);
    }
}

impl Ledger {
    fn state(&self, sort: Sort, index: usize) -> &AtomicU64 {
        &self.near[STATES + sort.slots().start + index]
    }

    fn body(&self, sort: Sort, index: usize) -> Result<&[AtomicU64]> {
        let words = format::body(sort, index);
        if words.start < FAR {
            return Ok(&self.near[words]);
        }
        if self.far.get().is_none() {
            let _ = self.far.set(Words::map(self.file.get()?, FAR..format::WORDS)?);
        }
        Ok(&self.far.get().expect("it has just been mapped")[words.start - FAR..words.end - FAR])
    }

    /// How many of a sort's slots have ever been used.
    #[inline]
    pub(super) fn used(&self, sort: Sort) -> usize {
        sort.slots().len().min(self.near[USED + sort as usize].load(SeqCst) as usize)
    }

    /// Publishes a lease as proposed. `None` if the sort has no free slot.
    pub(in crate::lease) fn propose(&self, sort: Sort, claim: Claim) -> Result<Option<Entry<'_>>> {
        let stamp = self.stamp()?;
        let states = &self.near[STATES..][sort.slots()];
        let claim_from = |start| self.claim(states, start, stamp | CLAIMED);
        let index = match sort {
            Sort::Window => self.mirror().claim(states, claim_from),
            _ => claim_from(0),
        };
        let Some(index) = index else { return Ok(None) };
        let entry = Entry { ledger: self, slot: Slot { sort, index, stamp } };
        if self.used(sort) <= index {
            // With pages behind it, touching the body cannot fail.
            let body = format::body(sort, index);
            shm::commit(self.file.get()?, 8 * body.start, 8 * body.len())
                .map_err(|cause| Error::os("cannot grow a shared segment's lease table", cause))?;
            self.near[USED + sort as usize].fetch_max(index as u64 + 1, SeqCst);
        }
        let (body, Claim { layout, location, mode, .. }) = (self.body(sort, index)?, claim);
        let (pid, writes) = (self.pid.load(SeqCst) as usize, usize::from(mode == Mode::Write));
        let item = [location.base + layout.offset(), layout.itemsize(), layout.block_size()];
        let header = [[pid, writes, layout.ndim()], item, [0; 3]];
        let axes = layout.shape().iter().zip(layout.strides());
        let axes = axes.flat_map(|(&len, &stride)| [len, stride as usize]);
        for (word, value) in body.iter().zip(header.into_iter().flatten().chain(axes)) {
            word.store(value as u64, Release);
        }
        self.state(sort, index).store(stamp | PROPOSED, SeqCst);
        if sort == Sort::Window {
            self.count_change(index);
        }
        Ok(Some(entry))
    }

    /// Frees a slot, unless it was the parent process's.
    pub(in crate::lease) fn withdraw(&self, slot: Slot) {
        if self.is_own(slot.stamp) {
            self.state(slot.sort, slot.index).store(0, Release);
            if slot.sort == Sort::Window {
                self.mirror().freed(slot.index);
            }
        }
    }

    /// What another process has in a slot. One that changes hands while it is read has a newer
    /// lease, which will see the caller's.
    pub(super) fn record(&self, sort: Sort, index: usize) -> Result<Option<Record>> {
        let state = self.state(sort, index);
        let before = state.load(SeqCst);
        if before & PHASE == CLAIMED || self.is_own(before) {
            return Ok(None);
        }
        let (body, slot) = (self.body(sort, index)?, Slot { sort, index, stamp: before & !PHASE });
        let word = |i: usize| body[i].load(SeqCst) as usize;
        let [pid, writes, ndim, offset, itemsize, block] = std::array::from_fn(word);
        let axis = |i: usize| (word(HEADER + 2 * i), word(HEADER + 2 * i + 1) as isize);
        let (shape, strides): (Dims<_>, Dims<_>) = (0..ndim.min(MAX_RANK)).map(axis).unzip();
        let layout = Layout::blocked(&shape, (itemsize, block), Some(&strides), offset).ok();
        let mode = if writes == 0 { Mode::Read } else { Mode::Write };
        let layout = layout.filter(|_| state.load(SeqCst) & !PHASE == slot.stamp);
        Ok(layout.map(|layout| Record { slot, layout, mode, pid: pid as u32 }))
    }

    /// Whether a slot still has the lease that it had, and its holder lives.
    pub(in crate::lease) fn look(&self, slot: Slot) -> Seen {
        let state = self.state(slot.sort, slot.index);
        match state.load(SeqCst) {
            now if now & !PHASE != slot.stamp || self.clear_if_dead(state, now) => Seen::Gone,
            now if now & PHASE == HELD => Seen::Held,
            _ => Seen::Proposed,
        }
    }

    /// Visits the other processes' short leases, or waiters, that clash with `claim`.
    #[inline]
    pub(in crate::lease) fn visit(
        &self,
        sort: Sort,
        claim: Claim,
        mut each: impl FnMut(Record, Seen),
    ) -> Result<()> {
        for index in 0..self.used(sort) {
            if let Some(record) = self.record(sort, index)?
                && claim.clashes(record.claim(claim.location))
                && let seen @ (Seen::Proposed | Seen::Held) = self.look(record.slot)
            {
                each(record, seen);
            }
        }
        Ok(())
    }

    /// A waiter's times.
    pub(in crate::lease) fn standing(&self, slot: Slot) -> Result<Standing> {
        let words = &self.body(slot.sort, slot.index)?[TIMES];
        let [since, seen, stuck_from] =
            std::array::from_fn(|i| Duration::from_nanos(words[i].load(SeqCst)));
        Ok(Standing { since, seen, stuck_from })
    }
}
