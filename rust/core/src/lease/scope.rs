//! A window's lease, shared by every view derived from the window.

use std::{
    cell::RefCell,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread::{self, ThreadId},
    time::Duration,
};

use super::{Mode, Request, acquire, table};
use crate::{
    blocking,
    error::{Result, bail},
    layout::Layout,
    memory::Memory,
    raw::fork,
};

/// Windows nest at most this deep, which bounds every walk along a chain of them.
const MAX_DEPTH: usize = 256;

pub(crate) struct Scope {
    pub(super) lease: table::WindowLease,
    pub(super) memory: Memory,
    parent: Option<Arc<Scope>>,
    /// The leased bytes.
    pub layout: Layout,
    pub mode: Mode,
    /// Set only under the table's lock.
    pub(super) unmapped: AtomicBool,
    /// The short leases held through this window or one inside it. Changed only under that lock.
    pub(super) running: AtomicUsize,
    /// Whether [`unmap`](Self::unmap) may end it while views still refer to it.
    pub revocable: bool,
    /// Only windows on a backend's memory have these, so others never take the lock.
    hosts: AtomicBool,
    endings: Mutex<Endings>,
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
    static POSTPONED: RefCell<Option<Vec<Finish>>> = const { RefCell::new(None) };
}

impl Scope {
    /// Leases `layout`, waiting up to `timeout` (`None`: for ever) for other windows to end.
    #[inline]
    pub fn open(
        memory: &Memory,
        parent: Option<&Arc<Scope>>,
        (layout, mode): (Layout, Mode),
        timeout: Option<Duration>,
        revocable: bool,
    ) -> Result<Arc<Self>> {
        if parent.is_some_and(|parent| parent.chain().count() >= MAX_DEPTH) {
            bail!(Layout, "windows nest at most {MAX_DEPTH} deep");
        }
        let request = Request { memory, scope: parent.map(Arc::as_ref), layout: &layout, mode };
        let lease = acquire(&[request], true, timeout, false, |held| held.keep())?;
        Ok(Arc::new(Self {
            lease,
            memory: memory.clone(),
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

    #[inline]
    pub(super) fn id(&self) -> u64 {
        self.lease.id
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

    fn endings(&self) -> MutexGuard<'_, Endings> {
        self.hosts.store(true, Ordering::Release);
        self.endings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes this the CPU's side of its parent: `finish` runs once, between the ends of the two.
    pub fn finish_with(self: &Arc<Self>, finish: Finish) {
        self.endings().own = Some(finish);
        for outer in self.chain().skip(2) {
            let mut endings = outer.endings();
            endings.inner.retain(|inner| inner.strong_count() > 0);
            endings.inner.push(Arc::downgrade(self));
        }
    }

    /// Refuses new access, waits for running operations, and ends the lease and those inside it.
    /// It fails only if a backend does, and the lease ends all the same.
    #[inline]
    pub fn unmap(&self) -> Result<()> {
        if self.hosts.load(Ordering::Acquire) {
            return self.unmap_hosted();
        }
        if !self.is_inherited() {
            table::end_window(self);
        }
        Ok(())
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
        table::end_window(self);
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
                POSTPONED.take().into_iter().flatten().for_each(|finish| _ = finish());
            }
        }

        let is_first = |queue: &RefCell<Option<_>>| {
            queue.borrow().is_none() && queue.replace(Some(Vec::new())).is_none()
        };
        let _outermost = POSTPONED.try_with(is_first).is_ok_and(|first| first).then(|| Outermost);
        work()
    }

    fn postpone_finish(&self) {
        let _ = POSTPONED.try_with(|queue| {
            if let Some(queue) = queue.borrow_mut().as_mut().filter(|_| !self.is_inherited()) {
                // The finish holds a view in the parent's lease, which so lasts until it has run.
                queue.extend(self.endings().own.take());
            }
        });
    }
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        if *self.hosts.get_mut() {
            self.postpone_finish();
        }
        if !*self.unmapped.get_mut() {
            let _ = self.unmap();
        }
    }
}
