//! The files of shared memory: memfds, which have no name to leak. Other processes reach them
//! through the descriptors of one that holds them.

use std::{fs::File, io, os::unix::fs::MetadataExt, sync::Arc};

use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags};

pub(crate) use super::available::available_bytes as room;
use super::{
    path_of,
    peer::{self, Memfd, PeerFile},
};
use crate::raw::sys::{
    place::Place,
    unix::{descriptors, files},
};

/// What a process has, besides a segment's files, so that others can find them. Here that is nothing.
pub(crate) struct Hold;

impl Hold {
    /// How many a segment takes, as a word for a message.
    pub const DESCRIPTORS: &str = "two";

    /// A new segment's data: `len` zeros, whose length nobody can change.
    pub fn fixed(_id: u128, label: &str, len: usize) -> io::Result<(Self, File)> {
        Ok((Self, descriptors::keep(|| sealed(label, len))?))
    }

    /// The same, but empty until [`commit`] lengthens it. Nobody can shorten it.
    pub fn growing(_id: u128, label: &str) -> io::Result<(Self, File)> {
        let file = descriptors::keep(|| create(label))?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        Ok((Self, file))
    }

    /// A new segment whose data is a file that [`can_send`].
    pub fn of_file(_id: u128, _: &File) -> io::Result<Self> {
        Ok(Self)
    }

    /// Makes the segment's ledger: `len` zeros, which take no room until they are used.
    pub fn ledger(&self, name: &str, len: usize) -> io::Result<File> {
        descriptors::keep(|| sealed(name, len))
    }

    /// Opens another process's data and ledger. It fails with `NotFound` if they are gone.
    ///
    /// The pid and the descriptors may have been reused. The ledger's random name proves that the
    /// process still held the segment after the data was found.
    pub fn join(place: &Place, ledger: &str, write: bool) -> io::Result<(Self, [File; 2])> {
        let data = PeerFile::find(place.pid, place.data_fd)?;
        let ledger = PeerFile::find_memfd(place.pid, place.ledger_fd, ledger)?;
        if data.identity()? != place.identity {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok((Self, [data.open(write)?, ledger.open(true)?]))
    }

    /// Whether no other process holds the segment. The caller is about to let go of it.
    pub fn is_last(&self, ledger: &str) -> bool {
        let is_own = |seen: &Memfd| seen.pid == u64::from(std::process::id());
        peer::memfds(ledger).is_ok_and(|all| all.iter().all(is_own))
    }
}

/// Opens another process's ledger alone.
pub(crate) fn open_ledger(place: &Place, name: &str) -> io::Result<File> {
    PeerFile::find_memfd(place.pid, place.ledger_fd, name)?.open(true)
}

/// What it says of a handle's maker that [`Hold::join`] failed so, if the handle is of no more use.
pub(crate) fn why_stale(kind: io::ErrorKind) -> Option<&'static str> {
    match kind {
        io::ErrorKind::NotFound => {
            Some("has exited, or no longer holds the memory, or is in another PID namespace")
        }
        io::ErrorKind::PermissionDenied => Some(
            "has exited, or its descriptors are closed to this one. They are if it is another \
             user's, or if setuid has made it undumpable: then it can call \
             prctl(PR_SET_DUMPABLE, 1), or share the memory before it forks",
        ),
        _ => None,
    }
}

/// Whether another process could open this file.
pub(crate) fn can_send(_: &File) -> bool {
    true
}

/// A segment's data, which some process was seen to hold.
pub(crate) struct Sighting {
    /// Its ledger is among these too.
    all: Arc<[Memfd]>,
    index: usize,
}

impl Sighting {
    pub fn label(&self) -> &str {
        &self.all[self.index].name
    }

    /// Who was seen, as words for a message.
    pub fn holder(&self) -> String {
        format!("process {}", self.all[self.index].pid)
    }

    /// Where the segment is, and the length of its data.
    pub fn locate(&self, id: u128, ledger: &str) -> io::Result<(Place, u64)> {
        let Memfd { pid, descriptor: data_fd, ref name } = self.all[self.index];
        let ledger = self.all.iter().find(|other| other.pid == pid && other.name == ledger);
        let ledger_fd = ledger.ok_or(io::ErrorKind::NotFound)?.descriptor;
        let data = PeerFile::find_memfd(pid, data_fd, name)?;
        Ok((Place { id, pid, data_fd, ledger_fd, identity: data.identity()? }, data.len()?))
    }
}

/// This user's segments whose labels start with `prefix`. One may be seen several times.
pub(crate) fn sightings(prefix: &str) -> io::Result<Vec<Sighting>> {
    let all = Arc::<[_]>::from(peer::memfds("strideview-")?);
    let found = (0..all.len()).filter(|&index| all[index].name.starts_with(prefix));
    Ok(found.map(|index| Sighting { all: all.clone(), index }).collect())
}

fn create(name: &str) -> io::Result<File> {
    Ok(rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?.into())
}

fn sealed(name: &str, len: usize) -> io::Result<File> {
    let file = create(name)?;
    file.set_len(len as u64)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// Backs `len` bytes with pages. A signal undoes a call, so each does only a little.
pub(crate) fn commit(file: &File, start: usize, len: usize) -> io::Result<()> {
    const STEP: usize = 1 << 20;
    (start..start + len).step_by(STEP).try_for_each(|at| {
        let len = STEP.min(start + len - at) as u64;
        let step = || rustix::fs::fallocate(file, FallocateFlags::empty(), at as u64, len);
        Ok(rustix::io::retry_on_intr(step)?)
    })
}

/// Lets a growing file be mapped up to `end`. Here a mapping may reach beyond its file.
pub(crate) fn prepare_to_map(_: &File, _end: usize) -> io::Result<()> {
    Ok(())
}

/// Gives back the whole pages among these bytes, whose values are then lost.
pub(crate) fn discard(file: &File, start: usize, len: usize) -> io::Result<()> {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok(rustix::io::retry_on_intr(|| rustix::fs::fallocate(file, flags, start as u64, len as u64))?)
}

/// Counts the bytes that have pages behind them, if the system can.
pub(crate) const COMMITTED: Option<fn(&File) -> io::Result<usize>> =
    Some(|file| Ok(file.metadata()?.blocks() as usize * 512));

/// Opens a segment's data anew.
pub(crate) fn reopen(file: &File) -> io::Result<File> {
    files::open(&path_of(file), true)
}
