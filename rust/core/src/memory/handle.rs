//! Tokens that let another process map the same bytes.

use std::io;

use super::{
    FileMode, Memory, MemoryKind,
    folder::{About, SETTING},
    segment::{Locator, Segment},
    segments,
};
use crate::{
    error::{Error, Result, bail, error},
    lease::{Ticket, VERSION},
    raw::sys::{self, Holder, descriptors, shm},
};

/// What a handle can stand for, in the order of their numbers in its bytes.
const SORTS: [(FileMode, MemoryKind); 3] = [
    (FileMode::ReadWrite, MemoryKind::Shared),
    (FileMode::ReadWrite, MemoryKind::File),
    (FileMode::Read, MemoryKind::File),
];

/// Names shared memory or a mapped file to the same user's other processes on this machine.
///
/// It works while the process that made it, or the one that made the memory, holds that. Where shared
/// memory is in a folder it works while any process does, and a mapped file must stay at its path. After
/// that it is stale: it fails with [`ErrorKind::Closed`](crate::ErrorKind::Closed), and never opens
/// anything else.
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
    place: Locator,
    len: u64,
    sort: u64,
    pub(super) ticket: Ticket,
    /// The arena's block that it names, packed, or zero for the whole segment.
    pub(super) block: u64,
}

impl Handle {
    /// The handle as bytes, for a process that has the same release.
    pub fn to_bytes(&self) -> Vec<u8> {
        let Self { place, len, sort, ticket, block } = *self;
        let Locator { id, holders, identity: (device, inode), has_card } = place;
        let holders = holders.into_iter().flat_map(|it| [it.pid, it.data_fd, it.ledger_fd]);
        let words = [VERSION, (id >> 64) as u64, id as u64, device, inode, has_card.into()];
        let words = words.into_iter().chain([len, sort, ticket.slot, ticket.stamp, block]);
        words.chain(holders).flat_map(u64::to_le_bytes).collect()
    }

    pub(crate) const BYTES: usize = 8 * 17;

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let word = |i: usize| bytes.as_chunks().0.get(i).copied().map_or(0, u64::from_le_bytes);
        let [version, high, low, device, inode, has_card, len, sort, slot, stamp, block] =
            std::array::from_fn(word);
        if version != VERSION && (1..1000).contains(&version) {
            let age = if version < VERSION { "an older" } else { "a newer" };
            bail!(
                Closed,
                "this handle was made with {age} strideview, whose leases (version {version}) this one \
                 (version {VERSION}) cannot share. Use one release in both."
            );
        } else if version != VERSION || bytes.len() != Self::BYTES || sort >= SORTS.len() as u64 {
            bail!(Closed, "these {} bytes are not a handle", bytes.len());
        }
        let holder = |i| Holder { pid: word(i), data_fd: word(i + 1), ledger_fd: word(i + 2) };
        let (id, holders) = (u128::from(high) << 64 | u128::from(low), [11, 14].map(holder));
        let place = Locator { id, holders, identity: (device, inode), has_card: has_card != 0 };
        Ok(Self { place, len, sort, ticket: Ticket { slot, stamp }, block })
    }

    /// A handle of the shared memory that has this card.
    pub(super) fn of_card(id: u128, about: &About) -> Self {
        let place =
            Locator { id, holders: Default::default(), identity: about.identity, has_card: true };
        Self { place, len: about.len, sort: 0, ticket: Ticket::default(), block: 0 }
    }

    fn refusal(&self, cause: io::Error) -> Error {
        use io::ErrorKind::*;
        let pid = self.place.holders[0].pid;
        match cause.kind() {
            _ if descriptors::is_exhausted(&cause) => Error::os(
                "cannot attach shared memory: each takes up to three descriptors, and this process is at \
                 its hard limit (ulimit -Hn). Keep fewer, or raise it",
                cause,
            ),
            PermissionDenied | HostUnreachable if shm::HAS_ANONYMOUS => error!(
                Closed,
                "process {pid} has exited, or its descriptors are closed to this one. They are if it is \
                 another user's, or if setuid has made it undumpable: then it can call \
                 prctl(PR_SET_DUMPABLE, 1), or share the memory before it forks. Between containers, set \
                 {SETTING} to a volume that they share."
            ),
            _ if sys::is_gone(&cause) => error!(
                Closed,
                "process {pid} has exited, or no longer holds the memory, or the file that it mapped has \
                 been moved. If it is in another container, set {SETTING} to a volume that both share."
            ),
            _ => Error::os(format_args!("cannot attach memory of process {pid}"), cause),
        }
    }

    pub(super) fn id(&self) -> u128 {
        self.place.id
    }

    /// Whether it was sent from this process, and has not been received.
    pub(crate) fn is_in_transit(&self) -> bool {
        segments::is_outstanding(self.place.id, self.ticket)
    }

    /// Whether it names a whole segment, which another process has made and holds still.
    pub(crate) fn is_held_by_maker(&self) -> bool {
        self.block == 0 && self.place.is_held_by_maker()
    }

    /// Tells the sender that nobody will receive this handle, so that it lets go of the memory.
    pub(crate) fn decline(&self) {
        if self.ticket != Ticket::default() {
            let place = self.place;
            segments::decline(place.id, self.ticket, Box::new(move || place.open_ledger()));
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
            place: segment.place(mapping.identity)?,
            len: self.nbytes() as u64,
            sort: sort.expect("nothing else is published") as u64,
            ticket: Ticket::default(),
            block: 0,
        })
    }

    /// Maps the whole segment that `handle` names, and leaves its ticket alone.
    pub(super) fn attach_segment(handle: &Handle) -> Result<Self> {
        let (mode, kind) = SORTS[handle.sort as usize];
        let write = mode == FileMode::ReadWrite;
        let join = || Segment::join(&handle.place, write, |cause| handle.refusal(cause));
        segments::attach(handle.place.id, (handle.len as usize, mode, kind), join)
    }
}
