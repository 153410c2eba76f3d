//! A window's lease, shared by every view derived from the window.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, ThreadId},
    time::Duration,
};

use super::{
    claim::{Location, Mode},
    postponed::{self, Finish},
    queue,
    registration::Kept,
    request::{Home, Keeper, Request},
    table::{self, Table},
    tenure::Tenure,
    tree::Key,
};
use crate::{
    error::{Result, bail},
    layout::Layout,
    raw::{blocking, sync, sys::fork::Global},
    reserve,
};

/// Windows nest at most this deep, which bounds every walk along a chain of them.
const MAX_DEPTH: usize = 256;

pub(crate) struct Scope {
    tenure: Tenure,
    lease: Kept<Key>,
    keeper: Keeper,
    /// The same window as the tenure's `outer`.
    parent: Option<Arc<Scope>>,
    pub mode: Mode,
    /// Whether [`unmap`](Self::unmap) may end it while views still refer to it.
    pub revocable: bool,
    /// Only windows on a backend's memory have these, so others never take the lock.
    hosts: AtomicBool,
    endings: Mutex<Endings>,
}

/// How a window is asked for.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    /// How long to wait for other windows to end. `None` is for ever.
    pub timeout: Option<Duration>,
    /// See [`Scope::revocable`].
    pub revocable: bool,
    /// Whether [`lease_stats`](super::lease_stats) counts it.
    pub counts: bool,
}

#[derive(Default)]
struct Endings {
    /// Set if this is the CPU's side of its parent, which then ends with it.
    own: Option<Finish>,
    /// Such windows inside this one.
    inner: Vec<Weak<Scope>>,
    /// The thread that is running these now.
    runner: Option<ThreadId>,
}

impl AsRef<Tenure> for Scope {
    #[inline]
    fn as_ref(&self) -> &Tenure {
        &self.tenure
    }
}

impl Scope {
    #[inline]
    pub fn open(
        keeper: Keeper,
        parent: Option<&Arc<Scope>>,
        (layout, mode): (Layout, Mode),
        Terms { timeout, revocable, counts }: Terms,
    ) -> Result<Arc<Self>> {
        if parent.is_some_and(|parent| parent.chain().count() >= MAX_DEPTH) {
            bail!(Layout, "windows nest at most {MAX_DEPTH} deep");
        }
        reserve::check()?;
        let (home, through) = ((*keeper).as_ref(), parent.map(|parent| &parent.tenure));
        let lease = queue::open(
            &Request { home, through, layout: &layout, parts: None, mode },
            timeout,
            counts,
        )?;
        let tenure = Tenure {
            number: lease.name.number,
            memory: home.id(),
            generation: lease.generation,
            layout,
            unmapped: false.into(),
            running: 0.into(),
            outer: parent.map(|parent| parent.clone() as _),
        };
        let (parent, hosts, endings) = (parent.cloned(), false.into(), Mutex::default());
        Ok(Arc::new(Self { tenure, lease, keeper, parent, mode, revocable, hosts, endings }))
    }

    #[inline]
    pub fn tenure(&self) -> &Tenure {
        &self.tenure
    }

    /// The leased bytes.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.tenure.layout
    }

    #[inline]
    pub fn home(&self) -> &Home {
        (*self.keeper).as_ref()
    }

    /// Whether it, or a window around it, can end while views still refer to it.
    pub fn may_be_revoked(&self) -> bool {
        self.chain().any(|scope| scope.revocable)
    }

    /// This window and those around it.
    #[inline]
    fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |scope| scope.parent.as_deref())
    }

    /// This window, or else the nearest one around it that is still open.
    pub fn innermost_open(self: &Arc<Self>) -> Option<&Arc<Self>> {
        std::iter::successors(Some(self), |scope| scope.parent.as_ref())
            .find(|s| !s.tenure.is_closed())
    }

    fn endings(&self) -> MutexGuard<'_, Endings> {
        self.hosts.store(true, Ordering::Release);
        self.endings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes this the CPU's side of its parent: `finish` runs once, between the ends of the two.
    pub fn finish_with(self: &Arc<Self>, finish: Finish) {
        self.endings().own = Some(finish);
        for outer in self.chain().skip(2) {
            let mut endings = outer.endings();
            // Sweeping only when the list would grow keeps the cost of each window constant.
            if endings.inner.len() == endings.inner.capacity() {
                endings.inner.retain(|inner| inner.strong_count() > 0);
                let live = endings.inner.len();
                endings.inner.reserve(live);
            }
            endings.inner.push(Arc::downgrade(self));
        }
    }

    /// Refuses new access, waits for running operations, and ends the lease and those inside it.
    /// If a backend fails, the lease ends all the same.
    #[inline]
    pub fn unmap(&self) -> Result<()> {
        if self.tenure.running.load(Ordering::Relaxed) > 0 && !self.tenure.is_inherited() {
            Table::lock().check_not_own(|own| Location::is_nested(own.location.domain))?;
        }
        if self.hosts.load(Ordering::Acquire) {
            return self.unmap_hosted();
        }
        if !self.tenure.is_inherited() {
            self.end();
        }
        Ok(())
    }

    /// Ends the lease once the operations that go through it have finished.
    #[inline]
    fn end(&self) {
        let is_running = || self.tenure.running.load(Ordering::Relaxed) > 0;
        let remove = |mut table: sync::MutexGuard<Table>| {
            if table.remove_window(&self.lease.name) {
                self.home().withdraw(self.lease.slot);
            }
            table.wake();
        };
        let table = Table::lock();
        self.tenure.unmapped.store(true, Ordering::Release);
        if !is_running() {
            return remove(table);
        }
        drop(table);
        blocking::detached(|| {
            let mut table = Table::lock();
            while is_running() {
                table = table::pause(table, Duration::from_secs(1));
            }
            remove(table);
        });
    }

    fn unmap_hosted(&self) -> Result<()> {
        if self.tenure.is_inherited() {
            // The access is the parent process's to end.
            std::mem::forget(self.endings.try_lock().map(|mut endings| endings.own.take()).ok());
            return Ok(());
        }
        let this = Some(thread::current().id());
        let Endings { own, inner, .. } = loop {
            let mut endings = self.endings();
            if endings.runner.is_none() {
                break std::mem::replace(
                    &mut *endings,
                    Endings { runner: this, ..Endings::default() },
                );
            } else if endings.runner == this {
                return Ok(());
            }
            drop(endings);
            blocking::detached(|| thread::sleep(Duration::from_micros(200)));
        };
        let inner = inner.iter().filter_map(Weak::upgrade).map(|inner| inner.unmap());
        let mut outcome: Result<()> = Vec::from_iter(inner).into_iter().collect();
        self.end();
        if let Some(finish) = own {
            outcome = outcome.and(finish()).and(self.parent.as_deref().map_or(Ok(()), Self::unmap));
        }
        self.endings().runner = None;
        outcome
    }

    /// Keeps `value` alive until the window has been written back.
    pub fn keep_until_finished(&self, value: impl Send + 'static) {
        let mut endings = self.endings();
        if let Some(finish) = endings.own.take() {
            endings.own = Some(Box::new(move || (finish(), value).0));
        }
    }

    /// Ends a window that nothing refers to any more.
    #[inline]
    fn close(&mut self) {
        if *self.hosts.get_mut() && !self.tenure.is_inherited() {
            // The finish holds a view in the parent's lease, which so lasts until it has run.
            postponed::postpone(|| self.endings().own.take());
        }
        if !*self.tenure.unmapped.get_mut() {
            blocking::report(self.unmap());
        }
    }
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        self.close();
        // A loop, since dropping a long chain by recursion would need a deep stack.
        self.tenure.outer = None;
        let mut parent = self.parent.take();
        while let Some(mut last) = parent.and_then(Arc::into_inner) {
            last.close();
            last.tenure.outer = None;
            parent = last.parent.take();
        }
    }
}
