//! The words of axis maps and patterns, and errors that point at one.

use std::fmt::Display;

use crate::error::{Error, Result, bail, error};

/// Far above any map or pattern that a person would write.
const MAX_TEXT: usize = 4096;

/// An error that shows `text` with a caret under byte `at`.
pub(super) fn pointing(text: &str, at: usize, why: impl Display) -> Error {
    let (line, column) = (text.replace(char::is_whitespace, " "), text[..at].chars().count());
    error!(Layout, "{why}, at column {}:\n  {line}\n  {:column$}^", column + 1, "")
}

pub(super) struct Tokens<'a> {
    text: &'a str,
    rest: &'a str,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        if text.len() > MAX_TEXT {
            bail!(Layout, "the text has {} bytes; the limit is {MAX_TEXT}", text.len());
        }
        Ok(Self { text, rest: text.trim_start() })
    }

    /// Where the next word starts.
    pub fn at(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    pub fn is_done(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn fail<T>(&self, at: usize, why: impl Display) -> Result<T> {
        Err(pointing(self.text, at, why))
    }

    pub fn expected<T>(&self, what: &str) -> Result<T> {
        self.fail(self.at(), format_args!("expected {what}"))
    }

    /// Takes `symbol` if it is next.
    pub fn take(&mut self, symbol: &str) -> bool {
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest.trim_start()).is_some()
    }

    fn word(&mut self, starts: impl Fn(char) -> bool) -> Option<&'a str> {
        let rest = self.rest.starts_with(starts).then_some(self.rest)?;
        let end = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        self.rest = rest[end..].trim_start();
        Some(&rest[..end])
    }

    pub fn name(&mut self) -> Option<&'a str> {
        self.word(|c| c.is_alphabetic() || c == '_')
    }

    pub fn number(&mut self) -> Result<Option<usize>> {
        let at = self.at();
        let Some(word) = self.word(|c| c.is_ascii_digit()) else { return Ok(None) };
        match word.parse::<isize>() {
            Ok(number) => Ok(Some(number as usize)),
            Err(_) => self.fail(at, format_args!("'{word}' is not a number below 2^63")),
        }
    }
}
