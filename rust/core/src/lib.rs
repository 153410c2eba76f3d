//! One checked, zero-copy view over any memory, and a copy engine that changes layout at about the
//! speed of `memcpy`.
//!
//! A [`View`] is a [`Memory`], a [`DType`] and a [`Layout`] that has been checked to fit. Deriving
//! a view never copies. Bytes are reached through a [`Window`], which holds a lease: many readers
//! or one writer, exact to the byte.
//!
//! ```
//! use strideview::{Mode, Order, View};
//!
//! let matrix = View::from_vec((0..6_i32).collect(), &[2, 3])?;
//! let transposed = matrix.t()?.copy(Order::C)?;
//! assert_eq!(transposed.to_vec::<i32>()?, [0, 3, 1, 4, 2, 5]);
//!
//! // Disjoint parts can be borrowed mutably at the same time.
//! let mut top = matrix.index(&[0.into()])?.map(Mode::Write)?;
//! let mut bottom = matrix.index(&[1.into()])?.map(Mode::Write)?;
//! top.as_mut_slice::<i32>()?.swap_with_slice(bottom.as_mut_slice()?);
//! assert!(matrix.map(Mode::Read).is_err());
//!
//! drop((top, bottom));
//! assert_eq!(matrix.to_vec::<i32>()?, [3, 4, 5, 0, 1, 2]);
//! # Ok::<(), strideview::Error>(())
//! ```

// Values.
mod dtype;
mod error;
mod layout;
mod reserve;

// Pure algorithms.
mod axes;
mod formats;
mod overlap;
mod plan;

// All unsafe code.
mod raw;

// Ownership, exclusion and execution.
mod engine;
mod lease;
mod memory;

// The public face.
#[doc(hidden)]
pub mod embed;
mod io;
mod named;
mod view;

pub use axes::{AxisMap, Pattern};
pub use dtype::{Casting, DType, Element, Field, Scalar};
pub use engine::{instruction_set, num_threads, set_num_threads};
pub use error::{Error, ErrorKind, Result};
pub use formats::{Value, pixels::PixelFormat};
pub use io::Tensors;
pub use layout::{Index, Layout, MAX_RANK, Order, Slice, Tiles};
pub use lease::{Conflict, LeaseStats, Mode, lease_stats};
pub use memory::{Backend, FileMode, Handle, Memory, MemoryKind};
pub use named::NamedView;
pub use overlap::DEFAULT_MAX_WORK;
pub use view::{Allocation, Overlap, View, Window};
