//! Segments that unrelated processes find by name.
//!
//! A name is an entry in the user's folder that leads to a segment's card. It lasts exactly as long as
//! a holder does, even a stopped one. Whoever finds none makes a segment and then tries to take the
//! name: of many rivals the file system lets one succeed, and the others join that one.

use std::{
    io, thread,
    time::{Duration, Instant},
};

use super::{
    Handle, Memory,
    folder::{self, Entry, SETTING, Seen, Stem},
    segment::Naming,
    segments,
};
use crate::{
    error::{Error, ErrorKind, Result, bail},
    lease::VERSION,
    raw::{
        blocking,
        sys::{self, descriptors},
    },
};

const MAX_NAME: usize = 255;

/// How long a holder may be out of reach: one that is dying, or has just been forked, is so for a moment.
const PATIENCE: Duration = Duration::from_secs(1);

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

    /// What its entry is called. The hash is FNV-1a, which no release can change.
    fn entry(&self) -> String {
        let step = |hash: u128, byte: u8| (hash ^ u128::from(byte)).wrapping_mul(1 << 88 | 0x13b);
        let hash = self.text.bytes().fold(0x6c62272e07bb014262b821756295c58d, step);
        format!("{}-{hash:032x}.name", self.sort)
    }

    /// What a card's text starts with, so that equal hashes cannot mislead.
    fn heading(&self) -> String {
        format!("{}:{}", self.text.len(), self.text)
    }

    fn failure(&self, cause: io::Error) -> Error {
        Error::os(format_args!("cannot open the {} named {:?}", self.sort, self.text), cause)
    }

    /// Runs a file operation in the folder, with retries: Windows refuses one during another process's.
    fn step<T>(&self, step: impl Fn() -> io::Result<T>) -> Result<T> {
        const SHARING_VIOLATION: i32 = 32;
        loop {
            match descriptors::with_room(&step) {
                Err(error) if cfg!(windows) && error.raw_os_error() == Some(SHARING_VIOLATION) => {
                    blocking::detached(|| thread::sleep(Duration::from_millis(1)));
                    blocking::poll()?;
                }
                result => return result.map_err(|cause| self.failure(cause)),
            }
        }
    }

    /// The segment whose card this is, and its description. `None` if it cannot be reached just now.
    fn join(&self, id: u128, card: Seen) -> Result<Option<(Memory, String)>> {
        let Some(description) = card.about.text.strip_prefix(&self.heading()) else {
            bail!(Format, "the {} named {:?} has another name inside it", self.sort, self.text)
        };
        match Memory::attach(&Handle::of_card(id, &card.about)) {
            Err(error) if error.kind() == ErrorKind::Closed => Ok(None),
            memory => Ok(Some((memory?, description.into()))),
        }
    }
}

/// The description to keep with a new segment, and what makes that.
pub(super) type Make<'a> = (&'a str, &'a dyn Fn(Naming) -> Result<Memory>);

/// A segment that has a name.
pub(super) struct Named {
    pub memory: Memory,
    pub description: String,
    pub is_new: bool,
}

/// The segment of that name. If there is none, `make` makes it.
pub(super) fn open(name: &Name, make: Option<Make>) -> Result<Named> {
    let failed = |cause| name.failure(cause);
    let folder = folder::swept().map_err(failed)?;
    let (entry, mut own, mut unreached) = (Entry(folder.join(name.entry())), None, None);
    loop {
        match (name.step(|| entry.read())?, make) {
            (Some((VERSION, id)), _) => {
                let stem = Stem::new(&folder, id);
                match name.step(|| Seen::if_held(stem.clone()))? {
                    None => name.step(|| entry.free(&stem))?,
                    Some(card) => match name.join(id, card)? {
                        Some((memory, description)) => {
                            return Ok(Named { memory, description, is_new: false });
                        }
                        None => wait_to_reach(id, &mut unreached).map_err(failed)?,
                    },
                }
            }
            (Some(_), _) => bail!(
                Closed,
                "another release of strideview holds the {} named {:?}. Use one in all processes.",
                name.sort,
                name.text
            ),
            (None, Some((description, make))) => {
                let text = format!("{}{description}", name.heading());
                let naming = Naming { folder: folder.clone(), name: name.entry(), text };
                let memory = own.take().map_or_else(|| make(naming), Ok)?;
                let stem = Stem::new(&folder, segments::publish(&memory)?.id);
                if name.step(|| entry.take(&stem))? {
                    return Ok(Named { memory, description: description.into(), is_new: true });
                }
                own = Some(memory);
            }
            (None, None) => {
                folder::sweep(&folder);
                let (sort, text) = (name.sort, name.text);
                return Err(Error::os(
                    format_args!("no process holds a {sort} named {text:?}"),
                    sys::not_found(),
                ));
            }
        }
        blocking::poll()?;
    }
}

/// `since` is when a segment was first found out of reach.
fn wait_to_reach(id: u128, since: &mut Option<(u128, Instant)>) -> io::Result<()> {
    let (_, start) =
        *since.insert(since.filter(|&(same, _)| same == id).unwrap_or((id, Instant::now())));
    if start.elapsed() > PATIENCE {
        return Err(io::Error::other(format!(
            "a live process holds it, but this one cannot reach that through /proc: it is in another PID \
             or user namespace, has other capabilities, or is not dumpable. Set {SETTING} to one folder \
             in all of them, such as a volume that they share."
        )));
    }
    blocking::detached(|| thread::sleep((start.elapsed() / 4).max(Duration::from_micros(100))));
    Ok(())
}
