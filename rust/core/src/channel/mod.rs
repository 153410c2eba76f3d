//! Streams of items between processes, whose arrays lie in an arena.

mod draft;
mod message;
mod opened;
mod outbox;
mod queue;
mod returned;
mod topic;
mod wait;

use std::sync::Arc;

pub use message::{Item, Meaning};
pub use queue::Queue;
pub use topic::{Subscription, Topic};

use crate::{
    error::{Result, bail},
    memory::{self, Arena, Handle, Name, Purpose, Settings, Store},
};

/// Makes what this process has put in queues need it no longer. Call it as the process ends.
///
/// A view of shared memory outside a queue's arena goes by reference, and its sender holds the memory
/// until it is taken. This leaves a copy in the arena, for a receiver that comes when nobody does. It also
/// removes the files of shared memory that this process is the last to hold.
pub fn before_exit() {
    outbox::before_exit();
    memory::leave_cards();
}

/// The first half of that.
#[doc(hidden)]
pub fn leave_spares() {
    outbox::before_exit();
}

/// A new arena, or the one that has `name` among those of its purpose.
fn store(name: Option<&str>, settings: Settings) -> Result<Arc<Store>> {
    let sort = if settings.purpose == Purpose::Queue { "queue" } else { "topic" };
    match name {
        Some(name) => Store::named(&Name::new(sort, name)?, settings),
        None => Store::create(settings),
    }
}

fn attach(handle: &Handle, purpose: Purpose) -> Result<Arena> {
    let arena = Arena::attach(handle)?;
    if arena.0.words.settings.purpose != purpose {
        bail!(Closed, "this handle is not that of a {purpose:?}");
    }
    Ok(arena)
}
