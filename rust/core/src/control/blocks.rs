//! Who holds which block, and which blocks may be reused.
//!
//! Whoever takes hold of a block sets its own bit, and then changes the block's *stamp*. A survey
//! reads the stamps, then the bits, and then the messages. If it finds a block in none of those,
//! the block is idle for as long as it has that stamp: a new holder that the survey missed must
//! have come after the stamp was read. So an allocator claims it by swapping that very stamp.
//!
//! A stamp's high half is the block's *generation*, which each claim raises. A reference names one
//! generation, so that a stale one fails instead of reaching a later use of the block.

use std::{ops::Range, sync::atomic::Ordering::SeqCst};

use super::{
    Seat, Seats,
    format::{FRONTIER, HOLDS, MAX_BLOCKS, PAGED, RECORD, RECORDS, damaged},
};
use crate::{
    error::{Result, bail},
    raw::sync::AtomicU64,
};

/// The words of a block's record.
const STAMP: usize = 0;
/// Its offset, plus the logarithm of its room. Zero while it is being made.
const PLACE: usize = 1;
/// The low bits of a generation, above its bytes in use, above a bit that is set if those are a
/// message that names other blocks.
const LEN: usize = 2;
const LEN_BITS: u32 = 48;
const COMMITTED: usize = 3;

/// The least room, which is also the least alignment.
const SMALLEST: usize = 64;

/// Offsets stay below this.
const END: usize = 1 << 46;

/// One use of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ref {
    pub index: usize,
    pub generation: u32,
}

impl Ref {
    /// As one word that is not zero.
    pub fn packed(self) -> u64 {
        u64::from(self.generation) << 32 | 1 << 31 | self.index as u64
    }

    pub fn unpacked(word: u64) -> Self {
        Self { index: word as usize % MAX_BLOCKS, generation: (word >> 32) as u32 }
    }
}

/// A block that nothing points at while it has this stamp.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Idle {
    pub index: usize,
    stamp: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Blocks<'a>(pub &'a [AtomicU64]);

impl<'a> Blocks<'a> {
    pub const SMALLEST: usize = SMALLEST;
    pub const END: usize = END;

    #[inline]
    fn word(self, index: usize, which: usize) -> &'a AtomicU64 {
        &self.0[RECORDS][index * RECORD + which]
    }

    #[inline]
    fn row(self, seat: usize) -> &'a [AtomicU64] {
        &self.0[HOLDS][seat * MAX_BLOCKS / 64..][..MAX_BLOCKS / 64]
    }

    /// How many there are.
    pub fn count(self) -> usize {
        MAX_BLOCKS.min((self.0[FRONTIER].load(SeqCst) / (END / SMALLEST * 2) as u64) as usize)
    }

    /// Makes `count` neighbours of `room` bytes each, unless there would be more than `most`.
    /// `start` says where they may begin, at or after an offset.
    pub fn make(
        self,
        count: usize,
        room: usize,
        most: usize,
        start: impl Fn(usize) -> usize,
    ) -> Option<Vec<Idle>> {
        const UNITS: usize = END / SMALLEST * 2;
        loop {
            let frontier = self.0[FRONTIER].load(SeqCst);
            let (first, start) =
                (frontier as usize / UNITS, start(frontier as usize % UNITS * SMALLEST));
            if first + count > most || start + count * room > END {
                return None;
            }
            let moved = (first + count) * UNITS + (start + count * room) / SMALLEST;
            if self.0[FRONTIER].compare_exchange(frontier, moved as u64, SeqCst, SeqCst).is_ok() {
                let made = (0..count).map(|i| {
                    let place = (start + i * room) as u64 | u64::from(room.ilog2());
                    self.word(first + i, PLACE).store(place, SeqCst);
                    Idle { index: first + i, stamp: 0 }
                });
                return Some(made.collect());
            }
        }
    }

    /// The offsets that a block has room in.
    #[inline]
    pub fn room(self, index: usize) -> Result<Range<usize>> {
        let place = self.word(index, PLACE).load(SeqCst) as usize;
        let (start, room) = (place / SMALLEST * SMALLEST, 1_usize << (place % SMALLEST));
        if !(SMALLEST..=END).contains(&room) || start > END - room {
            return Err(damaged("a block lies nowhere"));
        }
        Ok(start..start + room)
    }

    /// The bytes in use, and whether they name other blocks.
    #[inline]
    pub fn contents(self, index: usize) -> (usize, bool) {
        let word = self.word(index, LEN).load(SeqCst);
        ((word as usize % (1 << LEN_BITS)) >> 1, word & 1 == 1)
    }

    /// The bytes in use, unless whoever claimed the block has yet to say.
    pub fn len_of(self, Ref { index, generation }: Ref) -> Option<usize> {
        let is_own = self.word(index, LEN).load(SeqCst) >> LEN_BITS == u64::from(generation as u16);
        is_own.then(|| self.contents(index).0)
    }

    #[inline]
    pub fn set_contents(self, Ref { index, generation }: Ref, len: usize, has_links: bool) {
        let word = u64::from(generation) << LEN_BITS | (len as u64) << 1 | u64::from(has_links);
        self.word(index, LEN).store(word, SeqCst);
    }

    /// How many of its first bytes are sure to have pages. Zero means that none has.
    #[inline]
    pub fn committed(self, index: usize) -> &'a AtomicU64 {
        self.word(index, COMMITTED)
    }

    /// Call it before a block gets its first pages, and after it has lost its last.
    pub fn set_paged(self, index: usize, is_paged: bool) {
        let (word, bit) = (&self.0[PAGED][index / 64], 1 << (index % 64));
        if is_paged {
            word.fetch_or(bit, SeqCst)
        } else {
            word.fetch_and(!bit, SeqCst)
        };
    }

    /// The blocks that may have pages, in order.
    pub fn paged(self) -> impl Iterator<Item = usize> {
        let words = self.0[PAGED][..self.count().div_ceil(64)].iter().enumerate();
        words.flat_map(|(i, word)| {
            let rest = |&bits: &u64| Some(bits & bits.wrapping_sub(1));
            let all = std::iter::successors(Some(word.load(SeqCst)), rest);
            all.take_while(|&bits| bits != 0)
                .map(move |bits| 64 * i + bits.trailing_zeros() as usize)
        })
    }

    /// Whether another seat holds a block that `own` does not.
    pub fn do_others_hold_more(self, own: Seat) -> bool {
        let own = &self.row(own.number)[..self.count().div_ceil(64)];
        let has_more =
            |(own, theirs): (&AtomicU64, &AtomicU64)| theirs.load(SeqCst) & !own.load(SeqCst) != 0;
        Seats(self.0).taken().any(|seat| own.iter().zip(self.row(seat.number)).any(has_more))
    }

    /// The first step in taking hold, which [`claim`](Self::claim) or [`join`](Self::join) ends.
    #[inline]
    pub fn mark(self, seat: Seat, index: usize) {
        self.row(seat.number)[index / 64].fetch_or(1 << (index % 64), SeqCst);
    }

    #[inline]
    pub fn let_go(self, seat: Seat, index: usize) {
        self.row(seat.number)[index / 64].fetch_and(!(1 << (index % 64)), SeqCst);
    }

    /// Clears the bits of a seat that is vacant.
    pub fn clear(self, seat: usize) {
        let words = self.row(seat)[..self.count().div_ceil(64)].iter();
        words.filter(|word| word.load(SeqCst) != 0).for_each(|word| word.store(0, SeqCst));
    }

    /// Begins a new use of a marked block, if it is still idle.
    #[inline]
    pub fn claim(self, Idle { index, stamp }: Idle) -> Option<Ref> {
        let generation = ((stamp >> 32) as u32).wrapping_add(1);
        let swap = self.word(index, STAMP).compare_exchange(
            stamp,
            u64::from(generation) << 32,
            SeqCst,
            SeqCst,
        );
        swap.is_ok().then_some(Ref { index, generation })
    }

    /// Joins the holders of a marked block: of its `generation`, or of whichever it has.
    #[inline]
    pub fn join(self, index: usize, generation: Option<u32>) -> Option<Ref> {
        let word = self.word(index, STAMP);
        loop {
            let stamp = word.load(SeqCst);
            let (own, joins) = ((stamp >> 32) as u32, (stamp as u32).wrapping_add(1));
            if generation.is_some_and(|wanted| wanted != own) {
                return None;
            }
            if word
                .compare_exchange(stamp, u64::from(own) << 32 | u64::from(joins), SeqCst, SeqCst)
                .is_ok()
            {
                return Some(Ref { index, generation: own });
            }
        }
    }

    /// Whether nobody has taken hold of the block since it was found idle.
    #[inline]
    pub fn is_idle(self, Idle { index, stamp }: Idle) -> bool {
        self.word(index, STAMP).load(SeqCst) == stamp
    }

    /// Each of `blocks`, which are in order, with `Some` if it is idle. `in_transit` calls its argument
    /// with every block that a message holds.
    pub fn survey(
        self,
        blocks: &[usize],
        in_transit: impl FnOnce(&mut dyn FnMut(usize)) -> Result<()>,
    ) -> Result<Vec<Option<Idle>>> {
        let stamp = |&index: &usize| {
            let stamp = self.word(index, STAMP).load(SeqCst);
            (self.word(index, PLACE).load(SeqCst) != 0).then_some(Idle { index, stamp })
        };
        let mut all = Vec::new();
        if all.try_reserve_exact(blocks.len()).is_err() {
            bail!(OutOfMemory, "cannot allocate a list of {} blocks", blocks.len());
        }
        all.extend(blocks.iter().map(stamp));
        let mut busy = |index: usize| _ = blocks.binary_search(&index).map(|at| all[at] = None);
        let mut words =
            Vec::from_iter(blocks.chunk_by(|a, b| a / 64 == b / 64).map(|run| (run[0] / 64, 0)));
        for row in Seats(self.0).taken().map(|seat| self.row(seat.number)) {
            words.iter_mut().for_each(|(i, bits)| *bits |= row[*i].load(SeqCst));
        }
        for (i, mut bits) in words {
            while bits != 0 {
                busy(64 * i + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
        in_transit(&mut busy).map(|()| all)
    }
}
