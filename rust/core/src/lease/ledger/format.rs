//! Where each of a ledger's words lies. Processes of different builds meet here, so any change to
//! this file, or to what a word means, needs a new [`VERSION`].
//!
//! | Words | Hold |
//! |---|---|
//! | `LAST_TOKEN`, `LAST_SERIAL` | The counters that stamps are made from |
//! | `USED` | For each [`Sort`], how many of its slots have ever been used |
//! | `CHANGES` | How often windows have been proposed: by 1,024 slots, by 32, and by slot |
//! | `STATES` | For each slot, zero or its holder's stamp and phase |
//! | `TICKETS` | For each message in transit, its sender's stamp |
//! | `NEAR`, `FAR` | For each slot, a body that describes its lease |
//! | `ANNEX` | An arena's words, if the segment is one |
//!
//! Only the pages in use are resident. The first few bodies of each sort are near, and the far ones
//! are not even mapped until one is used.

use std::ops::Range;

use crate::layout::MAX_RANK;

pub(crate) const VERSION: u64 = 3;

/// What a slot is for. Each sort has slots of its own, so that a full table of windows stops no
/// copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::lease) enum Sort {
    Short,
    Waiter,
    Window,
}

impl Sort {
    pub fn capacity(self) -> usize {
        self.slots().len()
    }

    /// The numbers of its slots.
    pub(super) const fn slots(self) -> Range<usize> {
        match self {
            Self::Short => 0..1024,
            Self::Waiter => 1024..1280,
            Self::Window => 1280..SLOTS,
        }
    }
}

const WINDOWS: usize = 16_384;
const SLOTS: usize = 1280 + WINDOWS;

pub(super) const LAST_TOKEN: usize = 0;
pub(super) const LAST_SERIAL: usize = 1;
pub(super) const USED: usize = 2;

/// For each level of change counters, its first word and the window slots that one counter covers.
pub(super) const CHANGES: [(usize, usize); 3] = [(8, 1024), (24, 32), (24 + WINDOWS / 32, 1)];

pub(super) const STATES: usize = CHANGES[2].0 + WINDOWS;
pub(super) const TICKETS: Range<usize> = STATES + SLOTS..STATES + SLOTS + 4094;

/// A body starts with the process id, the mode, the rank, the offset in the segment, the item size, the block
/// size, and a waiter's three times. A length and a stride for each axis follow.
pub(super) const HEADER: usize = 9;
pub(super) const TIMES: Range<usize> = 6..9;
const BODY: usize = HEADER + 2 * MAX_RANK;

const NEAR: usize = TICKETS.end;
const NEAR_BODIES: usize = 16;

/// A mapping starts on a page, which may be as large as 64 KiB.
pub(super) const FAR: usize = (NEAR + 3 * NEAR_BODIES * BODY).next_multiple_of(8 << 10);
pub(super) const WORDS: usize = FAR + SLOTS * BODY;
pub(super) const ANNEX: usize = WORDS.next_multiple_of(8 << 10);

/// The words of the body of a sort's slot `index`.
pub(super) fn body(sort: Sort, index: usize) -> Range<usize> {
    let start = match index {
        ..NEAR_BODIES => NEAR + (sort as usize * NEAR_BODIES + index) * BODY,
        _ => FAR + (sort.slots().start + index) * BODY,
    };
    start..start + BODY
}
