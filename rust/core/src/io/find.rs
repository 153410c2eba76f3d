//! Which file in a folder is the checkpoint.

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::{
    error::{Error, Result, error},
    formats::index::{self, Index, Shard},
    raw::sys,
};

/// The names in a folder, in order. Hidden ones, such as macOS's `._model.gguf`, are left out.
pub(super) fn names(folder: &Path) -> io::Result<Vec<String>> {
    let listed = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    let mut names = Vec::new();
    for entry in listed.read_dir()? {
        names.extend(entry?.file_name().into_string().ok().filter(|name| !name.starts_with('.')));
    }
    names.sort_unstable();
    Ok(names)
}

/// What the index at `path` lists, or nothing if it cannot be read.
pub(super) fn listed(path: &Path) -> Index {
    let read = || {
        let file = sys::open(path, false).ok()?;
        index::read(&file, file.metadata().ok()?.len() as usize).ok()?
    };
    read().unwrap_or_default()
}

pub(super) fn checkpoint(folder: &Path) -> Result<PathBuf> {
    let failed = |cause| Error::os(format_args!("cannot list '{}'", folder.display()), cause);
    let all = names(folder).map_err(failed)?;
    let ending = |ends: &[&str]| {
        Vec::from_iter(
            all.iter()
                .filter(|name| ends.iter().any(|end| name.to_ascii_lowercase().ends_with(end)))
                .map(String::as_str),
        )
    };
    let refuse =
        |why: String| Err(error!(Format, "cannot load the folder '{}': {why}", folder.display()));
    let mut found = ending(&[index::SUFFIX]);
    if let [only] = found[..] {
        // transformers would take the single file, so one of the two is stale unless the index lists it.
        found.extend(
            all.iter()
                .map(String::as_str)
                .find(|name| only.strip_suffix(".index.json") == Some(name))
                .filter(|&name| !listed(&folder.join(only)).contains_key(name)),
        );
    } else if found.is_empty() {
        found = ending(&[".safetensors", ".gguf"]);
        if let Some(name) = found
            .iter()
            .find(|name| Shard::parse(name).is_some_and(|shard| shard.extension != "gguf"))
        {
            return refuse(format!("it has the shard '{name}', but no *{}", index::SUFFIX));
        }
        // The parts of a split GGUF are one model, and the lowest stands for them.
        found.dedup_by(|a, b| {
            Shard::parse(a)
                .zip(Shard::parse(b))
                .is_some_and(|(a, b)| (a.stem, a.count) == (b.stem, b.count))
        });
    }
    if found.is_empty() {
        found = ending(&[".npz", ".npy"]);
    }
    match found[..] {
        [only] => Ok(folder.join(only)),
        [] => match ending(&[".bin", ".pt", ".pth"]).first() {
            Some(name) => refuse(format!(
                "it has no safetensors or GGUF. For '{name}', use torch.load(mmap=True)."
            )),
            None => {
                refuse("it has no safetensors, GGUF or NumPy file, and no index of shards".into())
            }
        },
        _ => refuse(format!(
            "it has several checkpoints: '{}'. Give the path of one.",
            found.join("', '")
        )),
    }
}
