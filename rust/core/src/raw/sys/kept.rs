//! A descriptor that the library keeps open for long.
//!
//! A program may close it unawares, as daemons do with `closerange`, and then open a file of its own
//! under the same number. So each use first checks that the number still leads to the same file.

use std::fs::File;

use super::{family::files, place::Identity};
use crate::error::{Result, error};

pub(crate) struct Kept {
    /// `None` only while it drops.
    file: Option<File>,
    /// Windows has no call that closes all handles.
    identity: Option<Identity>,
}

fn identity(file: &File) -> Option<Identity> {
    cfg!(unix).then(|| Some(files::status(file).ok()?.0))?
}

impl Kept {
    pub fn new(file: File) -> Self {
        Self { identity: identity(&file), file: Some(file) }
    }

    pub fn get(&self) -> Result<&File> {
        self.file.as_ref().filter(|file| identity(file) == self.identity).ok_or_else(|| {
            error!(
                Closed,
                "this process has closed the descriptor behind this memory, as os.closerange does"
            )
        })
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        if self.get().is_err() {
            std::mem::forget(self.file.take());
        }
    }
}
