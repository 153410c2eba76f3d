//! Streams of messages between processes, whose arrays lie in an arena.

mod builder;
mod message;
mod opened;
mod outbox;
mod outgoing;
mod queue;
mod receiver;
mod select;
mod topic;
mod wait;
mod watch;

pub use builder::Builder;
pub use message::{Meaning, Message};
pub use outbox::leave_spares;
pub use queue::Queue;
pub use receiver::Receiver;
pub use select::wait_for_any;
pub use topic::{Subscription, Topic};
pub use watch::Watch;

use crate::{
    error::{Result, bail},
    memory::{self, Arena, Handle, Purpose},
};

/// Lets the messages that this process has put in queues outlive it. Call it as the process ends.
///
/// A view of shared memory outside a queue's arena goes by reference, and its sender holds the memory
/// until it is taken. This leaves a copy in the arena, for a receiver that comes after every holder has
/// gone. It also removes the files of shared memory that this process is the last to hold.
pub fn before_exit() {
    leave_spares();
    memory::leave_cards();
}

fn attach(handle: &Handle, purpose: Purpose) -> Result<Arena> {
    let arena = Arena::attach(handle)?;
    if arena.0.words.settings.purpose != purpose {
        bail!(Closed, "this handle is not that of a {purpose:?}");
    }
    Ok(arena)
}
