//! Tokens that let another process map the same bytes.

use std::{io, sync::Arc};

use super::{FileMode, Memory, MemoryKind, mapping::Segment, segments};
use crate::{
    error::{Error, Result, bail, error},
    lease::{Ledger, Ticket, VERSION},
    raw::sys::{
        Place, descriptors,
        shm::{self, Hold, Sighting},
    },
};

/// What a handle can stand for, in the order of their numbers in its bytes.
const SORTS: [(FileMode, MemoryKind); 3] = [
    (FileMode::ReadWrite, MemoryKind::Shared),
    (FileMode::ReadWrite, MemoryKind::File),
    (FileMode::Read, MemoryKind::File),
];

/// Names shared memory or a mapped file to the same user's other processes on this machine.
///
/// It works while the process that made it holds the memory. After that it is stale: it fails
/// with [`ErrorKind::Closed`](crate::ErrorKind::Closed), and never opens anything else. On macOS and
/// Windows it lasts while any process holds the memory, and a mapped file must stay at its path.
///
/// ```
/// use strideview::{Handle, Memory};
///
/// let memory = Memory::shared(4096)?;
/// let message = memory.handle()?.to_bytes();
/// assert_eq!(Memory::attach(&Handle::from_bytes(&message)?)?.nbytes(), 4096);
/// drop(memory);
/// assert!(Memory::attach(&Handle::from_bytes(&message)?).is_err());
/// # Ok::<(), strideview::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handle {
    /// That of its maker's ledger.
    version: u64,
    place: Place,
    len: u64,
    sort: u64,
    pub(super) ticket: Ticket,
    /// The arena's block that it names, packed, or zero for the whole segment.
    pub(super) block: u64,
}

impl Handle {
    /// The handle in a form that every later release reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        let Self { version, place, len, sort, ticket, block } = *self;
        let Place { id, pid, data_fd, ledger_fd, identity: (dev, ino) } = place;
        let (high, low, Ticket { slot, stamp }) = ((id >> 64) as u64, id as u64, ticket);
        let words =
            [version, high, low, pid, data_fd, ledger_fd, dev, ino, len, sort, slot, stamp, block];
        words.map(u64::to_le_bytes)[..Self::words(version)].concat()
    }

    /// Version 1 has no word for a block.
    const fn words(version: u64) -> usize {
        if version == 1 { 12 } else { 13 }
    }

    /// The length of this release's.
    pub(crate) const BYTES: usize = 8 * Self::words(VERSION);

    /// Reads what [`to_bytes`](Self::to_bytes) wrote, in this release or an earlier one.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let word = |i: usize| bytes.as_chunks().0.get(i).copied().map_or(0, u64::from_le_bytes);
        let [version, high, low, pid, data_fd, ledger_fd, dev, ino, len, sort, slot, stamp, block] =
            std::array::from_fn(word);
        if !(1..=VERSION).contains(&version)
            || bytes.len() != 8 * Self::words(version)
            || sort >= SORTS.len() as u64
        {
            bail!(Closed, "these {} bytes are not a handle of version 1 to {VERSION}", bytes.len());
        }
        let (id, ticket) = (u128::from(high) << 64 | u128::from(low), Ticket { slot, stamp });
        let place = Place { id, pid, data_fd, ledger_fd, identity: (dev, ino) };
        Ok(Self { version, place, len, sort, ticket, block })
    }

    /// A handle of shared memory that some process was seen to have. It is of all its bytes if
    /// `is_whole`, and otherwise of none.
    pub(super) fn sighted(id: u128, data: &Sighting, is_whole: bool) -> io::Result<Self> {
        let (place, len) = data.locate(id, &Ledger::name(id))?;
        let len = if is_whole { len } else { 0 };
        Ok(Self { version: VERSION, place, len, sort: 0, ticket: Ticket::default(), block: 0 })
    }

    fn open(&self) -> Result<Segment> {
        let (id, write) = (self.place.id, SORTS[self.sort as usize].0 == FileMode::ReadWrite);
        let open = || {
            let (hold, files) = Hold::join(&self.place, &Ledger::name(id), write)?;
            descriptors::require_spare(&files[0]).map(|()| (hold, files))
        };
        let (hold, files) = descriptors::with_room(open).map_err(|cause| self.refusal(cause))?;
        let [data, ledger] = files.map(descriptors::stow);
        Ok(Segment { id, ledger: Arc::new(Ledger::open(ledger)?), data: Arc::new(data), hold })
    }

    fn refusal(&self, cause: io::Error) -> Error {
        let pid = self.place.pid;
        match shm::why_stale(cause.kind()) {
            Some(why) => error!(Closed, "process {pid} {why}"),
            None if descriptors::is_exhausted(&cause) => Error::os(
                format_args!(
                    "cannot attach memory of process {pid}: each takes {} descriptors, and this \
                     process is at its hard limit (ulimit -Hn). Keep fewer, or raise it",
                    Hold::DESCRIPTORS
                ),
                cause,
            ),
            None => Error::os(format_args!("cannot attach to {pid}"), cause),
        }
    }

    /// Tells the sender that nobody will receive this handle, so that it lets go of the memory.
    pub(crate) fn decline(&self) {
        if self.version == VERSION && self.ticket != Ticket::default() {
            let place = self.place;
            let open = move || shm::open_ledger(&place, &Ledger::name(place.id));
            segments::decline(place.id, self.ticket, Box::new(open));
        }
    }
}

impl Memory {
    /// A handle of the whole segment that this memory is.
    pub(super) fn segment_handle(&self) -> Result<Handle> {
        let segment = segments::publish(self)?;
        let mapping = segments::attachable(self).expect("it was published");
        let sort = SORTS.iter().position(|&sort| sort == (mapping.mode, self.kind()));
        Ok(Handle {
            version: VERSION,
            place: Place {
                id: segment.id,
                pid: std::process::id().into(),
                data_fd: descriptors::number(&segment.data),
                ledger_fd: descriptors::number(segment.ledger.file()),
                identity: mapping.identity,
            },
            len: self.nbytes() as u64,
            sort: sort.expect("nothing else is published") as u64,
            ticket: Ticket::default(),
            block: 0,
        })
    }

    /// Maps the whole segment that `handle` names, and leaves its ticket alone.
    pub(super) fn attach_segment(handle: &Handle) -> Result<Self> {
        let (mode, kind) = SORTS[handle.sort as usize];
        if handle.version != VERSION {
            bail!(
                Closed,
                "process {} made this handle with an older strideview, whose leases (version {}) \
                 this one (version {VERSION}) cannot share. Use one release in both.",
                handle.place.pid,
                handle.version
            );
        }
        segments::attach(handle.place.id, (handle.len as usize, mode, kind), || handle.open())
    }
}
