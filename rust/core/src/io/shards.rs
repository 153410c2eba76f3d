//! Checkpoints of several files, each checked against what the first says of it.

use std::{
    collections::{HashMap, HashSet},
    io,
    path::Path,
};

use super::{Tensors, find};
use crate::{
    error::{ErrorKind, Result, bail, error},
    formats::{
        Value,
        index::Index,
        names::{Name, Role, Shard},
    },
    memory::{FileMode, Memory},
};

/// One of the files beside `first`.
fn load(first: &Path, name: &str, mode: FileMode) -> Result<Tensors> {
    let loaded = Memory::map_file(first.with_file_name(name), mode).and_then(Tensors::parse);
    loaded.map_err(|why| match why.os_error().map(io::Error::kind) {
        Some(io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            error!(Format, "its shard '{name}' is missing")
        }
        Some(io::ErrorKind::IsADirectory) => error!(Format, "its shard '{name}' is a folder"),
        _ if why.kind() == ErrorKind::Format => why.within(format_args!("its shard '{name}'")),
        _ => why,
    })
}

impl Tensors {
    fn names(&self) -> impl Iterator<Item = &str> {
        self.views
            .iter()
            .map(|(name, _)| &name[..])
            .chain(self.unreadable.iter().map(|(name, _)| &name[..]))
    }

    fn number(&self, key: &str) -> Option<i128> {
        let (_, value) = self.metadata.iter().find(|(own, _)| own == key)?;
        if let &Value::Int(number) = value { Some(number) } else { None }
    }
}

/// Refuses a file beside `first` that is named as a shard and `is_surplus`.
fn check_no_surplus(first: &Path, is_surplus: impl Fn(&str, Shard) -> bool) -> Result<()> {
    // A folder that cannot be listed may still be read.
    let names = find::names(first.parent().unwrap_or(first)).unwrap_or_default();
    match names.iter().find(|name| Shard::parse(name).is_some_and(|shard| is_surplus(name, shard)))
    {
        Some(name) => bail!(
            Format,
            "the shard '{name}' is beside it, but not part of it. Move that away if it is stale."
        ),
        None => Ok(()),
    }
}

/// `file` is the index itself. Of equal keys in the shards' metadata, the first is kept.
///
/// As in transformers, the checkpoint is what the shards have, and not what the index says of them. It
/// only decides between two tensors of one name.
pub(super) fn of_index(
    path: &Path,
    file: &Memory,
    index: Index,
    mode: FileMode,
) -> Result<Tensors> {
    let shards = index.keys().map(|name| load(path, name, mode)).collect::<Result<Vec<_>>>()?;
    let listed: HashMap<&str, &str> = index
        .iter()
        .flat_map(|(name, tensors)| tensors.iter().map(move |tensor| (&tensor[..], &name[..])))
        .collect();
    let mut homes = HashMap::<String, Vec<&str>>::new();
    for (name, shard) in index.keys().zip(&shards) {
        shard.names().for_each(|tensor| homes.entry(tensor.into()).or_default().push(name));
    }
    for (tensor, found) in homes.iter_mut().filter(|(_, found)| found.len() > 1) {
        let Some(&home) = listed.get(&tensor[..]).filter(|home| found.contains(home)) else {
            let found = found.join("', '");
            bail!(Format, "it does not say which of '{found}' has the real tensor '{tensor}'");
        };
        *found = vec![home];
    }
    let (mut all, mut keys) = (Tensors::default(), HashSet::new());
    for (name, shard) in index.keys().zip(shards) {
        all.views.extend(shard.views.into_iter().filter(|(tensor, _)| homes[tensor] == [name]));
        all.unreadable.extend(shard.unreadable.into_iter().filter(|(it, _)| homes[it] == [name]));
        all.metadata.extend(shard.metadata.into_iter().filter(|(key, _)| keys.insert(key.clone())));
    }
    all.absent.extend(index.values().flatten().filter(|&it| !homes.contains_key(it)).cloned());
    let own = find::name_of(path).map(|(name, _)| (name, Role::Shard));
    let is_own = |file: &str| own.is_some() && Name::of(file) == own;
    if index.keys().any(|file| is_own(file)) {
        check_no_surplus(path, |file, _| is_own(file) && !index.contains_key(file))?;
    }
    // A save replaces the index before it touches a shard.
    if !file.is_file_at(path) {
        bail!(Format, "it was replaced while it was being loaded. Load it again.");
    }
    Ok(all)
}

/// `first` and the parts that follow it, if it is part of a split GGUF.
pub(super) fn of_split(path: &Path, mut first: Tensors, mode: FileMode) -> Result<Tensors> {
    let Some(count @ 2..) = first.number("split.count") else { return Ok(first) };
    let (own, expected) =
        (first.number("split.no").unwrap_or(0), first.number("split.tensors.count"));
    let named = path.file_name().and_then(|name| Shard::parse(name.to_str()?));
    let Some(shard) =
        named.filter(|shard| (shard.number as i128, shard.count as i128) == (own + 1, count))
    else {
        bail!(
            Format,
            "it is part {} of a GGUF in {count}, and must be named NAME-{0:05}-of-{count:05}.gguf for the rest to be found",
            own + 1
        );
    };
    if own != 0 {
        bail!(
            Format,
            "it is part {} of a GGUF in {count}. Load '{}'.",
            own + 1,
            Shard { number: 1, ..shard }.name()
        );
    }
    let mut names: HashSet<String> = first.names().map(String::from).collect();
    for number in 2..=shard.count {
        let name = Shard { number, ..shard }.name();
        let part = load(path, &name, mode)?;
        if ["split.no", "split.count", "split.tensors.count"].map(|key| part.number(key))
            != [Some(number as i128 - 1), Some(count), expected]
        {
            bail!(Format, "its shard '{name}' does not say that it is part {number} of this model");
        }
        if let Some(tensor) = part.names().find(|&tensor| !names.insert(tensor.into())) {
            bail!(Format, "its shard '{name}' has tensor '{tensor}', as an earlier one does");
        }
        first.views.extend(part.views);
        first.unreadable.extend(part.unreadable);
    }
    if let Some(expected) = expected.filter(|&expected| expected != names.len() as i128) {
        bail!(
            Format,
            "it says that there are {expected} tensors, but its parts have {}",
            names.len()
        );
    }
    check_no_surplus(path, |_, other| {
        (other.stem, other.count, other.extension) == (shard.stem, shard.count, shard.extension)
            && other.number > shard.count
    })?;
    Ok(first)
}
