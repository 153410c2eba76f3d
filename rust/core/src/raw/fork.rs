//! Process-wide state that survives `fork`.
//!
//! A child has only the thread that forked, so a lock that another thread held would stay locked
//! for ever. Each global is therefore locked across the fork, and told about it in the child.

use std::{
    any::Any,
    cell::RefCell,
    sync::{
        Mutex, MutexGuard, Once, PoisonError,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

/// State with one instance a process. No thread holds two of these locks at once, because a fork
/// takes them all in no fixed order.
pub(crate) trait Global: Send + Sized + 'static {
    fn instance() -> &'static ForkLock<Self>;

    /// Runs in the child, to forget what belonged to the parent.
    fn forked(&mut self);

    #[inline]
    fn lock() -> MutexGuard<'static, Self> {
        Self::instance().hooked.call_once(|| {
            // SAFETY: the handlers are functions of this library, which is never unloaded.
            unsafe {
                libc::pthread_atfork(Some(before::<Self>), Some(parent), Some(child::<Self>))
            };
        });
        Self::instance().lock()
    }
}

pub(crate) struct ForkLock<T> {
    state: Mutex<T>,
    hooked: Once,
}

impl<T> ForkLock<T> {
    pub const fn new(state: T) -> Self {
        Self { state: Mutex::new(state), hooked: Once::new() }
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, T> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

static GENERATION: AtomicU32 = AtomicU32::new(0);

/// A number that is higher in a child than in its parent, once any global has been locked.
#[inline]
pub(crate) fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

thread_local! {
    /// A stack: the handlers after a fork run in the reverse order of those before it.
    static HELD: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

extern "C" fn before<T: Global>() {
    let _ = HELD.try_with(|held| held.borrow_mut().push(Box::new(T::instance().lock())));
}

extern "C" fn parent() {
    let _ = HELD.try_with(|held| held.borrow_mut().pop());
}

extern "C" fn child<T: Global>() {
    GENERATION.fetch_add(1, Relaxed);
    if let Ok(Some(mut guard)) = HELD.try_with(|held| held.borrow_mut().pop())
        && let Some(state) = guard.downcast_mut::<MutexGuard<'static, T>>()
    {
        state.forked();
    }
}
