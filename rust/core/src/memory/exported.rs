//! Finds this library's memory again from an address that it handed out.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, Weak, atomic::Ordering},
};

use super::{Inner, Memory};
use crate::raw::{
    Region,
    fork::{Global, global},
};

/// Each exported memory's end, by its start.
struct Exported(BTreeMap<usize, (usize, Weak<Inner>)>);

global!(Exported = Exported(BTreeMap::new()), forked: |_| {});

pub(super) fn forget(region: &Region) {
    if region.len() > 0 {
        Exported::lock().0.remove(&region.as_ptr().addr());
    }
}

impl Memory {
    /// The address of byte 0, for code outside the leases.
    #[inline]
    pub(crate) fn export(&self) -> *mut u8 {
        let (start, len) = (self.0.region.as_ptr(), self.0.region.len());
        if !self.0.exported.load(Ordering::Acquire) {
            let mut exported = Exported::lock();
            if len > 0 {
                exported.0.insert(start.addr(), (start.addr() + len, Arc::downgrade(&self.0)));
            }
            self.0.exported.store(true, Ordering::Release);
        }
        start
    }

    /// The exported memory that holds all of `addresses`, and where in it they start.
    pub(crate) fn containing(addresses: &Range<usize>) -> Option<(Self, usize)> {
        let exported = Exported::lock();
        let (start, (end, memory)) = exported.0.range(..=addresses.start).next_back()?;
        // An empty range at the very end may well be the start of someone else's memory.
        if addresses.start >= *end || addresses.end > *end {
            return None;
        }
        Some((Self(memory.upgrade()?), addresses.start - start))
    }
}
