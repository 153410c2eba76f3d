//! The files of shared memory. `linux::shm` has the same names, and says what each promises.

use std::{fs::File, io};

use rustix::io::Errno;

use super::calls;
pub(crate) use super::{
    cache::reserve as make_fixed,
    calls::{path_of, user_cache as usual_parent},
};
use crate::raw::sys::unix::{files, page_size};
pub(crate) use crate::raw::sys::{
    lacking::in_folder::*,
    unix::folder::{create, free_bytes, is_own, own_folder},
};

/// A growing file has its full length from the start, as a hole. The only call that would lengthen
/// it later could also shorten it, if two processes made it at once.
pub(crate) const GROWING_LEN: u64 = 1 << 40;

/// Gives a new file `len` zeros that take no room.
pub(crate) fn make_sparse(file: &File, len: u64) -> io::Result<()> {
    /// APFS has been known to refuse a single step that is far larger than its free room.
    const STEP: u64 = 1 << 30;
    file.set_len(len).or_else(|cause| match cause.kind() {
        io::ErrorKind::StorageFull => {
            (1..=len.div_ceil(STEP)).try_for_each(|step| file.set_len(len.min(step * STEP)))
        }
        _ => Err(cause),
    })?;
    // It also fills in a hole of some megabytes, unless it is asked for one.
    let _ = calls::punch_hole(file, 0, len - len % page_size() as u64);
    Ok(())
}

/// The same file, with locks of its own.
pub(crate) fn reopen(file: &File) -> io::Result<File> {
    let again = files::open(&path_of(file)?, true)?;
    let is_same = files::status(&again)?.0 == files::status(file)?.0;
    if is_same { Ok(again) } else { Err(Errno::NOENT.into()) }
}

pub(crate) fn prepare_to_map(_: &File, end: usize) -> io::Result<()> {
    if end as u64 <= GROWING_LEN { Ok(()) } else { Err(Errno::FBIG.into()) }
}

pub(crate) fn discard(file: &File, start: usize, len: usize) -> io::Result<()> {
    calls::punch_hole(file, start as u64, len as u64)
}

/// No room can be set aside in a hole of a sparse file, so this only sees to its length.
pub(crate) fn commit(file: &File, start: usize, len: usize) -> io::Result<()> {
    prepare_to_map(file, start + len)
}
