#![doc = include_str!("../README.md")]
// With a feature off, some of what only it uses is still compiled.
#![cfg_attr(
    not(all(feature = "cuda", feature = "formats", feature = "shared")),
    allow(dead_code, unused_imports, irrefutable_let_patterns)
)]

// A module imports only those above it, as `tests/structure.rs` checks.

// Values.
mod remedy;

mod error;

mod layout;
mod reserve;

mod dtype;

// Pure algorithms.
mod overlap;

mod axes;
#[cfg(feature = "formats")]
mod formats;
mod pixels;
mod plan;

// Unsafe code, and the operating system.
mod raw;

// Exclusion, ownership and execution.
#[cfg(feature = "shared")]
mod control;
mod lease;

mod engine;
mod memory;

mod transfer;

// The public face.
mod borrowed;
mod view;

mod batch;
mod small;

#[cfg(feature = "shared")]
mod channel;

#[cfg(feature = "formats")]
mod io;

#[doc(hidden)]
pub mod embed;
mod lend;
mod named;

pub use axes::{AxisMap, Pattern};
pub use batch::{Batch, OutOfRange};
pub use borrowed::{SliceView, SliceViewMut};
#[cfg(feature = "shared")]
pub use channel::{Queue, Subscription, Topic, before_exit};
pub use dtype::{Casting, DType, Element, Field, Scalar};
pub use engine::{instruction_set, num_threads, set_num_threads};
pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "formats")]
pub use formats::Value;
#[cfg(feature = "formats")]
pub use io::{Existing, Save, Tensors};
pub use layout::{Index, Layout, MAX_RANK, Order, Slice, Tiles};
pub use lease::{Conflict, LeaseStats, Mode, lease_stats};
#[cfg(feature = "ndarray")]
pub use lend::ndarray;
#[cfg(feature = "shared")]
pub use memory::{Arena, Handle};
pub use memory::{Backend, FileMode, Memory, MemoryKind};
pub use named::NamedView;
pub use overlap::DEFAULT_MAX_WORK;
pub use pixels::PixelFormat;
pub use plan::border::Border;
pub use view::{Allocation, Overlap, View, Window};
