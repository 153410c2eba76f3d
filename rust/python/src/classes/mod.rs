//! The objects that everything else takes and gives. Most of their methods are in `ops`.

pub(crate) mod arena;
pub(crate) mod dtype;
pub(crate) mod encoded;
pub(crate) mod memory;
pub(crate) mod pattern;
pub(crate) mod view;
pub(crate) mod wakeup;
