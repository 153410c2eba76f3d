//! An arena's shared words and its file, as one process has them.

use std::{
    fs::File,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use crate::{
    control::{
        Blocks, Seats,
        format::{self, MAGIC, MOST_BYTES, MOST_ITEMS, PURPOSE, damaged},
    },
    error::{Error, Result, bail},
    lease::Ledger,
    memory::mapping::{LABEL_WORDS, Segment},
    raw::{
        Words,
        sys::{self, futex, locks, memfd},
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
    /// The most items in a queue.
    pub items: Option<usize>,
}

pub(crate) struct Shared {
    words: Words,
    pub settings: Settings,
    pub data: Arc<File>,
    pub ledger: Arc<Ledger>,
}

/// The part of the ledger's annex that they are.
pub(super) const ANNEX: Range<usize> = LABEL_WORDS..LABEL_WORDS + format::WORDS;

impl Shared {
    /// Writes the first words of a segment that nobody else has yet.
    pub(super) fn begin(
        segment: &Segment,
        Settings { purpose, nbytes, items }: Settings,
    ) -> Result<()> {
        if nbytes == Some(0) {
            bail!(Layout, "an arena's nbytes must be at least 1. Leave it out for no limit.");
        }
        let (words, page) = (segment.ledger.annex(ANNEX)?, sys::page_size());
        words[PURPOSE].store(purpose as u64, SeqCst);
        words[MOST_BYTES]
            .store(nbytes.map_or(0, |nbytes| page.max(nbytes / page * page)) as u64, SeqCst);
        words[MOST_ITEMS].store(items.unwrap_or(0) as u64, SeqCst);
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
        let settings = Settings { purpose, nbytes: limit(MOST_BYTES), items: limit(MOST_ITEMS) };
        Ok(Self { words, settings, data: segment.data.clone(), ledger: segment.ledger.clone() })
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
        Seats(&self.words).vacate_dead(|seat| locks::is_byte_locked(&self.data, seat as u64))
    }

    /// The system's own count, which no death can leave wrong.
    pub fn committed(&self) -> Result<usize> {
        memfd::committed(&self.data).map_err(|cause| Error::os("cannot measure an arena", cause))
    }

    /// Rung when an item is added.
    #[inline]
    pub fn item_bell(&self) -> Bell<'_> {
        Bell(&self.words[format::ITEM_BELL])
    }

    /// Rung when an item is taken, or a block let go of.
    #[inline]
    pub fn room_bell(&self) -> Bell<'_> {
        Bell(&self.words[format::ROOM_BELL])
    }
}

/// A word that is odd while anyone may be asleep on it. A sleeper that dies costs one idle wake.
#[derive(Clone, Copy)]
pub(crate) struct Bell<'a>(&'a AtomicU64);

impl Bell<'_> {
    /// Call it, then look once more for what is awaited, and only then sleep.
    pub fn arm(self) -> u64 {
        self.0.fetch_or(1, SeqCst) | 1
    }

    pub fn sleep(self, armed: u64, time: Duration) {
        futex::sleep(self.0, armed, time);
    }

    #[inline]
    pub fn ring(self) {
        let word = self.0.load(SeqCst);
        if word & 1 == 1
            && self.0.compare_exchange(word, word.wrapping_add(1), SeqCst, SeqCst).is_ok()
        {
            futex::wake_all(self.0);
        }
    }
}
