//! What transformers and diffusers call the files of a safetensors checkpoint.
//!
//! | | Plain | A variant |
//! |---|---|---|
//! | One file | `model.safetensors` | `model.fp16.safetensors` |
//! | A shard | `model-00001-of-00002.safetensors` | `model.fp16-00001-of-00002.safetensors` |
//! | The index | `model.safetensors.index.json` | `model.safetensors.index.fp16.json` |

const SUFFIX: &str = ".safetensors";

/// The parts of a name such as `model-00001-of-00003.safetensors`.
#[derive(Clone, Copy)]
pub(crate) struct Shard<'a> {
    pub stem: &'a str,
    /// It counts from 1.
    pub number: usize,
    pub count: usize,
    pub extension: &'a str,
}

impl<'a> Shard<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (rest, extension) = name.rsplit_once('.')?;
        Self::numbered(rest, extension)
    }

    fn numbered(rest: &'a str, extension: &'a str) -> Option<Self> {
        let (rest, count) = rest.rsplit_once("-of-")?;
        let (stem, number) = rest.rsplit_once('-')?;
        Some(Self { stem, number: number.parse().ok()?, count: count.parse().ok()?, extension })
    }

    pub fn name(self) -> String {
        format!("{}-{:05}-of-{:05}.{}", self.stem, self.number, self.count, self.extension)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Index,
    Single,
    Shard,
}

/// What the files of one checkpoint have in common.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Name {
    pub stem: String,
    pub variant: Option<String>,
}

fn without<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
    let (rest, end) = name.split_at_checked(name.len().checked_sub(suffix.len())?)?;
    end.eq_ignore_ascii_case(suffix).then_some(rest)
}

/// A variant is a word, which tells `model.fp16` from `llama-3.2`.
fn split_variant(name: &str) -> (&str, Option<&str>) {
    let is_word = |word: &str| word.starts_with(char::is_alphabetic) && !word.contains("-of-");
    match name.rsplit_once('.') {
        Some((stem, variant)) if is_word(variant) => (stem, Some(variant)),
        _ => (name, None),
    }
}

impl Name {
    pub fn plain(stem: &str) -> Self {
        Self { stem: stem.into(), variant: None }
    }

    /// The checkpoint that a file of this name is part of, and which part.
    pub fn of(file: &str) -> Option<(Self, Role)> {
        let name = |stem: &str, variant: Option<&str>| Self {
            stem: stem.into(),
            variant: variant.map(String::from),
        };
        if let Some(rest) = without(file, ".json") {
            let (whole, variant) = match rest.rsplit_once(".index")? {
                // Older diffusers put a variant before the word, and after a shard's numbers.
                (whole, "") if without(whole, SUFFIX).is_none() => split_variant(whole),
                (whole, "") => (whole, None),
                (whole, variant) => (whole, Some(variant.strip_prefix('.')?)),
            };
            let (stem, inner) = split_variant(without(whole, SUFFIX)?);
            return Some((name(stem, variant.or(inner)), Role::Index));
        }
        let (rest, variant) = split_variant(without(file, SUFFIX)?);
        let Some(Shard { stem, .. }) = Shard::numbered(rest, "") else {
            return Some((name(rest, variant), Role::Single));
        };
        // Some publishers number `model.safetensors` itself.
        let (stem, inner) = split_variant(without(stem, SUFFIX).unwrap_or(stem));
        Some((name(stem, variant.or(inner)), Role::Shard))
    }

    /// The same for one of PyTorch's files, as the safetensors checkpoint that takes its place.
    pub fn of_pytorch(file: &str) -> Option<(Self, Role)> {
        let (rest, index) = file
            .rfind(".index")
            .filter(|_| file.ends_with(".json"))
            .map_or((file, ""), |at| file.split_at(at));
        let rest = [".bin", ".pt", ".pth", ".ckpt"]
            .into_iter()
            .find_map(|suffix| without(rest, suffix))?;
        let (name, role) = Self::of(&format!("{rest}{SUFFIX}{index}"))?;
        Some((
            if name.stem == "pytorch_model" { Self { stem: "model".into(), ..name } } else { name },
            role,
        ))
    }

    /// The names of that many shards, and then of their index if they need one.
    pub fn files(&self, count: usize) -> Vec<String> {
        let variant = self.variant.as_ref().map_or(String::new(), |variant| format!(".{variant}"));
        let stem = &format!("{}{variant}", self.stem);
        if count == 1 {
            return vec![format!("{stem}{SUFFIX}")];
        }
        let shard = |number| Shard { stem, number, count, extension: "safetensors" }.name();
        let index = format!("{}{SUFFIX}.index{variant}.json", self.stem);
        (1..=count).map(shard).chain([index]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn published_names_are_told_apart() {
        use Role::*;
        for (file, expected) in [
            ("model.safetensors", Some(("model", None, Single))),
            ("Llama-3.2.SafeTensors", Some(("Llama-3.2", None, Single))),
            ("model.non_ema.safetensors", Some(("model", Some("non_ema"), Single))),
            ("model-00001-of-000163.safetensors", Some(("model", None, Shard))),
            ("model.fp16-00001-of-00002.safetensors", Some(("model", Some("fp16"), Shard))),
            ("model-00001-of-00002.fp16.safetensors", Some(("model", Some("fp16"), Shard))),
            ("model.safetensors-00001-of-00002.safetensors", Some(("model", None, Shard))),
            ("model.safetensors.index.json", Some(("model", None, Index))),
            ("model.safetensors.index.fp16.json", Some(("model", Some("fp16"), Index))),
            ("model.safetensors.fp16.index.json", Some(("model", Some("fp16"), Index))),
            ("pytorch_model.bin.index.json", None),
            ("model_index.json", None),
        ] {
            let found = Name::of(file);
            let found = found.as_ref().map(|(n, role)| (&n.stem[..], n.variant.as_deref(), *role));
            assert_eq!(found, expected, "{file}");
        }
    }
}
