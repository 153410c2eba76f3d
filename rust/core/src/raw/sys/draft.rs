//! A file that takes its place only once it is whole.
//!
//! Where the file system allows, a draft has no name until then, so nothing stays of it however
//! its process ends. Otherwise it has a hidden name that follows from the target's, and is locked
//! while its writer lives: the next draft for that target removes one that is not.

use std::{
    fs::{self, File, Metadata},
    hash::{DefaultHasher, Hash, Hasher},
    io,
    path::{Path, PathBuf},
};

use super::{
    family::{self, files},
    system,
};

/// The most symbolic links in a row that Linux follows.
const MAX_LINKS: usize = 40;

/// The most drafts of one target at a time.
const MAX_DRAFTS: usize = 1024;

/// Starts every hidden name.
const HIDDEN: &str = ".strideview-";

pub(crate) struct Draft {
    file: File,
    target: PathBuf,
    /// Its name, while it has one that is not the target's.
    hidden: Option<PathBuf>,
}

/// Whether the file is named by a hash of its contents, as in the caches of Hugging Face, git-annex
/// and DVC. Other contents under that name would spoil the cache.
fn is_cached(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.split(|byte| !byte.is_ascii_hexdigit()).any(|digits| digits.len() >= 30)
}

/// Where a write to `path` would land, even if nothing is there yet. It stops short of a cache.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        match path.read_link() {
            Ok(link) if !is_cached(&link) => path = path.parent().unwrap_or(&path).join(link),
            _ => return Ok(path),
        }
    }
    Err(family::too_many_links())
}

fn is_named(file: &File, name: &Path) -> bool {
    let both = (files::status(file), files::identity_at(name));
    !name.is_symlink() && matches!(both, (Ok((own, _)), Ok(other)) if own == other)
}

/// Calls `create` with hidden names beside `target` until one is not taken.
fn with_hidden_name<T>(
    target: &Path,
    create: impl Fn(&Path) -> io::Result<T>,
) -> io::Result<(T, PathBuf)> {
    // The target's own name may leave no room for a prefix.
    let mut hasher = DefaultHasher::new();
    target.file_name().hash(&mut hasher);
    for number in 0..MAX_DRAFTS {
        let name = target.with_file_name(format!("{HIDDEN}{:016x}-{number}", hasher.finish()));
        Draft::remove_if_abandoned(&name);
        match create(&name) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => return Ok((created?, name)),
        }
    }
    Err(family::already_exists())
}

pub(super) fn create_locked(name: &Path, model: Option<&Metadata>) -> io::Result<File> {
    let file = files::create_new(name, model)?;
    // Until it is locked, another writer can take it for abandoned.
    if matches!(files::try_claim(&file), Ok(false)) || !is_named(&file, name) {
        return Err(family::already_exists());
    }
    Ok(file)
}

/// Removes the file at `name` if whoever locked it has died. If there is no telling, as without locks,
/// that is assumed of a file that `is_brief` and a minute old.
pub(super) fn remove_unless_locked(name: &Path, is_brief: bool) {
    let is_old =
        || Some(name.symlink_metadata().ok()?.modified().ok()?.elapsed().ok()?.as_secs() > 60);
    // NFS locks a file only if it is open for writing.
    match files::open(name, true).and_then(|file| Ok((files::try_claim(&file)?, file))) {
        Ok((true, file)) if is_named(&file, name) => _ = files::remove(name),
        Err(_) if is_brief && is_old() == Some(true) => _ = files::remove(name),
        _ => {}
    }
}

/// Gives a file a second name, or where the file system has no links, another.
pub(crate) fn link_or_rename(from: &Path, to: &Path) -> io::Result<()> {
    family::uninterrupted(|| fs::hard_link(from, to)).or_else(|_| files::replace(from, to))
}

impl Draft {
    /// An empty draft, with the permissions of the file that it will replace.
    pub fn new(path: &Path) -> io::Result<Self> {
        let target = follow_links(path)?;
        // A link of procfs can lead to a file that has no name to take.
        if !target.exists() && path.exists() {
            return Err(family::not_found());
        }
        Self::like(&target, &target)
    }

    /// One with the permissions of `model`. A link at `target` is replaced and not followed.
    pub fn like(target: &Path, model: &Path) -> io::Result<Self> {
        let (target, old) = (target.to_owned(), family::uninterrupted(|| model.metadata()).ok());
        old.as_ref().map_or(Ok(()), files::require_regular)?;
        let draft = match system::unnamed_file(target.parent().unwrap_or(&target), old.as_ref()) {
            Ok(file) => Self { file, target, hidden: None },
            Err(_) => Self::named(target, old.as_ref())?,
        };
        if let Some(old) = old {
            files::copy_permissions(&old, &draft.file);
        }
        Ok(draft)
    }

    fn named(target: PathBuf, model: Option<&Metadata>) -> io::Result<Self> {
        let (file, name) = with_hidden_name(&target, |name| create_locked(name, model))?;
        Ok(Self { file, target, hidden: Some(name) })
    }

    /// Removes the file at `name` if it is a draft whose writer has died.
    pub fn remove_if_abandoned(name: &Path) {
        let parts =
            name.file_name().and_then(|it| it.to_str()?.strip_prefix(HIDDEN)?.split_once('-'));
        if parts.is_some_and(|(hash, number)| hash.len() == 16 && number.parse::<usize>().is_ok()) {
            remove_unless_locked(name, false);
        }
    }

    pub fn target(&self) -> &Path {
        &self.target
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Removes it. The file, if one is returned, has its room until that is dropped.
    pub fn abandon(self) -> Option<File> {
        // On Windows it could keep its name until then too.
        cfg!(unix).then(|| self.file.try_clone().ok())?
    }

    /// Gives it a hidden name, so that publishing it needs no more room.
    pub fn prepare(&mut self) -> io::Result<()> {
        if self.hidden.is_none() {
            let _ = files::try_claim(&self.file);
            let link = |name: &Path| system::name_file(&self.file, name);
            self.hidden = Some(with_hidden_name(&self.target, link)?.1);
        }
        Ok(())
    }

    /// Like [`publish`](Self::publish), under another name in the same folder.
    pub fn publish_as(mut self, target: &Path) -> io::Result<()> {
        self.target = target.into();
        self.publish()
    }

    /// Puts it in the target's place: in one step, unless that is in use on Windows.
    pub fn publish(mut self) -> io::Result<()> {
        if self.hidden.is_none() {
            match system::name_file(&self.file, &self.target) {
                // Only a file that has a name can replace another.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                named => return named,
            }
        }
        self.prepare()?;
        files::replace(self.hidden.as_ref().expect("it has just been named"), &self.target)?;
        self.hidden = None;
        // A mapping or a forked child may keep the open file, and with it the lock.
        let _ = self.file.unlock();
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(name) = &self.hidden {
            let _ = files::remove(name);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Write};

    use super::*;

    #[test]
    fn a_named_draft_removes_a_dead_writers_and_spares_a_live_ones() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let (target, count) =
            (folder.path().join("a"), || folder.path().read_dir().unwrap().count());
        let mut dead = Draft::named(target.clone(), None)?;
        dead.hidden = None;
        drop(dead);
        assert_eq!(count(), 1);

        let (first, second) =
            (Draft::named(target.clone(), None)?, Draft::named(target.clone(), None)?);
        assert_eq!(count(), 2);
        first.file().write_all(b"first")?;
        first.publish()?;
        drop(second);
        assert_eq!((count(), fs::read(&target)?), (1, b"first".to_vec()));
        Ok(())
    }
}
