//! A batch's sources, of which most are lent by arrays and tensors with no view made for each.
//!
//! `share_memory_` and `resize_` free a tensor's bytes whoever holds it. A guard from `_frameworks/storages.py`
//! prevents that, but costs several times what a small tensor may. So a batch of modest size goes
//! *unguarded*: it checks that each storage has its bytes, and copies without letting go of the GIL.

use std::{error::Error as _, ops::Range};

use pyo3::prelude::*;
use strideview::{
    Batch, DType, Error, ErrorKind, Resize, View,
    embed::{self, Sources},
};

use super::{
    Array,
    tensor::{self, Class, Described},
};
use crate::base::{args::Any, error::Result, glue::imported};

/// The sources, and what keeps the tensors among them valid.
pub(crate) struct Gathering<'a, 'py> {
    /// Declared first, so that it is dropped first.
    sources: Sources<'a>,
    /// Whether tensors get guards, once that is known.
    is_guarded: Option<bool>,
    guards: Vec<Any<'py>>,
    /// A tensor can be given another storage at any time, so each one's is held, with its bytes.
    unguarded: Vec<(Py<PyAny>, Range<usize>)>,
}

impl<'a, 'py> Gathering<'a, 'py> {
    #[inline]
    pub fn new(count: usize, guards: bool) -> Result<Self> {
        let (sources, is_guarded) = (Sources::new(count)?, guards.then_some(true));
        Ok(Self { sources, is_guarded, guards: Vec::new(), unguarded: Vec::new() })
    }

    #[inline(always)]
    pub fn sources(&self) -> &Sources<'a> {
        &self.sources
    }

    #[inline(always)]
    pub fn push_view(&mut self, view: &View) -> Result<()> {
        Ok(self.sources.push(view)?)
    }

    /// Adds an array, if `accept` takes its addresses.
    #[inline(always)]
    pub fn push_array(
        &mut self,
        array: &Array<'a, 'py>,
        known: &mut Option<(Any<'py>, DType)>,
        accept: impl FnOnce(Range<usize>) -> bool,
    ) -> Result<bool> {
        array.lend(&mut self.sources, known, accept)
    }

    /// Adds `object` if it is a plain tensor, and returns whether it was.
    pub fn push_tensor(&mut self, object: &Any<'py>) -> Result<bool> {
        let described = Class::of(object).and_then(|class| class.describe(object));
        let Some(Described { first, dtype, shape, strides }) = described else { return Ok(false) };
        let (py, Some(storage)) = (object.py(), tensor::storage(object)) else { return Ok(false) };
        if self.is_guarded.is_none() {
            self.is_guarded = Some(
                !imported!(py, "strideview._frameworks.storages", "has_gil")
                    .call0()?
                    .is_truthy()?,
            );
        }
        let is_guarded = self.is_guarded == Some(true);
        if is_guarded {
            self.guards.push(
                imported!(py, "strideview._frameworks.storages", "Guard").call1((&storage,))?,
            );
        }
        let mut held = 0..0;
        let accept = |bytes: Range<usize>| {
            held = bytes;
            embed::memory_containing(&held).is_none()
                && (!is_guarded || tensor::holds(&storage, &held))
        };
        // SAFETY: the bytes lie in a storage that is guarded, or else `join` finds them in it, under
        // the GIL, just before they are read. The sources leave `self` only there.
        let is_lent = unsafe { self.sources.push_lent(first, &dtype, (&shape, &strides), accept)? };
        if is_lent && !is_guarded {
            self.unguarded.push((storage.unbind(), held));
        }
        Ok(is_lent)
    }

    /// Whether it would keep the GIL for too long, and so should be gathered again with guards.
    #[inline]
    pub fn needs_guards(&self) -> bool {
        /// Bytes: about as long as the interpreter lets one thread run.
        const MOST: usize = 32 << 20;
        // Listing a tensor has already kept the GIL for as long as copying this many bytes would.
        const EACH: usize = 2 << 10;
        let count = self.unguarded.len();
        count > 0 && self.sources.nbytes() > MOST + EACH * count
    }

    /// The sources were gathered with guards.
    pub fn resize(self, batch: &Batch, resize: &Resize) -> Result<View> {
        let Self { sources, guards: _guards, unguarded, .. } = self;
        assert!(unguarded.is_empty());
        Ok(batch.resize_sources(sources, true, resize)?)
    }

    /// `None` if it needs guards after all: a storage has lost its tensor's bytes, or a lease is taken.
    /// Nothing has been written then.
    #[inline]
    pub fn join(self, batch: &Batch, stacks: bool, axis: Option<isize>) -> Result<Option<View>> {
        let Self { sources, guards: _guards, unguarded, .. } = self;
        if unguarded.is_empty() {
            return Ok(Some(batch.join(sources, stacks, axis)?));
        }
        // The GIL may have been let go of while the result was allocated, so this is the moment to look.
        let watch = |read: &mut dyn FnMut() -> strideview::Result<()>| {
            let is_valid = |py: Python| {
                unguarded.iter().all(|(storage, bytes)| tensor::holds(storage.bind(py), bytes))
            };
            if Python::attach(is_valid) { read() } else { Err(Error::cancelled()) }
        };
        match batch.join(sources.watched_by(&watch), stacks, axis) {
            // An interruption by a signal has the handler's exception as its source.
            Err(error) if error.kind() == ErrorKind::Interrupted && error.source().is_none() => {
                Ok(None)
            }
            joined => Ok(Some(joined?)),
        }
    }
}
