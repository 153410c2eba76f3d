//! The words that the holders of an arena share, and the rules by which they change them.
//!
//! There is no lock. Every change is one atomic step that leaves the words valid, so a process may
//! die or stop between any two. Nothing is counted either, since a count cannot be mended after a
//! death. Who holds a block is a bit for each process, and which blocks are in transit is worked
//! out from the messages themselves, as a garbage collector would.
//!
//! Another process can write anything here. So every number that is read is checked before it is
//! used, and what cannot be true is an error.
//!
//! | File | Job |
//! |---|---|
//! | `format` | Where each word lies |
//! | `seats` | Which processes hold anything |
//! | `blocks` | Who holds which block, and which may be reused |
//! | `cell`, `fifo`, `feed` | The rings of a queue and of a topic |
//! | `event` | What waiters sleep on |

mod blocks;
mod cell;
mod event;
mod feed;
mod fifo;
pub(crate) mod format;
mod seats;

pub(crate) use blocks::{Blocks, Idle, Ref};
pub(crate) use event::EventCount;
pub(crate) use feed::{Feed, Subscriber};
pub(crate) use fifo::Fifo;
pub(crate) use seats::{Seat, Seats};
