//! The words that the processes holding one segment share, beside its data.
//!
//! They live in a file of their own, named by the segment's random id, and have no lock to die
//! holding. A process that writes to them first takes a *token*: a number that is never reused,
//! whose byte of the file it locks. The kernel drops that lock when the process dies, and does not
//! pass it to a forked child, so it says exactly whether a token's words still count. Closing *any*
//! descriptor of the file would drop it too, which is why a process opens each only once.

mod format;
mod mirror;
mod slots;
mod tickets;

use std::{
    ops::Range,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
};

pub(super) use format::Sort;
pub(crate) use format::VERSION;
pub(super) use slots::{Entry, Record, Seen, Slot};
pub(crate) use tickets::{TICKET_SLOTS, Ticket};

use crate::{
    error::{Error, Result},
    raw::{
        Words,
        sync::AtomicU64,
        sys::{Kept, fork, locks},
    },
};

/// A stamp is a token above this many bits of serial number.
const SERIAL_BITS: u32 = 24;

pub(crate) struct Ledger {
    file: Kept,
    /// The words that every holder needs.
    near: Words,
    /// This process's token, above the fork generation that took it. Zero before the first.
    token: AtomicU64,
    /// The id of the process that took the token, since asking for it is a system call.
    pid: AtomicU32,
    // These two are used only under the lease table's lock, so a fork never catches them busy.
    /// The rest of the words, mapped once some process has many leases.
    far: OnceLock<Words>,
    mirror: Mutex<mirror::Mirror>,
}

impl Ledger {
    /// The name of its file.
    pub fn name(id: u128) -> String {
        format!("strideview-{VERSION}-{id:032x}")
    }

    /// The length of its file, with `annex` more words for whatever else the holders must agree on.
    pub fn nbytes(annex: usize) -> usize {
        8 * (format::ANNEX + annex)
    }

    pub fn open(file: Kept) -> Result<Self> {
        let near = Words::map(file.get()?, 0..format::FAR)?;
        let (token, pid, far, mirror) = Default::default();
        Ok(Self { file, near, token, pid, far, mirror })
    }

    /// Maps these words of the annex, from a multiple of 8,192.
    pub fn annex(&self, words: Range<usize>) -> Result<Words> {
        Words::map(self.file.get()?, format::ANNEX + words.start..format::ANNEX + words.end)
    }

    fn own_token(&self) -> Option<u64> {
        let word = self.token.load(SeqCst);
        (word != 0 && word as u16 == fork::generation() as u16).then_some(word >> 16)
    }

    /// A non-zero word, with its two lowest bits clear, that names this process and this call.
    fn stamp(&self) -> Result<u64> {
        let token = loop {
            let before = self.token.load(SeqCst);
            if let Some(token) = self.own_token() {
                break token;
            }
            let count = self.near[format::LAST_TOKEN].fetch_add(1, SeqCst);
            let token = count % (u64::MAX >> SERIAL_BITS) + 1;
            locks::lock_byte(self.file.get()?, token)
                .map_err(|cause| Error::os("cannot join a shared segment", cause))?;
            self.pid.store(std::process::id(), SeqCst);
            let word = token << 16 | u64::from(fork::generation() as u16);
            let _ = self.token.compare_exchange(before, word, SeqCst, SeqCst);
        };
        let serial = self.near[format::LAST_SERIAL].fetch_add(4, SeqCst) % (1 << SERIAL_BITS);
        Ok(token << SERIAL_BITS | serial)
    }

    fn is_own(&self, stamp: u64) -> bool {
        self.own_token() == Some(stamp >> SERIAL_BITS)
    }

    /// Frees `word` if the process that wrote `stamp` there has died or let go of the segment.
    fn clear_if_dead(&self, word: &AtomicU64, stamp: u64) -> bool {
        let is_free = |file| !locks::is_byte_locked(file, stamp >> SERIAL_BITS);
        let dead = !self.is_own(stamp) && self.file.get().is_ok_and(is_free);
        if dead {
            let _ = word.compare_exchange(stamp, 0, SeqCst, SeqCst);
        }
        dead
    }

    /// Writes `stamp` to one of `words`: the first free one from `start` on, or else any that is
    /// free or that a dead process left.
    fn claim(&self, words: &[AtomicU64], start: usize, stamp: u64) -> Option<usize> {
        let take = |&i: &usize| {
            words[i].load(SeqCst) == 0
                && words[i].compare_exchange(0, stamp, SeqCst, SeqCst).is_ok()
        };
        (start..words.len()).chain(0..start).find(take).or_else(|| {
            // Clear them all, so that the next claims are quick.
            words.iter().for_each(|word| _ = self.clear_if_dead(word, word.load(SeqCst)));
            (0..words.len()).find(take)
        })
    }
}
