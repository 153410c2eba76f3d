//! A name in the folder: a directory, whose one file is named after a segment.
//!
//! That gives the two atomic steps that a name needs. A rename takes the name only if no directory with
//! a file in it has that. Removing the file frees the name only if it is still that segment's.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::stem::{CARD, NEW, Stem};
use crate::{
    lease::VERSION,
    raw::sys::{self, locks, shm},
};

pub(in crate::memory) struct Entry(pub PathBuf);

/// Removes the directory if it has nothing but `file`.
pub(super) fn strike(directory: &Path, file: &Path) -> io::Result<()> {
    let removed = fs::remove_file(directory.join(file));
    let _ = fs::remove_dir(directory);
    removed.or_else(|error| if sys::is_gone(&error) { Ok(()) } else { Err(error) })
}

impl Entry {
    /// The version and the id of the segment that has the name, which may have ended.
    pub fn read(&self) -> io::Result<Option<(u64, u128)>> {
        let files = match self.0.read_dir() {
            Err(error) if sys::is_gone(&error) => return Ok(None),
            files => files?,
        };
        for file in files.flatten().map(|file| file.file_name()) {
            let card = || sys::open(&self.0.with_file_name(&file).with_extension(CARD), true);
            match file.to_str().and_then(Stem::parse) {
                Some(found @ (VERSION, _)) => return Ok(Some(found)),
                Some(found) if card().is_ok_and(|card| locks::is_any_byte_locked(&card)) => {
                    return Ok(Some(found));
                }
                // What another release has left, or a file manager.
                _ => strike(&self.0, file.as_ref())?,
            }
        }
        Ok(None)
    }

    /// Gives the name to a segment that the caller holds. Returns whether it was free.
    pub fn take(&self, stem: &Stem) -> io::Result<bool> {
        let new = stem.with(NEW);
        if !new.join(stem.name()).exists() {
            fs::create_dir_all(&new)?;
            shm::create(&new.join(stem.name()))?;
        }
        // Windows renames nothing over a directory, even an empty one.
        let _ = fs::remove_dir(&self.0);
        use io::ErrorKind::*;
        match fs::rename(&new, &self.0) {
            Err(error) if matches!(error.kind(), AlreadyExists | DirectoryNotEmpty) => Ok(false),
            Err(error) if cfg!(windows) && error.kind() == PermissionDenied => Ok(false),
            renamed => renamed.map(|()| true),
        }
    }

    /// Frees the name, if a segment that has ended still has it.
    pub fn free(&self, stem: &Stem) -> io::Result<()> {
        strike(&self.0, stem.name())
    }
}
