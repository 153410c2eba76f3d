//! A short lease to read that outlasts the call that took it, for a reader outside the library.

use std::{
    cell::{Cell, RefCell},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::{
    claim::Mode,
    held::Kept,
    request::{Keeper, Request},
    short::{Pace, in_turn},
    table::Table,
};
use crate::{
    error::Result,
    layout::Layout,
    raw::sys::fork::{self, Global},
    reserve,
};

/// Makes writers wait until it is dropped. It ends early if its own thread has to wait.
pub struct Hold(#[expect(dead_code, reason = "it is there to be dropped")] Arc<State>);

struct State {
    keeper: Keeper,
    kept: Kept<u64>,
    ended: AtomicBool,
}

thread_local! {
    static TAKEN: RefCell<Vec<Weak<State>>> = const { RefCell::new(Vec::new()) };
    /// Spares other threads the first use of `TAKEN`, which allocates.
    static EVER_TAKEN: Cell<bool> = const { Cell::new(false) };
}

impl Hold {
    pub(crate) fn new(keeper: Keeper, layout: &Layout) -> Result<Self> {
        reserve::require_for_thread()?;
        let request = Request { home: (*keeper).as_ref(), through: None, layout, mode: Mode::Read };
        let mut state = None;
        // On another thread it could be granted while a signal handler here waits behind it.
        in_turn(&[request], Pace::OnThisThread, &mut |held| {
            let (kept, ended) = (held.keep_short(), false.into());
            state = Some(Arc::new(State { keeper: keeper.clone(), kept, ended }));
        })?;
        let state = state.expect("its turn came");
        EVER_TAKEN.set(true);
        let _ = TAKEN.try_with(|taken| {
            let mut taken = taken.borrow_mut();
            taken.retain(|other| other.strong_count() > 0);
            taken.push(Arc::downgrade(&state));
        });
        Ok(Self(state))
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

/// Ends this thread's holds, because it is kept waiting, and may be waiting for them.
pub(super) fn make_way() {
    if !EVER_TAKEN.get() {
        return;
    }
    let taken = TAKEN.try_with(RefCell::take).unwrap_or_default();
    taken.iter().flat_map(Weak::upgrade).for_each(|hold| hold.end());
}
