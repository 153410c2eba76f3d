//! The processes that hold blocks.
//!
//! Each has a *seat*: a word here, a row of bits in `blocks`, and a lock that the system keeps for
//! it while it lives. The word is odd while the seat is taken, and never has one value twice.

use std::sync::atomic::Ordering::SeqCst;

use super::format::{MAX_SEATS, OPEN, SEATS, SEATS_USED};
use crate::raw::sync::AtomicU64;

/// A seat, as long as one process has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Seat {
    pub number: usize,
    word: u64,
}

impl Seat {
    /// As one word that is not zero.
    pub(super) fn packed(self) -> u64 {
        self.word.wrapping_mul(MAX_SEATS as u64) | self.number as u64
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Seats<'a>(pub &'a [AtomicU64]);

impl Seats<'_> {
    /// Takes the seat whose lock the caller has just got. `clear` forgets what it held before.
    pub fn take(self, number: usize, clear: impl FnOnce()) -> Seat {
        let own = &self.0[SEATS][number];
        let vacant = (own.load(SeqCst) | 1).wrapping_add(1);
        own.store(vacant, SeqCst);
        self.0[SEATS_USED].fetch_max(number as u64 + 1, SeqCst);
        clear();
        own.store(vacant | 1, SeqCst);
        Seat { number, word: vacant | 1 }
    }

    /// Does nothing if the seat has changed hands.
    pub fn vacate(self, Seat { number, word }: Seat) {
        let _ = self.0[SEATS][number].compare_exchange(word, word.wrapping_add(1), SeqCst, SeqCst);
    }

    pub fn taken(self) -> impl Iterator<Item = Seat> {
        let used = MAX_SEATS.min(self.0[SEATS_USED].load(SeqCst) as usize);
        let seat = move |number| Seat { number, word: self.0[SEATS][number].load(SeqCst) };
        (0..used).map(seat).filter(|seat| seat.word & 1 == 1)
    }

    /// Says whether the seat's process has the arena itself, and so may allocate, put or get.
    pub fn set_open(self, seat: Seat, is_open: bool) {
        self.0[OPEN][seat.number].store(if is_open { seat.word } else { 0 }, SeqCst);
    }

    pub fn is_any_open(self) -> bool {
        self.taken().any(|seat| self.0[OPEN][seat.number].load(SeqCst) == seat.word)
    }

    /// Vacates the seats that are not `locked`. Returns whether there were any.
    pub fn vacate_dead(self, locked: impl Fn(usize) -> bool) -> bool {
        self.taken().filter(|seat| !locked(seat.number)).map(|seat| self.vacate(seat)).count() > 0
    }

    /// Whether a [`packed`](Seat::packed) seat still has the same holder.
    pub(super) fn is_taken(self, packed: u64) -> bool {
        let number = packed as usize % MAX_SEATS;
        let word = self.0[SEATS][number].load(SeqCst);
        word & 1 == 1 && Seat { number, word }.packed() == packed
    }
}
