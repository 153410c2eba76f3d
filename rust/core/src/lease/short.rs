//! Runs one of the library's own operations under short leases.

use std::time::{Duration, Instant};

use super::{
    claim::Mode,
    hold::{self, Hold},
    home::Keeper,
    postponed,
    registration::{self, Refusal, Registration},
    request::Request,
    table::{self, Table},
};
use crate::{
    error::{Error, Result, reserve},
    layout::Layout,
    raw::{
        blocking::{self, POLL_EVERY},
        sync::this_thread,
        sys::fork::Global,
    },
};

/// How long an operation takes, which decides how it treats the embedding program.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pace {
    /// As `Quick`, but it is cancelled if it would have to wait for a lease.
    AtOnce,
    /// It keeps the program's lock, such as Python's GIL.
    Quick,
    /// It lets the program's other threads run.
    Slow,
    /// It also answers signals, and so runs on another thread.
    Long,
    /// As `Slow`, for a backend or a device, which may care what thread calls it.
    OnThisThread,
}

impl Pace {
    /// The pace of a copy on the host that moves this many bytes.
    #[inline]
    pub fn of(bytes: usize) -> Self {
        const SLOW: usize = 128 << 10;
        // Starting a thread costs up to a millisecond, and this many bytes take at most 0.2 s.
        const LONG: usize = 256 << 20;
        match bytes {
            ..SLOW => Self::Quick,
            SLOW..LONG => Self::Slow,
            _ => Self::Long,
        }
    }
}

/// Runs `work` under short leases on all of `requests`, which are taken in one step.
#[inline]
pub(crate) fn briefly<T: Send>(
    requests: &[Request],
    pace: Pace,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    if pace <= Pace::Quick
        && let Ok(held) = Registration::short(requests, 0)
        && held.is_first()
    {
        return work();
    } else if pace == Pace::AtOnce {
        return Err(Error::cancelled());
    }
    let (mut work, mut result) = (Some(work), None);
    in_turn(requests, pace, &mut |_held| result = work.take().map(|work| work()))?;
    result.expect("its turn came")
}

/// Runs `work` at once, with the table locked, if this process holds no lease at all. That spares
/// registering one. `work` takes microseconds, and no lock.
///
/// If other processes can reach the bytes, `shared` is the request for them. It stays in the ledger as
/// an unconfirmed proposal while `work` runs, which makes a conflicting request there retry.
#[inline(always)]
pub(crate) fn unopposed<T>(shared: Option<&Request>, work: impl FnOnce() -> T) -> Option<T> {
    let table = Table::lock();
    if !(table.windows.is_empty() && table.shorts.is_empty() && table.sets.is_empty()) {
        return None;
    }
    let _entry = match shared {
        Some(request) => Some(registration::propose_alone(request)?),
        None => None,
    };
    Some(work())
}

/// Takes a lease to read that lasts until the [`Hold`] is dropped.
pub(crate) fn hold(keeper: Keeper, layout: &Layout) -> Result<Hold> {
    reserve::require_for_thread()?;
    let request =
        Request { home: (*keeper).as_ref(), through: None, layout, parts: None, mode: Mode::Read };
    let mut kept = None;
    // Wait on this thread: granted on another, the lease could block a signal handler here for ever.
    in_turn(&[request], Pace::OnThisThread, &mut |held| kept = Some(held.keep_short()))?;
    Ok(Hold::new(keeper, kept.expect("its turn came")))
}

/// Calls `then` once with the leases, when no window refuses them and those ahead have ended.
///
/// It runs detached, so that a short lease is never held by a thread that is waiting for the
/// embedding program's lock: at shutdown such a thread never gets it.
#[inline(never)]
fn in_turn(
    requests: &[Request],
    pace: Pace,
    then: &mut (dyn FnMut(Registration) + Send),
) -> Result<()> {
    if pace == Pace::OnThisThread || postponed::is_transferring() {
        // It gives up its turn now and then, so that the wait can be interrupted.
        while !blocking::detached(|| attempt(requests, 4 * POLL_EVERY, then))? {
            hold::make_way();
            Table::lock().check_not_own(|own| requests.iter().any(|r| own.clashes(r.claim())))?;
            blocking::poll()?;
        }
        return Ok(());
    }
    if pace != Pace::Long && blocking::detached(|| attempt(requests, POLL_EVERY, then))? {
        return Ok(());
    }
    hold::make_way();
    blocking::supervised(|| attempt(requests, Duration::MAX, then).map(drop))
}

/// Returns whether the turn came within about `patience`.
fn attempt(
    requests: &[Request],
    patience: Duration,
    then: &mut (dyn FnMut(Registration) + Send),
) -> Result<bool> {
    let (mut held, mut start) = (None, None);
    loop {
        let mut waited = || start.get_or_insert_with(Instant::now).elapsed();
        match held.take().map_or_else(|| Registration::short(requests, this_thread()), Ok) {
            Ok(mut ours) => {
                if ours.is_first() || (waited() < patience && ours.wait_for_turn(POLL_EVERY)) {
                    then(ours);
                    return Ok(true);
                }
                held = Some(ours);
            }
            Err(Refusal::Failed(error)) => return Err(error),
            Err(Refusal::Window(i, _)) => requests[i].refuse(false)?,
            Err(Refusal::Later) => drop(table::pause(Table::lock(), waited())),
        }
        blocking::check_stop()?;
        if waited() >= patience {
            return Ok(false);
        }
    }
}
