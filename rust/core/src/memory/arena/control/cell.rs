//! One place in a ring. It is one word, so a message appears in it, or leaves it, in one step.

use std::cmp::Ordering;

use super::format::MAX_BLOCKS;

const FULL: u64 = MAX_BLOCKS as u64;
/// No more messages go into this ring.
const CLOSED: u64 = FULL << 1;
const USED: u64 = FULL << 2;
/// The rest is the low bits of the last message's position.
const SHIFT: u32 = USED.ilog2() + 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Cell(pub u64);

impl Cell {
    pub fn holding(block: usize, position: u64) -> Self {
        Self(position << SHIFT | USED | FULL | block as u64)
    }

    /// How its last message's position compares with this one.
    pub fn age(self, position: u64) -> Ordering {
        match self.0 & USED {
            0 => Ordering::Less,
            _ => ((self.0 >> SHIFT).wrapping_sub(position) << SHIFT).cast_signed().cmp(&0),
        }
    }

    /// The block that is its message, unless that has been taken.
    pub fn block(self) -> Option<usize> {
        (self.0 & FULL != 0).then_some(self.0 as usize % MAX_BLOCKS)
    }

    pub fn emptied(self) -> Self {
        Self(self.0 & !FULL)
    }

    pub fn is_closed(self) -> bool {
        self.0 & CLOSED != 0
    }

    pub fn closed(self) -> Self {
        Self(self.0 | CLOSED)
    }
}
