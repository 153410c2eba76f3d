//! What is asked for, and of whom.

use std::sync::Arc;

use super::{
    claim::{Claim, Conflict, Mode, Place},
    ledger::{Ledger, Slot},
    scope::Scope,
};
use crate::{
    error::{Error, ErrorKind, Result, bail},
    layout::Layout,
};

/// All that leases know of a memory.
pub(crate) struct Home {
    pub place: Place,
    /// Set if leases on it cross processes.
    pub ledger: Option<Arc<Ledger>>,
    /// Why the bytes never arrived, if it stands in for another process's memory.
    pub lost: Option<Box<str>>,
}

/// Keeps a memory alive, so that nothing else takes its place under a lease.
pub(crate) type Keeper = Arc<dyn AsRef<Home> + Send + Sync>;

impl Home {
    pub fn at(place: Place) -> Self {
        Self { place, ledger: None, lost: None }
    }

    /// A number that no other live memory has.
    #[inline]
    pub fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Frees the slot that a lease had in the ledger, if it had one. The table is locked.
    #[inline]
    pub(super) fn withdraw(&self, slot: Option<Slot>) {
        if let Some((ledger, slot)) = self.ledger.as_ref().zip(slot) {
            ledger.withdraw(slot);
        }
    }

    #[inline]
    pub fn check_present(&self) -> Result<()> {
        match &self.lost {
            Some(why) => bail!(Closed, "this view's memory was lost in transit: {why}"),
            None => Ok(()),
        }
    }
}

/// Some elements that are wanted.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub home: &'a Home,
    /// The window that they are reached through, whose lease already covers them.
    pub through: Option<&'a Scope>,
    pub layout: &'a Layout,
    pub mode: Mode,
}

impl<'a> Request<'a> {
    /// Requests through a window compete only with each other.
    #[inline]
    pub(super) fn claim(&self) -> Claim<'a> {
        let place = self.home.place;
        let place = Place { domain: self.through.map_or(place.domain, Scope::domain), ..place };
        Claim { layout: self.layout, place, mode: self.mode }
    }

    /// The ledger in which the request must be announced, if it must.
    #[inline]
    pub(super) fn ledger(&self) -> Option<&'a Ledger> {
        self.home.ledger.as_deref().filter(|_| self.through.is_none() && !self.layout.is_empty())
    }

    #[inline]
    pub(super) fn check_open(&self) -> Result<()> {
        self.home.check_present()?;
        self.through.map_or(Ok(()), Scope::check_open)
    }

    /// Fails with the windows in the way, unless they have just ended.
    #[cold]
    pub(super) fn refuse(&self, window: bool) -> Result<()> {
        let conflicts = self.conflicts()?;
        let Some(Conflict { layout, mode, pid, span, .. }) = conflicts.first() else {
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
        let remedy = if window { "pass timeout= to wait" } else { "go through the window" };
        let message = format!(
            "cannot {action} {}: process {pid}{whose} holds a '{mode}' window on {layout} that \
             meets it within bytes {span:?}{more}. Unmap that first, or {remedy}.",
            self.layout
        );
        Err(Error::new(ErrorKind::Alias, message).with_detail(conflicts))
    }
}
