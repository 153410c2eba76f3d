//! Turns Python's objects into views, and views into Python's values.
//!
//! An argument flows one way: `wrap` finds the memory that an object has, and `source` has NumPy
//! convert whatever has none.

pub(crate) mod allocation;
pub(crate) mod array;
pub(crate) mod indices;
pub(crate) mod integers;
pub(crate) mod message;
pub(crate) mod scalar;
pub(crate) mod source;
pub(crate) mod sources;
pub(crate) mod wrap;
