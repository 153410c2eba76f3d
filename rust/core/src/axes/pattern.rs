//! einops patterns.

use std::str::FromStr;

use super::tokens::Tokens;
use crate::{
    error::{Error, ErrorKind, Result, Tuple, bail, error},
    layout::{Layout, MAX_RANK},
};

/// Splitting makes more axes than layouts usually have.
type Dims<T> = smallvec::SmallVec<[T; 8]>;

/// A parsed einops pattern, such as `"b (h p) w -> b p h w"`, with `...`, `1` and `()`.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    /// The names on the left, in order. An ellipsis is one of them.
    names: Vec<String>,
    /// Each side's axes, as the numbers of the names that they are made of.
    sides: [Vec<Group>; 2],
    ellipsis: Option<usize>,
}

#[derive(Clone, Debug)]
struct Group {
    names: Dims<usize>,
    bracketed: bool,
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut tokens = Tokens::new(text)?;
        let (mut names, mut starts, mut seen) = (Vec::<String>::new(), Vec::new(), Vec::new());
        let left = side(&mut tokens, |name, at, bracketed| {
            if names.iter().any(|known| known == name) {
                return Err(format!("'{name}' is repeated"));
            }
            if name == "..." && bracketed {
                return Err("'...' cannot be split".into());
            }
            names.push(name.into());
            starts.push(at);
            Ok(names.len() - 1)
        })?;
        if !tokens.take("->") {
            return tokens.expected("an axis or '->'");
        }
        let right =
            side(&mut tokens, |name, _, _| match names.iter().position(|known| known == name) {
                None => Err(format!("'{name}' is not on the left")),
                Some(i) if seen.contains(&i) => Err(format!("'{name}' is repeated")),
                Some(i) => {
                    seen.push(i);
                    Ok(i)
                }
            })?;
        if !tokens.is_done() {
            return tokens.expected("an axis");
        }
        if let Some(i) = (0..names.len()).find(|i| !seen.contains(i)) {
            return tokens.fail(starts[i], format_args!("'{}' is not on the right", names[i]));
        }
        let ellipsis = names.iter().position(|name| name == "...");
        Ok(Self { text: text.into(), names, sides: [left, right], ellipsis })
    }
}

/// Reads one side. `number` is given each name, where it is, and whether it is in brackets.
fn side(
    tokens: &mut Tokens,
    mut number: impl FnMut(&str, usize, bool) -> Result<usize, String>,
) -> Result<Vec<Group>> {
    let (mut groups, mut count) = (Vec::new(), 0);
    loop {
        let (bracketed, mut names) = (tokens.take("("), Dims::new());
        loop {
            let at = tokens.at();
            if let Some(name) = tokens.take("...").then_some("...").or_else(|| tokens.name()) {
                names.push(number(name, at, bracketed).or_else(|why| tokens.fail(at, why))?);
            } else {
                match tokens.number()? {
                    Some(1) => {}
                    Some(n) => {
                        return tokens.fail(
                            at,
                            format_args!(
                                "an axis of {n} needs a name, and its size as an argument"
                            ),
                        );
                    }
                    None if !bracketed => return Ok(groups),
                    None if tokens.take(")") => break,
                    None => return tokens.expected("a name or ')'"),
                }
            }
            count += 1;
            if count > MAX_RANK {
                return tokens.fail(at, format_args!("a side has at most {MAX_RANK} axes"));
            }
            if !bracketed {
                break;
            }
        }
        groups.push(Group { names, bracketed });
    }
}

impl Pattern {
    /// Finds the length of each name, and for the ellipsis, how many axes it stands for.
    fn lengths(
        &self,
        shape: &[usize],
        sizes: &[(&str, usize)],
        lens: &mut [Option<usize>],
    ) -> Result<()> {
        for &(name, size) in sizes {
            match self
                .names
                .iter()
                .position(|known| known == name)
                .filter(|&i| Some(i) != self.ellipsis)
            {
                Some(i) => lens[i] = Some(size),
                None => bail!(Layout, "it has no axis '{name}'"),
            }
        }
        let named = self.sides[0].len() - usize::from(self.ellipsis.is_some());
        let Some(others) =
            shape.len().checked_sub(named).filter(|&n| n == 0 || self.ellipsis.is_some())
        else {
            bail!(Layout, "it describes {named} axes, not {}", shape.len());
        };
        let mut rest = shape;
        for Group { names, .. } in &self.sides[0] {
            if let Some(ellipsis) = self.ellipsis.filter(|ellipsis| names.contains(ellipsis)) {
                (lens[ellipsis], rest) = (Some(others), &rest[others..]);
                continue;
            }
            let (len, known) =
                (rest[0], names.iter().filter_map(|&i| lens[i]).fold(1, usize::saturating_mul));
            let mut unknown = names.iter().copied().filter(|&i| lens[i].is_none());
            match (unknown.next(), unknown.next()) {
                (Some(a), Some(b)) => {
                    bail!(Layout, "it needs the size of '{}' or '{}'", self.names[a], self.names[b])
                }
                (Some(i), None) if known > 0 && len.is_multiple_of(known) => {
                    lens[i] = Some(len / known)
                }
                (None, _) if known == len => {}
                _ if known == usize::MAX => {
                    bail!(Layout, "an axis of {len} does not split by sizes that overflow 2^63")
                }
                _ => bail!(Layout, "an axis of {len} does not split by {known}"),
            }
            rest = &rest[1..];
        }
        Ok(())
    }

    /// Splits the axes, reorders them, and merges them. Only the merge can need a copy.
    fn apply(&self, layout: &Layout, sizes: &[(&str, usize)]) -> Result<Layout> {
        let mut lens = Dims::from_elem(None, self.names.len());
        self.lengths(layout.shape(), sizes, &mut lens)?;
        let (mut split, mut order, mut shape) = (Dims::new(), Dims::new(), Dims::new());
        for (i, &len) in lens.iter().flatten().enumerate() {
            if Some(i) == self.ellipsis {
                let before =
                    self.sides[0].iter().take_while(|group| !group.names.contains(&i)).count();
                split.extend_from_slice(&layout.shape()[before..][..len]);
            } else {
                split.push(len);
            }
        }
        // Where each name's axes start among the split ones.
        let (ellipsis, count) = (self.ellipsis.unwrap_or(usize::MAX), split.len());
        let start = |i: usize| if i > ellipsis { i + count - self.names.len() } else { i };
        for Group { names, bracketed } in &self.sides[1] {
            let (merges, mut merged) = (*bracketed || names.is_empty(), 1_usize);
            for axis in names.iter().flat_map(|&i| start(i)..start(i + 1)) {
                order.push(axis as isize);
                if merges {
                    merged = merged.saturating_mul(split[axis])
                } else {
                    shape.push(split[axis])
                }
            }
            if merges {
                shape.push(merged);
            }
        }
        if split.len().max(shape.len()) > MAX_RANK {
            bail!(Layout, "it makes more than {MAX_RANK} axes");
        }
        let moved = layout.reshaped(&split)?.transpose(&order)?;
        if moved.shape().iter().eq(&shape) { Ok(moved) } else { moved.reshaped(&shape) }
    }
}

impl Layout {
    /// Splits, reorders and merges axes as `einops.rearrange` does, or fails where that copies.
    pub fn rearrange(&self, pattern: &Pattern, sizes: &[(&str, usize)]) -> Result<Self> {
        pattern.apply(self, sizes).map_err(|why| {
            let (text, shape) = (&pattern.text, Tuple(self.shape()));
            match why.kind() {
                ErrorKind::NeedsCopy => error!(
                    NeedsCopy + CopyThenMerge,
                    "cannot rearrange {shape} with strides {} by '{text}' without copying: it \
                     merges axes that are not adjacent in memory",
                    Tuple(self.strides())
                ),
                _ => why.within(format_args!("cannot rearrange {shape} by '{text}'")),
            }
        })
    }
}
