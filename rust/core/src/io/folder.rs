//! Replaces one checkpoint in a folder, and leaves its other files alone.
//!
//! The old shards have the names that the new ones need. So the new ones first get *interim* names,
//! and an index of those replaces the old index, in one step. Then the old shards go, the new ones get
//! their own names as second links, and the final index takes over. At every moment the index lists a
//! whole checkpoint. Where a file system has no links the shards are renamed, and for that moment it
//! lists one that does not load.

use std::{
    collections::HashSet,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use super::{Tensors, file::Existing, find};
use crate::{
    error::{Error, Result, bail},
    formats::names::{Name, Role},
    memory::FileMode,
    raw::{
        blocking,
        sys::{self, Draft, Turn, descriptors},
    },
};

/// The stems under which transformers and diffusers look for a whole model.
const STEMS: [&str; 2] = ["model", "diffusion_pytorch_model"];

/// The text of an index, given the names of the shards.
pub(super) type Listing<'a> = &'a (dyn Fn(&[String]) -> String + Sync);

/// A checkpoint's place in a folder.
pub(super) struct Destination<'a> {
    folder: &'a Path,
    name: Name,
    existing: Existing,
    /// The file that the tensors were loaded from, if it is in this folder.
    source: Option<&'a Path>,
}

impl<'a> Destination<'a> {
    /// A converted checkpoint has the stem of its `source`. Any other takes over that of the same model.
    pub fn new(
        folder: &'a Path,
        existing: Existing,
        source: Option<&'a Path>,
        tensors: &HashSet<&str>,
    ) -> Self {
        let real = |path: &Path| std::path::absolute(path).ok()?.canonicalize().ok();
        let home = source.and_then(|source| real(&source.with_file_name(".")));
        let inside = source.filter(|_| home.is_some() && home == real(folder));
        let name = match source.and_then(find::name_of) {
            // Elsewhere a variant is the only model there is, and must load as such.
            Some((name, _)) if inside.is_none() && STEMS.contains(&&name.stem[..]) => {
                Name::plain(&name.stem)
            }
            Some((name, _)) => name,
            None => name_of_same_model(folder, tensors),
        };
        Self { folder, name, existing, source: inside }
    }

    fn failed(&self, cause: io::Error) -> Error {
        Error::os(format_args!("cannot save '{}'", self.folder.display()), cause)
    }

    /// The files of the checkpoint that is there, with its index first, if they may be replaced.
    fn old_files(&self) -> Result<Vec<PathBuf>> {
        let all = find::names(self.folder).map_err(|cause| self.failed(cause))?;
        let role = |file: &str| Some(Name::of(file).filter(|(name, _)| *name == self.name)?.1);
        let indexes = all.iter().filter(|file| role(file) == Some(Role::Index));
        let listed: HashSet<_> =
            indexes.flat_map(|file| find::listed(&self.folder.join(file)).into_keys()).collect();
        let is_old = |file: &&String| {
            role(file).is_some() || (listed.contains(*file) && Name::of(file).is_some())
        };
        let mut old = Vec::from_iter(all.iter().filter(is_old));
        old.sort_by_key(|file| role(file) != Some(Role::Index));
        self.check_all_read(&old)?;
        let checked = |file: &&String| {
            let path = self.folder.join(file);
            if path.is_dir() {
                let why = format!("'{file}' is a folder");
                return Err(self.failed(io::Error::new(io::ErrorKind::IsADirectory, why)));
            }
            self.existing.check(&path).map(|()| path)
        };
        old.iter().map(checked).collect()
    }

    /// Converting one file in place must not delete shards of the same name.
    fn check_all_read(&self, old: &[&String]) -> Result<()> {
        let Some(source) = self.source else { return Ok(()) };
        let (own, listed) = (source.file_name().unwrap_or_default(), find::listed(source));
        let unread = old.iter().find(|&&file| own != &file[..] && !listed.contains_key(file));
        if let Some(file) = unread.filter(|_| old.iter().any(|file| own == &file[..])) {
            bail!(
                Format,
                "cannot save '{}': it would replace '{file}', which is not part of '{}'. Give \
                 another target.",
                self.folder.display(),
                own.display()
            );
        }
        Ok(())
    }

    /// A draft for each of `count` shards, with the permissions of the old checkpoint. The folder is
    /// made if need be.
    pub fn drafts(&self, count: usize) -> Result<Vec<Draft>> {
        fs::create_dir_all(self.folder).map_err(|cause| self.failed(cause))?;
        let old = self.old_files()?;
        let draft = |file: &String| self.draft(file, &old).map_err(|cause| self.failed(cause));
        self.name.files(count)[..count].iter().map(draft).collect()
    }

    /// A folder's files may be links into a cache, whose contents are not this save's to change.
    fn draft(&self, file: &str, old: &[PathBuf]) -> io::Result<Draft> {
        let target = self.folder.join(file);
        descriptors::with_room(|| Draft::like(&target, old.last().unwrap_or(&target)))
    }

    /// Puts the drafts in place of the old checkpoint.
    pub fn replace(&self, shards: Vec<Draft>, listing: Listing) -> Result<()> {
        let _turn = loop {
            let taken = descriptors::with_room(|| Turn::try_take(self.folder));
            if let Some(turn) = taken.map_err(|cause| self.failed(cause))? {
                break turn;
            }
            blocking::detached(|| thread::sleep(Duration::from_millis(2)));
            blocking::poll()?;
        };
        // The turn ends before this thread next needs the interpreter, whose signal handlers may save.
        blocking::detached(move || {
            let (_turn, old) = (_turn, self.old_files()?);
            self.swap(shards, &old, listing).map_err(|cause| self.failed(cause))?;
            self.sweep();
            Ok(())
        })
    }

    fn swap(&self, shards: Vec<Draft>, old: &[PathBuf], listing: Listing) -> io::Result<()> {
        let (count, files) = (shards.len(), self.name.files(shards.len()));
        // The file that a load begins with.
        let first = self.folder.join(&files[files.len() - 1]);
        let remove_old = || {
            sys::sync_folder(self.folder);
            // Where case does not count, another spelling is the new file.
            let is_first = |path: &Path| {
                path.as_os_str().eq_ignore_ascii_case(&first)
                    && sys::identity_at(path).ok() == sys::identity_at(&first).ok()
            };
            old.iter().filter(|path| !is_first(path)).try_for_each(|path| sys::unlink(path))
        };
        if count == 1 {
            return shards.into_iter().try_for_each(Draft::publish).and_then(|()| remove_old());
        }
        let index = |shards: &[String]| {
            let mut draft = self.draft(&files[count], old)?;
            draft.file().write_all(listing(shards).as_bytes())?;
            sys::sync(draft.file()).and_then(|()| draft.prepare()).map(|()| draft)
        };
        let publish = |index: Draft| {
            sys::sync_folder(self.folder);
            index.publish()
        };
        let (prefix, token) = (self.interim_prefix(), sys::random_id()? as u32);
        let interim =
            Vec::from_iter((0..count).map(|i| format!("{prefix}{token:x}-{i}.safetensors")));
        let (names, last) =
            (if old.is_empty() { &files[..count] } else { &interim }, index(&files)?);
        let paths = Vec::from_iter(names.iter().map(|file| self.folder.join(file)));
        let stage =
            || shards.into_iter().zip(&paths).try_for_each(|(it, path)| it.publish_as(path));
        let undo = |_: &io::Error| paths.iter().for_each(|path| _ = sys::unlink(path));
        if old.is_empty() {
            stage().and_then(|()| publish(last)).inspect_err(undo)?;
        } else {
            stage().and_then(|()| publish(index(&interim)?)).inspect_err(undo)?;
            remove_old()?;
            for (path, file) in paths.iter().zip(&files) {
                sys::link_or_rename(path, &self.folder.join(file))?;
            }
            publish(last)?;
        }
        sys::sync_folder(self.folder);
        Ok(())
    }

    fn interim_prefix(&self) -> String {
        format!(".{}.strideview-", self.name.files(1)[0])
    }

    /// Removes the interim names, and whatever a save that was killed has left.
    fn sweep(&self) {
        let prefix = self.interim_prefix();
        for entry in self.folder.read_dir().into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
                let _ = sys::unlink(&entry.path());
            } else {
                Draft::remove_if_abandoned(&entry.path());
            }
        }
    }
}

/// The name that the folder's copy of this model has, so that no older weights stay in the way.
fn name_of_same_model(folder: &Path, tensors: &HashSet<&str>) -> Name {
    /// Words in the name of a copy that is kept beside the model.
    const SNAPSHOTS: [&str; 9] =
        ["backup", "best", "checkpoint", "ema", "epoch", "iter", "last", "old", "step"];
    let all = find::names(folder).unwrap_or_default();
    // A file of other tensors, such as an optimiser's state, is not this checkpoint's to replace.
    let if_same = |file: &String| {
        let (name, role) = Name::of(file)?;
        let mut words = name.stem.split(|letter: char| !letter.is_alphabetic());
        let is_snapshot =
            words.any(|word| SNAPSHOTS.iter().any(|it| word.eq_ignore_ascii_case(it)));
        let is_candidate = role != Role::Shard && name.variant.is_none() && !is_snapshot;
        let old = is_candidate.then(|| Tensors::load(folder.join(file), FileMode::Read))?.ok()?;
        old.views.iter().any(|(tensor, _)| tensors.contains(&tensor[..])).then_some(name)
    };
    let is_used = |stem: &&str| {
        all.iter().any(|file| {
            Name::of(file).is_some_and(|(name, _)| name.stem == *stem)
                || file.strip_prefix(*stem).is_some_and(|rest| rest.starts_with(".bin"))
        })
    };
    let listed = all.iter().filter(|file| Name::of(file).is_some_and(|it| it.1 == Role::Index));
    let listed: HashSet<_> =
        listed.flat_map(|file| find::listed(&folder.join(file)).into_keys()).collect();
    match &Vec::from_iter(all.iter().filter(|file| !listed.contains(*file)).filter_map(if_same))[..]
    {
        [only] => only.clone(),
        _ => Name::plain(STEMS.into_iter().find(is_used).unwrap_or(STEMS[0])),
    }
}
