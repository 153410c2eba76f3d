//! Lets an embedding interpreter release its lock around slow work and interrupt waits.

use std::sync::OnceLock;

use crate::Result;

/// How the embedding program wants slow work run.
pub struct Blocking {
    /// Calls its argument exactly once, on this thread, with the interpreter's lock released.
    pub detach: fn(&mut (dyn FnMut() + Send)),
    /// Called between the slices of a wait, with no lock held. An error ends the wait.
    pub poll: fn() -> Result<()>,
}

static HOOKS: OnceLock<Blocking> = OnceLock::new();

/// Installs the hooks. The first call wins.
pub fn set_blocking(hooks: Blocking) {
    HOOKS.get_or_init(|| hooks);
}

pub(crate) fn detached<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let Some(hooks) = HOOKS.get() else { return work() };
    let (mut work, mut result) = (Some(work), None);
    (hooks.detach)(&mut || result = work.take().map(|work| work()));
    result.expect("the detach hook calls its argument once")
}

pub(crate) fn poll() -> Result<()> {
    HOOKS.get().map_or(Ok(()), |hooks| (hooks.poll)())
}
