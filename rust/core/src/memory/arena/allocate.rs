//! Finds blocks, and keeps their pages under the arena's cap.
//!
//! Blocks that are smaller than a page are made a page at a time. The first of such *neighbours*
//! notes whether the page is committed, and it is given back only when all of them are idle.

use std::{
    ops::Range,
    sync::{Arc, atomic::Ordering::SeqCst},
};

use smallvec::SmallVec;

use super::{
    local::{Local, zone_of},
    store::{Held, Store},
};
use crate::{
    control::{
        Blocks, Idle, Ref,
        format::{MAX_BLOCKS, damaged},
    },
    error::{Error, Result, bail, error},
    raw::{
        blocking,
        sys::{self, shm},
    },
};

/// Bytes allocated that pay for one step of a survey: when no idle block is known, and when one is
/// but a warmer one might be found.
const NEEDED_SURVEY: usize = 16;
const SPARE_SURVEY: usize = 4096;

/// A block keeps its room for good. So blocks of each room leave this many for each larger room,
/// however deep a queue has been, and when no more can be made a larger one stands in.
const KEPT_FOR_LARGER: usize = 1 << 10;

/// Growth is checked against the machine's memory each time that it passes a multiple of this.
const CHECK_EVERY: usize = 1 << 20;

/// Pages are committed this many bytes at a time, with signals answered in between.
const COMMIT_STEP: usize = 64 << 20;

/// Stands in a block's note of committed bytes while the truth is unknown.
const SOME_PAGES: u64 = 1;

pub(crate) type Holds = SmallVec<[Held; 2]>;

fn room_for(nbytes: usize) -> usize {
    nbytes.clamp(Blocks::SMALLEST, Blocks::END).next_power_of_two()
}

/// The pages that a use of a block needs, and the first block that lies in them.
#[derive(Clone, PartialEq)]
struct Pages {
    first: usize,
    bytes: Range<usize>,
}

impl Store {
    #[inline]
    fn pages(&self, index: usize, nbytes: usize) -> Result<Pages> {
        let (room, page) = (self.words.blocks().room(index)?, sys::page_size());
        // Both are powers of two, and dividing would take most of an allocation's time.
        let first = index
            .checked_sub((room.start & (page - 1)) >> room.len().trailing_zeros())
            .ok_or_else(|| damaged("a block is out of line"))?;
        Ok(Pages {
            first,
            bytes: room.start & !(page - 1)..(room.start + nbytes.max(1) + page - 1) & !(page - 1),
        })
    }

    fn committed_of(&self, first: usize) -> usize {
        self.words.blocks().committed(first).load(SeqCst) as usize
    }

    /// A block for each of `sizes`, all or none. `None` if the arena is too full just now.
    #[inline]
    pub fn allocate(self: &Arc<Self>, sizes: &[usize]) -> Result<Option<Holds>> {
        self.words.check()?;
        self.check_fits(sizes.iter().copied())?;
        match self.try_allocate(sizes, false)? {
            None => {
                self.with_local(|local| self.refresh(local, true))?;
                self.try_allocate(sizes, true)
            }
            holds => Ok(holds),
        }
    }

    /// Fails if blocks of these sizes would not fit even an empty arena.
    #[inline]
    pub fn check_fits(&self, sizes: impl Iterator<Item = usize> + Clone) -> Result<()> {
        let (page, cap) = (sys::page_size(), self.words.settings.nbytes.unwrap_or(Blocks::END / 4));
        let most =
            sizes.clone().fold(0, |sum: usize, n| sum.saturating_add(n).saturating_add(page));
        if most <= cap.min(Blocks::END / 4) {
            return Ok(());
        }
        let (mut small, mut total) = ([0_usize; 32], 0_usize);
        for nbytes in sizes {
            match room_for(nbytes) {
                room if room < page => small[room.ilog2() as usize] += room,
                _ => {
                    total = total
                        .saturating_add(nbytes.checked_next_multiple_of(page).unwrap_or(usize::MAX))
                }
            }
        }
        let total = small
            .iter()
            .fold(total, |total, bytes| total.saturating_add(bytes.next_multiple_of(page)));
        if total > cap.min(Blocks::END / 4) {
            bail!(
                OutOfMemory,
                "this needs {total} bytes, in whole pages, and can never fit an arena of {cap}"
            );
        }
        Ok(())
    }

    #[cold]
    pub fn refusal(&self, nbytes: usize) -> Error {
        let used = self.used().unwrap_or(0);
        match self.words.settings.nbytes {
            Some(cap) => error!(
                OutOfMemory,
                "cannot allocate {nbytes} bytes: the arena is full, with {used} of its {cap} bytes still held"
            ),
            None => error!(
                OutOfMemory,
                "cannot allocate {nbytes} bytes: the arena has about {MAX_BLOCKS} blocks, which is the limit"
            ),
        }
    }

    /// Only if it `trims` does it make room by giving idle pages back.
    #[inline]
    fn try_allocate(self: &Arc<Self>, sizes: &[usize], trims: bool) -> Result<Option<Holds>> {
        let (mut holds, mut missing) = (Holds::new(), Vec::new());
        for &nbytes in sizes {
            let Some(block) = self.with_local(|local| self.claim(local, nbytes))? else {
                return Ok(None);
            };
            holds.push(Held::tentative(self, block));
            self.words.blocks().set_contents(block, nbytes, false);
            let pages = self.pages(block.index, nbytes)?;
            if self.committed_of(pages.first) < pages.bytes.len() {
                missing.push(pages);
            }
        }
        if !missing.is_empty() {
            missing.sort_unstable_by_key(|pages| pages.first);
            missing.dedup();
            if !(self.make_room(&missing, trims)? && self.commit(&missing)?) {
                return Ok(None);
            }
        }
        holds.iter_mut().for_each(|held| held.rings = true);
        Ok(Some(holds))
    }

    /// Claims an idle block of the right room, or a new one.
    #[inline]
    fn claim(&self, local: &mut Local, nbytes: usize) -> Result<Option<Ref>> {
        let (blocks, room) = (self.words.blocks(), room_for(nbytes));
        let class = room.ilog2() as usize;
        local.idle.resize_with(Blocks::END.ilog2() as usize + 1, Vec::new);
        local.allocated = local.allocated.saturating_add(room);
        let is_paid = |local: &Local, rate: usize| local.allocated >= rate * local.surveyed;
        let mut is_fresh = !local.idle[class].is_empty() && is_paid(local, SPARE_SURVEY);
        if is_fresh {
            self.refresh(local, false)?;
        }
        let mut has_checked_life = false;
        loop {
            while let Some(idle) = local.idle[class].pop() {
                if blocks.is_idle(idle)
                    && let Some(block) = local.hold(idle.index, || blocks.claim(idle))?
                {
                    return Ok(Some(block));
                }
                // Another process has used it, which is as much a reason to look again.
                local.allocated = local.allocated.saturating_add(room);
            }
            if !is_fresh && is_paid(local, NEEDED_SURVEY) {
                is_fresh = true;
                self.refresh(local, false)?;
            } else if is_fresh
                && !std::mem::replace(&mut has_checked_life, true)
                && self.words.vacate_dead()
            {
                self.refresh(local, true)?;
            } else {
                let page = sys::page_size();
                let most = MAX_BLOCKS - (Blocks::END.ilog2() as usize - class) * KEPT_FOR_LARGER;
                let start = |at| start_in_one_zone(at, room.max(page));
                let made = blocks.make((page / room).max(1), room, most, start);
                let larger =
                    || local.idle[class..].iter_mut().find_map(Vec::pop).map(|one| vec![one]);
                let Some(found) = made.or_else(larger) else { return Ok(None) };
                local.idle[class].extend(found.into_iter().rev());
            }
        }
    }

    /// Lists the idle blocks anew. Those that have pages are used first, and of those the oldest.
    fn refresh(&self, local: &mut Local, checks_life: bool) -> Result<()> {
        let (blocks, all) = (self.words.blocks(), local.survey(checks_life)?);
        local.idle.iter_mut().for_each(Vec::clear);
        let mut warm = Vec::with_capacity(all.len());
        let mut list = |class: usize, idle| local.idle.get_mut(class).map(|list| list.push(idle));
        for &idle in all.iter().rev().flatten() {
            let class = blocks.room(idle.index)?.len().ilog2() as usize;
            match self.committed_of(self.pages(idle.index, 0)?.first) {
                0 => _ = list(class, idle),
                _ => warm.push((class, idle)),
            }
        }
        warm.iter().for_each(|&(class, idle)| _ = list(class, idle));
        Ok(())
    }

    /// Whether the missing pages fit under the cap. It fails if the machine has not got them.
    #[cold]
    fn make_room(self: &Arc<Self>, missing: &[Pages], trims: bool) -> Result<bool> {
        let page = sys::page_size();
        let lacks = |Pages { first, bytes }: &Pages| {
            bytes.len() - self.committed_of(*first).min(bytes.len()) / page * page
        };
        let growth = || missing.iter().map(lacks).sum::<usize>();
        let excess = || -> Result<[usize; 2]> {
            let (cap, growth) = (self.words.settings.nbytes.unwrap_or(usize::MAX), growth());
            let now = self.words.committed_unless_within(cap.saturating_sub(growth))?;
            let is_due = (now + growth) / CHECK_EVERY > now / CHECK_EVERY;
            let free = is_due.then(shm::room).flatten().map_or(usize::MAX, |free| free as usize);
            Ok([(now + growth).saturating_sub(cap), growth.saturating_sub(free)])
        };
        let [over_cap, over_machine] = excess()?;
        if over_cap.max(over_machine) == 0 || !trims {
            return Ok(over_cap.max(over_machine) == 0);
        }
        self.trim(over_cap.max(over_machine))?;
        if excess()? != [0; 2] {
            // A commit that was cut short has left pages that no note shows.
            self.discard_own(missing)?;
        }
        match excess()? {
            [over_cap, 0] => Ok(over_cap == 0),
            [_, short] => bail!(
                OutOfMemory,
                "cannot grow the arena by {} bytes: the machine lacks {short} of them",
                growth()
            ),
        }
    }

    /// Gives back the pages of blocks that the caller has just claimed.
    fn discard_own(&self, all: &[Pages]) -> Result<()> {
        for &Pages { first, .. } in all {
            // A page of small blocks may be in use by their other holders already.
            if self.words.blocks().room(first)?.len() >= sys::page_size() {
                self.discard(first, 0)?;
            }
        }
        Ok(())
    }

    /// Returns false if another process took the room meanwhile.
    #[cold]
    fn commit(&self, missing: &[Pages]) -> Result<bool> {
        let data = &self.words.data;
        for Pages { first, bytes } in missing {
            let note = self.words.blocks().committed(*first);
            note.fetch_max(SOME_PAGES, SeqCst);
            for start in bytes.clone().step_by(COMMIT_STEP) {
                let len = COMMIT_STEP.min(bytes.end - start);
                let step = || shm::commit(data, start, len);
                let done = if len < CHECK_EVERY { step() } else { blocking::detached(step) };
                done.map_err(|cause| {
                    error!(OutOfMemory, "cannot grow the arena by {} bytes: {cause}", bytes.len())
                })?;
                if len == COMMIT_STEP {
                    blocking::poll()?;
                }
            }
            let before = note.fetch_max(bytes.len() as u64, SeqCst);
            self.words.count_growth((bytes.len() as u64).saturating_sub(before & !SOME_PAGES));
        }
        let Some(cap) = self.words.settings.nbytes else { return Ok(true) };
        if self.words.committed_unless_within(cap)? <= cap {
            return Ok(true);
        }
        self.discard_own(missing).map(|()| false)
    }

    /// Gives back the pages of a block after its first `kept` bytes. The caller holds it, and no
    /// holder uses those pages.
    fn discard(&self, index: usize, kept: usize) -> Result<()> {
        let (room, page) = (self.words.blocks().room(index)?, sys::page_size());
        let (kept, note) = (kept.next_multiple_of(page), self.words.blocks().committed(index));
        if kept < room.len().max(page) && note.load(SeqCst) > kept as u64 {
            note.store(SOME_PAGES.max(kept as u64), SeqCst);
            shm::discard(&self.words.data, room.start + kept, room.len().max(page) - kept)
                .map_err(|cause| Error::os("cannot give an arena's pages back", cause))?;
            note.store(kept as u64, SeqCst);
        }
        Ok(())
    }

    /// Gives back the pages of idle blocks, the newest first, and then those that a block in use has
    /// from a longer use before, until `wanted` bytes have gone.
    pub fn trim(self: &Arc<Self>, mut wanted: usize) -> Result<()> {
        let (blocks, all) = (self.words.blocks(), self.with_local(|local| local.survey(true))?);
        for first in (0..all.len())
            .rev()
            .filter(|&index| all[index].is_some() && self.committed_of(index) > 0)
        {
            let count = (sys::page_size() / blocks.room(first)?.len()).max(1);
            let Some(neighbours) =
                all.get(first..first + count).filter(|all| all.iter().all(Option::is_some))
            else {
                continue;
            };
            let claim = |&idle: &Idle| -> Result<Option<Held>> {
                let block =
                    self.with_local(|local| local.hold(idle.index, || blocks.claim(idle)))?;
                Ok(block.map(|block| Held::tentative(self, block)))
            };
            if let Some(_holds) =
                neighbours.iter().flatten().map(claim).collect::<Result<Option<Vec<_>>>>()?
            {
                wanted = wanted.saturating_sub(self.committed_of(first));
                blocking::detached(|| self.discard(first, 0))?;
            }
            if wanted == 0 {
                return Ok(());
            }
        }
        let has_surplus = |index: usize, len: usize| {
            self.committed_of(index) > len.max(1).next_multiple_of(sys::page_size())
        };
        for index in
            (0..all.len()).filter(|&i| all[i].is_none() && has_surplus(i, blocks.contents(i).0))
        {
            if let Some(block) =
                self.with_local(|local| local.hold(index, || blocks.join(index, None)))?
                && let _held = Held::tentative(self, block)
                && let Some(len) = blocks.len_of(block)
            {
                self.discard(index, len.max(1))?;
            }
        }
        Ok(())
    }

    pub fn used(&self) -> Result<usize> {
        let all = self.with_local(|local| local.survey(true))?;
        let busy = (0..all.len()).filter(|&index| all[index].is_none());
        Ok(busy.fold(0, |sum, index| sum.saturating_add(self.words.blocks().contents(index).0)))
    }
}

/// The first offset from `at` at which `len` bytes lie in one mapping.
fn start_in_one_zone(at: usize, len: usize) -> usize {
    let mut start = at.next_multiple_of(sys::page_size());
    while let zone = zone_of(start).1
        && start + len > zone.end
    {
        start = zone.end;
    }
    start
}
