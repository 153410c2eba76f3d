//! Opens a window, and ends it.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak, atomic::Ordering},
    thread,
    time::Duration,
};

use super::{
    claim::{Location, Mode},
    home::Keeper,
    postponed::{self, Finish},
    queue,
    request::Request,
    scope::{Endings, Scope},
    table::{self, Table},
};
use crate::{
    error::{Result, bail, reserve},
    layout::Layout,
    raw::{blocking, sync, sys::fork::Global},
};

/// Windows nest at most this deep, which bounds every walk along a chain of them.
const MAX_DEPTH: usize = 256;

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
        let (home, through) = ((*keeper).as_ref(), parent.map(Arc::as_ref));
        let lease = queue::open(
            &Request { home, through, layout: &layout, parts: None, mode },
            timeout,
            counts,
        )?;
        Ok(Arc::new(Self {
            lease,
            keeper,
            layout,
            parent: parent.cloned(),
            mode,
            revocable,
            unmapped: false.into(),
            running: 0.into(),
            hosts: false.into(),
            endings: Mutex::default(),
        }))
    }

    fn endings(&self) -> MutexGuard<'_, Endings> {
        self.hosts.store(true, Ordering::Release);
        self.endings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes this its parent's host side. `finish` runs once: after this ends, before the parent does.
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
        if self.running.load(Ordering::Relaxed) > 0 && !self.is_inherited() {
            Table::lock().check_not_own(|own| Location::is_nested(own.location.domain))?;
        }
        if self.hosts.load(Ordering::Acquire) {
            return self.unmap_hosted();
        }
        if !self.is_inherited() {
            self.end();
        }
        Ok(())
    }

    /// Ends the lease once the operations that go through it have finished.
    #[inline]
    fn end(&self) {
        let is_running = || self.running.load(Ordering::Relaxed) > 0;
        let remove = |mut table: sync::MutexGuard<Table>| {
            if table.remove_window(&self.lease.name) {
                self.home().withdraw(self.lease.slot);
            }
            table.wake();
        };
        let table = Table::lock();
        self.unmapped.store(true, Ordering::Release);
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
        if self.is_inherited() {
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
        if *self.hosts.get_mut() && !self.is_inherited() {
            // A postponed write-back owns a view of the parent, so that lease lasts until it has run.
            postponed::postpone(|| self.endings().own.take());
        }
        if !*self.unmapped.get_mut() {
            blocking::report(self.unmap());
        }
    }
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        self.close();
        // A loop, since dropping a long chain by recursion would need a deep stack.
        let mut parent = self.parent.take();
        while let Some(mut last) = parent.and_then(Arc::into_inner) {
            last.close();
            parent = last.parent.take();
        }
    }
}
