//! Makes room for the descriptors that memories keep open.
//!
//! The usual soft limit is 1,024, only because `select` cannot watch higher numbers, and the hard
//! limit is far above it. So once half of the low numbers are taken, the soft limit is raised and
//! this library's descriptors go above them. The program keeps the rest for its own.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
};

use rustix::{
    io::{Errno, fcntl_dupfd_cloexec},
    process::{Resource, Rlimit, getrlimit, setrlimit},
};

/// `select` takes the descriptors below this.
const LOW: u64 = 1024;

/// How many descriptors a received view must leave free, so that the program can still report it.
const SPARE: u64 = 16;

pub(crate) type Descriptor<'a> = BorrowedFd<'a>;

pub(crate) fn borrow(file: &File) -> Descriptor<'_> {
    file.as_fd()
}

pub(crate) fn number(file: &File) -> u64 {
    file.as_raw_fd() as u64
}

/// Doubles the soft limit, as far as the hard one allows. Returns whether it rose.
fn raise_limit() -> bool {
    let Rlimit { current: Some(soft), maximum } = getrlimit(Resource::Nofile) else { return false };
    let raised = soft.saturating_mul(2).max(2 * LOW).min(maximum.unwrap_or(u64::MAX));
    raised > soft && setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum }).is_ok()
}

fn soft_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Opens a file that will stay open for long.
pub(crate) fn keep(open: impl Fn() -> io::Result<File>) -> io::Result<File> {
    with_room(open).map(stow)
}

/// Runs something that opens descriptors, again under a higher limit if there were none.
pub(crate) fn with_room<T>(open: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match open() {
        Err(error) if is_exhausted(&error) && raise_limit() => open(),
        opened => opened,
    }
}

/// The same open file, under a number that is out of the program's way if numbers are scarce.
pub(crate) fn stow(mut file: File) -> File {
    if number(&file) >= soft_limit().min(LOW) / 2 {
        if soft_limit() <= LOW {
            raise_limit();
        }
        if number(&file) < LOW
            && let Ok(moved) = with_room(|| Ok(fcntl_dupfd_cloexec(&file, LOW as i32)?))
        {
            file = moved.into();
        }
    }
    file
}

/// Fails as a full table does if the process is about to run out. New descriptors take the lowest
/// free number, so the newest shows how many are in use.
pub(crate) fn require_spare(newest: &File) -> io::Result<()> {
    let next = number(newest) + 1;
    if next + SPARE < soft_limit() || raise_limit() { Ok(()) } else { Err(Errno::MFILE.into()) }
}

/// Whether the error says that the process has no descriptor left.
pub(crate) fn is_exhausted(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::MFILE)
}
