//! This process's leases. Nothing that can own Python objects or memory is dropped under its lock.

use std::{
    collections::HashSet,
    sync::{Condvar, MutexGuard, PoisonError, atomic::Ordering},
    time::{Duration, Instant},
};

use smallvec::SmallVec;

use super::{
    Conflict, Mode, Request, Scope,
    ledger::{self, Entry, Scan},
    tree::{Hull, Key, Position, Tree},
};
use crate::{
    blocking,
    error::{Error, Result},
    layout::Layout,
    memory::Place,
    overlap::Placed,
    raw::fork::{self, Global, global},
};

struct Lease {
    layout: Layout,
    place: Place,
    mode: Mode,
    /// `None` for the CPU's side of a window, which is not one more lease.
    memory: Option<usize>,
}

impl Lease {
    #[inline]
    fn of(request: &Request) -> Self {
        let Request { layout, mode, memory, .. } = *request;
        let counts = request.scope.is_none_or(|scope| scope.memory.id() == memory.id());
        Self {
            layout: layout.clone(),
            place: request.place(),
            mode,
            memory: counts.then(|| memory.id()),
        }
    }

    #[inline]
    fn placed(&self) -> Placed<'_> {
        Placed { layout: &self.layout, base: self.place.base }
    }
}

pub(super) struct Table {
    windows: Tree<Lease>,
    /// With the number of the operation that holds each. There are a few for each thread.
    shorts: Vec<(u64, Lease)>,
    /// The last number given to a window or an operation.
    last: u64,
    /// How many of the windows lie inside another.
    nested: usize,
    sleepers: usize,
}

const EMPTY: Table =
    Table { windows: Tree::EMPTY, shorts: Vec::new(), last: 0, nested: 0, sleepers: 0 };

static ENDED: Condvar = Condvar::new();

// Freeing the parent's windows would only copy their pages.
global!(Table = EMPTY, forked: |table| {
    std::mem::forget(std::mem::replace(table, Table { last: table.last, ..EMPTY }));
});

impl Table {
    #[inline]
    fn wake(&self) {
        if self.sleepers > 0 {
            ENDED.notify_all();
        }
    }

    #[inline]
    fn windows_against(&self, request: &Request) -> Vec<Conflict> {
        let mut found = Vec::new();
        if !self.windows.is_empty() {
            let near = Hull::of(request.layout, request.place());
            self.windows.visit(Some(&near), &mut |_, lease| {
                if request.clashes(lease.placed(), lease.mode) {
                    found.push(request.conflict(lease.placed(), lease.mode, std::process::id()));
                }
            });
        }
        found
    }

    /// Whether a short lease from before number `id` stands in the way of `requests`.
    #[inline]
    fn is_behind(&self, requests: &[Request], id: u64) -> bool {
        self.shorts.iter().filter(|(other, _)| *other < id).any(|(_, lease)| {
            let same_domain = |request: &&Request| request.place().domain == lease.place.domain;
            requests
                .iter()
                .filter(same_domain)
                .any(|request| request.clashes(lease.placed(), lease.mode))
        })
    }

    /// Removes a window and those inside it. Returns whether it was there.
    fn remove_window(&mut self, key: Key) -> bool {
        let found = self.windows.remove(key);
        if found && self.nested > 0 {
            self.nested -= usize::from(matches!((key.0 >> 64) as i64, 1..));
            let mut children = Vec::new();
            self.windows.visit(Some(&Hull::domain(key.1)), &mut |child, _| children.push(child));
            children.into_iter().for_each(|child| _ = self.remove_window(child));
        }
        found
    }
}

/// Sleeps until a lease of this process ends, or for a time that grows with `waited`, since other
/// processes cannot say when theirs do. The time varies so that two processes fall out of step.
pub(super) fn pause(
    table: Option<MutexGuard<'static, Table>>,
    waited: Duration,
) -> MutexGuard<'static, Table> {
    let jitter = Duration::from_micros((waited.subsec_nanos() ^ std::process::id()) as u64 % 64);
    let time = (waited / 8).min(Duration::from_millis(5)) + jitter;
    let mut table = table.unwrap_or_else(Table::lock);
    table.sleepers += 1;
    let (mut table, _) = ENDED.wait_timeout(table, time).unwrap_or_else(PoisonError::into_inner);
    table.sleepers -= 1;
    table
}

pub(super) enum Refusal {
    /// These windows conflict with the request at this index.
    Windows(usize, Vec<Conflict>),
    /// Another process asked for the same bytes at the same moment, or all short slots are taken.
    Raced,
    Failed(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Registered leases. They can be used once the short leases ahead of them have ended.
pub(super) struct Held<'a> {
    requests: &'a [Request<'a>],
    id: u64,
    /// Where it starts, if it is a window.
    window: Option<Position>,
    behind: bool,
    /// What other processes see of it, and what of theirs it waits for.
    shared: Option<Box<Shared<'a>>>,
}

#[derive(Default)]
struct Shared<'a> {
    entries: SmallVec<[Entry<'a>; 2]>,
    ahead: Vec<ledger::Short<'a>>,
}

/// What is needed to end a window's lease.
pub(super) struct WindowLease {
    pub id: u64,
    pub generation: u32,
    start: Position,
    slot: Option<usize>,
}

#[inline]
fn check_open(request: &Request) -> Result<()> {
    request.memory.check_present()?;
    request.scope.map_or(Ok(()), Scope::check_open)
}

/// The windows that `requests` go through, each once for each request.
#[inline]
fn scopes<'a>(requests: &'a [Request<'a>]) -> impl Iterator<Item = &'a Scope> {
    requests.iter().filter_map(|request| request.scope).flat_map(Scope::chain)
}

/// Checks `requests` against every window and registers them, in one step.
#[inline]
pub(super) fn register<'a>(requests: &'a [Request<'a>], window: bool) -> Result<Held<'a>, Refusal> {
    let mut table = Table::lock();
    for (i, request) in requests.iter().enumerate() {
        check_open(request)?;
        let mut conflicts = table.windows_against(request);
        if !conflicts.is_empty() {
            conflicts.extend(ledger::scan(request).windows);
            return Err(Refusal::Windows(i, conflicts));
        }
    }
    let crosses = requests.iter().any(|request| ledger::control(request).is_some());
    let shared = if crosses { Some(announce(requests, window)?) } else { None };
    table.last += 1;
    let (id, mut start) = (table.last, None);
    let behind = table.is_behind(requests, id);
    if window {
        let request = &requests[0];
        let hull = Hull::of(request.layout, request.place());
        start = Some(hull.span.start);
        table.nested += usize::from(request.scope.is_some());
        table.windows.insert(id, hull, Lease::of(request));
    } else {
        table.shorts.extend(requests.iter().map(|request| (id, Lease::of(request))));
        scopes(requests).for_each(|scope| _ = scope.running.fetch_add(1, Ordering::Relaxed));
    }
    Ok(Held { requests, id, window: start, behind, shared })
}

/// Publishes `requests` to the other processes, and then checks them against theirs.
fn announce<'a>(requests: &'a [Request<'a>], window: bool) -> Result<Box<Shared<'a>>, Refusal> {
    let mut shared = Box::<Shared>::default();
    for request in requests {
        shared.entries.extend(Entry::propose(request, window)?);
    }
    for (i, request) in requests.iter().enumerate() {
        match ledger::scan(request) {
            Scan { windows, .. } if !windows.is_empty() => {
                return Err(Refusal::Windows(i, windows));
            }
            Scan { raced: true, .. } => return Err(Refusal::Raced),
            Scan { shorts, .. } => shared.ahead.extend(shorts),
        }
    }
    shared.entries.iter().for_each(Entry::confirm);
    Ok(shared)
}

impl Held<'_> {
    #[inline]
    pub fn is_first(&self) -> bool {
        !self.behind && self.shared.as_ref().is_none_or(|shared| shared.ahead.is_empty())
    }

    /// Waits for the short leases ahead, or withdraws after `patience`.
    pub fn wait_for_turn(mut self, patience: Duration) -> Option<Self> {
        let (start, mut table) = (Instant::now(), Table::lock());
        while !self.is_first() && start.elapsed() < patience {
            self.behind = table.is_behind(self.requests, self.id);
            self.shared
                .iter_mut()
                .for_each(|shared| shared.ahead.retain(ledger::Short::is_running));
            if !self.is_first() {
                table = pause(Some(table), start.elapsed());
            }
        }
        drop(table);
        Some(self).filter(Self::is_first)
    }

    /// Keeps a window's lease until [`end_window`].
    #[inline]
    pub fn keep(mut self) -> WindowLease {
        let slot = self.shared.take().and_then(|mut shared| shared.entries.pop()).map(Entry::keep);
        let (id, start) = (self.id, self.window.expect("only windows are kept"));
        std::mem::forget(self);
        WindowLease { id, generation: fork::generation(), start, slot }
    }
}

impl Drop for Held<'_> {
    #[inline]
    fn drop(&mut self) {
        let mut table = Table::lock();
        self.shared = None;
        if let Some(start) = self.window {
            table.remove_window((start, self.id));
        } else {
            table.shorts.retain(|(id, _)| *id != self.id);
            scopes(self.requests)
                .for_each(|scope| _ = scope.running.fetch_sub(1, Ordering::Relaxed));
        }
        table.wake();
    }
}

#[inline]
pub(super) fn end_window(scope: &Scope) {
    let is_running = || scope.running.load(Ordering::Relaxed) > 0;
    let end = |mut table: MutexGuard<Table>| {
        let WindowLease { id, start, slot, .. } = scope.lease;
        if table.remove_window((start, id))
            && let Some((control, slot)) = scope.memory.control().zip(slot)
        {
            ledger::withdraw(control, slot);
        }
        table.wake();
    };
    let table = Table::lock();
    scope.unmapped.store(true, Ordering::Release);
    if !is_running() {
        return end(table);
    }
    drop(table);
    blocking::detached(|| {
        let mut table = Table::lock();
        while is_running() {
            table = pause(Some(table), Duration::from_secs(1));
        }
        end(table);
    });
}

pub(super) fn conflicts(request: &Request) -> Result<Vec<Conflict>> {
    let table = Table::lock();
    check_open(request)?;
    let mut conflicts = table.windows_against(request);
    conflicts.extend(ledger::scan(request).windows);
    Ok(conflicts)
}

/// What [`lease_stats`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeaseStats {
    /// The leases that this process holds.
    pub leases: usize,
    /// The memories that they are on.
    pub memories: usize,
}

/// Counts this process's leases, to find one that was never ended.
pub fn lease_stats() -> LeaseStats {
    let table = Table::lock();
    let mut memories: Vec<_> = table.shorts.iter().filter_map(|(_, lease)| lease.memory).collect();
    table.windows.visit(None, &mut |_, lease| memories.extend(lease.memory));
    LeaseStats { leases: memories.len(), memories: HashSet::<_>::from_iter(memories).len() }
}
