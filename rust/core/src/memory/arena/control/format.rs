//! Where each of an arena's words lies. Processes of different builds meet here, so any change to
//! this folder's words, or to a message's, needs a new [`VERSION`].
//!
//! Only the pages in use are resident. Words that different processes write often are on cache
//! lines of their own.

use std::ops::Range;

use crate::{
    error::{Error, error},
    raw::sync::IS_MODEL,
};

pub(crate) const VERSION: u64 = 2;

/// The first word, which is written last.
pub(crate) const MAGIC: u64 = u64::from_le_bytes(*b"svarena\0") | VERSION << 56;

/// What the arena is for; its cap in bytes and a queue's in messages, or zero for none.
pub(crate) const PURPOSE: usize = 1;
pub(crate) const MOST_BYTES: usize = 2;
pub(crate) const MOST_MESSAGES: usize = 3;

/// How many seats, subscribers and tickets have ever been used.
pub(super) const SEATS_USED: usize = 4;
pub(super) const SUBSCRIBERS_USED: usize = 5;
pub(crate) const TICKETS_USED: usize = 6;

/// The bytes that have ever been committed.
pub(crate) const GROWN: usize = 7;

/// How many blocks there are, above where the last one ends.
pub(super) const FRONTIER: usize = 8;

/// The first of a topic's messages that has not been dropped for want of room.
pub(super) const FLOOR: usize = 9;

/// The position of a ring's next message to take, and of its next message to add.
pub(super) const HEAD: usize = 16;
pub(super) const TAIL: usize = 24;

/// What waiters sleep on: for a message, and for room.
pub(crate) const ARRIVALS: usize = 32;
pub(crate) const VACANCIES: usize = 40;

/// The model checker has tiny sizes, so that a few steps go round a ring and outgrow it.
const fn sized(real: usize, in_model: usize) -> usize {
    if IS_MODEL { in_model } else { real }
}

pub(crate) const MAX_SEATS: usize = sized(512, 4);
pub(crate) const MAX_SUBSCRIBERS: usize = 1024;
pub(crate) const MAX_BLOCKS: usize = sized(1 << 20, 64);

/// The cells in each of a queue's rings. A topic has one ring, of `MAX_DEPTH`.
pub(super) const RINGS: [usize; 4] =
    [sized(1 << 9, 1), sized(1 << 13, 2), sized(1 << 17, 4), MAX_BLOCKS];
pub(crate) const MAX_DEPTH: usize = sized(1 << 13, 2);

/// The words that describe one subscriber, and one block.
pub(super) const SUBSCRIBER: usize = 8;
pub(super) const RECORD: usize = 4;

const fn after(before: Range<usize>, len: usize) -> Range<usize> {
    before.end..before.end + len
}

pub(super) const SEATS: Range<usize> = after(0..64, MAX_SEATS);
/// For each seat, its word if its process has the arena itself, and not only blocks.
pub(super) const OPEN: Range<usize> = after(SEATS, MAX_SEATS);
/// For each of the ledger's tickets, the block that it stands for.
pub(crate) const TICKETS: Range<usize> = after(OPEN, 4096);
pub(super) const SUBSCRIBERS: Range<usize> = after(TICKETS, MAX_SUBSCRIBERS * SUBSCRIBER);
pub(super) const CELLS: Range<usize> =
    after(SUBSCRIBERS, RINGS[0] + RINGS[1] + RINGS[2] + RINGS[3]);
pub(super) const RECORDS: Range<usize> = after(CELLS, MAX_BLOCKS * RECORD);
/// A bit for each block that may have pages.
pub(super) const PAGED: Range<usize> = after(RECORDS, MAX_BLOCKS / 64);
/// For each seat, a bit for each block.
pub(super) const HOLDS: Range<usize> = after(PAGED, MAX_SEATS * MAX_BLOCKS / 64);

pub(crate) const WORDS: usize = HOLDS.end;

#[cold]
pub(crate) fn damaged(what: &str) -> Error {
    error!(Format, "the arena's shared state is damaged: {what}. Some process has written over it.")
}
