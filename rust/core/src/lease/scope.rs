//! A window's lease, shared by every view derived from the window.

use std::{
    cell::RefCell,
    mem::ManuallyDrop,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread::{self, ThreadId},
    time::Duration,
};

use super::{
    claim::{Mode, Place},
    held::Kept,
    queue,
    request::{Home, Keeper, Request},
    table::{self, Table},
    tree::Key,
};
use crate::{
    error::{Result, bail},
    layout::Layout,
    raw::{
        blocking,
        sys::fork::{self, Global},
    },
    reserve,
};

/// Windows nest at most this deep, which bounds every walk along a chain of them.
const MAX_DEPTH: usize = 256;

pub(crate) struct Scope {
    lease: Kept<Key>,
    keeper: Keeper,
    parent: Option<Arc<Scope>>,
    /// The leased bytes.
    pub layout: Layout,
    pub mode: Mode,
    /// Set only under the table's lock.
    unmapped: AtomicBool,
    /// The short leases held through this window or one inside it. Changed only under that lock.
    pub(super) running: AtomicUsize,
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

pub(crate) type Finish = Box<dyn FnOnce() -> Result<()> + Send>;

#[derive(Default)]
struct Endings {
    /// Set if this is the CPU's side of its parent, which then ends with it.
    own: Option<Finish>,
    /// Such windows inside this one.
    inner: Vec<Weak<Scope>>,
    /// The thread that is running these now.
    runner: Option<ThreadId>,
}

thread_local! {
    /// The write-backs of windows that were dropped during this thread's transfer, if it is in one.
    /// It is empty by the time that the thread ends, and a destructor would allocate on first use.
    static POSTPONED: ManuallyDrop<RefCell<Option<Vec<Finish>>>> = const { ManuallyDrop::new(RefCell::new(None)) };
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
        let lease =
            queue::open(&Request { home, through, layout: &layout, mode }, timeout, counts)?;
        Ok(Arc::new(Self {
            lease,
            keeper,
            parent: parent.cloned(),
            layout,
            mode,
            unmapped: AtomicBool::new(false),
            running: AtomicUsize::new(0),
            revocable,
            hosts: AtomicBool::new(false),
            endings: Mutex::default(),
        }))
    }

    /// The domain of the requests that go through it.
    #[inline]
    pub(super) fn domain(&self) -> u64 {
        self.lease.name.number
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
    pub(super) fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |scope| scope.parent.as_deref())
    }

    /// This window, or else the nearest one around it that is still open.
    pub fn innermost_open(self: &Arc<Self>) -> Option<&Arc<Self>> {
        std::iter::successors(Some(self), |scope| scope.parent.as_ref()).find(|s| !s.is_closed())
    }

    #[inline]
    fn is_inherited(&self) -> bool {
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
        if self.running.load(Ordering::Relaxed) > 0 && !self.is_inherited() {
            Table::lock().check_not_own(|own| Place::is_nested(own.place.domain))?;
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
        let remove = |mut table: MutexGuard<Table>| {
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

    /// Runs a transfer. A backend has one at a time, so a window that a garbage collector drops in
    /// the middle of it is written back afterwards.
    pub fn transferring<T>(work: impl FnOnce() -> T) -> T {
        struct Outermost;

        impl Drop for Outermost {
            fn drop(&mut self) {
                POSTPONED
                    .with(|queue| queue.take())
                    .into_iter()
                    .flatten()
                    .for_each(|finish| _ = finish());
            }
        }

        let is_first = |queue: &ManuallyDrop<RefCell<Option<_>>>| {
            queue.borrow().is_none() && queue.replace(Some(Vec::new())).is_none()
        };
        let _outermost = POSTPONED.with(is_first).then(|| Outermost);
        work()
    }

    /// Whether this thread is inside [`transferring`](Self::transferring).
    pub(super) fn is_transferring() -> bool {
        POSTPONED.with(|queue| queue.borrow().is_some())
    }

    fn postpone_finish(&self) {
        POSTPONED.with(|queue| {
            if let Some(queue) = queue.borrow_mut().as_mut().filter(|_| !self.is_inherited()) {
                // The finish holds a view in the parent's lease, which so lasts until it has run.
                queue.extend(self.endings().own.take());
            }
        });
    }

    /// Ends a window that nothing refers to any more.
    #[inline]
    fn close(&mut self) {
        if *self.hosts.get_mut() {
            self.postpone_finish();
        }
        if !*self.unmapped.get_mut() {
            let _ = self.unmap();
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
