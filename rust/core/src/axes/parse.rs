//! The text of an axis map, as terms.

use super::{Padding, Source, Term, size, tokens::Tokens};
use crate::{error::Result, layout::MAX_RANK};

/// How deep brackets, and cuts of padded terms, can nest.
const MAX_DEPTH: usize = 32;

struct Parser<'a> {
    tokens: Tokens<'a>,
    sizes: &'a [(&'a str, usize)],
}

/// The terms, and where each starts in the text.
pub(super) fn parse(text: &str, sizes: &[(&str, usize)]) -> Result<(Vec<Term>, Vec<usize>)> {
    let mut parser = Parser { tokens: Tokens::new(text)?, sizes };
    let list = parser.list(0)?;
    if !parser.tokens.is_done() {
        return parser.tokens.expected("one of / % = # or a comma");
    }
    Ok(list)
}

/// The names of a map that has nothing else.
pub(super) fn names(text: &str) -> Result<Vec<&str>> {
    let (mut tokens, mut names) = (Tokens::new(text)?, Vec::new());
    while let Some(name) = tokens.name() {
        names.push(name);
        if !tokens.take(",") {
            break;
        }
    }
    if !tokens.is_done() {
        return tokens.expected("plain names and commas, since only an AxisMap declares sizes");
    }
    Ok(names)
}

fn depth(terms: &[Term]) -> usize {
    let of =
        |term: &Term| if let Source::Group(inner) = &term.source { 1 + depth(inner) } else { 0 };
    terms.iter().map(of).max().unwrap_or(0)
}

/// A list as one term. A padded term becomes a group if it is to be `cut`, since the digits that
/// are cut from it must be added up before its padding is known.
fn as_term(mut list: Vec<Term>, cut: bool) -> Term {
    match &list[..] {
        [] => Term::whole(Source::Repeat),
        [only] if !cut || only.live == only.size => list.remove(0),
        _ => Term::whole(Source::Group(list.into())),
    }
}

impl Parser<'_> {
    fn list(&mut self, nesting: usize) -> Result<(Vec<Term>, Vec<usize>)> {
        let (mut terms, mut starts, mut product) = (Vec::new(), Vec::new(), 1_usize);
        loop {
            let at = self.tokens.at();
            let more = self.postfixed(nesting)?;
            product =
                more.iter().fold(product, |product, term| product.saturating_mul(term.size.max(1)));
            terms.extend(more);
            starts.resize(terms.len(), at);
            if product > isize::MAX as usize {
                return self.tokens.fail(at, "the size overflows 2^63");
            }
            if terms.len() > MAX_RANK {
                return self.tokens.fail(at, format_args!("a list has at most {MAX_RANK} terms"));
            }
            if !self.tokens.take(",") {
                return Ok((terms, starts));
            }
        }
    }

    fn atom(&mut self, nesting: usize) -> Result<Vec<Term>> {
        let at = self.tokens.at();
        if let Some((_, close)) =
            [("[", "]"), ("(", ")")].iter().find(|(open, _)| self.tokens.take(open))
        {
            if nesting == MAX_DEPTH {
                return self
                    .tokens
                    .fail(at, format_args!("brackets nest at most {MAX_DEPTH} deep"));
            }
            let (terms, _) = self.list(nesting + 1)?;
            return if self.tokens.take(close) {
                Ok(terms)
            } else {
                self.tokens.expected(&format!("'{close}'"))
            };
        }
        if let Some(name) = self.tokens.name() {
            return match self.sizes.iter().find(|(known, _)| *known == name) {
                Some(&(_, size)) => Ok(vec![Term::whole(Source::Axis(name.into(), size))]),
                None => self.tokens.fail(at, format_args!("axis '{name}' has no declared size")),
            };
        }
        match self.tokens.number()? {
            Some(0) => self.tokens.fail(at, "a repeat cannot be 0"),
            Some(n) => Ok(Term::whole(Source::Repeat).resized(n, n, Padding::Junk).spliced()),
            None => self.tokens.expected("a name, a number or a bracket"),
        }
    }

    fn postfixed(&mut self, nesting: usize) -> Result<Vec<Term>> {
        let mut list = self.atom(nesting)?;
        loop {
            let at = self.tokens.at();
            let Some(operator) =
                ["/", "%", "=", "#"].into_iter().find(|symbol| self.tokens.take(symbol))
            else {
                return Ok(list);
            };
            let padding = if operator == "#" { self.padding()? } else { Padding::Junk };
            let (Some(n), whole) = (self.tokens.number()?, size(&list)) else {
                return self.tokens.expected("a number");
            };
            let term = match operator {
                "#" if n < whole => {
                    return self
                        .tokens
                        .fail(at, format_args!("cannot pad {whole} positions to {n}"));
                }
                "#" => {
                    let keeps = matches!(&list[..], [only] if only.padding == padding);
                    let term = as_term(list, !keeps);
                    let live = term.live;
                    term.resized(live, n, padding)
                }
                "=" | "%" if n == 0 || n > whole => {
                    return self
                        .tokens
                        .fail(at, format_args!("cannot take {n} of {whole} positions"));
                }
                "/" | "%" if n == 0 || !whole.is_multiple_of(n) => {
                    return self.tokens.fail(
                        at,
                        format_args!("{n} does not divide the size, {whole}. Pad it first with #"),
                    );
                }
                "/" => {
                    let term = as_term(list, true);
                    let moves = term.source != Source::Repeat && whole > 0;
                    Term { step: if moves { term.step * n } else { 1 }, ..term }.resized(
                        whole / n,
                        whole / n,
                        padding,
                    )
                }
                _ => as_term(list, true).resized(n, n, padding),
            };
            list = term.spliced();
            if depth(&list) > MAX_DEPTH {
                return self.tokens.fail(at, format_args!("groups nest at most {MAX_DEPTH} deep"));
            }
        }
    }

    fn padding(&mut self) -> Result<Padding> {
        if !self.tokens.take("{") {
            return Ok(Padding::Junk);
        }
        let kinds = [("0", Padding::Zero), ("!", Padding::Never)];
        match kinds.iter().find(|(symbol, _)| self.tokens.take(symbol)) {
            Some(&(_, padding)) if self.tokens.take("}") => Ok(padding),
            _ => self.tokens.expected("#{0} or #{!}"),
        }
    }
}
