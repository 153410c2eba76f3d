//! Checks requests against every window and registers them, in one step.

use std::{
    collections::HashMap,
    ops::ControlFlow::{Break, Continue},
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use smallvec::SmallVec;

use super::{
    claim::{Claim, Mode},
    home::Receipt,
    ledger::{Entry, Ledger, Seen, Slot, Sort},
    request::Request,
    scope::Scope,
    table::{self, Lease, LeaseSet, MANY, Table},
    tree::Key,
};
use crate::{
    error::{Error, Result, error},
    layout::Layout,
    raw::{
        sync::this_thread,
        sys::fork::{self, Global},
    },
};

/// A window that is in the way.
#[derive(Clone, Copy)]
pub(super) enum Blocker {
    /// This process's.
    Own(Key),
    /// Another's, in the request's ledger.
    Other(Slot),
}

pub(super) enum Refusal {
    /// A window conflicts with the request at this index.
    Window(usize, Blocker),
    /// Trying again soon will do: another process asked for the same bytes at the same moment, or
    /// all short slots are taken, or it is a waiter's turn.
    Later,
    Failed(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Registered leases. They can be used once the short leases ahead of them have ended.
pub(super) struct Registration<'a> {
    requests: &'a [Request<'a>],
    id: u64,
    generation: u32,
    /// Where it is in the table, if it is a window.
    window: Option<Key>,
    behind: bool,
    shared: Option<Box<Shared<'a>>>,
}

/// What other processes see of some leases, and what of theirs those wait for.
#[derive(Default)]
struct Shared<'a> {
    entries: SmallVec<[Entry<'a>; 2]>,
    ahead: Vec<(&'a Ledger, Slot)>,
}

/// The windows that `requests` go through, each once for each request.
#[inline]
fn windows<'a>(requests: &'a [Request<'a>]) -> impl Iterator<Item = &'a Scope> {
    requests.iter().filter_map(|request| request.through).flat_map(Scope::chain)
}

/// Refuses a request that is closed, or that a window of this process clashes with.
#[inline]
pub(super) fn check_here(table: &Table, i: usize, request: &Request) -> Result<(), Refusal> {
    request.check_open()?;
    match table.visit_windows(request.claim(), |key, _| Break(*key)) {
        Some(key) => Err(Refusal::Window(i, Blocker::Own(key))),
        None => Ok(()),
    }
}

/// Refuses a request that a window of another process clashes with.
pub(super) fn check_elsewhere(i: usize, request: &Request) -> Result<(), Refusal> {
    let (Some(ledger), mut raced) = (request.ledger(), false) else { return Ok(()) };
    let held = ledger.visit_windows(request.claim(), |record, seen| {
        raced = true;
        if seen == Seen::Held { Break(record.slot) } else { Continue(()) }
    })?;
    match held {
        Some(slot) => Err(Refusal::Window(i, Blocker::Other(slot))),
        None if raced => Err(Refusal::Later),
        None => Ok(()),
    }
}

/// Publishes `requests` to the other processes, and then checks them against theirs.
fn announce<'a>(requests: &'a [Request<'a>], sort: Sort) -> Result<Box<Shared<'a>>, Refusal> {
    let crossing = || requests.iter().filter_map(|request| Some((request.ledger()?, request)));
    let mut shared = Box::<Shared>::default();
    let mut propose = |ledger: &'a Ledger, claim: Claim| match ledger.propose(sort, claim)? {
        Some(entry) => {
            shared.entries.push(entry);
            Ok(())
        }
        None if sort == Sort::Short => Err(Refusal::Later),
        None => Err(Refusal::Failed(error!(
            Alias,
            "this shared memory's lease table is full: it has {} windows. Unmap some.",
            sort.capacity()
        ))),
    };
    if crossing().count() <= MANY {
        crossing().try_for_each(|(ledger, request)| propose(ledger, request.claim()))?;
    } else {
        // A ledger has few slots, so others are shown one run of bytes for each mode. That can
        // only make them wait for this operation: windows are still checked exactly.
        let mut runs = HashMap::new();
        for (ledger, request) in crossing() {
            let (span, name) = (request.layout.span(), request.home.id());
            let first = (ledger, request.claim(), span.clone());
            let run = &mut runs.entry((name, request.mode == Mode::Write)).or_insert(first).2;
            *run = run.start.min(span.start)..run.end.max(span.end);
        }
        for (ledger, claim, run) in runs.into_values() {
            propose(ledger, Claim { layout: &Layout::bytes(run.start, run.len())?, ..claim })?;
        }
    }
    let mut raced = false;
    for (i, request) in requests.iter().enumerate() {
        let Some(ledger) = request.ledger() else { continue };
        check_elsewhere(i, request)?;
        ledger.visit(Sort::Short, request.claim(), |record, seen| {
            raced |= seen == Seen::Proposed;
            let is_same = |&(other, slot): &(&Ledger, Slot)| {
                std::ptr::eq(other, ledger) && slot == record.slot
            };
            if !shared.ahead.last().is_some_and(is_same) {
                shared.ahead.push((ledger, record.slot));
            }
        })?;
    }
    if raced {
        return Err(Refusal::Later);
    }
    shared.entries.iter().for_each(Entry::confirm);
    Ok(shared)
}

/// Publishes a request for shared memory, unless any lease of another process clashes with it.
pub(super) fn propose_alone<'a>(request: &Request<'a>) -> Option<Entry<'a>> {
    let (ledger, mut is_alone) = (request.ledger()?, true);
    let entry = ledger.propose(Sort::Short, request.claim()).ok()??;
    check_elsewhere(0, request).ok()?;
    ledger.visit(Sort::Short, request.claim(), |_, _| is_alone = false).ok()?;
    is_alone.then_some(entry)
}

impl<'a> Registration<'a> {
    /// The steps that short leases and windows share. The requests have passed [`check_here`].
    #[inline]
    fn new(table: &mut Table, requests: &'a [Request<'a>], sort: Sort) -> Result<Self, Refusal> {
        let crosses = requests.iter().any(|request| request.ledger().is_some());
        let shared = if crosses { Some(announce(requests, sort)?) } else { None };
        let id = table.next_number();
        let behind = table.is_behind(requests, id);
        Ok(Self { requests, id, generation: fork::generation(), window: None, behind, shared })
    }

    /// `taker` is as on a [`Lease`].
    #[inline]
    pub fn short(requests: &'a [Request<'a>], taker: usize) -> Result<Self, Refusal> {
        let set = if requests.len() > MANY { Some(LeaseSet::of(requests, taker)?) } else { None };
        let mut table = Table::lock();
        for (i, request) in requests.iter().enumerate() {
            check_here(&table, i, request)?;
        }
        let held = Self::new(&mut table, requests, Sort::Short)?;
        match set {
            Some(set) => table.sets.push((held.id, set)),
            None => {
                table.shorts.extend(requests.iter().map(|one| (held.id, Lease::of(one, taker))))
            }
        }
        windows(requests).for_each(|window| _ = window.running.fetch_add(1, Relaxed));
        Ok(held)
    }

    /// Registers a request that has passed [`check_here`] under this lock.
    #[inline]
    pub fn window(
        table: &mut Table,
        request: &'a Request<'a>,
        counts: bool,
    ) -> Result<Self, Refusal> {
        let mut held = Self::new(table, std::slice::from_ref(request), Sort::Window)?;
        let mut lease = Lease::of(request, this_thread());
        lease.memory.take_if(|_| !counts);
        held.window = Some(table.insert_window(held.id, lease));
        Ok(held)
    }

    #[inline]
    pub fn is_first(&self) -> bool {
        !self.behind && self.shared.as_ref().is_none_or(|shared| shared.ahead.is_empty())
    }

    /// Waits for the short leases ahead, for at most `patience`. Returns whether they have ended.
    pub fn wait_for_turn(&mut self, patience: Duration) -> bool {
        if self.is_first() {
            return true;
        }
        let (start, mut table) = (Instant::now(), Table::lock());
        loop {
            self.behind = table.is_behind(self.requests, self.id);
            if let Some(shared) = &mut self.shared {
                shared.ahead.retain(|&(ledger, slot)| ledger.look(slot) != Seen::Gone);
            }
            if self.is_first() || start.elapsed() >= patience {
                return self.is_first();
            }
            table = table::pause(table, start.elapsed());
        }
    }

    #[inline]
    fn keep<T>(mut self, name: T) -> Receipt<T> {
        let slot = self.shared.take().and_then(|mut shared| shared.entries.pop()).map(Entry::keep);
        let generation = self.generation;
        std::mem::forget(self);
        Receipt { name, generation, slot }
    }

    #[inline]
    pub fn keep_window(self) -> Receipt<Key> {
        let key = self.window.expect("it is a window");
        self.keep(key)
    }

    /// For one short lease that goes through no window.
    pub fn keep_short(self) -> Receipt<u64> {
        let id = self.id;
        self.keep(id)
    }
}

impl Drop for Registration<'_> {
    #[inline]
    fn drop(&mut self) {
        let mut table = Table::lock();
        self.shared = None;
        if let Some(key) = &self.window {
            table.remove_window(key);
        } else {
            match self.requests.len() > MANY {
                true => table.sets.retain(|(id, _)| *id != self.id),
                false => table.shorts.retain(|(id, _)| *id != self.id),
            }
            windows(self.requests).for_each(|window| _ = window.running.fetch_sub(1, Relaxed));
        }
        table.wake();
    }
}
