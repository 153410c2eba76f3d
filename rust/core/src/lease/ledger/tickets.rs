//! Notes that a handle is on its way, so that its sender keeps the segment open.

use std::sync::atomic::Ordering::SeqCst;

use super::{Ledger, format::TICKETS};
use crate::error::{Result, bail};

/// The sender issues it and the receiver tears it up. The default stands for no ticket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ticket {
    pub slot: u64,
    pub stamp: u64,
}

pub(crate) const TICKET_SLOTS: usize = TICKETS.end - TICKETS.start;

impl Ledger {
    pub fn issue(&self) -> Result<Ticket> {
        let stamp = self.stamp()?;
        match self.claim(&self.near[TICKETS], 0, stamp) {
            Some(slot) => Ok(Ticket { slot: slot as u64, stamp }),
            None => bail!(
                Alias,
                "{} messages with views of this memory are in transit, which is the limit. \
                 Receive some first, or send a handle.",
                TICKETS.len()
            ),
        }
    }

    pub fn is_outstanding(&self, ticket: Ticket) -> bool {
        self.near[TICKETS][ticket.slot as usize].load(SeqCst) == ticket.stamp
    }

    /// Whether a slot has a ticket. If `checks_life`, a dead sender's is torn up first.
    pub fn has_ticket(&self, slot: usize, checks_life: bool) -> bool {
        let word = &self.near[TICKETS][slot];
        let stamp = word.load(SeqCst);
        stamp != 0 && !(checks_life && self.clear_if_dead(word, stamp))
    }

    pub fn tear_up(&self, ticket: Ticket) {
        if let Some(word) = self.near[TICKETS].get(ticket.slot as usize) {
            let _ = word.compare_exchange(ticket.stamp, 0, SeqCst, SeqCst);
        }
    }
}
