//! The words that the processes holding one segment share, beside its data.
//!
//! They live in a memfd of their own, named by the segment's random id. A process that writes to
//! them first takes a *token*: a number that is never reused, whose byte of the memfd it locks.
//! The kernel drops the lock when the process dies, and does not pass it to a forked child, so the
//! lock says exactly whether a token's words still count. Closing *any* descriptor of the memfd
//! would drop it too, which is why a process opens each only once (see `segments`).

use std::{
    fs::File,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

use super::memfd;
use crate::{
    error::{Error, Result, bail},
    raw::{Words, fork, locks},
};

/// Word 0 is the last token, and word 1 the last stamp. The tickets follow, and then the ledger.
const TICKETS: std::ops::Range<usize> = 2..4096;

/// Room for the ledger of leases. Only the pages that it uses are ever resident.
const WORDS: usize = 4 << 20;

/// A stamp is a token above this many bits of serial number.
const SERIAL_BITS: u32 = 24;

pub(crate) struct Control {
    pub(super) file: File,
    words: Words,
    /// This process's token, above the fork generation that took it. Zero before the first.
    token: AtomicU64,
}

/// A sender's note that a handle is in transit, which the receiver tears up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Ticket {
    pub slot: u64,
    pub stamp: u64,
}

impl Control {
    /// The memfd's name. Its number is the version of everything that the words mean.
    pub(super) fn name(id: u128) -> String {
        format!("strideview-1-{id:032x}")
    }

    pub(super) fn create(id: u128) -> Result<Self> {
        let file = memfd::sealed(&Self::name(id), WORDS * 8);
        Self::open(file.map_err(|cause| Error::os("cannot create a shared segment", cause))?)
    }

    pub(super) fn open(file: File) -> Result<Self> {
        let words = Words::map(&file, WORDS)?;
        Ok(Self { file, words, token: AtomicU64::new(0) })
    }

    /// The words that the ledger of leases may use.
    #[inline]
    pub fn ledger(&self) -> &[AtomicU64] {
        &self.words[TICKETS.end..]
    }

    /// Backs some of the ledger with pages, so that touching them cannot fail.
    pub fn commit(&self, words: std::ops::Range<usize>) -> Result<()> {
        memfd::commit(&self.file, (TICKETS.end + words.start) * 8, words.len() * 8)
            .map_err(|cause| Error::os("cannot grow a shared segment's lease table", cause))
    }

    fn own_token(&self) -> Option<u64> {
        let word = self.token.load(SeqCst);
        (word != 0 && word as u16 == fork::generation() as u16).then_some(word >> 16)
    }

    /// A non-zero word, with its two lowest bits clear, that names this process and this call.
    pub fn stamp(&self) -> Result<u64> {
        let token = loop {
            let before = self.token.load(SeqCst);
            if let Some(token) = self.own_token() {
                break token;
            }
            let token = self.words[0].fetch_add(1, SeqCst) % (u64::MAX >> SERIAL_BITS) + 1;
            locks::lock_byte(&self.file, token)
                .map_err(|cause| Error::os("cannot join a shared segment", cause))?;
            let word = token << 16 | u64::from(fork::generation() as u16);
            let _ = self.token.compare_exchange(before, word, SeqCst, SeqCst);
        };
        let serial = self.words[1].fetch_add(4, SeqCst) % (1 << SERIAL_BITS);
        Ok(token << SERIAL_BITS | serial)
    }

    pub fn is_own(&self, stamp: u64) -> bool {
        self.own_token() == Some(stamp >> SERIAL_BITS)
    }

    /// Frees `word` if the process that wrote `stamp` there has died or let go of the segment.
    pub fn clear_if_dead(&self, word: &AtomicU64, stamp: u64) -> bool {
        let dead = !self.is_own(stamp) && !locks::is_byte_locked(&self.file, stamp >> SERIAL_BITS);
        if dead {
            let _ = word.compare_exchange(stamp, 0, SeqCst, SeqCst);
        }
        dead
    }

    /// Writes `stamp` to the first of `words` that is free, or else to one that a dead process
    /// left.
    pub fn claim(&self, words: &[AtomicU64], stamp: u64) -> Option<usize> {
        let take = |word: &AtomicU64| {
            word.load(SeqCst) == 0 && word.compare_exchange(0, stamp, SeqCst, SeqCst).is_ok()
        };
        words.iter().position(take).or_else(|| {
            // Clear them all, so that the next claims are quick.
            words.iter().for_each(|word| _ = self.clear_if_dead(word, word.load(SeqCst)));
            words.iter().position(take)
        })
    }

    pub(super) fn issue(&self) -> Result<Ticket> {
        let stamp = self.stamp()?;
        match self.claim(&self.words[TICKETS], stamp) {
            Some(slot) => Ok(Ticket { slot: slot as u64, stamp }),
            None => bail!(
                Alias,
                "{} messages with views of this memory are in transit, which is the limit. \
                 Receive some first, or send v.handle().",
                TICKETS.len()
            ),
        }
    }

    pub(super) fn is_outstanding(&self, ticket: Ticket) -> bool {
        self.words[TICKETS][ticket.slot as usize].load(SeqCst) == ticket.stamp
    }

    pub(super) fn tear_up(&self, ticket: Ticket) {
        if let Some(word) = self.words[TICKETS].get(ticket.slot as usize) {
            let _ = word.compare_exchange(ticket.stamp, 0, SeqCst, SeqCst);
        }
    }
}
