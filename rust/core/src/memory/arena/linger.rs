//! Keeps an arena attached for a while after one of its blocks arrives.
//!
//! A process that is sent blocks, and not the arena, may drop each before the next comes. It would
//! then map the arena and fault its pages in for every block, which is what arenas are to avoid.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use super::{
    store::{Held, Store},
    words::Purpose,
};
use crate::{
    control::{Ref, Seats},
    error::Result,
    memory::Memory,
    raw::{
        blocking,
        sys::fork::{Global, global},
    },
};

const LINGER: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// Each with when its last block came. While there are any, a thread watches them.
struct Lingering {
    stores: Vec<(Arc<Store>, Instant)>,
    is_watched: bool,
}

// A child cannot drop them here, since that takes other locks. Its next block starts a watcher.
global!(Lingering = Lingering { stores: Vec::new(), is_watched: false }, forked: |all| all.is_watched = false);

impl Store {
    /// The block that a handle names, unless it has been reused.
    pub(in crate::memory) fn receive(root: Memory, block: Ref) -> Result<Option<Memory>> {
        let store = Self::open(root)?;
        let is_new = Arc::strong_count(&store) == 1;
        let memory = store.join(block.index, Some(block.generation))?.map(Held::into_memory);
        extend(store, is_new);
        memory.transpose()
    }
}

/// An arena that this process had already, and not by lingering, is left to its holders.
fn extend(store: Arc<Store>, is_new: bool) {
    // A name must be free as soon as its last holder has let go.
    if store.words.settings.purpose != Purpose::Arena {
        return;
    }
    let mut all = Lingering::lock();
    let known = all.stores.iter().position(|(other, _)| Arc::ptr_eq(other, &store));
    if known.is_none() && !is_new {
        return;
    }
    all.is_watched = all.is_watched || blocking::spawn(watch).is_ok();
    match known {
        Some(i) => all.stores[i].1 = Instant::now(),
        None if all.is_watched => all.stores.push((store.clone(), Instant::now())),
        None => {}
    }
}

fn watch() {
    let mut is_needed = true;
    while is_needed {
        thread::sleep(LOOK_EVERY);
        let mut all = Lingering::lock();
        let is_over = |(store, since): &mut (Arc<Store>, Instant)| {
            store.words.vacate_dead();
            since.elapsed() > LINGER || Seats(store.words.all()).taken().count() < 2
        };
        let over = Vec::from_iter(all.stores.extract_if(.., is_over));
        is_needed = !all.stores.is_empty();
        all.is_watched = is_needed;
        drop(all);
        drop(over);
    }
}
