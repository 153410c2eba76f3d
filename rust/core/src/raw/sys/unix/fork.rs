//! Process-wide state that survives `fork`.
//!
//! A child has only the thread that forked, so a lock that another thread held would stay locked
//! for ever. Each global is therefore locked across the fork, and told about it in the child. The
//! handlers are installed as the library loads: a fork could catch a `Once` half done, too.

use std::{
    any::Any,
    cell::RefCell,
    sync::{
        MutexGuard,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

/// State with one instance a process. No thread holds two of these locks at once, because a fork
/// takes them all in no fixed order.
pub(crate) trait Global: Send + Sized + 'static {
    fn lock() -> MutexGuard<'static, Self>;

    /// Runs in the child, to forget what belonged to the parent.
    fn forked(&mut self);

    /// Runs in the parent, before the fork (`true`) and after it.
    fn forking(&mut self, is_before: bool);
}

/// Implements [`Global`], given the first state and what to do to it in a child.
macro_rules! global {
    ($type:ty = $first:expr, forked: $forked:expr) => {
        global!($type = $first, forked: $forked, forking: |_, _| {});
    };
    ($type:ty = $first:expr, forked: $forked:expr, forking: $forking:expr) => {
        impl $crate::raw::sys::fork::Global for $type {
            #[inline]
            fn lock() -> std::sync::MutexGuard<'static, Self> {
                static STATE: std::sync::Mutex<$type> = std::sync::Mutex::new($first);
                STATE.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
            }

            fn forked(&mut self) {
                let forked: fn(&mut Self) = $forked;
                forked(self)
            }

            fn forking(&mut self, is_before: bool) {
                let forking: fn(&mut Self, bool) = $forking;
                forking(self, is_before)
            }
        }

        const _: () = {
            // SAFETY: the loader calls this section's functions, and this one needs no runtime.
            #[allow(unsafe_code)]
            #[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
            #[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
            #[used]
            static INSTALL: extern "C" fn() = $crate::raw::sys::fork::install::<$type>;
        };
    };
}

pub(crate) use global;

pub(crate) extern "C" fn install<T: Global>() {
    // SAFETY: the handlers are functions of this library, and the C library drops them with it.
    unsafe { libc::pthread_atfork(Some(before::<T>), Some(parent::<T>), Some(child::<T>)) };
}

static GENERATION: AtomicU32 = AtomicU32::new(0);

/// A number that is higher in a child than in its parent.
#[inline]
pub(crate) fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

thread_local! {
    /// A stack: the handlers after a fork run in the reverse order of those before it.
    static HELD: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

extern "C" fn before<T: Global>() {
    let _ = HELD.try_with(|held| {
        let mut state = T::lock();
        state.forking(true);
        held.borrow_mut().push(Box::new(state));
    });
}

extern "C" fn parent<T: Global>() {
    unlock(|state: &mut T| state.forking(false));
}

extern "C" fn child<T: Global>() {
    GENERATION.fetch_add(1, Relaxed);
    unlock(T::forked);
}

fn unlock<T: Global>(first: impl FnOnce(&mut T)) {
    if let Ok(Some(mut guard)) = HELD.try_with(|held| held.borrow_mut().pop())
        && let Some(state) = guard.downcast_mut::<MutexGuard<'static, T>>()
    {
        first(state);
    }
}
