//! An arena's shared words and its file, as one process has them.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use crate::{
    error::{Result, bail},
    lease::Ledger,
    memory::{
        control::{
            Blocks, EventCount, Feed, Fifo, Seats,
            format::{self, GROWN, MAGIC, MOST_BYTES, MOST_MESSAGES, PURPOSE, damaged},
        },
        segment::Segment,
    },
    raw::{
        Words,
        sys::{self, Kept, locks},
    },
};

/// Which ring, if any, holds blocks besides the processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Arena,
    Queue,
    Topic,
}

/// What an arena's maker decides.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub purpose: Purpose,
    pub nbytes: Option<usize>,
    /// The most messages in a queue.
    pub messages: Option<usize>,
}

pub(crate) struct Shared {
    words: Words,
    pub settings: Settings,
    pub data: Arc<Kept>,
    pub ledger: Arc<Ledger>,
    pub id: u128,
    /// What [`committed`](Self::committed) last added up, less the word `GROWN` at that time.
    correction: AtomicU64,
}

/// The part of the ledger's annex that they are.
pub(super) const ANNEX: Range<usize> = 0..format::WORDS;

impl Shared {
    /// Writes the first words of a segment that nobody else has yet.
    pub(super) fn begin(
        segment: &Segment,
        Settings { purpose, nbytes, messages }: Settings,
    ) -> Result<()> {
        if nbytes == Some(0) {
            bail!(Layout, "an arena's nbytes must be at least 1. Leave it out for no limit.");
        }
        let (words, page) = (segment.ledger.annex(ANNEX)?, sys::page_size());
        words[PURPOSE].store(purpose as u64, SeqCst);
        words[MOST_BYTES]
            .store(nbytes.map_or(0, |nbytes| page.max(nbytes / page * page)) as u64, SeqCst);
        words[MOST_MESSAGES].store(messages.unwrap_or(0) as u64, SeqCst);
        words[0].store(MAGIC, SeqCst);
        Ok(())
    }

    pub(super) fn open(segment: &Segment) -> Result<Self> {
        let words = segment.ledger.annex(ANNEX)?;
        let (magic, limit) = (words[0].load(SeqCst), |at: usize| {
            Some(words[at].load(SeqCst) as usize).filter(|&n| n > 0)
        });
        if magic != MAGIC && magic << 8 == MAGIC << 8 {
            bail!(
                Closed,
                "this arena is of version {}, and this strideview's are of version {}. Use one release in all processes.",
                magic >> 56,
                format::VERSION
            );
        }
        let purposes = [Purpose::Arena, Purpose::Queue, Purpose::Topic];
        let purpose = purposes.get(words[PURPOSE].load(SeqCst) as usize).filter(|_| magic == MAGIC);
        let purpose = *purpose.ok_or_else(|| damaged("its first words are wrong"))?;
        let settings =
            Settings { purpose, nbytes: limit(MOST_BYTES), messages: limit(MOST_MESSAGES) };
        let (data, ledger) = (segment.data.clone(), segment.ledger.clone());
        Ok(Self { words, settings, data, ledger, id: segment.id, correction: 0.into() })
    }

    #[inline]
    pub fn all(&self) -> &[AtomicU64] {
        &self.words
    }

    /// Notices most damage before it has any effect.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.words[0].load(SeqCst) == MAGIC {
            Ok(())
        } else {
            Err(damaged("its first words are wrong"))
        }
    }

    #[inline]
    pub fn blocks(&self) -> Blocks<'_> {
        Blocks(&self.words)
    }

    /// Makes the dead hold nothing. Returns whether there were any.
    pub fn vacate_dead(&self) -> bool {
        let Ok(data) = self.data.get() else { return false };
        Seats(&self.words).vacate_dead(|seat| locks::is_byte_locked(data, seat as u64))
    }

    /// How many messages hold blocks.
    pub fn waiting(&self) -> Result<usize> {
        match self.settings.purpose {
            Purpose::Arena => Ok(0),
            Purpose::Queue => Ok(Fifo(&self.words).len()?.min(format::MAX_BLOCKS)),
            Purpose::Topic => Feed(&self.words).len(),
        }
    }

    /// The bytes that have pages, as the sum of the blocks' notes, which no death can leave too high. Only
    /// Linux could count them itself, and under gVisor it does not.
    pub fn committed(&self) -> usize {
        let (grown, blocks) = (self.words[GROWN].load(SeqCst), self.blocks());
        let pages = |index| blocks.committed(index).load(SeqCst) as usize & !(sys::page_size() - 1);
        let sum = blocks.paged().map(pages).fold(0, usize::saturating_add).min(Blocks::END);
        self.correction.store((sum as u64).wrapping_sub(grown), SeqCst);
        sum
    }

    /// The same, or some larger number up to `limit`. A sum for each new block would make growth
    /// quadratic, and the last sum plus all growth since is usually enough to go by.
    pub fn committed_unless_within(&self, limit: usize) -> usize {
        match self.correction.load(SeqCst).wrapping_add(self.words[GROWN].load(SeqCst)) {
            most if most <= limit as u64 => most as usize,
            _ => self.committed(),
        }
    }

    /// Call it once a block's note has risen by that much. A death between the two hides that block
    /// from the cap until the next sum.
    pub fn count_growth(&self, nbytes: u64) {
        self.words[GROWN].fetch_add(nbytes, SeqCst);
    }

    /// Notified when a message is added.
    #[inline]
    pub fn arrivals(&self) -> EventCount<'_> {
        EventCount { word: &self.words[format::ARRIVALS], segment: &self.id }
    }

    /// Notified when a message is taken, or a block let go of.
    #[inline]
    pub fn vacancies(&self) -> EventCount<'_> {
        EventCount { word: &self.words[format::VACANCIES], segment: &self.id }
    }
}
