//! What is asked for, and of whom.

use std::sync::Arc;

use super::{
    claim::{Claim, Location, Mode, Parts},
    ledger::{Ledger, Slot},
    tenure::Tenure,
};
use crate::{
    error::{Result, bail},
    layout::Layout,
};

/// All that leases know of a memory.
pub(crate) struct Home {
    pub location: Location,
    /// Set if leases on it cross processes.
    pub ledger: Option<Arc<Ledger>>,
    /// Why the bytes never arrived, if it stands in for another process's memory.
    pub lost: Option<Box<str>>,
}

/// Keeps a memory alive, so that nothing else takes its place under a lease.
pub(crate) type Keeper = Arc<dyn AsRef<Home> + Send + Sync>;

impl Home {
    pub const fn at(location: Location) -> Self {
        Self { location, ledger: None, lost: None }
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
    pub through: Option<&'a Tenure>,
    pub layout: &'a Layout,
    /// If set, `layout` is their hull.
    pub parts: Option<&'a Arc<dyn Parts>>,
    pub mode: Mode,
}

impl<'a> Request<'a> {
    /// Requests through a window compete only with each other.
    #[inline]
    pub(super) fn claim(&self) -> Claim<'a> {
        let location = self.home.location;
        let location = Location {
            domain: self.through.map_or(location.domain, |tenure| tenure.number),
            ..location
        };
        Claim { layout: self.layout, parts: self.parts, location, mode: self.mode }
    }

    /// The ledger in which the request must be announced, if it must.
    #[inline]
    pub(super) fn ledger(&self) -> Option<&'a Ledger> {
        self.home.ledger.as_deref().filter(|_| self.through.is_none() && !self.layout.is_empty())
    }

    #[inline]
    pub(super) fn check_open(&self) -> Result<()> {
        self.home.check_present()?;
        self.through.map_or(Ok(()), Tenure::check_open)
    }
}
