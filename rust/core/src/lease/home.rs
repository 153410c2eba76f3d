//! A memory, as leases know it.

use std::sync::Arc;

use super::{
    claim::Location,
    ledger::{Ledger, Slot},
};
use crate::error::{Result, bail};

/// All that leases know of a memory.
pub(crate) struct Home {
    pub location: Location,
    /// Set if leases on it cross processes.
    pub ledger: Option<Arc<Ledger>>,
    /// Set in a placeholder for shared memory that could not be attached: the reason.
    pub lost: Option<Box<str>>,
}

/// Keeps a memory alive, so that its address is not reused while a lease is on it.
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

/// What is needed to end the lease of one request after its registration has gone.
pub(super) struct Receipt<T> {
    pub name: T,
    pub generation: u32,
    pub slot: Option<Slot>,
}
