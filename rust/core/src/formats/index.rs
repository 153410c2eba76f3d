//! The JSON file that says which safetensors shard has each tensor.

use std::{
    collections::BTreeMap,
    io::Read,
    path::{Component, Path},
};

use serde_json::{Value, json};

use super::{
    detect::{Format, without_bom},
    unreadable,
};
use crate::error::{Result, bail, error, reserve};

/// Bytes: room for about a million tensors.
const MAX_INDEX: usize = 100_000_000;

/// Each shard's name within the folder, and its tensors.
pub(crate) type Index = BTreeMap<String, Vec<String>>;

/// `None` if the file is no index.
pub(crate) fn read(mut file: impl Read, len: usize) -> Result<Option<Index>> {
    let mut text = vec![0; len.min(Format::START)];
    file.read_exact(&mut text).map_err(unreadable)?;
    if Format::of(&text) != Some(Format::Index) {
        return Ok(None);
    } else if len > MAX_INDEX {
        bail!(Format, "it is JSON of {len} bytes; the limit for an index is {MAX_INDEX}");
    }
    reserve::require(32 * len, "an index of shards")?;
    file.read_to_end(&mut text).map_err(unreadable)?;
    let mut whole: Value = serde_json::from_slice(without_bom(&text))
        .map_err(|why| error!(Format, "it is JSON, but not valid: {why}"))?;
    let Some(Value::Object(map)) = whole.get_mut("weight_map").map(Value::take) else {
        bail!(
            Format,
            "it is JSON, such as a model's configuration, but has no weight_map as an index of shards has"
        );
    };
    let mut index = Index::new();
    for (tensor, shard) in map {
        let is_inside = |name: &&str| {
            let mut parts =
                Path::new(name).components().filter(|part| *part != Component::CurDir).peekable();
            parts.peek().is_some()
                && parts.all(|part| matches!(part, Component::Normal(_)))
                && !name.contains('\0')
        };
        let Some(name) = shard.as_str().filter(is_inside) else {
            bail!(
                Format,
                "it puts tensor '{tensor}' in {shard}, which is not a file in its folder"
            );
        };
        index.entry(name.trim_start_matches("./").into()).or_default().push(tensor);
    }
    Ok(Some(index))
}

/// `shards` pairs each tensor with its shard, and `total` is the bytes of all of them.
pub(crate) fn write<'a>(shards: impl Iterator<Item = (&'a str, &'a str)>, total: usize) -> String {
    let map: BTreeMap<_, _> = shards.collect();
    format!("{:#}\n", json!({ "metadata": { "total_size": total }, "weight_map": map }))
}
