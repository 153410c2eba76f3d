//! A mapping of a whole file, which is what files and shared segments both are.

use std::{
    str::FromStr,
    sync::{Arc, atomic::AtomicUsize},
};

use super::{Inner, Storage};
use crate::{
    error::{Error, Result, bail},
    lease::Location,
    raw::{
        Region,
        sys::{self, Identity, Kept},
    },
};

/// How a file is mapped. It parses from `np.memmap`'s names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FileMode {
    /// `"r"`: views are read-only. The pages underneath are private and writable, so a consumer
    /// that ignores the flag can neither crash nor change the file.
    #[default]
    Read,
    /// `"r+"`: writes reach the file.
    ReadWrite,
    /// `"c"`: writes stay in this mapping.
    CopyOnWrite,
}

impl FromStr for FileMode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "r" => Ok(Self::Read),
            "r+" => Ok(Self::ReadWrite),
            "c" => Ok(Self::CopyOnWrite),
            _ => bail!(Layout, "a file's mode must be 'r', 'r+' or 'c', not '{name}'"),
        }
    }
}

pub(super) struct Mapping {
    pub region: Region,
    pub file: Arc<Kept>,
    pub identity: Identity,
    pub mode: FileMode,
    /// How many more scattered runs may be read before the page cache is next asked about them.
    pub trust: AtomicUsize,
    /// Set once another process can ask for the file.
    #[cfg(feature = "shared")]
    pub segment: std::sync::OnceLock<Arc<super::segment::Segment>>,
}

impl Mapping {
    /// Maps `len` bytes of `file`, or all of them.
    pub fn new(kept: Arc<Kept>, len: Option<usize>, mode: FileMode) -> Result<Self> {
        let file = kept.get()?;
        let (identity, status) = sys::status(file)
            .and_then(|both| sys::require_regular(&both.1).map(|()| both))
            .map_err(|cause| Error::os("only regular files map", cause))?;
        let size = status.len() as usize;
        let len = len.unwrap_or(size);
        if len > size {
            bail!(Closed, "the file has shrunk from {len} bytes to {size}");
        }
        let region = match mode {
            FileMode::Read => Region::map_to_read(file, len)?,
            _ => Region::map(file, len, mode == FileMode::ReadWrite)?,
        };
        Ok(Self {
            region,
            file: kept,
            identity,
            mode,
            trust: 0.into(),
            #[cfg(feature = "shared")]
            segment: Default::default(),
        })
    }

    /// Wraps it as a memory. Leases know its bytes by the file, unless it is copy-on-write.
    pub fn stored(self, storage: fn(Box<Self>) -> Storage) -> Inner {
        let (identity, mode) = (self.identity, self.mode);
        let mut inner = Inner::new(storage(self.into()));
        if mode != FileMode::CopyOnWrite {
            inner.home.location = Location::of(identity);
        }
        inner.writable &= mode != FileMode::Read;
        inner
    }
}
