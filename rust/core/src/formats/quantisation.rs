//! How a model's `config.json` says that its weights are quantised.

use std::{fmt, str::FromStr};

use serde_json::Value;

use super::detect::without_bom;
use crate::{
    dtype::DType,
    error::{Error, Result, bail, error, reserve},
};

/// Bytes. Some list every module.
pub(crate) const MAX_CONFIG: usize = 16 << 20;

/// Whose way of storing a weight it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Fp8,
    Int8,
    Mxfp4,
    Nvfp4,
    Gptq,
    /// GPTQ with its zero points as they are.
    GptqV2,
    Awq,
    /// compressed-tensors' packed integers.
    Packed,
    Bitsandbytes,
}

/// Stored pickles have these names.
const FAMILIES: [(Family, &str); 9] = [
    (Family::Fp8, "fp8"),
    (Family::Int8, "int8"),
    (Family::Mxfp4, "mxfp4"),
    (Family::Nvfp4, "nvfp4"),
    (Family::Gptq, "gptq"),
    (Family::GptqV2, "gptq_v2"),
    (Family::Awq, "awq"),
    (Family::Packed, "compressed-tensors"),
    (Family::Bitsandbytes, "bitsandbytes"),
];

/// All that a weight's tensors do not say about it. It prints as, and parses from, text such as
/// `gptq 4-bit by 128`, `fp8 8-bit by 128x128` and `fp8 8-bit by channel`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Quantisation {
    pub family: Family,
    pub bits: usize,
    /// The outputs and the inputs that share a scale. Zero is all of them.
    pub group: [usize; 2],
}

const TENSOR: [usize; 2] = [0, 0];
const CHANNEL: [usize; 2] = [1, 0];

impl Quantisation {
    /// What a float8 weight with a single scale is, with no config.
    pub const SINGLE_SCALE: Self = Self { family: Family::Fp8, bits: 8, group: TENSOR };

    fn new(family: Family, bits: usize, group: [usize; 2]) -> Result<Self> {
        let is_known = match family {
            Family::Fp8 | Family::Int8 => bits == 8,
            Family::Gptq | Family::GptqV2 | Family::Packed => (1..=8).contains(&bits),
            _ => bits == 4,
        };
        let all = Self { family, bits, group };
        if is_known {
            Ok(all)
        } else {
            Err(error!(Format, "the scheme {all} is not one that can be decoded"))
        }
    }
}

impl fmt::Display for Quantisation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}-bit by ", FAMILIES[self.family as usize].1, self.bits)?;
        match self.group {
            _ if self.family == Family::Bitsandbytes => f.write_str("block"),
            TENSOR => f.write_str("tensor"),
            CHANNEL => f.write_str("channel"),
            [1, inputs] => write!(f, "{inputs}"),
            [outputs, inputs] => write!(f, "{outputs}x{inputs}"),
        }
    }
}

impl FromStr for Quantisation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = || {
            let [name, bits, "by", group] = Vec::from_iter(text.split(' '))[..] else {
                return None;
            };
            let group = match (group, group.split_once('x')) {
                ("tensor" | "block", _) => TENSOR,
                ("channel", _) => CHANNEL,
                (_, Some((outputs, inputs))) => [outputs.parse().ok()?, inputs.parse().ok()?],
                _ => [1, group.parse().ok()?],
            };
            Some((
                FAMILIES.iter().find(|(_, it)| *it == name)?.0,
                bits.strip_suffix("-bit")?.parse().ok()?,
                group,
            ))
        };
        let (family, bits, group) = parsed()
            .ok_or_else(|| error!(Format, "'{text}' is not an encoding that this release knows"))?;
        Self::new(family, bits, group)
    }
}

#[derive(Default)]
pub(crate) struct Config {
    pub dtype: Option<DType>,
    /// Every scheme that it gives any module. Which one a weight has, its tensors' shapes decide.
    pub schemes: Option<Vec<Quantisation>>,
}

/// Where a model of several parts has its language model's config.
const PARTS: [&str; 3] = ["text_config", "llm_config", "language_config"];

impl Config {
    pub fn parse(text: &[u8]) -> Result<Self> {
        reserve::require(32 * text.len(), "a model's configuration")?;
        // Python writes these, though JSON has no such numbers. None that matters here is one.
        let text =
            String::from_utf8_lossy(without_bom(text)).replace("Infinity", "0").replace("NaN", "0");
        let all: Value = serde_json::from_str(&text)
            .map_err(|why| error!(Format, "it is not valid JSON: {why}"))?;
        let find = |keys: [&str; 2]| {
            let places = [&all].into_iter().chain(PARTS.map(|part| &all[part]));
            places.flat_map(|it| keys.map(|key| &it[key])).find(|value| !value.is_null())
        };
        let dtype = find(["dtype", "torch_dtype"]).and_then(Value::as_str);
        let dtype = dtype.filter(|name| ["float16", "bfloat16", "float32"].contains(name));
        let schemes =
            find(["quantization_config", "compression_config"]).map(schemes).transpose()?;
        Ok(Self { dtype: dtype.map(str::parse).transpose()?, schemes })
    }
}

fn text<'a>(of: &'a Value, key: &str) -> &'a str {
    of[key].as_str().unwrap_or_default()
}

/// A count under any of these keys. As a group's size, -1 is all.
fn count(of: &Value, keys: &[&str]) -> Option<usize> {
    keys.iter().find_map(|key| of[key].as_i64()).map(|count| count.max(0) as usize)
}

fn pair(of: &Value) -> Result<[usize; 2]> {
    match of.as_array().map(|both| Vec::from_iter(both.iter().map(Value::as_u64))).as_deref() {
        Some(&[Some(rows @ 1..), Some(columns @ 1..)]) => Ok([rows as usize, columns as usize]),
        _ => bail!(Format, "its block size is {of}, and not two positive numbers"),
    }
}

fn values(of: &Value) -> impl Iterator<Item = &Value> {
    of.as_object().into_iter().flat_map(|all| all.values())
}

fn schemes(config: &Value) -> Result<Vec<Quantisation>> {
    use Family::*;
    let (mut all, method) = (Vec::new(), text(config, "quant_method").to_ascii_lowercase());
    let mut add = |family, bits, group| {
        let new = Quantisation::new(family, bits, group)?;
        if !all.contains(&new) {
            all.push(new);
        }
        if all.len() > 256 { Err(error!(Format, "it has over 256 schemes")) } else { Ok(()) }
    };
    let unknown = |what: &str| {
        Err(error!(Format, "the scheme '{method}{what}' is not one that can be decoded"))
    };
    match &method[..] {
        "fp8" if !config["weight_block_size"].is_null() => {
            add(Fp8, 8, pair(&config["weight_block_size"])?)?
        }
        "fp8" | "fbgemm_fp8" => {
            [TENSOR, CHANNEL].into_iter().try_for_each(|group| add(Fp8, 8, group))?
        }
        "mxfp4" => add(Mxfp4, 4, [1, 32])?,
        "modelopt" => match text(config, "quant_algo") {
            "FP8" => add(Fp8, 8, TENSOR)?,
            "FP8_PER_CHANNEL_PER_TOKEN" => add(Fp8, 8, CHANNEL)?,
            "NVFP4" => add(Nvfp4, 4, [1, 16])?,
            other => return unknown(&format!(" {other}")),
        },
        "gptq" | "awq" | "auto-round" => {
            let format = ["checkpoint_format", "format", "version", "packing_format"]
                .map(|key| text(config, key));
            let format = format
                .into_iter()
                .find(|it| !it.is_empty())
                .unwrap_or_default()
                .to_ascii_lowercase();
            let family = match (&method[..], &format[..]) {
                ("gptq", "" | "gptq") | ("auto-round", "auto_round:auto_gptq") => Gptq,
                ("gptq", "gptq_v2") => GptqV2,
                ("awq", "" | "gemm") | ("auto-round", "auto_round:auto_awq") => Awq,
                _ => return unknown(&format!(" {format}")),
            };
            for own in [config]
                .into_iter()
                .chain(values(&config["dynamic"]))
                .chain(values(&config["extra_config"]))
            {
                let get = |keys| count(own, keys).or_else(|| count(config, keys));
                match (get(&["bits", "w_bit"]), get(&["group_size", "q_group_size"])) {
                    (Some(16..), _) => {}
                    (Some(bits), Some(group)) => add(family, bits, [1, group])?,
                    _ => bail!(Format, "its {method} scheme has no bits, or no group_size"),
                }
            }
        }
        "compressed-tensors" => {
            let sparsity = text(&config["sparsity_config"], "format");
            if !matches!(sparsity, "" | "dense") {
                return unknown(&format!(" {sparsity}"));
            } else if values(&config["transform_config"]["config_groups"]).next().is_some() {
                return unknown(" with transforms");
            }
            for own in values(&config["config_groups"]).filter(|own| !own["weights"].is_null()) {
                let format = [own, config]
                    .map(|it| text(it, "format"))
                    .into_iter()
                    .find(|it| !it.is_empty());
                let (weights, format) = (&own["weights"], format.unwrap_or_default());
                let (bits, size) = (
                    count(weights, &["num_bits"]).unwrap_or(8),
                    count(weights, &["group_size"]).unwrap_or(0),
                );
                let group = match text(weights, "strategy") {
                    "tensor" => TENSOR,
                    "channel" | "group" | "tensor_group" => [1, size],
                    "block" => pair(&weights["block_structure"])?,
                    other => return unknown(&format!(" by {other}")),
                };
                let family = match (format, text(weights, "type"), bits) {
                    ("marlin-24" | "lut-b", ..) => return unknown(&format!(" {format}")),
                    ("pack-quantized", "int", _) => Packed,
                    (_, "int", _) => Int8,
                    (_, "float", 4) if size == 32 => Mxfp4,
                    (_, "float", 4) => Nvfp4,
                    (_, "float", 8) => Fp8,
                    (_, other, _) => return unknown(&format!(" {other}{bits}")),
                };
                // Integers that are not packed have a byte each.
                add(family, if family == Int8 { 8 } else { bits }, group)?;
            }
        }
        "bitsandbytes" | "" if config["load_in_8bit"] == true => return unknown(" 8-bit"),
        "" if config["load_in_4bit"] == true => add(Bitsandbytes, 4, TENSOR)?,
        "bitsandbytes" => add(Bitsandbytes, 4, TENSOR)?,
        _ => return unknown(""),
    }
    Ok(all)
}
