//! The values that leases are made of.

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use crate::{
    error::{Error, Result, bail},
    layout::Layout,
    overlap::{self, Placed},
};

/// What a lease allows. It parses from `"r"` and `"w"`.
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
            "w" => Ok(Self::Write),
            _ => bail!(Layout, "a lease's mode must be 'r' or 'w', not '{name}'"),
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Read { "r" } else { "w" })
    }
}

/// Where a memory's byte 0 lies. Bytes with the same domain and position are the same bytes.
#[derive(Clone, Copy)]
pub(crate) struct Location {
    /// The address space that `base` counts in: 0 for this process's own, a hash with its top bit set
    /// for a file or a backend, or else the number of the window that the bytes are reached through.
    pub domain: u64,
    pub base: usize,
}

impl Location {
    pub const fn at_address(base: usize) -> Self {
        Self { domain: 0, base }
    }

    /// Byte 0 of a memory that is identified by something other than an address, such as a file.
    pub fn of(identity: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        identity.hash(&mut hasher);
        Self { domain: hasher.finish() | 1 << 63, base: 0 }
    }

    /// Whether the domain is a window's.
    pub(super) fn is_nested(domain: u64) -> bool {
        domain as i64 > 0
    }
}

/// The many small layouts that a batch really wants, such as its sources, or the rows that it picks.
///
/// Only their *hull*, one layout that covers them all, is registered. The parts are searched only if a
/// lease overlaps it. Other processes see just the hull, which can make them wait but refuses nothing.
pub(crate) trait Parts: Send + Sync {
    /// The number of the first that may share a byte with `other`, which is in the same domain.
    fn find(&self, other: Placed) -> Option<usize>;

    /// That part's layout, and the position of its memory's byte 0.
    fn get(&self, number: usize) -> (Layout, usize);

    /// What an error message calls that part.
    fn name(&self, number: usize) -> String;
}

/// Some bytes, and how they are wanted or held.
#[derive(Clone, Copy)]
pub(super) struct Claim<'a> {
    pub layout: &'a Layout,
    /// If set, `layout` is their hull.
    pub parts: Option<&'a Arc<dyn Parts>>,
    pub location: Location,
    pub mode: Mode,
}

impl Claim<'_> {
    #[inline]
    pub fn placed(&self) -> Placed<'_> {
        Placed { layout: self.layout, base: self.location.base }
    }

    /// Whether the two cannot be held at once. In doubt, they cannot.
    #[inline]
    pub fn clashes(self, other: Claim) -> bool {
        (self.mode == Mode::Write || other.mode == Mode::Write)
            && self.location.domain == other.location.domain
            && overlap::may_share(self.placed(), other.placed())
            && self.parts.is_none_or(|parts| parts.find(other.placed()).is_some())
            && other.parts.is_none_or(|parts| parts.find(self.placed()).is_some())
    }

    /// The report on a window of process `pid` that clashes with this claim.
    pub fn conflict(self, window: Claim, pid: u32) -> Conflict {
        if let Some(parts) = self.parts {
            let part = parts.find(window.placed());
            let (layout, base) = parts.get(part.expect("they clash"));
            let location = Location { base, ..self.location };
            let one = Claim { layout: &layout, parts: None, location, ..self };
            return Conflict { part, ..one.conflict(window, pid) };
        }
        let (own, theirs, base) =
            (self.placed().span(), window.placed().span(), self.location.base);
        let common = overlap::intersection(&own, &theirs).expect("they share a byte");
        let (span, partial) =
            (common.start - base..common.end - base, overlap::is_partial(&own, &theirs));
        Conflict {
            layout: window.layout.clone(),
            mode: window.mode,
            pid,
            span,
            partial,
            part: None,
        }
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
    /// Which of the request's [`Parts`] it meets.
    pub(super) part: Option<usize>,
}

impl Error {
    /// The leases behind an [`ErrorKind::Alias`](crate::ErrorKind::Alias).
    pub fn conflicts(&self) -> &[Conflict] {
        self.detail::<Vec<Conflict>>().map_or(&[], Vec::as_slice)
    }
}

/// A waiter's place in the queue, by the clock that processes share.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    /// When it began to wait.
    pub since: Duration,
    /// When it last tried.
    pub seen: Duration,
    /// When the window that blocks it will count as stuck, so that later requests may overtake it.
    pub stuck_from: Duration,
}
