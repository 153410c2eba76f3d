//! The public functions that take a raw pointer or give out a reference.
//!
//! They are the only unsafe code outside `raw`, which cannot hold them because they are methods of
//! the types built on it. Each one's job is to meet a contract of `raw`'s, or to pass it on.

#![allow(unsafe_code)]

mod contiguous;
#[cfg(feature = "ndarray")]
pub mod ndarray;
mod parts;
mod slices;
mod sources;
