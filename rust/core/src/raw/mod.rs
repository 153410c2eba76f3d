//! The crate's unsafe code. `lend` has the public functions that pass its contracts on.
//!
//! Two rules make it sound, and each has one home.
//!
//! - **Bounds.** A pointer is only ever formed inside a [`Span`], which borrows the [`Region`] that
//!   keeps it valid. [`kernel`] works out how far each pass reaches and checks that against its
//!   spans, so a wrong plan panics instead of leaving them. `cuda` does the same on a device.
//! - **Exclusion.** Callers hold a lease on the bytes that they touch (see `lease`), and threads
//!   of one copy take disjoint tiles. Code outside the leases, such as NumPy or another process,
//!   can still write at any time. So these bytes are reached through raw pointers alone, every
//!   bit pattern is a valid value, and no address or length is ever derived from them. Only
//!   `lend` forms references, and only where it can rule such writers out. Bytes that a
//!   caller has not leased are never accessed from Rust; [`kernel`] says how it loads over gaps.

#![allow(unsafe_code)]

pub(crate) mod allocator;
pub(crate) mod blocking;
pub(crate) mod chore;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod faults;
mod heap;
pub(crate) mod kernel;
pub(crate) mod pool;
mod region;
mod shelf;
mod spares;
pub(crate) mod sync;
pub(crate) mod sys;

pub use faults::Faults;
pub(crate) use heap::Contents;
pub(crate) use region::{Region, Span, Words};
