//! Looks after the arenas of which this process has only blocks.
//!
//! A process that is sent blocks may drop each before the next comes. It would then map the arena and
//! fault its pages in for every block, which is what arenas are to avoid. So it stays attached for a
//! while. And once no process has the arena itself, nothing will use its idle pages again. So they are
//! given back, and a block that is kept holds no more than its own.

use std::{
    sync::{Arc, Weak, atomic::Ordering::SeqCst},
    time::{Duration, Instant},
};

use super::{
    store::{Held, Store},
    words::Purpose,
};
use crate::{
    error::Result,
    memory::{
        Memory,
        control::{Ref, Seats},
    },
    raw::{
        chore::Chore,
        sys::fork::{Global, global},
    },
};

const LINGER: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// While there are any, a thread watches them.
struct Watched {
    /// Each with when its last block came.
    lingering: Vec<(Arc<Store>, Instant)>,
    /// Those that may have pages to give back.
    untidy: Vec<Weak<Store>>,
}

// A child cannot drop them here, since that takes other locks. Its next block starts a thread, or it calls
// `stop_lingering`.
global!(
    Watched = Watched { lingering: Vec::new(), untidy: Vec::new() },
    forked: |_| {}
);

impl Store {
    /// The block that a handle names, unless it has been reused.
    pub(in crate::memory) fn receive(root: Memory, block: Ref) -> Result<Option<Memory>> {
        let store = Self::open(root)?;
        let memory = store.join(block.index, Some(block.generation))?.map(Held::into_memory);
        extend(&store);
        memory.transpose()
    }

    /// Call it when pages may have become idle.
    #[inline]
    pub(super) fn tidy_later(self: &Arc<Self>) {
        if !self.is_open() && Arc::strong_count(self) > 1 && !self.is_untidy.swap(true, SeqCst) {
            let mut all = Watched::lock();
            all.untidy.push(Arc::downgrade(self));
            WATCH.request();
        }
    }
}

/// For a forked child, which would otherwise stay attached to its parent's for as long as it lives.
pub fn stop_lingering() {
    let lingering = std::mem::take(&mut Watched::lock().lingering);
    drop(lingering);
}

fn extend(store: &Arc<Store>) {
    // A name must be free as soon as its last holder has let go.
    if store.is_open() || store.words.settings.purpose != Purpose::Arena {
        return;
    }
    let mut all = Watched::lock();
    let has_thread = WATCH.request();
    match all.lingering.iter().position(|(other, _)| Arc::ptr_eq(other, store)) {
        Some(i) => all.lingering[i].1 = Instant::now(),
        None if has_thread => all.lingering.push((store.clone(), Instant::now())),
        None => {}
    }
    drop(all);
    store.tidy_later();
}

fn is_in_use(store: &Store) -> bool {
    store.words.vacate_dead();
    Seats(store.words.all()).is_any_open()
}

/// Returns whether it needs another look.
fn tidy(store: &Arc<Store>) -> bool {
    if !store.is_open() && is_in_use(store) {
        return true;
    }
    store.is_untidy.store(false, SeqCst);
    if store.is_open() {
        return false;
    }
    // Others may die without a word, as the workers do that a fork has given this process's blocks.
    let others_hold_more = store.with_local(|local| local.do_others_hold_more());
    store.trim(usize::MAX).is_ok() && others_hold_more && !store.is_untidy.swap(true, SeqCst)
}

static WATCH: Chore = Chore::new(LOOK_EVERY..=LOOK_EVERY, || {
    let mut all = Watched::lock();
    let is_over =
        |(store, since): &mut (Arc<Store>, Instant)| since.elapsed() > LINGER || !is_in_use(store);
    let over = Vec::from_iter(all.lingering.extract_if(.., is_over));
    let mut untidy = std::mem::take(&mut all.untidy);
    drop(all);
    drop(over);
    untidy.retain(|store| store.upgrade().is_some_and(|store| tidy(&store)));
    let mut all = Watched::lock();
    all.untidy.append(&mut untidy);
    !(all.lingering.is_empty() && all.untidy.is_empty())
});
