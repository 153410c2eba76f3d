//! A topic's ring, which publishers overwrite, and the places of its subscribers.
//!
//! A message holds its blocks while some subscriber still *wants* it: has not read it, and it is among
//! that subscriber's latest few and not below the *floor*, which rises when room is short.
//! Nothing marks the moment when that ends, so a subscriber takes hold
//! of a message first, and then checks that it still wants it.

use std::{
    cmp::Ordering::{Equal, Greater, Less},
    ops::Range,
    sync::atomic::Ordering::SeqCst,
};

use super::{
    Seat, Seats,
    cell::Cell,
    format::{
        CELLS, FLOOR, MAX_DEPTH, MAX_SUBSCRIBERS, SUBSCRIBER, SUBSCRIBERS, SUBSCRIBERS_USED, TAIL,
        damaged,
    },
};
use crate::{error::Result, raw::sync::AtomicU64};

/// A subscriber's words: its packed seat or zero, its depth, and the first message that it has not read.
const OWNER: usize = 0;
const DEPTH: usize = 1;
const UNREAD: usize = 2;

#[derive(Clone, Copy)]
pub(crate) struct Subscriber(usize);

/// The oldest message that a subscriber wants, at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Next {
    pub block: usize,
    position: u64,
    unread: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Feed<'a>(pub &'a [AtomicU64]);

impl<'a> Feed<'a> {
    fn cell(self, position: u64) -> &'a AtomicU64 {
        &self.0[CELLS][position as usize % MAX_DEPTH]
    }

    fn word(self, Subscriber(number): Subscriber, which: usize) -> &'a AtomicU64 {
        &self.0[SUBSCRIBERS][number * SUBSCRIBER + which]
    }

    /// The position of the next message, and what its cell has now.
    fn tail(self) -> Result<(u64, u64)> {
        loop {
            let tail = self.0[TAIL].load(SeqCst);
            let cell = self.cell(tail).load(SeqCst);
            match Cell(cell).age(tail) {
                Less => return Ok((tail, cell)),
                Equal => {
                    _ = self.0[TAIL].compare_exchange(tail, tail.wrapping_add(1), SeqCst, SeqCst)
                }
                Greater if self.0[TAIL].load(SeqCst) == tail => {
                    return Err(damaged("an item is out of order"));
                }
                Greater => {}
            }
        }
    }

    /// Adds a block that the caller holds.
    pub fn publish(self, block: usize) -> Result<()> {
        loop {
            let (tail, old) = self.tail()?;
            if self
                .cell(tail)
                .compare_exchange(old, Cell::holding(block, tail).0, SeqCst, SeqCst)
                .is_ok()
            {
                return self.tail().map(drop);
            }
        }
    }

    /// `None` if there are too many subscribers.
    pub fn subscribe(self, seat: Seat, depth: usize) -> Result<Option<Subscriber>> {
        let take = |&subscriber: &Subscriber| {
            let word = self.word(subscriber, OWNER);
            let owner = word.load(SeqCst);
            !Seats(self.0).is_taken(owner)
                && word.compare_exchange(owner, seat.packed(), SeqCst, SeqCst).is_ok()
        };
        let Some(subscriber) = (0..MAX_SUBSCRIBERS).map(Subscriber).find(take) else {
            return Ok(None);
        };
        // Until the last step it wants too much, from where the one before it stopped.
        self.0[SUBSCRIBERS_USED].fetch_max(subscriber.0 as u64 + 1, SeqCst);
        self.word(subscriber, DEPTH).store(depth as u64, SeqCst);
        self.word(subscriber, UNREAD).store(self.tail()?.0, SeqCst);
        Ok(Some(subscriber))
    }

    pub fn unsubscribe(self, subscriber: Subscriber) {
        self.word(subscriber, OWNER).store(0, SeqCst);
    }

    /// The first message that it has not read, and those that it wants.
    fn wanted(self, subscriber: Subscriber) -> Result<(u64, Range<u64>)> {
        let unread = self.word(subscriber, UNREAD).load(SeqCst);
        let (depth, tail) =
            (self.word(subscriber, DEPTH).load(SeqCst).min(MAX_DEPTH as u64), self.tail()?.0);
        let floor = self.0[FLOOR].load(SeqCst).min(tail);
        Ok((unread, unread.max(floor).max(tail.saturating_sub(depth))..tail))
    }

    /// How many messages it has missed since it last read one.
    pub fn missed(self, subscriber: Subscriber) -> Result<u64> {
        self.wanted(subscriber).map(|(unread, wanted)| wanted.start - unread)
    }

    pub fn next(self, subscriber: Subscriber) -> Result<Option<Next>> {
        loop {
            let (unread, Range { start: position, end }) = self.wanted(subscriber)?;
            if position >= end {
                return Ok(None);
            }
            let cell = Cell(self.cell(position).load(SeqCst));
            match cell.block().filter(|_| cell.age(position) == Equal) {
                Some(block) => return Ok(Some(Next { block, position, unread })),
                None if self.tail()?.0 == end => return Err(damaged("an item is missing")),
                None => {}
            }
        }
    }

    /// Whether it has wanted the message ever since it was seen.
    pub fn wants(self, subscriber: Subscriber, next: Next) -> bool {
        self.wanted(subscriber).is_ok_and(|(_, wanted)| wanted.start == next.position)
    }

    /// Moves past the message, unless another thread has. Returns how many were missed before it.
    pub fn take(self, subscriber: Subscriber, Next { position, unread, .. }: Next) -> Option<u64> {
        let moved =
            self.word(subscriber, UNREAD).compare_exchange(unread, position + 1, SeqCst, SeqCst);
        moved.is_ok().then_some(position - unread)
    }

    /// The subscriber that is furthest behind, and the messages that it wants. Those are all that any does.
    fn last(self) -> Result<Option<(Subscriber, Range<u64>)>> {
        let (used, mut last) =
            (MAX_SUBSCRIBERS.min(self.0[SUBSCRIBERS_USED].load(SeqCst) as usize), None);
        let is_live =
            |&one: &Subscriber| Seats(self.0).is_taken(self.word(one, OWNER).load(SeqCst));
        for subscriber in (0..used).map(Subscriber).filter(is_live) {
            let wanted = self.wanted(subscriber)?.1;
            let is_behind = |(_, other): &(_, Range<u64>)| wanted.start < other.start;
            if !wanted.is_empty() && last.as_ref().is_none_or(is_behind) {
                last = Some((subscriber, wanted));
            }
        }
        Ok(last)
    }

    /// How many messages someone wants.
    pub fn len(self) -> Result<usize> {
        Ok(self.last()?.map_or(0, |(_, wanted)| (wanted.end - wanted.start) as usize))
    }

    /// Drops the oldest of those, and of many a sixteenth. Returns whether there was any.
    pub fn drop_oldest(self) -> Result<bool> {
        let Some((_, Range { start, end })) = self.last()? else { return Ok(false) };
        self.0[FLOOR].fetch_max(start + (end - start).div_ceil(16), SeqCst);
        Ok(true)
    }

    /// Visits the block of each message that a subscriber wants throughout the call, and perhaps others.
    /// With each comes a function that says whether that message is still wanted.
    pub fn for_each(
        self,
        mut visit: impl FnMut(usize, &dyn Fn() -> bool) -> Result<()>,
    ) -> Result<()> {
        let Some((subscriber, wanted)) = self.last()? else { return Ok(()) };
        let last = std::cell::Cell::new(subscriber);
        for position in wanted {
            let cell = Cell(self.cell(position).load(SeqCst));
            let is_wanted = || {
                let is_by_last =
                    || self.wanted(last.get()).is_ok_and(|(_, it)| it.contains(&position));
                is_by_last()
                    || self.last().ok().flatten().is_some_and(|(subscriber, wanted)| {
                        last.set(subscriber);
                        wanted.contains(&position)
                    })
            };
            if let Some(block) = cell.block().filter(|_| cell.age(position) == Equal) {
                visit(block, &is_wanted)?;
            }
        }
        Ok(())
    }
}
