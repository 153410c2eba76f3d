//! Streams of items between processes, whose arrays lie in an arena.

mod message;
mod queue;
mod topic;
mod wait;

use std::sync::Arc;

pub use message::Item;
pub use queue::Queue;
pub use topic::{Subscription, Topic};

use crate::{
    error::{Result, bail},
    memory::{Arena, Handle, Name, Purpose, Settings, Store},
};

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
