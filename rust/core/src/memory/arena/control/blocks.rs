//! Who holds which block, and which blocks may be reused.
//!
//! Each block has a *record* of four words, and each process has a *seat*, with a bit for every block
//! that it holds. To reuse a block, an allocator must know that no bit is set for it and that no message
//! names it. It cannot read all that at one instant, so it relies on the block's [`Stamp`]:
//!
//! | A process that takes hold | An allocator |
//! |---|---|
//! | 1. Sets its bit ([`mark`](Blocks::mark)) | 1. Reads the stamp |
//! | 2. Changes the stamp ([`join`](Blocks::join)) | 2. Reads the bits, and then the messages ([`survey`](Blocks::survey)) |
//! | | 3. Sets its own bit, and swaps that very stamp for a new one ([`claim`](Blocks::claim)) |
//!
//! If the allocator missed the holder's bit, it read the stamp before the holder changed it. So either its
//! swap fails, or it comes first, and the holder then finds that the block has another generation.

use std::{ops::Range, sync::atomic::Ordering::SeqCst};

use super::{
    Seat, Seats,
    format::{FRONTIER, HOLDS, MAX_BLOCKS, PAGED, RECORD, RECORDS, damaged},
};
use crate::{
    error::{Result, bail},
    raw::sync::AtomicU64,
};

/// The words of a block's record. The first is its [`Stamp`].
const STAMP: usize = 0;
/// Its offset in the arena's file, which is a multiple of [`SMALLEST`], plus the logarithm of its room.
/// Zero while it is being made.
const EXTENT: usize = 1;
/// From the lowest bit up: whether it is a message that names other blocks; its bytes in use; and, from
/// bit [`LEN_BITS`], the low bits of the generation that wrote this word.
const LEN: usize = 2;
const LEN_BITS: u32 = 48;
/// How many of its first bytes have pages.
const COMMITTED: usize = 3;

/// The least room, which is also the least alignment.
const SMALLEST: usize = 64;

/// Offsets stay below this.
const END: usize = 1 << 46;

/// A word that changes whenever anybody takes hold of its block.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Stamp {
    /// Each claim raises it, so that a stale [`Ref`] fails instead of reaching a later use of the block.
    generation: u32,
    /// How many holders have joined this generation. It only has to differ from what it was.
    joins: u32,
}

impl Stamp {
    fn packed(self) -> u64 {
        u64::from(self.generation) << 32 | u64::from(self.joins)
    }
}

/// How many blocks there are, and the offset at which the last ends. One word has both, so that one
/// swap adds blocks.
struct Frontier {
    count: usize,
    end: usize,
}

impl Frontier {
    /// The word is `count * BASE + end / SMALLEST`.
    const BASE: usize = END / SMALLEST * 2;

    fn packed(self) -> u64 {
        (self.count * Self::BASE + self.end / SMALLEST) as u64
    }

    fn unpacked(word: u64) -> Self {
        Self { count: word as usize / Self::BASE, end: word as usize % Self::BASE * SMALLEST }
    }
}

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
    stamp: Stamp,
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
    fn stamp(self, index: usize) -> Stamp {
        let word = self.word(index, STAMP).load(SeqCst);
        Stamp { generation: (word >> 32) as u32, joins: word as u32 }
    }

    /// Returns whether the block still had `old`.
    #[inline]
    fn restamp(self, index: usize, old: Stamp, new: Stamp) -> bool {
        self.word(index, STAMP).compare_exchange(old.packed(), new.packed(), SeqCst, SeqCst).is_ok()
    }

    /// A seat's bits.
    #[inline]
    fn row(self, seat: usize) -> &'a [AtomicU64] {
        &self.0[HOLDS][seat * MAX_BLOCKS / 64..][..MAX_BLOCKS / 64]
    }

    /// How many there are.
    pub fn count(self) -> usize {
        MAX_BLOCKS.min(Frontier::unpacked(self.0[FRONTIER].load(SeqCst)).count)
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
        loop {
            let word = self.0[FRONTIER].load(SeqCst);
            let Frontier { count: first, end } = Frontier::unpacked(word);
            let start = start(end);
            let moved = Frontier { count: first + count, end: start + count * room };
            if moved.count > most || moved.end > END {
                return None;
            }
            if self.0[FRONTIER].compare_exchange(word, moved.packed(), SeqCst, SeqCst).is_ok() {
                let made = (0..count).map(|i| {
                    let extent = (start + i * room) as u64 | u64::from(room.ilog2());
                    self.word(first + i, EXTENT).store(extent, SeqCst);
                    Idle { index: first + i, stamp: Stamp::default() }
                });
                return Some(made.collect());
            }
        }
    }

    /// The offsets that a block has room in.
    #[inline]
    pub fn room(self, index: usize) -> Result<Range<usize>> {
        let extent = self.word(index, EXTENT).load(SeqCst) as usize;
        let (start, room) = (extent / SMALLEST * SMALLEST, 1_usize << (extent % SMALLEST));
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
        words.flat_map(|(i, word)| blocks_in(i, word.load(SeqCst)))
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
        let generation = stamp.generation.wrapping_add(1);
        self.restamp(index, stamp, Stamp { generation, joins: 0 })
            .then_some(Ref { index, generation })
    }

    /// Joins the holders of a marked block: of its `generation`, or of whichever it has.
    #[inline]
    pub fn join(self, index: usize, generation: Option<u32>) -> Option<Ref> {
        loop {
            let stamp = self.stamp(index);
            if generation.is_some_and(|wanted| wanted != stamp.generation) {
                return None;
            } else if self.restamp(
                index,
                stamp,
                Stamp { joins: stamp.joins.wrapping_add(1), ..stamp },
            ) {
                return Some(Ref { index, generation: stamp.generation });
            }
        }
    }

    /// Whether nobody has taken hold of the block since it was found idle.
    #[inline]
    pub fn is_idle(self, Idle { index, stamp }: Idle) -> bool {
        self.stamp(index) == stamp
    }

    /// Each of `blocks`, which are in order, with `Some` if it is idle. `in_transit` calls its argument
    /// with every block that a message holds.
    pub fn survey(
        self,
        blocks: &[usize],
        in_transit: impl FnOnce(&mut dyn FnMut(usize)) -> Result<()>,
    ) -> Result<Vec<Option<Idle>>> {
        let stamp = |&index: &usize| {
            let stamp = self.stamp(index);
            (self.word(index, EXTENT).load(SeqCst) != 0).then_some(Idle { index, stamp })
        };
        let mut all = Vec::new();
        if all.try_reserve_exact(blocks.len()).is_err() {
            bail!(OutOfMemory, "cannot allocate a list of {} blocks", blocks.len());
        }
        all.extend(blocks.iter().map(stamp));
        let mut busy = |index: usize| _ = blocks.binary_search(&index).map(|at| all[at] = None);
        // Each word of bits that has one of the blocks, with all the seats' put together.
        let mut words =
            Vec::from_iter(blocks.chunk_by(|a, b| a / 64 == b / 64).map(|run| (run[0] / 64, 0)));
        for row in Seats(self.0).taken().map(|seat| self.row(seat.number)) {
            words.iter_mut().for_each(|(i, bits)| *bits |= row[*i].load(SeqCst));
        }
        words.into_iter().flat_map(|(i, bits)| blocks_in(i, bits)).for_each(&mut busy);
        in_transit(&mut busy).map(|()| all)
    }
}

/// The blocks whose bits are set in word `i` of a row.
fn blocks_in(i: usize, bits: u64) -> impl Iterator<Item = usize> {
    let without_lowest = |&bits: &u64| Some(bits & bits.wrapping_sub(1));
    let all = std::iter::successors(Some(bits), without_lowest).take_while(|&bits| bits != 0);
    all.map(move |bits| 64 * i + bits.trailing_zeros() as usize)
}
