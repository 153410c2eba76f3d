//! A queue of blocks, for any number of producers and consumers.
//!
//! A message is added, or taken, by one swap of its cell. The head and the tail only say where to
//! look: whoever finds one behind moves it on, so nobody waits for whoever should have.
//!
//! A stream cycles through a ring of one page. A producer that finds the ring full closes it, and
//! everyone goes on in a larger one from that position. So a deep queue costs pages only if it has
//! been deep.

use std::{
    cmp::Ordering::{Equal, Greater, Less},
    sync::atomic::Ordering::SeqCst,
};

use super::{
    cell::Cell,
    format::{CELLS, HEAD, MAX_BLOCKS, RINGS, TAIL, damaged},
};
use crate::{error::Result, raw::sync::AtomicU64};

/// A position, above the number of the ring that it is in.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Cursor(u64);

impl Cursor {
    const RINGS: u64 = RINGS.len() as u64;

    fn position(self) -> u64 {
        self.0 / Self::RINGS
    }

    fn notify(self) -> usize {
        (self.0 % Self::RINGS) as usize
    }

    fn next(self) -> Self {
        Self(self.0.wrapping_add(Self::RINGS))
    }

    fn in_next_ring(self) -> Result<Self> {
        if self.notify() + 1 == RINGS.len() {
            Err(damaged("its last ring is closed"))
        } else {
            Ok(Self(self.0 + 1))
        }
    }
}

/// The message at the head, at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Front {
    pub block: usize,
    at: Cursor,
}

impl Front {
    /// How many messages were added before it.
    pub fn position(self) -> u64 {
        self.at.position()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Fifo<'a>(pub &'a [AtomicU64]);

impl<'a> Fifo<'a> {
    fn word(self, at: Cursor) -> &'a AtomicU64 {
        let first: usize = RINGS[..at.notify()].iter().sum();
        &self.0[CELLS][first + (at.position() as usize & (RINGS[at.notify()] - 1))]
    }

    fn cell(self, at: Cursor) -> Cell {
        Cell(self.word(at).load(SeqCst))
    }

    fn swap(self, at: Cursor, old: Cell, new: Cell) -> bool {
        self.word(at).compare_exchange(old.0, new.0, SeqCst, SeqCst).is_ok()
    }

    fn cursor(self, end: usize) -> Cursor {
        Cursor(self.0[end].load(SeqCst))
    }

    fn advance(self, end: usize, from: Cursor, to: Cursor) {
        let _ = self.0[end].compare_exchange(from.0, to.0, SeqCst, SeqCst);
    }

    /// The head or the tail, once it is up to date, and its cell.
    fn settled(self, end: usize) -> Result<(Cursor, Cell)> {
        loop {
            let at = self.cursor(end);
            let cell = self.cell(at);
            match cell.age(at.position()) {
                Equal if end == HEAD && cell.block().is_some() => return Ok((at, cell)),
                Equal => self.advance(end, at, at.next()),
                Less if cell.is_closed() => self.advance(end, at, at.in_next_ring()?),
                Less => return Ok((at, cell)),
                Greater if self.cursor(end) == at => {
                    return Err(damaged("an item is out of order"));
                }
                Greater => {}
            }
        }
    }

    /// The position that the next message will have.
    pub fn end(self) -> Result<u64> {
        Ok(self.settled(TAIL)?.0.position())
    }

    /// How many messages there are.
    pub fn len(self) -> Result<usize> {
        let head = self.settled(HEAD)?.0.position();
        Ok(self.end()?.saturating_sub(head) as usize)
    }

    /// Adds a block that the caller holds, unless that would make more than `most`.
    pub fn push(self, block: usize, most: Option<usize>) -> Result<bool> {
        loop {
            let (at, cell) = self.settled(TAIL)?;
            // This also moves the head off a cell before it is used again.
            let ahead = at.position().saturating_sub(self.settled(HEAD)?.0.position());
            if most.is_some_and(|most| ahead >= most as u64) {
                return Ok(false);
            } else if cell.block().is_none() {
                if self.swap(at, cell, Cell::holding(block, at.position())) {
                    self.advance(TAIL, at, at.next());
                    return Ok(true);
                }
            } else if at.notify() + 1 < RINGS.len() {
                self.swap(at, cell, cell.closed());
            } else {
                return Err(damaged("its queue is longer than it can be"));
            }
        }
    }

    pub fn front(self) -> Result<Option<Front>> {
        let (at, cell) = self.settled(HEAD)?;
        Ok(cell
            .block()
            .filter(|_| cell.age(at.position()) == Equal)
            .map(|block| Front { block, at }))
    }

    /// Whether it has been in the queue ever since it was seen.
    pub fn has(self, Front { at, .. }: Front) -> bool {
        let cell = self.cell(at);
        cell.age(at.position()) == Equal && cell.block().is_some()
    }

    /// Takes it out, unless someone else has. The caller holds its blocks already.
    pub fn take(self, Front { at, .. }: Front) -> bool {
        loop {
            let cell = self.cell(at);
            if cell.age(at.position()) != Equal || cell.block().is_none() {
                return false;
            } else if self.swap(at, cell, cell.emptied()) {
                self.advance(HEAD, at, at.next());
                return true;
            }
        }
    }

    /// Visits at least the block of each message that is in the queue for the whole of the call. It
    /// comes with a test of whether it is there still.
    pub fn for_each(
        self,
        mut visit: impl FnMut(usize, &dyn Fn() -> bool) -> Result<()>,
    ) -> Result<()> {
        let mut at = self.settled(HEAD)?.0;
        let end = self.end()?;
        if end.saturating_sub(self.settled(HEAD)?.0.position()) > MAX_BLOCKS as u64 {
            return Err(damaged("its queue is longer than it can be"));
        }
        while at.position() < end {
            let cell = self.cell(at);
            if cell.age(at.position()) == Less {
                at = at.in_next_ring()?;
                continue;
            }
            if let Some(block) = cell.block().filter(|_| cell.age(at.position()) == Equal) {
                visit(block, &|| self.has(Front { block, at }))?;
            }
            at = at.next();
        }
        Ok(())
    }
}
