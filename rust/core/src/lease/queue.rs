//! Waits for a window, in turn.
//!
//! If whoever asked at the right moment got the bytes, two readers that take turns would keep a
//! writer out for ever. So a request that has been refused for a while becomes a *waiter*, and later
//! requests that clash with it stand back.
//!
//! Standing back could deadlock, if the window that blocks the waiter ends only after the later
//! request is served. So the thread that holds that window may overtake the waiter, and anyone may
//! once the window counts as *stuck*. A request never fails just because of a waiter: when its
//! timeout is up, it overtakes.

use std::{
    ops::ControlFlow::{Break, Continue},
    time::Duration,
};

use super::{
    claim::{Claim, Standing},
    hold,
    home::Receipt,
    ledger::{Entry, Seen, Sort},
    registration::{self, Blocker, Refusal, Registration},
    request::Request,
    table::{self, Lease, Table},
    tree::Key,
};
use crate::{
    error::Result,
    raw::{
        blocking::{self, POLL_EVERY},
        sync::this_thread,
        sys::{self, fork::Global},
    },
};

/// A request waits this long before it is a waiter. Strict turns would cost every handover a sleep.
const COUNTS_AFTER: Duration = Duration::from_millis(1);

/// A waiter that has not tried for this long, such as a stopped process, is ignored.
const STALE_AFTER: Duration = Duration::from_millis(500);

/// A window is stuck once it has blocked a waiter this long. It doubles if such a window then ends.
const PATIENCE: Duration = Duration::from_secs(2);

/// A request stands back for waiters for up to this long, even if its timeout is shorter.
const DEFERENCE: Duration = Duration::from_millis(250);

/// Leases a window, waiting up to `timeout` (`None`: for ever) for other windows to end.
#[inline]
pub(super) fn open(
    request: &Request,
    timeout: Option<Duration>,
    counts: bool,
) -> Result<Receipt<Key>> {
    let attempt = register(&mut Table::lock(), request, Some(Duration::MAX), counts);
    match attempt {
        Ok(held) if held.is_first() => Ok(held.keep_window()),
        attempt => wait(request, attempt, timeout.unwrap_or(Duration::MAX), counts),
    }
}

/// `since` is when the request began to wait, or `None` to pass all waiters.
#[inline]
fn register<'a>(
    table: &mut Table,
    request: &'a Request<'a>,
    since: Option<Duration>,
    counts: bool,
) -> Result<Registration<'a>, Refusal> {
    registration::check_here(table, 0, request)?;
    if let Some(since) = since.filter(|_| !table.waiters.is_empty() || request.ledger().is_some())
        && must_stand_back(table, request, since)?
    {
        registration::check_elsewhere(0, request)?;
        return Err(Refusal::Later);
    }
    Registration::window(table, request, counts)
}

fn must_stand_back(table: &Table, request: &Request, since: Duration) -> Result<bool> {
    let (claim, this) = (request.claim(), this_thread());
    let is_ahead = |waiter: Claim, standing: Standing| -> Result<bool> {
        let now = sys::now();
        if standing.since >= since || now.saturating_sub(standing.seen) > STALE_AFTER {
            return Ok(false);
        }
        let is_stuck = now > standing.stuck_from;
        let passes = |window: &Lease| is_stuck || window.taker == this;
        let here =
            table.visit_windows(waiter, |_, w| if passes(w) { Break(()) } else { Continue(()) });
        match request.ledger().filter(|_| is_stuck && here.is_none()) {
            Some(ledger) => Ok(ledger.visit_windows(waiter, |_, _| Break(()))?.is_none()),
            None => Ok(here.is_none()),
        }
    };
    // This thread's own waiter is one that a signal handler has interrupted.
    for (_, waiter, standing) in table.waiters.iter().filter(|(_, waiter, _)| waiter.taker != this)
    {
        if claim.clashes(waiter.claim()) && is_ahead(waiter.claim(), *standing)? {
            return Ok(true);
        }
    }
    let (Some(ledger), mut others) = (request.ledger(), Vec::new()) else { return Ok(false) };
    ledger.visit(Sort::Waiter, claim, |record, seen| {
        others.extend((seen == Seen::Held).then_some(record))
    })?;
    for waiter in others {
        if is_ahead(waiter.claim(claim.location), ledger.standing(waiter.slot)?)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A request that is waiting. Dropping it leaves the queue.
struct Waiter<'a> {
    request: &'a Request<'a>,
    standing: Standing,
    /// The window that it is waiting for, and how long until that counts as stuck.
    blocker: Option<Blocker>,
    patience: Duration,
    /// Its number in the table, and its slot in the ledger, once it has waited for `COUNTS_AFTER`.
    listed: Option<(u64, Option<Entry<'a>>)>,
}

impl<'a> Waiter<'a> {
    fn waited(&self) -> Duration {
        sys::now().saturating_sub(self.standing.since)
    }

    /// Tries again, unless the window that refused it is still there.
    fn retry(&mut self, defers: bool, counts: bool) -> Result<Registration<'a>, Refusal> {
        let (mut table, request) = (Table::lock(), self.request);
        request.check_open()?;
        self.standing.seen = sys::now();
        let stands = |blocker: &Blocker| match (blocker, request.ledger()) {
            (Blocker::Own(key), _) => table.windows.contains(key),
            (Blocker::Other(slot), ledger) => ledger.is_some_and(|l| l.look(*slot) != Seen::Gone),
        };
        let attempt = match self.blocker.filter(stands) {
            Some(blocker) => Err(Refusal::Window(0, blocker)),
            None => {
                // A window that seemed stuck has ended, so it was only slow. Give the next one longer.
                if self.blocker.take().is_some() && self.standing.seen > self.standing.stuck_from {
                    self.patience = self.patience.saturating_mul(2);
                }
                self.standing.stuck_from = self.standing.seen.saturating_add(self.patience);
                register(&mut table, request, defers.then_some(self.standing.since), counts)
            }
        };
        if let Err(refusal) = &attempt {
            self.blocker =
                if let Refusal::Window(_, blocker) = refusal { Some(*blocker) } else { None };
            self.stand(&mut table)?;
        }
        attempt
    }

    /// Shows the others that it is still waiting.
    fn stand(&mut self, table: &mut Table) -> Result<()> {
        if self.listed.is_none() && self.waited() >= COUNTS_AFTER {
            let (id, claim) = (table.next_number(), self.request.claim());
            // If the ledger is full it still waits, but other processes do not stand back for it.
            let entry = self.request.ledger().map(|ledger| ledger.propose(Sort::Waiter, claim));
            self.listed = Some((id, entry.transpose()?.flatten()));
            table.waiters.push((id, Lease::of(self.request, this_thread()), self.standing));
        }
        let Some((id, entry)) = &self.listed else { return Ok(()) };
        table.waiters.iter_mut().filter(|own| own.0 == *id).for_each(|own| own.2 = self.standing);
        entry.as_ref().map_or(Ok(()), |entry| entry.stand(self.standing))
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if let Some((id, entry)) = self.listed.take() {
            let mut table = Table::lock();
            table.waiters.retain(|(other, ..)| *other != id);
            drop(entry);
            table.wake();
        }
    }
}

#[cold]
fn wait<'a>(
    request: &'a Request<'a>,
    mut attempt: Result<Registration<'a>, Refusal>,
    timeout: Duration,
    counts: bool,
) -> Result<Receipt<Key>> {
    let since = sys::now();
    let standing = Standing { since, seen: since, stuck_from: since + PATIENCE };
    let mut waiter = Waiter { request, standing, blocker: None, patience: PATIENCE, listed: None };
    hold::make_way();
    let mut held = loop {
        match attempt {
            Ok(held) => break held,
            Err(Refusal::Failed(error)) => return Err(error),
            Err(Refusal::Window(..)) if waiter.waited() >= timeout => request.refuse(true)?,
            Err(_) => {
                let waited = waiter.waited();
                blocking::detached(|| drop(table::pause(Table::lock(), waited)));
                blocking::poll()?;
            }
        }
        attempt = waiter.retry(waiter.waited() < timeout.max(DEFERENCE), counts);
    };
    drop(waiter);
    // It is a window already, so a signal handler that wants the bytes is refused and does not hang.
    while !held.is_first() && !blocking::detached(|| held.wait_for_turn(POLL_EVERY)) {
        Table::lock().check_not_own(|own| own.clashes(request.claim()))?;
        blocking::poll()?;
    }
    Ok(held.keep_window())
}
