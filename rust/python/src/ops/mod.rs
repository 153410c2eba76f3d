//! The functions and methods that Python calls, by topic.

pub(crate) mod alias;
pub(crate) mod backend;
pub(crate) mod batch;
pub(crate) mod copy;
mod encoded;
mod export;
pub(crate) mod files;
pub(crate) mod frames;
mod geometry;
mod layout;
pub(crate) mod make;
pub(crate) mod named;
pub(crate) mod save;
pub(crate) mod settings;
pub(crate) mod share;
pub(crate) mod streams;
mod view;
pub(crate) mod window;
