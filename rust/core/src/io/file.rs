//! One file that is being saved, and what becomes of any that has its name.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    error::{Error, Result},
    raw::{
        blocking,
        sys::{self, Draft, descriptors},
    },
};

/// What a save does about a checkpoint that is in its way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Existing {
    /// It is replaced. If it is one file, and a link, the file that this leads to is.
    #[default]
    Replace,
    /// The same, but a link itself is replaced.
    ReplaceLink,
    /// The save fails.
    Refuse,
}

impl Existing {
    pub(super) fn check(self, path: &Path) -> Result<()> {
        if self == Self::Refuse && path.symlink_metadata().is_ok() {
            return Err(failure(path, sys::already_exists()));
        }
        Ok(())
    }
}

pub(super) fn failure(path: &Path, cause: io::Error) -> Error {
    Error::os(format_args!("cannot save '{}'", path.display()), cause)
}

/// A file that takes its place only once it is whole and on the disk.
pub struct NewFile {
    pub(super) draft: Draft,
    path: PathBuf,
    existing: Existing,
}

impl NewFile {
    /// An empty one.
    pub fn create(path: &Path, existing: Existing) -> Result<Self> {
        existing.check(path)?;
        let draft = descriptors::with_room(|| match existing {
            Existing::Replace => Draft::new(path),
            _ => std::path::absolute(path).and_then(|path| Draft::like(&path, &path)),
        });
        Ok(Self {
            draft: draft.map_err(|cause| failure(path, cause))?,
            path: path.into(),
            existing,
        })
    }

    /// Writes or seeks.
    pub fn with<T>(&self, work: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
        work(self.draft.file()).map_err(|cause| failure(&self.path, cause))
    }

    /// Waits for the disk, and then names it.
    pub fn publish(self) -> Result<()> {
        let Self { draft, path, existing } = self;
        let mut drafts = vec![draft];
        let synced = sync(&drafts, &path);
        let draft = abandon_on_error(synced, &mut drafts).map(|()| drafts.remove(0))?;
        existing.check(draft.target())?;
        blocking::detached(|| {
            let folder = draft.target().with_file_name(".");
            draft.publish().map(|()| sys::sync_folder(&folder))
        })
        .map_err(|cause| failure(&path, cause))
    }
}

pub(super) fn sync(drafts: &[Draft], path: &Path) -> Result<()> {
    drafts.iter().try_for_each(|draft| {
        match descriptors::with_room(|| draft.file().try_clone()).map(Arc::new) {
            Ok(file) => blocking::abandonable(move || sys::sync(&file))?,
            Err(error) => Err(error),
        }
        .map_err(|cause| failure(path, cause))
    })
}

/// Freeing gigabytes takes the file system a while, and the caller need not wait.
pub(super) fn abandon_on_error(outcome: Result<()>, drafts: &mut Vec<Draft>) -> Result<()> {
    outcome.inspect_err(|_| {
        let files = Vec::from_iter(drafts.drain(..).map(Draft::abandon));
        let _ = blocking::spawn(move || drop(files));
    })
}
