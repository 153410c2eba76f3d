//! Writes runs of bytes anywhere in a few files, and keeps the disk busy meanwhile.

use std::{
    fs::File,
    io::{self, BufWriter, Seek, SeekFrom, Write},
    ops::Range,
    ptr,
};

use crate::raw::sys::cache;

/// Bytes that are written before the disk is asked to start on them.
const WRITE_BEHIND: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Writer<'a>(Option<Fresh<'a>>);

/// What has been written to one file, that the disk has not been asked to start on.
struct Fresh<'a> {
    file: BufWriter<&'a File>,
    position: Option<u64>,
    hull: Range<u64>,
    nbytes: usize,
}

impl<'a> Writer<'a> {
    pub fn write(&mut self, file: &'a File, at: u64, bytes: &[u8]) -> io::Result<()> {
        let is_due =
            |fresh: &Fresh| !ptr::eq(*fresh.file.get_ref(), file) || fresh.nbytes >= WRITE_BEHIND;
        if self.0.as_ref().is_some_and(is_due) {
            self.flush()?;
        }
        let new = || Fresh { file: BufWriter::new(file), position: None, hull: at..at, nbytes: 0 };
        let (fresh, end) = (self.0.get_or_insert_with(new), at + bytes.len() as u64);
        if fresh.position.replace(end) != Some(at) {
            fresh.file.seek(SeekFrom::Start(at))?;
        }
        fresh.hull = fresh.hull.start.min(at)..fresh.hull.end.max(end);
        fresh.nbytes += bytes.len();
        fresh.file.write_all(bytes)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let Some(Fresh { mut file, hull, .. }) = self.0.take() else { return Ok(()) };
        file.flush().map(|()| cache::start_writing(file.get_ref(), hull))
    }
}
