//! Finds this library's memory again from an address that it handed out.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    ops::Range,
    sync::{
        Arc, Weak,
        atomic::{AtomicU8, Ordering},
    },
};

use super::{Inner, Memory};
use crate::raw::sys::fork::{Global, global};

/// Whether code outside the leases may have a memory's address. At first it has not.
#[derive(Default)]
pub(super) struct State(AtomicU8);

/// It came from outside, and so is not in [`Exported`].
const FOREIGN: u8 = 1;
const LISTED: u8 = 2;

impl State {
    pub fn foreign() -> Self {
        Self(AtomicU8::new(FOREIGN))
    }

    #[inline]
    pub fn is_exported(&self) -> bool {
        self.0.load(Ordering::Acquire) != 0
    }

    #[inline]
    pub fn is_listed(&self) -> bool {
        self.0.load(Ordering::Acquire) == LISTED
    }
}

/// Each exported memory's end, by its start.
struct Exported(BTreeMap<usize, (usize, Weak<Inner>)>);

global!(Exported = Exported(BTreeMap::new()), forked: |_| {});

/// Called as a memory dies. Another that lives on may have the same start.
pub(super) fn forget(addresses: Range<usize>) {
    if let Entry::Occupied(entry) = Exported::lock().0.entry(addresses.start)
        && entry.get().1.strong_count() == 0
    {
        entry.remove();
    }
}

impl Memory {
    /// Notes that code outside the leases is about to get its address.
    #[inline]
    pub(crate) fn export(&self) {
        if !self.0.export.is_exported() {
            let (mut exported, Range { start, end }) = (Exported::lock(), self.addresses());
            if start < end {
                exported.0.insert(start, (end, Arc::downgrade(&self.0)));
            }
            self.0.export.0.store(LISTED, Ordering::Release);
        }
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
