//! Who may touch which bytes: many readers or one writer, exact to the byte.
//!
//! A *window* holds its lease until it is unmapped, and whatever conflicts with it is refused. A
//! *short* lease lasts for one of the library's own operations, and whatever conflicts with it
//! waits. A request is registered before it waits for the short leases ahead of it, so it is
//! served in turn, and waits only ever point at earlier requests.

mod ledger;
mod scope;
mod table;
mod tree;

use std::{
    fmt,
    ops::Range,
    str::FromStr,
    time::{Duration, Instant},
};

pub(crate) use scope::Scope;
use table::{Held, Refusal};
pub use table::{LeaseStats, lease_stats};

use crate::{
    blocking,
    error::{Error, ErrorKind, Result, bail},
    layout::Layout,
    memory::{Memory, Place},
    overlap::{self, Placed},
};

/// What a lease allows. It parses from `"r"`, `"w"` and `"rw"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Reading, alongside other readers.
    #[default]
    Read,
    /// Reading and writing, alone. Bytes that are not written stay as they were.
    Write,
}

impl FromStr for Mode {
    type Err = Error;

    #[inline]
    fn from_str(name: &str) -> Result<Self> {
        match name {
            "r" => Ok(Self::Read),
            "w" | "rw" => Ok(Self::Write),
            _ => bail!(Layout, "a lease's mode must be 'r', 'w' or 'rw', not '{name}'"),
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Read { "r" } else { "w" })
    }
}

/// A live window that stands in a request's way.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conflict {
    /// What it holds, in its own memory.
    pub layout: Layout,
    /// How it holds that.
    pub mode: Mode,
    /// The process that holds it.
    pub pid: u32,
    /// Where the two spans meet, in the requester's memory.
    pub span: Range<usize>,
    /// Whether neither span holds the other.
    pub partial: bool,
}

impl Error {
    /// The leases behind an [`ErrorKind::Alias`].
    pub fn conflicts(&self) -> &[Conflict] {
        self.detail::<Vec<Conflict>>().map_or(&[], Vec::as_slice)
    }
}

/// Some elements that are wanted.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub memory: &'a Memory,
    /// The window that they are reached through, whose lease already covers them.
    pub scope: Option<&'a Scope>,
    pub layout: &'a Layout,
    pub mode: Mode,
}

impl Request<'_> {
    /// Requests through a window compete only with each other.
    #[inline]
    fn place(&self) -> Place {
        let place = self.memory.place();
        Place { domain: self.scope.map_or(place.domain, Scope::id), ..place }
    }

    #[inline]
    fn placed(&self) -> Placed<'_> {
        Placed { layout: self.layout, base: self.memory.place().base }
    }

    /// Whether a lease in the same domain rules this one out. In doubt, it does.
    #[inline]
    fn clashes(&self, other: Placed, mode: Mode) -> bool {
        (self.mode == Mode::Write || mode == Mode::Write)
            && overlap::may_share(self.placed(), other)
    }

    fn conflict(&self, other: Placed, mode: Mode, pid: u32) -> Conflict {
        let (own, theirs, base) = (self.placed().span(), other.span(), self.placed().base);
        let common = overlap::intersection(&own, &theirs).expect("they share a byte");
        let (span, partial) =
            (common.start - base..common.end - base, overlap::is_partial(&own, &theirs));
        Conflict { layout: other.layout.clone(), mode, pid, span, partial }
    }

    #[cold]
    fn refused(&self, conflicts: Vec<Conflict>, window: bool) -> Error {
        let Conflict { layout, mode, pid, span, .. } = &conflicts[0];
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
        let remedy = if window { "pass timeout= to wait" } else { "go through the window" };
        let message = format!(
            "cannot {action} {}: process {pid}{whose} holds a '{mode}' window on {layout} that \
             meets it within bytes {span:?}{more}. Unmap that first, or {remedy}.",
            self.layout
        );
        Error::new(ErrorKind::Alias, message).with_detail(conflicts)
    }

    /// The windows that would refuse this request now.
    pub fn conflicts(&self) -> Result<Vec<Conflict>> {
        table::conflicts(self)
    }
}

/// Runs `work` under short leases on all of `requests`. `slow` work runs detached.
#[inline]
pub(crate) fn briefly<T: Send>(
    requests: &[Request],
    slow: bool,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    acquire(requests, false, Some(Duration::ZERO), slow, |held| {
        let result = work();
        drop(held);
        result
    })?
}

/// Hands `then` the leases once no window refuses them and the short leases ahead have ended.
///
/// After any wait `then` runs still detached, so that a short lease is never held by a thread
/// that is waiting for the embedding program's lock.
#[inline]
fn acquire<T: Send>(
    requests: &[Request],
    window: bool,
    timeout: Option<Duration>,
    slow: bool,
    then: impl FnOnce(Held) -> T + Send,
) -> Result<T> {
    let (mut then, mut start) = (Some(then), None::<Instant>);
    let mut finish = |held: Held| then.take().map(|then| then(held));
    loop {
        let attempt = table::register(requests, window);
        let mut waited = || start.get_or_insert_with(Instant::now).elapsed();
        let done = match attempt {
            Ok(held) if held.is_first() && !slow => finish(held),
            Ok(held) if held.is_first() => blocking::detached(|| finish(held)),
            Ok(held) => {
                // It gives up its turn now and then, so that the wait can be interrupted.
                let patience = waited().clamp(Duration::from_millis(50), Duration::from_secs(1));
                blocking::detached(|| held.wait_for_turn(patience).and_then(&mut finish))
            }
            Err(Refusal::Failed(error)) => return Err(error),
            Err(Refusal::Windows(i, conflicts)) if timeout.is_some_and(|most| waited() >= most) => {
                return Err(requests[i].refused(conflicts, window));
            }
            Err(Refusal::Windows(..) | Refusal::Raced) => {
                let waited = waited();
                blocking::detached(|| drop(table::pause(None, waited)));
                None
            }
        };
        match done {
            Some(result) => return Ok(result),
            None => blocking::poll()?,
        }
    }
}
