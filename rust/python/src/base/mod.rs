//! Errors, imports and plain arguments.

pub(crate) mod args;
pub(crate) mod error;
pub(crate) mod faults;
pub(crate) mod glue;
pub(crate) mod index;
pub(crate) mod layout;
mod remedy;
