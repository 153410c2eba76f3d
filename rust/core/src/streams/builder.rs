//! The options of a queue or a topic.

use std::marker::PhantomData;

use crate::{
    error::Result,
    memory::{Arena, Name, Purpose, Settings, Store},
};

/// Opens a [`Queue`](crate::Queue) or a [`Topic`](crate::Topic). By default it is new, has no name, and has no
/// limits.
#[derive(Debug)]
pub struct Builder<'a, T> {
    name: Option<&'a str>,
    max_bytes: Option<usize>,
    pub(super) max_len: Option<usize>,
    opens: PhantomData<T>,
}

impl<'a, T> Builder<'a, T> {
    pub(super) fn new() -> Self {
        Self { name: None, max_bytes: None, max_len: None, opens: PhantomData }
    }

    /// Opens the one that this user's processes know by `name`, or else makes it. Its first opener sets
    /// the limits, and it lives while any process holds it.
    pub fn name(self, name: impl Into<Option<&'a str>>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Caps its arena.
    pub fn max_bytes(self, nbytes: impl Into<Option<usize>>) -> Self {
        Self { max_bytes: nbytes.into(), ..self }
    }

    pub(super) fn arena(self, purpose: Purpose) -> Result<Arena> {
        let settings = Settings { purpose, nbytes: self.max_bytes, messages: self.max_len };
        let sort = if purpose == Purpose::Queue { "queue" } else { "topic" };
        let store = match self.name {
            Some(name) => Store::named(&Name::new(sort, name)?, settings),
            None => Store::create(settings),
        };
        store.map(Arena::of)
    }
}
