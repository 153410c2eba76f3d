//! Which conversions a copy may make.

use std::{fmt, str::FromStr};

use super::{Class, DType, Scalar};
use crate::error::{Error, Result, bail};

/// How much a cast may lose; the levels are NumPy's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Casting {
    /// The types are identical.
    No,
    /// Only the byte order may change.
    Equiv,
    /// Every value survives. As in NumPy, 64-bit integers count as fitting `float64`.
    Safe,
    /// Safe casts, and narrowing within a kind or into a higher one.
    #[default]
    SameKind,
    /// Any numeric cast.
    Unsafe,
}

const NAMES: [(Casting, &str); 5] = [
    (Casting::No, "no"),
    (Casting::Equiv, "equiv"),
    (Casting::Safe, "safe"),
    (Casting::SameKind, "same_kind"),
    (Casting::Unsafe, "unsafe"),
];

impl FromStr for Casting {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match NAMES.iter().find(|(_, known)| *known == name) {
            Some(&(casting, _)) => Ok(casting),
            None => bail!(
                Layout,
                "casting must be 'no', 'equiv', 'safe', 'same_kind' or 'unsafe', not '{name}'"
            ),
        }
    }
}

impl fmt::Display for Casting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES[*self as usize].1)
    }
}

impl Casting {
    /// The strictest level that allows the cast, if there is a cast at all.
    fn needed(from: &DType, to: &DType) -> Option<Self> {
        if from == to {
            return Some(Self::No);
        }
        if from.as_block().is_some() {
            // A block's values are `f32`s.
            let to = to.scalar().filter(|to| to.class() == Class::Float)?;
            return Some(if to.size() >= 4 { Self::Safe } else { Self::SameKind });
        }
        let (from, to) = (from.scalar()?, to.scalar()?);
        Some(if from == to {
            Self::Equiv
        } else if keeps_every_value(from, to) {
            Self::Safe
        } else if from.class() <= to.class() {
            Self::SameKind
        } else {
            Self::Unsafe
        })
    }

    /// Fails unless this rule allows the cast, naming the rule that would.
    #[inline]
    pub fn check(self, from: &DType, to: &DType) -> Result<()> {
        match Self::needed(from, to) {
            Some(needed) if needed <= self => Ok(()),
            Some(needed) => bail!(
                DType + Cast { rule: self.to_string(), needed: needed.to_string() },
                "cannot cast {from} to {to}"
            ),
            None if from.as_block().is_some() => {
                bail!(DType, "cannot cast {from} to {to}: blocks convert only to floats")
            }
            None => bail!(
                DType + ReinterpretAsBytes,
                "cannot cast {from} to {to}: only numeric types convert"
            ),
        }
    }
}

/// Fails unless `src * scale + bias` can be computed from these three types, and written as `dst`.
pub(crate) fn check_scaling(dst: &DType, sources: [&DType; 3]) -> Result<()> {
    let class = |dtype: &DType| dtype.scalar().map(|scalar| scalar.class());
    if class(dst) != Some(Class::Float) {
        bail!(DType, "scale and bias need a float destination, not {dst}");
    }
    let mut others = sources.iter().skip(sources[0].as_block().is_some().into());
    match others.find(|dtype| class(dtype).is_none_or(|class| class > Class::Float)) {
        Some(dtype) => bail!(DType, "scale and bias work on real numbers, not {dtype}"),
        None => Ok(()),
    }
}

/// The smallest type that keeps every value of all of `scalars`, as `np.result_type` finds it.
pub(crate) fn promoted(scalars: impl Iterator<Item = Scalar> + Clone) -> Option<Scalar> {
    let holds_all =
        |&to: &Scalar| scalars.clone().all(|from| from == to || keeps_every_value(from, to));
    Scalar::ALL.iter().copied().filter(holds_all).min_by_key(|to| (to.class(), to.size()))
}

fn keeps_every_value(from: Scalar, to: Scalar) -> bool {
    use Class::*;
    let wider = to.part_size() > from.part_size();
    match (from.class(), to.class()) {
        // It has neither a zero nor a sign, and reaches far beyond float16.
        _ if to == Scalar::F8E8M0Fnu => false,
        _ if from == Scalar::F8E8M0Fnu && to == Scalar::F16 => false,
        (Bool, _) => true,
        (Unsigned, Unsigned | Signed) | (Signed, Signed) | (Float, Float) | (Complex, Complex) => {
            wider
        }
        (Unsigned | Signed, Float | Complex) => wider || to.part_size() == 8,
        (Float, Complex) => to.part_size() >= from.size(),
        _ => false,
    }
}
