//! Which file in a folder is the checkpoint.

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::{
    error::{Error, Result, bail, error},
    formats::{
        Format,
        index::{self, Index},
        names::{Name, Role, Shard},
    },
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

pub(super) fn name_of(path: &Path) -> Option<(Name, Role)> {
    let file = path.file_name()?.to_str()?;
    Name::of(file).or_else(|| Name::of_pytorch(file))
}

/// The stem and the variant of the checkpoint that a file is part of; whether it is the "index", a "single"
/// file or a "shard"; and whether it is named as PyTorch's.
pub type FileName = (String, Option<String>, &'static str, bool);

/// What a file's name says, if it is that of a checkpoint.
pub fn name_of_file(file: &str) -> Option<FileName> {
    let (name, role) = name_of(file.as_ref())?;
    Some((
        name.stem,
        name.variant,
        ["index", "single", "shard"][role as usize],
        Name::of(file).is_none(),
    ))
}

/// A folder's PyTorch files that are its model, and not a trainer's state or an extra head.
fn pytorch_files(all: &[String]) -> Vec<(&str, (Name, Role))> {
    const MODELS: [&str; 3] = ["model", "diffusion_pytorch_model", "adapter_model"];
    const TRAINERS: [&str; 5] = ["training_args", "optimizer", "scheduler", "rng_state", "scaler"];
    let mut files =
        Vec::from_iter(all.iter().filter_map(|file| Some((&file[..], Name::of_pytorch(file)?))));
    match MODELS.into_iter().find(|&stem| files.iter().any(|(_, (name, _))| name.stem == stem)) {
        Some(stem) => files.retain(|(_, (name, _))| name.stem == stem),
        None => files.retain(|(file, _)| !TRAINERS.iter().any(|start| file.starts_with(start))),
    }
    files
}

/// The file that a load of `path` begins with.
pub(super) fn checkpoint(path: &Path, variant: Option<&str>) -> Result<PathBuf> {
    if path.is_dir() {
        let failed = |cause| Error::os(format_args!("cannot list '{}'", path.display()), cause);
        return match choose(path, &names(path).map_err(failed)?, variant) {
            Ok(file) => Ok(path.join(file)),
            Err(why) => {
                Err(why.within(format_args!("cannot load the folder '{}'", path.display())))
            }
        };
    }
    let own = name_of(path).and_then(|(name, _)| name.variant);
    if let Some(variant) = variant.filter(|&it| own.as_deref() != Some(it) && path.exists()) {
        let path = path.display();
        bail!(Format, "cannot load '{path}' as the variant '{variant}'. Give its folder.");
    }
    Ok(path.into())
}

fn choose<'a>(folder: &Path, all: &'a [String], variant: Option<&str>) -> Result<&'a str> {
    let named = |formats: &[Format]| {
        let fits =
            |file: &&String| Format::named(file.as_ref()).is_some_and(|it| formats.contains(&it));
        Vec::from_iter(all.iter().filter(fits).map(String::as_str))
    };
    let mut every =
        Vec::from_iter(all.iter().filter_map(|file| Some((&file[..], Name::of(file)?))));
    if every.is_empty() && named(&[Format::Gguf, Format::Npz, Format::Npy]).is_empty() {
        every = pytorch_files(all);
    }
    let plain = Vec::from_iter(every.iter().filter(|(_, (name, _))| name.variant.is_none()));
    let is_wanted = |name: &Name| match variant {
        Some(_) => name.variant.as_deref() == variant,
        None => name.variant.is_none() || !plain.iter().any(|(_, (it, _))| it.stem == name.stem),
    };
    let with_role = |wanted: Role| {
        let files = every.iter().filter(|(_, (name, role))| *role == wanted && is_wanted(name));
        Vec::from_iter(files.map(|&(file, _)| file))
    };
    let mut found = with_role(Role::Index);
    if let [only] = found[..] {
        // transformers would take the single file, so one of the two is stale unless the index lists it.
        let name = |file: &str| name_of(file.as_ref()).map(|(name, _)| name);
        let is_rival = |file: &&str| {
            name(file) == name(only) && !listed(&folder.join(only)).contains_key(*file)
        };
        found.extend(with_role(Role::Single).into_iter().filter(is_rival));
    } else if found.is_empty() {
        if let Some(file) = with_role(Role::Shard).first() {
            bail!(Format, "it has the shard '{file}', but no index of the shards");
        }
        found = with_role(Role::Single);
        if let Some(variant) = variant.filter(|_| found.is_empty()) {
            let known = every.iter().filter_map(|(_, (name, _))| name.variant.as_deref());
            let known = std::collections::BTreeSet::from_iter(known);
            bail!(
                Format,
                "it has no variant '{variant}'. Its variants are {:?}.",
                Vec::from_iter(known)
            );
        }
        found.extend(named(&[Format::Gguf]).into_iter().filter(|_| variant.is_none()));
        // The parts of a split GGUF are one model, and the lowest stands for them.
        found.dedup_by(|a, b| {
            Shard::parse(a)
                .zip(Shard::parse(b))
                .is_some_and(|(a, b)| (a.stem, a.count) == (b.stem, b.count))
        });
    }
    if found.is_empty() {
        found = named(&[Format::Npz, Format::Npy]);
    }
    Err(match found[..] {
        [only] => return Ok(only),
        [] => error!(
            Format,
            "it has no safetensors, GGUF, PyTorch or NumPy file, and no index of shards"
        ),
        _ => error!(
            Format,
            "it has several checkpoints: '{}'. Give the path of one.",
            found.join("', '")
        ),
    })
}
