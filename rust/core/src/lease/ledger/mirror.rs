//! This process's index of the other processes' windows on one segment.
//!
//! Reading every slot for every request would cost as much as there are windows. So a process
//! keeps them in a [`Tree`], and rereads only the slots that have changed. Whoever proposes a window
//! counts up three words: its slot's, that of its 32 slots, and that of its 1,024. A reader
//! compares them with its own copies from the top down. Ending a window counts nothing: its entry
//! is dropped when a search next meets it.

use std::{
    ops::{ControlFlow, Range},
    sync::{MutexGuard, PoisonError, atomic::Ordering::SeqCst},
};

use super::{Ledger, Record, Seen, Sort, format::CHANGES};
use crate::{
    error::{Result, reserve},
    lease::{
        claim::{Claim, Location},
        outline::Outline,
        tree::{Key, Tree},
    },
    raw::{sync::AtomicU64, sys::fork},
};

#[derive(Default)]
pub(super) struct Mirror {
    /// A forked child starts afresh, since its parent's windows are now another process's.
    generation: u32,
    /// The change counters as they were last read, for each level.
    counts: [Vec<u64>; 3],
    windows: Tree<Record>,
    /// Each slot's entry in `windows`.
    keys: Vec<Option<Key>>,
    /// The window slots that this process has freed, and the one after the last that it found.
    freed: Vec<u16>,
    next: usize,
}

impl Mirror {
    /// Claims a window's slot by `claim_from`, starting where one is likely to be free.
    pub fn claim(
        &mut self,
        states: &[AtomicU64],
        claim_from: impl FnOnce(usize) -> Option<usize>,
    ) -> Option<usize> {
        let mut freed = std::iter::from_fn(|| self.freed.pop()).map(usize::from);
        // With no windows about, the lowest slots are free again, and those are the near ones.
        let lowest = Some(0).filter(|&index| states[index].load(SeqCst) == 0);
        let free = freed.find(|&index| states[index].load(SeqCst) == 0).or(lowest);
        let index = claim_from(free.unwrap_or(self.next))?;
        if free != Some(index) || lowest == Some(index) {
            self.next = index + 1;
        }
        Some(index)
    }

    pub fn freed(&mut self, index: usize) {
        self.freed.push(index as u16);
    }

    /// Rereads whichever of `slots` have changed, going by the counters of `level`.
    fn update(
        &mut self,
        ledger: &Ledger,
        location: Location,
        level: usize,
        slots: Range<usize>,
    ) -> Result<()> {
        let (first, covered) = CHANGES[level];
        let counters = slots.start / covered..slots.end.div_ceil(covered);
        if self.counts[level].len() < counters.end {
            self.counts[level].resize(counters.end, 0);
        }
        for i in counters {
            let count = ledger.near[first + i].load(SeqCst);
            if count == self.counts[level][i] {
                continue;
            }
            if covered == 1 {
                self.reread(ledger, location, i)?;
            } else {
                // A slot is counted as used before its change is, so this must be read after that.
                let end = ledger.used(Sort::Window).min((i + 1) * covered);
                self.update(ledger, location, level + 1, i * covered..end)?;
            }
            self.counts[level][i] = count;
        }
        Ok(())
    }

    fn reread(&mut self, ledger: &Ledger, location: Location, index: usize) -> Result<()> {
        self.forget(index);
        if let Some(record) = ledger.record(Sort::Window, index)? {
            reserve::check()?;
            self.keys.resize(self.keys.len().max(index + 1), None);
            let outline = Outline::of(record.claim(location));
            self.keys[index] = Some(self.windows.insert(index as u64, outline, record));
        }
        Ok(())
    }

    fn forget(&mut self, index: usize) {
        if let Some(key) = self.keys.get_mut(index).and_then(Option::take) {
            self.windows.remove(&key);
        }
    }
}

impl Ledger {
    pub(super) fn mirror(&self) -> MutexGuard<'_, Mirror> {
        let mut mirror = self.mirror.lock().unwrap_or_else(PoisonError::into_inner);
        if mirror.generation != fork::generation() {
            *mirror = Mirror { generation: fork::generation(), ..Mirror::default() };
        }
        mirror
    }

    /// Tells the other processes that a window's slot has changed. The order is the reverse of
    /// the readers', so one that sees a counter change finds the change below it.
    pub(super) fn count_change(&self, index: usize) {
        let mut mirror = self.mirror();
        mirror.forget(index);
        for (level, (first, covered)) in CHANGES.into_iter().enumerate().rev() {
            let before = self.near[first + index / covered].fetch_add(1, SeqCst);
            // This process need not reread a change of its own.
            if let Some(count) = mirror.counts[level].get_mut(index / covered) {
                *count += u64::from(*count == before);
            }
        }
    }

    /// Visits the other processes' windows that clash with `claim`, until `each` breaks.
    #[inline]
    pub(in crate::lease) fn visit_windows<B>(
        &self,
        claim: Claim,
        mut each: impl FnMut(&Record, Seen) -> ControlFlow<B>,
    ) -> Result<Option<B>> {
        let used = self.used(Sort::Window);
        if used == 0 {
            return Ok(None);
        }
        let (mut mirror, mut gone) = (self.mirror(), Vec::new());
        mirror.update(self, claim.location, 0, 0..used)?;
        if mirror.windows.is_empty() {
            return Ok(None);
        }
        let found = mirror.windows.visit(&Outline::of(claim), &mut |_, record| {
            if claim.clashes(record.claim(claim.location)) {
                match self.look(record.slot) {
                    Seen::Gone => gone.push(record.slot.index),
                    seen => each(record, seen)?,
                }
            }
            ControlFlow::Continue(())
        });
        gone.into_iter().for_each(|index| mirror.forget(index));
        Ok(found.break_value())
    }
}
