//! A window's lease, shared by every view derived from the window. `window` opens and ends it.

use std::{
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread::ThreadId,
};

use super::{
    claim::Mode,
    home::{Home, Keeper, Receipt},
    postponed::Finish,
    tree::Key,
};
use crate::{
    error::{Result, bail},
    layout::Layout,
    raw::sys::fork,
};

pub(crate) struct Scope {
    pub(super) lease: Receipt<Key>,
    pub(super) keeper: Keeper,
    /// The leased bytes.
    pub layout: Layout,
    /// The window that this one was opened inside.
    pub(super) parent: Option<Arc<Scope>>,
    pub mode: Mode,
    /// Whether it may be unmapped while views still refer to it.
    pub revocable: bool,
    /// Set only under the table's lock.
    pub(super) unmapped: AtomicBool,
    /// The short leases held through this window or one inside it. Changed only under that lock.
    pub(super) running: AtomicUsize,
    /// Whether it has `endings`. Only windows on a backend's memory do, so others never take that lock.
    pub(super) hosts: AtomicBool,
    pub(super) endings: Mutex<Endings>,
}

/// What must run when a window on a backend's memory ends.
#[derive(Default)]
pub(super) struct Endings {
    /// Set if this window is its parent's *host side*: a pin or a copy. The parent then ends with it.
    pub own: Option<Finish>,
    /// The host sides of the windows inside this one, which must end before it does.
    pub inner: Vec<Weak<Scope>>,
    /// The thread that is running these now.
    pub runner: Option<ThreadId>,
}

impl Scope {
    #[inline]
    pub fn home(&self) -> &Home {
        (*self.keeper).as_ref()
    }

    /// The domain of the requests that go through it.
    #[inline]
    pub(super) fn domain(&self) -> u64 {
        self.lease.name.number
    }

    /// This window and those around it.
    #[inline]
    pub(super) fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |scope| scope.parent.as_deref())
    }

    /// Whether it, or a window around it, can end while views still refer to it.
    pub fn may_be_revoked(&self) -> bool {
        self.chain().any(|scope| scope.revocable)
    }

    /// This window, or else the nearest one around it that is still open.
    pub fn innermost_open(self: &Arc<Self>) -> Option<&Arc<Self>> {
        std::iter::successors(Some(self), |scope| scope.parent.as_ref()).find(|it| !it.is_closed())
    }

    /// Whether it belongs to the process that this one was forked from.
    #[inline]
    pub(super) fn is_inherited(&self) -> bool {
        self.lease.generation != fork::generation()
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.is_inherited() || self.chain().any(|scope| scope.unmapped.load(Ordering::Acquire))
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
