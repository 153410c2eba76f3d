//! A turn at changing the names in a folder.
//!
//! It is a locked file of the library's own. A lock on the folder itself could be anyone's, such as
//! that of `flock DIR python train.py`.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use super::{draft, family::files};

pub(crate) struct Turn {
    name: PathBuf,
    _file: File,
}

impl Turn {
    /// `None` while another has it.
    pub fn try_take(folder: &Path) -> io::Result<Option<Self>> {
        let name = folder.join(".strideview-turn");
        draft::remove_unless_locked(&name, true);
        match draft::create_locked(&name, None) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(None),
            file => Ok(Some(Self { name, _file: file? })),
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = files::remove(&self.name);
    }
}
