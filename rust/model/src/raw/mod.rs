//! Stands in for the core's `raw`, with the same names.

#[allow(unsafe_code)]
#[path = "../../../core/src/raw/pool.rs"]
pub mod pool;
pub mod sync;
pub mod sys;

use std::{fs::File, ops::Range, sync::LazyLock};

use sync::AtomicU64;

/// There is no embedding program.
pub mod blocking {
    use std::time::Duration;

    use crate::Result;

    pub const POLL_EVERY: Duration = Duration::from_secs(3600);

    pub fn detached<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    pub use detached as supervised;

    pub fn poll() -> Result<()> {
        Ok(())
    }

    pub use poll as check_stop;

    pub fn report(_: Result<()>) {}

    pub fn spawn(work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
        shuttle::thread::Builder::new().spawn(work).map(drop)
    }
}

/// Part of the one ledger.
pub struct Words(Range<usize>);

impl Words {
    pub fn map(_: &File, words: Range<usize>) -> crate::Result<Self> {
        Ok(Self(words))
    }
}

impl std::ops::Deref for Words {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        static ALL: LazyLock<Vec<AtomicU64>> =
            LazyLock::new(|| (0..1 << 16).map(AtomicU64::Shared).collect());
        &ALL[self.0.clone()]
    }
}
