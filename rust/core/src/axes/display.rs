//! An axis map as text that parses back to it, given the same sizes.

use std::fmt;

use super::{AxisMap, Padding, Source, Term};

impl fmt::Display for AxisMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        List(&self.0.terms).fmt(f)
    }
}

struct List<'a>(&'a [Term]);

impl fmt::Display for List<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms: Vec<_> = self.0.iter().map(Term::to_string).collect();
        f.write_str(&if terms.is_empty() { "1".into() } else { terms.join(", ") })
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let &Self { step, live, size, padding, .. } = self;
        let mut whole = self.source.size();
        match &self.source {
            Source::Axis(name, _) => f.write_str(name)?,
            Source::Group(terms) if terms.len() == 1 => write!(f, "{}", terms[0])?,
            Source::Group(terms) => write!(f, "[{}]", List(terms))?,
            Source::Repeat => {
                whole = live;
                write!(f, "{live}")?;
            }
        }
        if !whole.is_multiple_of(step) {
            whole = step * live;
            write!(f, " = {whole}")?;
        }
        if step > 1 {
            write!(f, " / {step}")?;
        }
        if live < whole / step {
            let divides = live == size && (whole / step).is_multiple_of(live);
            write!(f, " {} {live}", if divides { '%' } else { '=' })?;
        }
        match padding {
            _ if live == size => Ok(()),
            Padding::Junk => write!(f, " # {size}"),
            Padding::Zero => write!(f, " #{{0}} {size}"),
            Padding::Never => write!(f, " #{{!}} {size}"),
        }
    }
}
