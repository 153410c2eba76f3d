//! Replaces the checkpoint in a folder, and leaves its other files alone.
//!
//! Shards with no index do not load. So the old index goes first and the new one comes last, and
//! at no moment is there a checkpoint that mixes the two.

use std::{fs, io, path::Path};

use super::find;
use crate::{
    formats::index::Shard,
    raw::sys::{self, Draft, Turn, descriptors},
};

/// What `transformers` calls a checkpoint's files.
const STEM: &str = "model";
const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// Starts the hidden name that an old file has until the new checkpoint is in place.
const ASIDE: &str = ".strideview-old-";

/// The names of that many shards, and then of their index if they need one.
pub(super) fn file_names(count: usize) -> Vec<String> {
    if count == 1 {
        return vec![SINGLE.into()];
    }
    let shard = |number| Shard { stem: STEM, number, count, extension: "safetensors" }.name();
    (1..=count).map(shard).chain([INDEX.into()]).collect()
}

/// The files of the checkpoint that is there, with its index first.
fn old_names(folder: &Path) -> io::Result<Vec<String>> {
    let listed = find::listed(&folder.join(INDEX));
    let is_shard = |shard: Shard| (shard.stem, shard.extension) == (STEM, "safetensors");
    let mut old = find::names(folder)?;
    old.retain(|name| {
        [INDEX, SINGLE].contains(&name.as_str())
            || Shard::parse(name).is_some_and(is_shard)
            || (listed.contains_key(name) && name.ends_with(".safetensors"))
    });
    old.sort_by_key(|name| name != INDEX);
    match old.iter().find(|name| folder.join(name).is_dir()) {
        Some(name) => {
            Err(io::Error::new(io::ErrorKind::IsADirectory, format!("'{name}' is a folder")))
        }
        None => Ok(old),
    }
}

/// A draft for each name, with the permissions of the old checkpoint. The folder is made if need be.
pub(super) fn drafts(folder: &Path, names: &[String]) -> io::Result<Vec<Draft>> {
    fs::create_dir_all(folder)?;
    let old = old_names(folder)?.pop().map(|name| folder.join(name));
    // A folder's files may be links into a cache, whose contents are not this save's to change.
    let draft = |name: &String| {
        let target = folder.join(name);
        descriptors::with_room(|| Draft::like(&target, old.as_ref().unwrap_or(&target)))
    };
    names.iter().map(draft).collect()
}

/// Puts the drafts in place of the old checkpoint. If that fails, the old one is put back.
pub(super) fn replace(folder: &Path, names: &[String], mut drafts: Vec<Draft>) -> io::Result<()> {
    let turn = descriptors::with_room(|| Turn::wait(folder))?;
    let swap = || {
        drafts.iter_mut().try_for_each(Draft::prepare)?;
        let mut old = old_names(folder)?;
        // One file replaces another in one step.
        old.retain(|name| names != [SINGLE] || name != SINGLE);
        let first = first_aside(folder)?;
        let aside = |number: usize| folder.join(format!("{ASIDE}{}", first + number));
        let (mut moved, mut published) = (0, 0);
        let swapped = old
            .iter()
            .try_for_each(|name| fs::rename(folder.join(name), aside(moved)).map(|()| moved += 1))
            .and_then(|()| {
                turn.sync();
                drafts.into_iter().try_for_each(|draft| draft.publish().map(|()| published += 1))
            });
        if swapped.is_err() {
            names[..published].iter().try_for_each(|name| sys::remove(&folder.join(name)))?;
            (0..moved).rev().try_for_each(|i| fs::rename(aside(i), folder.join(&old[i])))?;
        }
        swapped
    };
    swap().inspect(|()| {
        turn.sync();
        sweep(folder);
    })
}

/// The number after those of the files that are aside already. On Windows, one keeps its name for as
/// long as it is mapped.
fn first_aside(folder: &Path) -> io::Result<usize> {
    let next = |entry: fs::DirEntry| {
        let number: u32 = entry.file_name().to_str()?.strip_prefix(ASIDE)?.parse().ok()?;
        entry.file_type().ok()?.is_file().then_some(number as usize + 1)
    };
    Ok(folder.read_dir()?.flatten().filter_map(next).max().unwrap_or(0))
}

/// Removes the old files, and whatever a save that was killed has left.
fn sweep(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(ASIDE.as_bytes()) {
            let _ = sys::remove(&entry.path());
        } else {
            Draft::remove_if_abandoned(&entry.path());
        }
    }
}
