//! Segments that unrelated processes find by name.
//!
//! A name is no socket or server, and nothing that another user could take. It is part of the label
//! of a segment's own data, and is looked up among the segments that this user's processes hold. So
//! it lasts exactly as long as a holder does, even a stopped one.
//!
//! Two processes may find nothing at the same instant. So each makes a *candidate* first, and then
//! looks again. Of any two, at least one sees the other, and rejects it unless it has been accepted.
//! A maker accepts its own only if it has met no accepted rival, and has not been rejected.

use std::{sync::atomic::Ordering::SeqCst, thread, time::Duration};

use super::{Handle, Memory, mapping::LABEL_WORDS, segments};
use crate::{
    error::{Error, ErrorKind, Result, bail},
    lease::VERSION,
    raw::{
        Words, blocking,
        sys::{self, descriptors, shm},
    },
};

const MAX_NAME: usize = 255;

/// A label's words are its state, its text's length, and its text.
const CANDIDATE: u64 = 0;
const ACCEPTED: u64 = 1;
const REJECTED: u64 = 2;
const MAX_TEXT: usize = 8 * (LABEL_WORDS - 2);

pub(crate) struct Name<'a> {
    /// What is named. Each sort has names of its own.
    sort: &'static str,
    text: &'a str,
}

impl<'a> Name<'a> {
    pub fn new(sort: &'static str, text: &'a str) -> Result<Self> {
        if text.len() > MAX_NAME {
            bail!(Layout, "a name has at most {MAX_NAME} bytes, not {}", text.len());
        }
        Ok(Self { sort, text })
    }

    /// How the labels of its files start. The hash is FNV-1a, which no release can change.
    fn prefix(&self) -> String {
        let step = |hash: u128, byte: u8| (hash ^ u128::from(byte)).wrapping_mul(1 << 88 | 0x13b);
        let hash = self.text.bytes().fold(0x6c62272e07bb014262b821756295c58d, step);
        format!("strideview-{}-{hash:032x}-", self.sort)
    }

    /// What a label's text starts with, so that equal hashes cannot mislead.
    fn heading(&self) -> String {
        format!("{}:{}", self.text.len(), self.text)
    }
}

/// A segment with a label.
struct Found {
    memory: Memory,
    label: Words,
}

impl Found {
    fn new(memory: Memory) -> Result<Self> {
        Ok(Self { label: segments::publish(&memory)?.ledger.annex(0..LABEL_WORDS)?, memory })
    }

    /// Decides on a candidate. Returns whether it is accepted, by this call or an earlier one.
    fn settle(&self, verdict: u64) -> bool {
        self.label[0]
            .compare_exchange(CANDIDATE, verdict, SeqCst, SeqCst)
            .map_or_else(|state| state, |_| verdict)
            == ACCEPTED
    }

    fn write(&self, text: &str) -> Result<()> {
        if text.len() > MAX_TEXT {
            bail!(
                Layout,
                "a named view's shape and dtype take {} bytes to describe; the limit is {MAX_TEXT}",
                text.len()
            );
        }
        self.label[1].store(text.len() as u64, SeqCst);
        for (word, bytes) in self.label[2..].iter().zip(text.as_bytes().chunks(8)) {
            word.store(
                bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
                SeqCst,
            );
        }
        Ok(())
    }

    fn text(&self) -> String {
        let bytes = self.label[2..].iter().flat_map(|word| word.load(SeqCst).to_le_bytes());
        String::from_utf8_lossy(&Vec::from_iter(bytes.take(self.label[1].load(SeqCst) as usize)))
            .into()
    }
}

/// Makes a segment, given its file's label and its id. It also gives a description to keep with it.
pub(crate) type Make<'a> = &'a dyn Fn(&str, u128) -> Result<(Memory, String)>;

/// The segment of that name and its description. If there is none, `make` makes it.
pub(crate) fn open(name: &Name, make: Option<Make>) -> Result<(Memory, String)> {
    let heading = name.heading();
    for round in 0_u32.. {
        let winner = match (look(name, None, false)?, make) {
            // A candidate that was made meanwhile may have missed both the holder that this came
            // from, which has since let go, and this process, which did not have it yet.
            (Some(found), _) => look(name, Some(&found), true)?.is_none().then_some(found),
            (None, Some(make)) => {
                let id = segments::new_id()?;
                let (memory, description) =
                    make(&format!("{}{VERSION}-{id:032x}", name.prefix()), id)?;
                let own = Found::new(memory)?;
                own.write(&format!("{heading}{description}"))?;
                // Twice, since a holder may fork and exit while the processes are being listed.
                let is_alone = look(name, Some(&own), true)?.is_none()
                    && look(name, Some(&own), true)?.is_none();
                own.settle(if is_alone { ACCEPTED } else { REJECTED }).then_some(own)
            }
            (None, None) => match look(name, None, false)? {
                Some(_) => None,
                None => {
                    return Err(Error::os(
                        format_args!("no process holds a {} named {:?}", name.sort, name.text),
                        sys::not_found(),
                    ));
                }
            },
        };
        if let Some(found) = winner {
            let description = found.text().strip_prefix(&heading).map(String::from);
            let Some(description) = description else {
                bail!(Format, "the {} named {:?} has another name inside it", name.sort, name.text)
            };
            return Ok((found.memory, description));
        }
        // Rivals wait for different times, so that one gets through.
        let pause = Duration::from_micros((segments::new_id()? % (500 << round.min(9))) as u64);
        blocking::detached(|| thread::sleep(pause));
        blocking::poll()?;
    }
    unreachable!("the rounds do not end")
}

/// An accepted segment of that name, other than `own`. If it `rejects`, so it does every candidate.
fn look(name: &Name, own: Option<&Found>, rejects: bool) -> Result<Option<Found>> {
    let failed = |cause| {
        Error::os(format_args!("cannot look for the {} named {:?}", name.sort, name.text), cause)
    };
    let prefix = name.prefix();
    let all = blocking::detached(|| descriptors::with_room(|| shm::sightings(&prefix)))
        .map_err(failed)?;
    let mut seen = Vec::from_iter(
        own.map(|own| segments::publish(&own.memory)).transpose()?.map(|segment| segment.id),
    );
    for data in &all {
        let Some((version, id)) =
            data.label().strip_prefix(&prefix).and_then(|rest| rest.split_once('-'))
        else {
            continue;
        };
        if version != VERSION.to_string() {
            bail!(
                Closed,
                "{} holds the {} named {:?}, with another release of strideview. Use one in both.",
                data.holder(),
                name.sort,
                name.text
            );
        }
        let Some(id) = u128::from_str_radix(id, 16).ok().filter(|id| !seen.contains(id)) else {
            continue;
        };
        let handle = descriptors::with_room(|| Handle::sighted(id, data, name.sort == "view"));
        let found = match handle.map(|handle| Memory::attach(&handle)) {
            Ok(Ok(memory)) => Found::new(memory)?,
            Err(cause) if descriptors::is_exhausted(&cause) => return Err(failed(cause)),
            Ok(Err(error)) if error.kind() != ErrorKind::Closed => return Err(error),
            // That holder has let go.
            _ => continue,
        };
        seen.push(id);
        if rejects {
            found.settle(REJECTED);
        }
        if found.label[0].load(SeqCst) == ACCEPTED {
            return Ok(Some(found));
        }
    }
    Ok(None)
}
