//! A short lease to read that outlasts the call that took it, for a reader outside the library.

use std::{
    cell::{Cell, RefCell},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::{
    home::{Keeper, Receipt},
    table::Table,
};
use crate::raw::sys::fork::{self, Global};

/// Makes writers wait until it is dropped. It ends early if its own thread has to wait.
pub struct Hold(#[expect(dead_code, reason = "it is there to be dropped")] Arc<State>);

struct State {
    keeper: Keeper,
    kept: Receipt<u64>,
    ended: AtomicBool,
}

thread_local! {
    static TAKEN: RefCell<Vec<Weak<State>>> = const { RefCell::new(Vec::new()) };
    /// Spares other threads the first use of `TAKEN`, which allocates.
    static EVER_TAKEN: Cell<bool> = const { Cell::new(false) };
}

impl Hold {
    /// For a lease that has just been granted on `keeper`'s memory.
    pub(super) fn new(keeper: Keeper, kept: Receipt<u64>) -> Self {
        let state = Arc::new(State { keeper, kept, ended: false.into() });
        EVER_TAKEN.set(true);
        let _ = TAKEN.try_with(|taken| {
            let mut taken = taken.borrow_mut();
            taken.retain(|other| other.strong_count() > 0);
            taken.push(Arc::downgrade(&state));
        });
        Self(state)
    }
}

impl State {
    fn end(&self) {
        if self.kept.generation == fork::generation() && !self.ended.swap(true, Relaxed) {
            let mut table = Table::lock();
            table.shorts.retain(|(id, _)| *id != self.kept.name);
            (*self.keeper).as_ref().withdraw(self.kept.slot);
            table.wake();
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.end();
    }
}

/// Ends this thread's holds when it has to wait for a lease, or it could deadlock on its own.
pub(super) fn make_way() {
    if !EVER_TAKEN.get() {
        return;
    }
    let taken = TAKEN.try_with(RefCell::take).unwrap_or_default();
    taken.iter().flat_map(Weak::upgrade).for_each(|hold| hold.end());
}
