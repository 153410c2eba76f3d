//! The leases on one shared segment, as all of its processes see them.
//!
//! There is no lock to die holding. A process claims a slot, describes its lease there, marks it
//! *proposed*, and only then reads the other slots. Of two processes that do so at once, at least
//! one sees the other, and withdraws to try again. A slot's state word names its process, so
//! whoever finds a dead one's slot in the way frees it, whatever step that had reached.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::{Conflict, Mode, Refusal, Request};
use crate::{
    error::{Result, error},
    layout::{Dims, Layout, MAX_RANK},
    memory::Control,
    overlap::Placed,
};

/// The windows that one segment can have at once, over all of its processes.
const MAX_WINDOWS: usize = 16_384;

/// Short leases have slots of their own, so that a full table of windows stops no copy.
const MAX_SHORTS: usize = 1024;
const SLOTS: usize = MAX_SHORTS + MAX_WINDOWS;

/// Words 0 and 1 say how many slots of each sort have ever been used. Each slot's state word
/// follows, and then each slot's body: a header, and a length and a stride for each axis.
const STATES: usize = 2;
const HEADER: usize = 6;
const BODY: usize = HEADER + 2 * MAX_RANK;

/// A state is zero, or a stamp with one of these in its lowest bits.
const CLAIMED: u64 = 0;
const PROPOSED: u64 = 1;
const HELD: u64 = 2;
const PHASE: u64 = 3;

fn state(control: &Control, slot: usize) -> &AtomicU64 {
    &control.ledger()[STATES + slot]
}

fn body_range(slot: usize) -> std::ops::Range<usize> {
    STATES + SLOTS + slot * BODY..STATES + SLOTS + (slot + 1) * BODY
}

/// The control words through which a request must be announced, if it must.
#[inline]
pub(super) fn control<'a>(request: &Request<'a>) -> Option<&'a Control> {
    request.memory.control().filter(|_| request.scope.is_none() && !request.layout.is_empty())
}

pub(super) fn withdraw(control: &Control, slot: usize) {
    state(control, slot).store(0, SeqCst);
}

/// A slot of this process's, freed on drop.
pub(super) struct Entry<'a> {
    control: &'a Control,
    slot: usize,
}

impl<'a> Entry<'a> {
    pub fn propose(request: &Request<'a>, window: bool) -> Result<Option<Self>, Refusal> {
        let Some(control) = control(request) else { return Ok(None) };
        let (words, stamp) = (control.ledger(), control.stamp()?);
        let (first, count) = if window { (MAX_SHORTS, MAX_WINDOWS) } else { (0, MAX_SHORTS) };
        let Some(index) = control.claim(&words[STATES + first..][..count], stamp | CLAIMED) else {
            if !window {
                return Err(Refusal::Raced);
            }
            return Err(error!(
                Alias,
                "this shared memory's lease table is full: it has {count} windows. Unmap some."
            )
            .into());
        };
        let entry = Self { control, slot: first + index };
        let used = &words[usize::from(window)];
        if used.load(SeqCst) <= index as u64 {
            control.commit(body_range(entry.slot))?;
            used.fetch_max(index as u64 + 1, SeqCst);
        }
        let Request { layout, mode, .. } = *request;
        let (pid, writes) = (std::process::id() as usize, usize::from(mode == Mode::Write));
        let header: [_; HEADER] =
            [pid, writes, layout.ndim(), layout.offset(), layout.itemsize(), layout.block_size()];
        let axes =
            layout.shape().iter().zip(layout.strides()).flat_map(|(&len, &by)| [len, by as usize]);
        for (word, value) in
            words[body_range(entry.slot)].iter().zip(header.into_iter().chain(axes))
        {
            word.store(value as u64, std::sync::atomic::Ordering::Release);
        }
        state(control, entry.slot).store(stamp | PROPOSED, SeqCst);
        Ok(Some(entry))
    }

    pub fn confirm(&self) {
        state(self.control, self.slot).fetch_add(HELD - PROPOSED, SeqCst);
    }

    /// Leaves the slot to [`withdraw`].
    pub fn keep(self) -> usize {
        std::mem::ManuallyDrop::new(self).slot
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        withdraw(self.control, self.slot);
    }
}

/// Another process's short lease.
pub(super) struct Short<'a> {
    control: &'a Control,
    slot: usize,
    state: u64,
}

impl Short<'_> {
    pub fn is_running(&self) -> bool {
        let word = state(self.control, self.slot);
        word.load(SeqCst) == self.state && !self.control.clear_if_dead(word, self.state)
    }
}

/// The other processes' leases that conflict with a request.
#[derive(Default)]
pub(super) struct Scan<'a> {
    pub windows: Vec<Conflict>,
    pub shorts: Vec<Short<'a>>,
    /// Whether one of them is still only proposed.
    pub raced: bool,
}

pub(super) fn scan<'a>(request: &Request<'a>) -> Scan<'a> {
    let mut found = Scan::default();
    let Some(control) = control(request) else { return found };
    let used = |sort: usize, most: usize| most.min(control.ledger()[sort].load(SeqCst) as usize);
    for slot in (0..used(0, MAX_SHORTS)).chain(MAX_SHORTS..MAX_SHORTS + used(1, MAX_WINDOWS)) {
        let word = state(control, slot);
        let seen = word.load(SeqCst);
        if seen & PHASE == CLAIMED || control.is_own(seen) {
            continue;
        }
        let Some((layout, mode, pid)) = read(&control.ledger()[body_range(slot)]) else { continue };
        let (other, now) = (Placed { layout: &layout, base: 0 }, word.load(SeqCst));
        // A slot that changed hands meanwhile has a newer lease, which will see this one.
        if now & !PHASE != seen & !PHASE
            || !request.clashes(other, mode)
            || control.clear_if_dead(word, now)
        {
            continue;
        }
        match now & PHASE {
            PROPOSED => found.raced = true,
            _ if slot < MAX_SHORTS => found.shorts.push(Short { control, slot, state: now }),
            _ => found.windows.push(request.conflict(other, mode, pid)),
        }
    }
    found
}

/// A slot's lease. Words that were being overwritten may describe none.
fn read(body: &[AtomicU64]) -> Option<(Layout, Mode, u32)> {
    let word = |i: usize| body[i].load(SeqCst) as usize;
    let [pid, writes, ndim, offset, itemsize, block]: [_; HEADER] = std::array::from_fn(word);
    let axes =
        (0..ndim.min(MAX_RANK)).map(|i| (word(HEADER + 2 * i), word(HEADER + 2 * i + 1) as isize));
    let (shape, strides): (Dims<_>, Dims<_>) = axes.unzip();
    let layout = Layout::blocked(&shape, (itemsize, block), Some(&strides), offset).ok()?;
    Some((layout, if writes == 0 { Mode::Read } else { Mode::Write }, pid as u32))
}
