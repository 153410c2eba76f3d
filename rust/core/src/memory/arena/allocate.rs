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
    catalog::neighbours,
    local::{Local, zone_of},
    store::{Held, Store},
    words::Purpose,
};
use crate::{
    error::{Error, Result, bail, error},
    memory::{
        control::{
            Blocks, Feed, Idle, Ref,
            format::{MAX_BLOCKS, damaged},
        },
        folder,
    },
    raw::{
        blocking,
        sys::{self, shm},
    },
};

/// Bytes allocated that pay for one step of a survey: when no idle block is known, and when one is
/// but a warmer one might be found.
const NEEDED_SURVEY: usize = 16;
const SPARE_SURVEY: usize = 4096;

/// The steps that a survey takes whatever it finds, and for each message in transit.
const SURVEY_STEPS: usize = 16;
const MESSAGE_STEPS: usize = 4;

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
        let cap = self.words.settings.nbytes.unwrap_or(usize::MAX);
        if let holds @ Some(_) = self.try_allocate(sizes, cap, false)? {
            return Ok(holds);
        }
        let (feed, mut has_dropped) = (Feed(self.words.all()), false);
        loop {
            // It is asked first, since a subscriber may read them all during the attempt.
            let has_unread = self.words.settings.purpose == Purpose::Topic && feed.len()? > 0;
            let holds = self.try_allocate(sizes, cap, true)?;
            if holds.is_some()
                || !has_unread
                || !has_dropped && !self.fits_beside_held(sizes, cap)?
            {
                return Ok(holds);
            }
            // A subscriber that has stopped reading must not stop the publisher.
            has_dropped = feed.drop_oldest()?;
        }
    }

    /// Whether these would fit if nothing were in transit.
    #[cold]
    fn fits_beside_held(&self, sizes: &[usize], cap: usize) -> Result<bool> {
        let (blocks, paged) = (self.words.blocks(), self.paged()?);
        let all = paged.iter().zip(blocks.survey(&paged, |_| Ok(()))?);
        let held =
            all.filter(|(_, idle)| idle.is_none()).map(|(&index, _)| blocks.contents(index).0);
        Ok(bytes_in_pages(held.chain(sizes.iter().copied())) <= cap)
    }

    /// A block that only the machine limits, for what would otherwise be lost.
    pub fn allocate_beyond_cap(self: &Arc<Self>, nbytes: usize) -> Result<Held> {
        let holds = self.try_allocate(&[nbytes], usize::MAX, true)?;
        Ok(holds.ok_or_else(|| self.refusal(nbytes))?.remove(0))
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
        let total = bytes_in_pages(sizes);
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

    /// Only if it `insists` does it look afresh, and make room by giving idle pages back.
    #[inline]
    fn try_allocate(
        self: &Arc<Self>,
        sizes: &[usize],
        cap: usize,
        insists: bool,
    ) -> Result<Option<Holds>> {
        let (mut holds, mut missing) = (Holds::new(), Vec::new());
        for &nbytes in sizes {
            let Some(block) = self.with_local(|local| self.claim(local, nbytes, insists))? else {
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
            if !(self.make_room(&missing, cap, insists)? && self.commit(&missing, cap)?) {
                return Ok(None);
            }
        }
        holds.iter_mut().for_each(|held| held.rings = true);
        Ok(Some(holds))
    }

    /// Claims an idle block of the right room, or a new one.
    #[inline]
    fn claim(&self, local: &mut Local, nbytes: usize, insists: bool) -> Result<Option<Ref>> {
        let (blocks, room) = (self.words.blocks(), room_for(nbytes));
        let class = room.ilog2() as usize;
        let own = &mut local.catalog.classes[class];
        own.allocated = own.allocated.saturating_add(room);
        let mut is_fresh =
            insists || !own.idle.is_empty() && own.allocated >= SPARE_SURVEY * own.cost;
        if is_fresh {
            self.refresh(local, class, insists)?;
        }
        let mut has_checked_life = insists;
        loop {
            while let Some(idle) = local.catalog.classes[class].idle.pop() {
                if blocks.is_idle(idle)
                    && let Some(block) = local.hold(idle.index, || blocks.claim(idle))?
                {
                    return Ok(Some(block));
                }
                // Another process has used it, which is as much a reason to look again.
                let own = &mut local.catalog.classes[class];
                own.allocated = own.allocated.saturating_add(room);
            }
            let own = &local.catalog.classes[class];
            if !is_fresh && own.allocated >= NEEDED_SURVEY * cost(own.kept, self.words.waiting()?) {
                is_fresh = true;
                self.refresh(local, class, false)?;
            } else if is_fresh
                && !std::mem::replace(&mut has_checked_life, true)
                && self.words.vacate_dead()
            {
                self.refresh(local, class, true)?;
            } else {
                let most = MAX_BLOCKS - (Blocks::END.ilog2() as usize - class) * KEPT_FOR_LARGER;
                let start = |at| start_in_one_zone(at, room.max(sys::page_size()));
                let found = match blocks.make(neighbours(room), room, most, start) {
                    None => self.larger(local, class, insists)?.map(|one| vec![one]),
                    made => made,
                };
                let Some(found) = found else { return Ok(None) };
                local.catalog.classes[class].idle.extend(found.into_iter().rev());
            }
        }
    }

    /// An idle block with more room than `class` has. Unless it `insists`, one that is known already.
    #[cold]
    fn larger(&self, local: &mut Local, class: usize, insists: bool) -> Result<Option<Idle>> {
        for larger in class + 1..local.catalog.classes.len() {
            if insists {
                self.refresh(local, larger, false)?;
            }
            if let found @ Some(_) = local.catalog.classes[larger].idle.pop() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// Lists idle blocks of a class anew. Those that have pages are used first, and of those the oldest.
    ///
    /// It looks at the oldest blocks, and at more only until it has found enough to pay for the next
    /// survey. So its cost follows what is in use now, and not what once was.
    fn refresh(&self, local: &mut Local, class: usize, checks_life: bool) -> Result<()> {
        let (blocks, waiting) = (self.words.blocks(), self.words.waiting()?);
        let mut most = 2 * (local.catalog.classes[class].kept.min(local.held.len()) + waiting) + 64;
        let (mut idle, kept) = loop {
            let oldest = local.catalog.oldest(blocks, class, most)?;
            let all =
                if oldest.is_empty() { Vec::new() } else { local.survey(&oldest, checks_life)? };
            let idle = Vec::from_iter(all.into_iter().rev().flatten());
            let kept = (oldest.len() - idle.len()).saturating_sub(waiting);
            if oldest.len() < most || (idle.len() << class) >= NEEDED_SURVEY * cost(kept, waiting) {
                break (idle, kept);
            }
            most *= 4;
        };
        let has_pages =
            |it: &Idle| self.pages(it.index, 0).is_ok_and(|it| self.committed_of(it.first) > 0);
        let warm = Vec::from_iter(idle.extract_if(.., |it| has_pages(it)));
        idle.extend(warm);
        let own = &mut local.catalog.classes[class];
        (own.cost, own.kept, own.allocated) = (cost(kept, waiting) + idle.len(), kept, 0);
        own.idle = idle;
        Ok(())
    }

    /// Whether the missing pages fit under the cap. It fails if the machine has not got them.
    #[cold]
    fn make_room(self: &Arc<Self>, missing: &[Pages], cap: usize, trims: bool) -> Result<bool> {
        let page = sys::page_size();
        let lacks = |Pages { first, bytes }: &Pages| {
            bytes.len() - self.committed_of(*first).min(bytes.len()) / page * page
        };
        let growth = || missing.iter().map(lacks).sum::<usize>();
        let excess = || {
            let growth = growth();
            let now = self.words.committed_unless_within(cap.saturating_sub(growth));
            let now = now.min(Blocks::END);
            // Asking the machine is slow, and a full arena comes here for every message.
            let is_due = now + growth <= cap && (now + growth) / CHECK_EVERY > now / CHECK_EVERY;
            let free = is_due.then(folder::room).flatten().map_or(usize::MAX, |free| free as usize);
            [(now + growth).saturating_sub(cap), growth.saturating_sub(free)]
        };
        let [over_cap, over_machine] = excess();
        if over_cap.max(over_machine) == 0 || !trims {
            return Ok(over_cap.max(over_machine) == 0);
        }
        self.trim(over_cap.max(over_machine))?;
        if over_cap > 0
            && let [0, short] = excess()
            && short > 0
        {
            self.trim(short)?;
        }
        if excess() != [0; 2] {
            // A commit that was cut short has left pages that no note shows.
            self.discard_own(missing)?;
        }
        match excess() {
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
    fn commit(&self, missing: &[Pages], cap: usize) -> Result<bool> {
        for Pages { first, bytes } in missing {
            let note = self.words.blocks().committed(*first);
            self.words.blocks().set_paged(*first, true);
            note.fetch_max(SOME_PAGES, SeqCst);
            for start in bytes.clone().step_by(COMMIT_STEP) {
                let (data, len) = (self.words.data.get()?, COMMIT_STEP.min(bytes.end - start));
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
        if self.words.committed_unless_within(cap) <= cap {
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
            let data = self.words.data.get()?;
            note.store(SOME_PAGES.max(kept as u64), SeqCst);
            shm::discard(data, room.start + kept, room.len().max(page) - kept)
                .map_err(|cause| Error::os("cannot give an arena's pages back", cause))?;
            note.store(kept as u64, SeqCst);
            self.words.blocks().set_paged(index, kept > 0);
        }
        Ok(())
    }

    /// The blocks that lie in committed pages.
    fn paged(&self) -> Result<Vec<usize>> {
        let (blocks, mut paged) = (self.words.blocks(), Vec::<usize>::new());
        for first in blocks.paged() {
            let from = paged.last().map_or(first, |last| first.max(last + 1));
            paged.extend(from..blocks.count().min(first + neighbours(blocks.room(first)?.len())));
        }
        Ok(paged)
    }

    /// Those, each with `Some` if it is idle.
    fn survey_paged(&self) -> Result<(Vec<usize>, Vec<Option<Idle>>)> {
        let paged = self.paged()?;
        self.with_local(|local| local.survey(&paged, true)).map(|all| (paged, all))
    }

    /// Gives back the pages of idle blocks, the newest first, and then those that a block in use has
    /// from a longer use before, until `wanted` bytes have gone.
    pub fn trim(self: &Arc<Self>, mut wanted: usize) -> Result<()> {
        let (blocks, (paged, all)) = (self.words.blocks(), self.survey_paged()?);
        for (at, &first) in paged.iter().enumerate().rev() {
            if all[at].is_none() || self.committed_of(first) == 0 {
                continue;
            }
            let count = neighbours(blocks.room(first)?.len());
            let Some(neighbours) =
                all.get(at..at + count).filter(|all| all.iter().all(Option::is_some))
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
        let busy =
            paged.iter().zip(&all).filter(|(_, idle)| idle.is_none()).map(|(&index, _)| index);
        for index in busy.filter(|&index| has_surplus(index, blocks.contents(index).0)) {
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
        let (paged, all) = self.survey_paged()?;
        let busy =
            paged.into_iter().zip(all).filter(|(_, idle)| idle.is_none()).map(|(index, _)| index);
        Ok(busy.fold(0, |sum, index| sum.saturating_add(self.words.blocks().contents(index).0)))
    }
}

/// The least that blocks of these sizes take.
fn bytes_in_pages(sizes: impl Iterator<Item = usize>) -> usize {
    let (page, mut small, mut total) = (sys::page_size(), [0_usize; 32], 0_usize);
    let whole = |nbytes: usize| nbytes.checked_next_multiple_of(page).unwrap_or(usize::MAX);
    for nbytes in sizes {
        match room_for(nbytes) {
            room if room < page => small[room.ilog2() as usize] += room,
            _ => total = total.saturating_add(whole(nbytes)),
        }
    }
    small.into_iter().map(whole).fold(total, usize::saturating_add)
}

/// The steps of a survey, apart from those for the idle blocks that it finds.
fn cost(kept: usize, waiting: usize) -> usize {
    SURVEY_STEPS + kept + MESSAGE_STEPS * waiting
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
