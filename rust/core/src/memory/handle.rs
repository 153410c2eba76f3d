//! Tokens that let another process map the same bytes.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::PathBuf,
    sync::Arc,
};

use super::{
    FileMode, Identity, Memory, MemoryKind,
    control::{Control, Ticket},
    memfd,
    segments::{self, Segment},
};
use crate::error::{Error, Result, bail, error};

/// The first word of a handle's bytes.
const VERSION: u64 = 1;

/// What a handle can stand for, in the order of their numbers in its bytes.
const SORTS: [(FileMode, MemoryKind); 3] = [
    (FileMode::ReadWrite, MemoryKind::Shared),
    (FileMode::ReadWrite, MemoryKind::File),
    (FileMode::Read, MemoryKind::File),
];

/// Names shared memory or a mapped file to the same user's other processes on this machine.
///
/// It works while the process that made it holds the memory. After that it is stale: it fails
/// with [`ErrorKind::Closed`](crate::ErrorKind::Closed), and never opens anything else.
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
    id: u128,
    pid: u64,
    data_fd: u64,
    control_fd: u64,
    identity: Identity,
    len: u64,
    sort: u64,
    ticket: Ticket,
}

impl Handle {
    /// The handle in a form that every later release reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        let Self { id, pid, data_fd, control_fd, identity: (dev, ino), len, sort, ticket } = *self;
        let (high, low, Ticket { slot, stamp }) = ((id >> 64) as u64, id as u64, ticket);
        let words =
            [VERSION, high, low, pid, data_fd, control_fd, dev, ino, len, sort, slot, stamp];
        words.map(u64::to_le_bytes).concat()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (words, rest) = bytes.as_chunks();
        let words: Vec<_> = words.iter().copied().map(u64::from_le_bytes).collect();
        match words[..] {
            [VERSION, high, low, pid, data_fd, control_fd, dev, ino, len, sort, slot, stamp]
                if rest.is_empty() && sort < SORTS.len() as u64 =>
            {
                let (id, ticket) =
                    (u128::from(high) << 64 | u128::from(low), Ticket { slot, stamp });
                Ok(Self { id, pid, data_fd, control_fd, identity: (dev, ino), len, sort, ticket })
            }
            _ => bail!(Closed, "these {} bytes are not a handle of version {VERSION}", bytes.len()),
        }
    }

    /// Opens the maker's descriptors through procfs.
    ///
    /// Its pid and descriptors may have been reused, so they are first only pinned, which has no
    /// effect on whatever they now are. The control memfd's random name proves that the maker
    /// still held the segment after the data was pinned.
    fn open(&self, mode: FileMode) -> io::Result<Option<[File; 2]>> {
        let pin = |fd| memfd::pin(self.pid, fd);
        let path = |fd: &OwnedFd| PathBuf::from(format!("/proc/self/fd/{}", fd.as_raw_fd()));
        let (data, control) = (pin(self.data_fd)?, pin(self.control_fd)?);
        let name = PathBuf::from(format!("/memfd:{} (deleted)", Control::name(self.id)));
        let status = path(&data).metadata()?;
        if path(&control).read_link()? != name || (status.dev(), status.ino()) != self.identity {
            return Ok(None);
        }
        Ok(Some([mode.open(&path(&data))?, FileMode::ReadWrite.open(&path(&control))?]))
    }
}

impl Memory {
    /// A token for shared memory, or for a file that is not mapped copy-on-write.
    pub fn handle(&self) -> Result<Handle> {
        let segment = segments::publish(self)?;
        let backing = self.0.backing.as_ref().expect("it was published");
        let sort = SORTS.iter().position(|&sort| sort == (backing.mode, self.kind()));
        Ok(Handle {
            id: segment.id,
            pid: std::process::id().into(),
            data_fd: segment.data.as_raw_fd() as u64,
            control_fd: segment.control.file.as_raw_fd() as u64,
            identity: backing.identity,
            len: self.nbytes() as u64,
            sort: sort.expect("nothing else is published") as u64,
            ticket: Ticket::default(),
        })
    }

    /// Whether [`handle`](Self::handle) applies.
    pub(crate) fn has_handle(&self) -> bool {
        cfg!(target_os = "linux")
            && self.0.backing.as_ref().is_some_and(|backing| backing.mode != FileMode::CopyOnWrite)
    }

    /// A handle that stays good until it is first attached, even if this memory is dropped.
    pub(crate) fn send(&self) -> Result<Handle> {
        let handle = self.handle()?;
        Ok(Handle { ticket: segments::issue(segments::publish(self)?)?, ..handle })
    }

    /// Maps the memory that `handle` names. A process maps it once, however often it attaches.
    pub fn attach(handle: &Handle) -> Result<Self> {
        let (mode, kind) = SORTS[handle.sort as usize];
        let memory = segments::attach(handle.id, (handle.len as usize, mode, kind), || {
            let pid = handle.pid;
            let stale =
                || error!(Closed, "process {pid} has exited, or no longer holds the memory");
            let [data, control] = match handle.open(mode) {
                Ok(files) => files.ok_or_else(stale)?,
                Err(cause) => match cause.raw_os_error() {
                    Some(libc::ENOENT | libc::ESRCH) => return Err(stale()),
                    Some(libc::EACCES | libc::EPERM) => bail!(
                        Closed,
                        "process {pid} has exited, or its descriptors are closed to this user"
                    ),
                    _ => return Err(Error::os(format_args!("cannot attach to {pid}"), cause)),
                },
            };
            Ok(Segment { id: handle.id, control: Control::open(control)?, data: Arc::new(data) })
        })?;
        segments::publish(&memory)?.control.tear_up(handle.ticket);
        Ok(memory)
    }
}
