//! Process-wide state, as `unix::fork` has it. Windows has no fork, so its handlers never run.

use std::sync::MutexGuard;

pub(crate) trait Global: Send + Sized + 'static {
    fn lock() -> MutexGuard<'static, Self>;
}

macro_rules! global {
    ($type:ty = $first:expr, forked: $forked:expr $(, forking: $forking:expr)?) => {
        impl $crate::raw::sys::fork::Global for $type {
            #[inline]
            fn lock() -> std::sync::MutexGuard<'static, Self> {
                static STATE: std::sync::Mutex<$type> = std::sync::Mutex::new($first);
                STATE.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
            }
        }

        // What only the handlers use is not dead code.
        const _: fn(&mut $type) = $forked;
        $(const _: fn(&mut $type, bool) = $forking;)?
    };
}

pub(crate) use global;

#[inline]
pub(crate) fn generation() -> u32 {
    0
}
