//! Shared memory that is recycled.
//!
//! An arena is one segment. Its data is a sparse file of *blocks*, each with room for a power of two
//! of bytes. Only the pages that a block has needed are committed, so the spare room costs nothing,
//! and idle blocks of one size make way for another by giving their pages back. The words in
//! `control` say who holds what.
//!
//! | File | Job |
//! |---|---|
//! | `control/` | The shared words, and the rules by which processes change them |
//! | `words` | The shared words and the file, as one process has them |
//! | `local` | What this process holds, across forks |
//! | `store` | Holds on blocks, and blocks as memories |
//! | `catalog` | The blocks by their room |
//! | `allocate` | Finding blocks, and keeping their pages under the cap |
//! | `linger` | Staying attached between one block and the next, and tidying up after the last |

mod allocate;
mod catalog;
pub(crate) mod control;
mod linger;
mod local;
mod store;
mod words;

use std::{
    fmt,
    sync::{Arc, atomic::Ordering::SeqCst},
};

pub use linger::stop_lingering;
pub(crate) use store::{Company, Held, Store};
pub(crate) use words::{Purpose, Settings};

use super::{Handle, Memory};
use crate::error::Result;

/// Shared memory whose blocks are reused, once no process holds anything that points at them.
///
/// A new shared segment costs page faults and two descriptors; a recycled block costs neither.
/// Nothing is freed by hand, and a process that dies holds nothing. Clones are the same arena.
///
/// ```
/// use strideview::{Allocation, Arena, DType};
///
/// let arena = Arena::new(Some(1 << 20))?;
/// let new_frame = || Allocation::default().arena(&arena).zeros(&[480, 640, 3], DType::of::<u8>());
/// let frame = new_frame()?;
/// assert!(new_frame().is_err());
/// drop(frame);
/// assert!(new_frame().is_ok());
/// # Ok::<(), strideview::Error>(())
/// ```
pub struct Arena(pub(crate) Arc<Store>);

impl Arena {
    /// An empty arena that grows as needed, up to `nbytes` rounded down to whole pages.
    pub fn new(nbytes: Option<usize>) -> Result<Self> {
        Store::create(Settings { purpose: Purpose::Arena, nbytes, messages: None }).map(Self::of)
    }

    #[inline]
    pub(crate) fn of(store: Arc<Store>) -> Self {
        if store.users.fetch_add(1, SeqCst) == 0 {
            store.with_local(|local| local.set_open(store.is_open()));
        }
        Self(store)
    }

    /// A block of `nbytes`, aligned to at least 64. It holds whatever it held when last used.
    pub fn allocate(&self, nbytes: usize) -> Result<Memory> {
        let full = || self.0.refusal(nbytes);
        let mut held = self.0.allocate(&[nbytes])?.ok_or_else(full)?.remove(0);
        held.is_allocated = true;
        held.into_memory()
    }

    /// The bytes that have pages behind them.
    pub fn nbytes(&self) -> Result<usize> {
        self.0.words.check().map(|()| self.0.words.committed())
    }

    /// The bytes in blocks that some process, or some message, holds.
    pub fn used(&self) -> Result<usize> {
        self.0.used()
    }

    /// Gives the pages of idle blocks back to the system.
    pub fn trim(&self) -> Result<()> {
        self.0.trim(usize::MAX)
    }

    /// A token for another process, which works while this one holds the arena.
    pub fn handle(&self) -> Result<Handle> {
        self.0.root.handle()
    }

    /// The arena that `handle` names.
    pub fn attach(handle: &Handle) -> Result<Self> {
        let arena = Self::of(Store::open(Memory::attach_for_now(handle)?)?);
        arena.0.root.acknowledge(handle);
        Ok(arena)
    }
}

impl Clone for Arena {
    #[inline]
    fn clone(&self) -> Self {
        Self::of(self.0.clone())
    }
}

impl Drop for Arena {
    #[inline]
    fn drop(&mut self) {
        if self.0.users.fetch_sub(1, SeqCst) == 1 {
            self.0.with_local(|local| local.set_open(self.0.is_open()));
            self.0.tidy_later();
        }
    }
}

impl PartialEq for Arena {
    fn eq(&self, other: &Self) -> bool {
        self.0.root == other.0.root
    }
}

impl Eq for Arena {}

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Arena({} bytes)", self.nbytes().unwrap_or(0))
    }
}
