#![doc = include_str!("../README.md")]
// With a feature off, some of what only it uses is still compiled.
#![cfg_attr(
    not(all(feature = "cuda", feature = "formats", feature = "shared")),
    allow(dead_code, unused_imports, irrefutable_let_patterns)
)]

// A module imports only those above it, as `tests/structure.rs` checks.

// Values.
mod error;

mod layout;

mod dtype;

// Pure algorithms.
mod overlap;

mod axes;
#[cfg(feature = "formats")]
mod formats;
mod plan;

// Unsafe code, and the operating system.
mod raw;

// Exclusion, ownership and execution.
mod lease;

mod engine;
mod memory;

mod transfer;

// The public face.
mod view;

mod batch;

#[cfg(feature = "shared")]
mod streams;

#[cfg(feature = "formats")]
mod io;

#[doc(hidden)]
pub mod embed;
mod lend;
mod named;

pub use axes::{AxisMap, Pattern};
pub use batch::{Batch, OutOfRange, Resize};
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
pub use plan::{
    border::Border,
    colour::Matrix,
    resample::{Fit, Like, Method, Placement},
};
#[cfg(feature = "shared")]
pub use streams::{Builder, Queue, Subscription, Topic, before_exit};
pub use view::{
    Allocation, Array, Encoded, Frame, Overlap, PixelFormat, SliceView, SliceViewMut, Source, View,
    Window,
};
