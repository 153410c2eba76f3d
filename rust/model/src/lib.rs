//! The core's own lease table, ledger, arena words and thread pool, compiled against a simulated machine.
//!
//! Shuttle then chooses which thread runs at every lock, wait and shared word. It treats every
//! atomic as sequentially consistent, so weaker orderings are left to ThreadSanitizer.

#![allow(dead_code, unused_imports, reason = "only part of each borrowed module is needed")]

#[path = "../../core/src/memory/arena/control/mod.rs"]
mod control;
#[path = "../../core/src/error/mod.rs"]
mod error;
#[path = "../../core/src/layout/mod.rs"]
mod layout;
#[path = "../../core/src/lease/mod.rs"]
mod lease;
mod machine;
pub mod names;
#[path = "../../core/src/overlap/mod.rs"]
mod overlap;
mod raw;
pub mod scenarios;
pub mod streams;
#[path = "../../core/src/memory/folder/tenancy.rs"]
mod tenancy;
pub mod waking;
#[path = "../../core/src/streams/watch.rs"]
mod watch;

mod memory {
    pub(crate) use crate::control;
}

use error::{ErrorKind, Result};
