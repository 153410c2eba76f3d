//! Which of a checkpoint's tensors are cast, and which casts would spoil the model.

use std::collections::HashMap;

use crate::{
    dtype::{DType, Scalar},
    error::{Result, bail},
    view::View,
};

/// What quantisers call a module's codes.
const CODES: [&str; 8] =
    ["weight", "qweight", "q_weight", "weight_packed", "W_q", "_data", "codes", "kernel"];

/// Words in the last part of a scale's name.
const SCALES: [&str; 4] = ["global_scale", "scale", "absmax", "SCB"];

/// How the scales of activations, which leave the weights' values alone, begin.
const ACTIVATIONS: [&str; 6] = ["input_", "output_", "act_", "scale_input", "k_", "v_"];

pub(super) struct Cast<'a> {
    pub to: &'a DType,
    pub keep: &'a dyn Fn(&str) -> bool,
    pub spares_wide: bool,
}

fn is_float(dtype: &DType) -> bool {
    dtype.is_float() || dtype.block_size() > 1
}

/// A quantised weight is, whatever it decodes to.
fn is_narrow(view: &View) -> bool {
    view.elements().stored().is_some() || is_narrower_than_f32(view.dtype())
}

fn is_narrower_than_f32(dtype: &DType) -> bool {
    dtype.block_size() > 1 || dtype.itemsize() < 4
}

/// Whether its values may mean nothing without a scale.
fn may_be_codes(dtype: &DType) -> bool {
    use Scalar::*;
    let is_narrow = |it: Scalar| it.is_float8() || matches!(it, I8 | U8 | I16 | U16 | I32 | U32);
    dtype.scalar().is_some_and(is_narrow)
        || dtype.to_string().starts_with("float") && dtype.block_size() > 1
}

/// The names of the tensors that one of this name could be the scale of.
fn scaled_by(name: &str) -> Vec<String> {
    let (module, leaf) = name.split_at(name.rfind('.').map_or(0, |dot| dot + 1));
    let Some(at) = SCALES.iter().find_map(|word| leaf.find(word)) else { return Vec::new() };
    let owner = name[..module.len() + at].trim_end_matches(['.', '_', ':']);
    let owner = owner.strip_suffix("_quantizer").unwrap_or(owner);
    let parameter = owner.strip_suffix("_weight").map(String::from);
    let own =
        ["", "_packed", "_blocks", "_qdata", ":qdata", ".qdata"].map(|end| format!("{owner}{end}"));
    let is_of_weight = !ACTIVATIONS.iter().any(|start| leaf.starts_with(start));
    let siblings = CODES.iter().filter(|_| is_of_weight).map(|codes| format!("{module}{codes}"));
    own.into_iter().chain(parameter).chain(siblings).collect()
}

impl Cast<'_> {
    /// For each tensor, whether it is cast.
    pub fn choose(&self, views: &[(&str, &View)]) -> Result<Vec<bool>> {
        if !self.to.is_float() {
            bail!(DType, "a checkpoint can be cast to a float type, but not to {}", self.to);
        }
        self.check_no_pairs(views)?;
        let bytes = |wanted: bool| -> u128 {
            let some = views.iter().filter(|(_, it)| is_narrow(it) == wanted);
            some.flat_map(|(_, it)| it.elements().parts())
                .map(|part| part.layout.nbytes() as u128)
                .sum()
        };
        let spares =
            self.spares_wide && is_narrower_than_f32(self.to) && bytes(true) > bytes(false);
        let is_cast = |&(name, view): &(&str, &View)| {
            let is_spared = spares && !is_narrow(view);
            is_float(view.dtype()) && !is_spared && !(self.keep)(name)
        };
        Ok(views.iter().map(is_cast).collect())
    }

    /// Codes and their scale pass only if they are kept as they are.
    fn check_no_pairs(&self, views: &[(&str, &View)]) -> Result<()> {
        for pair @ [(name, view), scale] in codes_and_scales(views) {
            let stays =
                |&(name, view): &(&str, &View)| !is_float(view.dtype()) || (self.keep)(name);
            if !(pair.iter().all(stays) && pair.iter().any(|(name, _)| (self.keep)(name))) {
                bail!(
                    Format,
                    "'{name}' is {} codes, and '{}' is their scale: casting the two apart to {} would spoil \
                     the model. Give no dtype, or keep both.",
                    view.dtype(),
                    scale.0,
                    self.to
                );
            }
        }
        Ok(())
    }
}

/// Each tensor that may be codes, with one that is named like its scale.
pub(super) fn codes_and_scales<'a>(views: &[(&'a str, &'a View)]) -> Vec<[(&'a str, &'a View); 2]> {
    let codes: HashMap<_, _> =
        views.iter().copied().filter(|(_, view)| may_be_codes(view.dtype())).collect();
    let mut pairs = Vec::new();
    for &scale in views.iter().filter(|_| !codes.is_empty()) {
        let found =
            scaled_by(scale.0).into_iter().filter_map(|name| codes.get_key_value(&name[..]));
        pairs.extend(
            found.filter(|&(&name, _)| name != scale.0).map(|(&name, &view)| [(name, view), scale]),
        );
    }
    pairs
}
