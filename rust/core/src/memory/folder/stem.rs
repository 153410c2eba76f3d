//! The paths of one segment's files.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    path::{Path, PathBuf},
};

use crate::lease::VERSION;

pub(in crate::memory) const DATA: &str = "data";
pub(in crate::memory) const LEDGER: &str = "ledger";
pub(super) const CARD: &str = "card";
pub(super) const NEW: &str = "new";

/// Their path without an ending.
#[derive(Clone)]
pub(in crate::memory) struct Stem(PathBuf);

impl Stem {
    pub fn new(folder: &Path, id: u128) -> Self {
        Self(folder.join(format!("{VERSION}-{id:032x}")))
    }

    /// The version and the id in a [`name`](Self::name).
    pub(super) fn parse(name: &str) -> Option<(u64, u128)> {
        let (version, id) = name.split_once('-').filter(|(_, id)| id.len() == 32)?;
        Some((version.parse().ok()?, u128::from_str_radix(id, 16).ok()?))
    }

    /// The segments of this version that have a file among `names`.
    pub(super) fn all_of(folder: &Path, names: Vec<OsString>) -> impl Iterator<Item = Self> {
        let id = |name: OsString| {
            let (stem, ending) = name.to_str()?.split_once('.')?;
            let (version, id) = Self::parse(stem)?;
            (version == VERSION && [DATA, LEDGER, CARD, NEW].contains(&ending)).then_some(id)
        };
        BTreeSet::from_iter(names.into_iter().filter_map(id))
            .into_iter()
            .map(|id| Self::new(folder, id))
    }

    pub(super) fn name(&self) -> &Path {
        self.0.file_name().unwrap_or_default().as_ref()
    }

    pub(super) fn beside(&self, name: &str) -> PathBuf {
        self.0.with_file_name(name)
    }

    pub fn with(&self, ending: &str) -> PathBuf {
        self.0.with_extension(ending)
    }
}
