//! This process's leases. Nothing that can own Python objects or memory is dropped under its lock.

use std::{
    cell::OnceCell,
    collections::HashSet,
    ops::ControlFlow::{self, Break, Continue},
    sync::{Arc, PoisonError},
    time::Duration,
};

use super::{
    claim::{Claim, Conflict, Location, Mode, Parts, Standing},
    ledger::Seen,
    outline::Outline,
    request::Request,
    tree::{Key, Tree},
};
use crate::{
    error::{Error, ErrorKind, Remedy, Result, bail, reserve},
    layout::Layout,
    raw::{
        sync::{Condvar, MutexGuard, this_thread},
        sys::fork::{Global, global},
    },
};

/// An operation with more requests than this is indexed before it is searched.
pub(super) const MANY: usize = 128;

pub(super) struct Lease {
    layout: Layout,
    /// The operation holds them too, for longer, so they are not dropped under the lock.
    parts: Option<Arc<dyn Parts>>,
    location: Location,
    mode: Mode,
    /// Its memory's id, for [`lease_stats`]. `None` for a window's host side, not to count it twice.
    pub memory: Option<usize>,
    /// The [`this_thread`] that asked for it; 0 for a quick operation, which nothing interrupts.
    pub taker: usize,
}

impl Lease {
    #[inline]
    pub fn of(request: &Request, taker: usize) -> Self {
        let (Claim { layout, parts, location, mode }, memory) =
            (request.claim(), request.home.id());
        let counts = request.through.is_none_or(|window| window.home().id() == memory);
        let memory = counts.then_some(memory);
        Self { layout: layout.clone(), parts: parts.cloned(), location, mode, memory, taker }
    }

    #[inline]
    pub fn claim(&self) -> Claim<'_> {
        Claim {
            layout: &self.layout,
            parts: self.parts.as_ref(),
            location: self.location,
            mode: self.mode,
        }
    }
}

/// The short leases of an operation that has more than [`MANY`].
pub(super) struct LeaseSet {
    leases: Vec<Lease>,
    /// Built by the first other operation that comes, which may be none.
    index: OnceCell<Tree<usize>>,
}

impl LeaseSet {
    pub fn of(requests: &[Request], taker: usize) -> Result<Self> {
        reserve::require(2 * requests.len() * size_of::<Lease>(), "an operation's leases")?;
        Ok(Self {
            leases: requests.iter().map(|one| Lease::of(one, taker)).collect(),
            index: OnceCell::new(),
        })
    }

    fn clashes(&self, claim: Claim) -> bool {
        let index = self.index.get_or_init(|| {
            let mut tree = Tree::EMPTY;
            for (i, lease) in self.leases.iter().enumerate() {
                tree.insert(i as u64, Outline::of(lease.claim()), i);
            }
            tree
        });
        let clashes = &mut |_: &Key, &i: &usize| match claim.clashes(self.leases[i].claim()) {
            true => Break(()),
            false => Continue(()),
        };
        index.visit(&Outline::of(claim), clashes).is_break()
    }
}

/// The lists have an entry or a few for each thread. A `u64` is the number of an operation.
pub(super) struct Table {
    pub windows: Tree<Lease>,
    pub shorts: Vec<(u64, Lease)>,
    pub sets: Vec<(u64, LeaseSet)>,
    /// The windows that are being waited for.
    pub waiters: Vec<(u64, Lease, Standing)>,
    /// The last number given to a window or an operation.
    last: u64,
    /// How many of the windows lie inside another.
    nested: usize,
    sleepers: usize,
}

const EMPTY: Table = Table {
    windows: Tree::EMPTY,
    shorts: Vec::new(),
    sets: Vec::new(),
    waiters: Vec::new(),
    last: 0,
    nested: 0,
    sleepers: 0,
};

static ENDED: Condvar = Condvar::new();

// Freeing the parent's windows would only copy their pages.
global!(Table = EMPTY, forked: |table| {
    std::mem::forget(std::mem::replace(table, Table { last: table.last, ..EMPTY }));
});

impl Table {
    #[inline]
    pub fn next_number(&mut self) -> u64 {
        self.last += 1;
        self.last
    }

    #[inline]
    pub fn wake(&self) {
        if self.sleepers > 0 {
            ENDED.notify_all();
        }
    }

    /// Visits the windows that clash with `claim`, until `each` breaks.
    #[inline]
    pub fn visit_windows<B>(
        &self,
        claim: Claim,
        mut each: impl FnMut(&Key, &Lease) -> ControlFlow<B>,
    ) -> Option<B> {
        if self.windows.is_empty() {
            return None;
        }
        let mut clashing = |key: &Key, lease: &Lease| match claim.clashes(lease.claim()) {
            true => each(key, lease),
            false => Continue(()),
        };
        self.windows.visit(&Outline::of(claim), &mut clashing).break_value()
    }

    /// Whether a short lease from before number `id` stands in the way of `requests`.
    #[inline]
    pub fn is_behind(&self, requests: &[Request], id: u64) -> bool {
        let claims = || requests.iter().map(Request::claim);
        let blocks = |lease: &Lease| claims().any(|claim| claim.clashes(lease.claim()));
        self.shorts.iter().any(|(other, lease)| *other < id && blocks(lease))
            || self.sets.iter().any(|(other, all)| *other < id && claims().any(|c| all.clashes(c)))
    }

    /// Fails, rather than deadlock, if this thread itself holds a short lease that `is_awaited`. That
    /// happens when an operation calls a backend, which runs a signal handler or a finalizer.
    pub fn check_not_own(&self, is_awaited: impl Fn(Claim) -> bool) -> Result<()> {
        let in_sets = self.sets.iter().flat_map(|(_, set)| &set.leases);
        let (mut all, this) =
            (self.shorts.iter().map(|(_, lease)| lease).chain(in_sets), this_thread());
        if all.any(|lease| lease.taker == this && is_awaited(lease.claim())) {
            bail!(
                Device,
                "a view was used in the middle of this thread's own transfer of its bytes"
            );
        }
        Ok(())
    }

    #[inline]
    pub fn insert_window(&mut self, id: u64, lease: Lease) -> Key {
        self.nested += usize::from(Location::is_nested(lease.location.domain));
        self.windows.insert(id, Outline::of(lease.claim()), lease)
    }

    /// Removes a window and those inside it. Returns whether it was there.
    #[inline]
    pub fn remove_window(&mut self, key: &Key) -> bool {
        let found = self.windows.remove(key);
        if found && self.nested > 0 {
            self.remove_inside(*key);
        }
        found
    }

    fn remove_inside(&mut self, outermost: Key) {
        let mut removed = vec![outermost];
        while let Some(key) = removed.pop() {
            self.nested -= usize::from(Location::is_nested(key.domain()));
            // In batches, so that ending a window takes little memory however many are inside.
            while let children = self.windows.first_in(key.number, 256)
                && !children.is_empty()
            {
                for child in children {
                    self.windows.remove(&child);
                    match self.windows.first_in(child.number, 1).is_empty() {
                        true => self.nested -= 1,
                        false => removed.push(child),
                    }
                }
            }
        }
    }

    /// Every window, of any process, that refuses `request`.
    pub fn conflicts(&self, request: &Request) -> Result<Vec<Conflict>> {
        let (claim, mut all) = (request.claim(), Vec::new());
        let mut note =
            |window: Claim, pid| match reserve::push(&mut all, claim.conflict(window, pid)) {
                Ok(()) => Continue(()),
                Err(error) => Break(error),
            };
        let pid = std::process::id();
        let mut failure = self.visit_windows(claim, |_, lease| note(lease.claim(), pid));
        if let (None, Some(ledger)) = (&failure, request.ledger()) {
            failure = ledger.visit_windows(claim, |record, seen| match seen {
                Seen::Held => {
                    // An arena's block starts some way into its segment.
                    let start = request.home.location.base.min(record.layout.span().start);
                    let (layout, location) = (
                        &record.layout.counted_from(start),
                        Location { base: start, ..claim.location },
                    );
                    note(Claim { layout, location, ..record.claim(location) }, record.pid)
                }
                _ => Continue(()),
            })?;
        }
        failure.map_or(Ok(all), Err)
    }
}

impl Request<'_> {
    /// The windows that would refuse this request now.
    pub fn conflicts(&self) -> Result<Vec<Conflict>> {
        let table = Table::lock();
        self.check_open()?;
        table.conflicts(self)
    }

    /// Fails with the windows in the way, unless they have just ended.
    #[cold]
    pub(super) fn refuse(&self, window: bool) -> Result<()> {
        let conflicts = self.conflicts()?;
        let Some(Conflict { layout, mode, pid, span, part, .. }) = conflicts.first() else {
            return Ok(());
        };
        let action = match (window, self.mode) {
            (true, mode) => format!("map '{mode}'"),
            (false, Mode::Read) => "read".into(),
            (false, Mode::Write) => "write".into(),
        };
        let whose = if *pid == std::process::id() { " (this one)" } else { "" };
        let more = match conflicts.len() - 1 {
            0 => String::new(),
            more => format!(", and {more} more"),
        };
        let remedy = if window { Remedy::WaitForWindow } else { Remedy::GoThroughWindow };
        let wanted = match self.parts.zip(*part) {
            Some((parts, number)) => parts.name(number),
            None => self.layout.to_string(),
        };
        let message = format!(
            "cannot {action} {wanted}: process {pid}{whose} holds a '{mode}' window on {layout} that \
             meets it within bytes {span:?}{more}"
        );
        Err(Error::new(ErrorKind::Alias, message).with_remedy(remedy).with_detail(conflicts))
    }
}

/// Sleeps until a lease of this process ends, or for a time that grows with `waited`, since other
/// processes cannot say when theirs do. The time varies so that two processes fall out of step.
pub(super) fn pause(
    mut table: MutexGuard<'static, Table>,
    waited: Duration,
) -> MutexGuard<'static, Table> {
    let jitter = Duration::from_micros((waited.subsec_nanos() ^ std::process::id()) as u64 % 64);
    let time = (waited / 16).min(Duration::from_millis(5)) + jitter;
    table.sleepers += 1;
    let (mut table, _) = ENDED.wait_timeout(table, time).unwrap_or_else(PoisonError::into_inner);
    table.sleepers -= 1;
    table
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
    let (table, mut leases, mut memories) = (Table::lock(), 0, HashSet::new());
    let mut count = |lease: &Lease| {
        leases += usize::from(lease.memory.is_some());
        memories.extend(lease.memory);
    };
    table.shorts.iter().for_each(|(_, lease)| count(lease));
    table.sets.iter().flat_map(|(_, set)| &set.leases).for_each(&mut count);
    table.windows.for_each(count);
    LeaseStats { leases, memories: memories.len() }
}
