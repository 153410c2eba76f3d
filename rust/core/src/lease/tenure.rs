//! What the requests that go through a window need to know of it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering},
};

use crate::{
    error::{Result, bail},
    layout::Layout,
    raw::sys::fork,
};

/// The state of one window. Its `Scope` owns it, and ends its lease.
pub(crate) struct Tenure {
    /// The domain of the requests that go through it.
    pub(super) number: u64,
    /// The `Home::id` of its memory.
    pub(super) memory: usize,
    pub(super) generation: u32,
    /// The leased bytes.
    pub(super) layout: Layout,
    /// Set only under the table's lock.
    pub(super) unmapped: AtomicBool,
    /// The short leases held through this window or one inside it. Changed only under that lock.
    pub(super) running: AtomicUsize,
    pub(super) outer: Option<Arc<dyn AsRef<Tenure> + Send + Sync>>,
}

impl Tenure {
    /// This window and those around it.
    #[inline]
    pub(super) fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |tenure| tenure.outer.as_deref().map(AsRef::as_ref))
    }

    #[inline]
    pub(super) fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.is_inherited() || self.chain().any(|tenure| tenure.unmapped.load(Ordering::Acquire))
    }

    #[inline]
    pub fn check_open(&self) -> Result<()> {
        if self.is_closed() {
            let why =
                if self.is_inherited() { "belongs to the parent process" } else { "was unmapped" };
            bail!(Closed, "the window on {} {why}. Map the view again.", self.layout);
        }
        Ok(())
    }
}
