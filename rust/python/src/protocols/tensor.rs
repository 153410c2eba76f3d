//! Reads PyTorch tensors through DLPack's table of C functions, which makes no capsule.
//!
//! `share_memory_` and `resize_` free a tensor's bytes whoever holds it. A guard from `_torch.py`
//! prevents that, but costs several times what a small tensor may. So a batch of modest size goes
//! *unguarded*: it checks that no storage has moved, and copies without letting go of the GIL.

use std::{
    ffi::{c_int, c_void},
    mem::MaybeUninit,
    ops::Range,
    slice,
};

use pyo3::{ffi, intern, prelude::*, types::PyType};
use strideview::{
    Batch, DType, ErrorKind, MAX_RANK, View,
    embed::{self, Sources},
};

use super::{
    Array,
    dlpack::{self, Tensor, Type},
};
use crate::{
    base::{
        args::{Any, Dims},
        error::Result,
        glue::imported,
    },
    capi::calls,
};

/// Fills in a tensor that borrows from the object, or raises and returns -1.
type Describe = unsafe extern "C" fn(*mut ffi::PyObject, *mut Tensor) -> c_int;

/// The head of `DLPackExchangeAPI`, which is the same in every version 1.
#[repr(C)]
struct Table {
    version: [u32; 2],
    previous: *const c_void,
    others: [*const c_void; 3],
    describe: Option<Describe>,
}

/// A batch's sources, and what keeps the tensors among them valid.
pub(crate) struct Gathering<'a, 'py> {
    /// Declared first, so that it is dropped first.
    sources: Sources<'a>,
    tensors: Option<Tensors<'py>>,
    guards: bool,
}

impl<'a, 'py> Gathering<'a, 'py> {
    #[inline]
    pub fn new(count: usize, guards: bool) -> Result<Self> {
        Ok(Self { sources: Sources::new(count)?, tensors: None, guards })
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
        if self.tensors.is_none() {
            self.tensors = Tensors::like(object, self.guards)?;
        }
        // SAFETY: the sources leave `self` only in `join`, which uses them up.
        self.tensors
            .as_mut()
            .map_or(Ok(false), |tensors| unsafe { tensors.lend(object, &mut self.sources) })
    }

    /// Whether it would keep the GIL for too long, and so should be gathered again with guards.
    #[inline]
    pub fn needs_guards(&self) -> bool {
        /// Bytes: about as long as the interpreter lets one thread run.
        const MOST: usize = 32 << 20;
        // Gathering has kept the GIL for as long as this many bytes of each take.
        const EACH: usize = 2 << 10;
        let count = self.tensors.as_ref().map_or(0, |tensors| tensors.unguarded.len());
        count > 0 && self.sources.nbytes() > MOST + EACH * count
    }

    /// `None` if a storage has moved, in which case nothing has been written.
    #[inline]
    pub fn join(self, batch: &Batch, stacks: bool, axis: Option<isize>) -> Result<Option<View>> {
        struct Moved;
        let Self { sources, tensors, .. } = self;
        let Some(storages) =
            tensors.as_ref().map(|held| &held.unguarded).filter(|all| !all.is_empty())
        else {
            return Ok(Some(batch.join(sources, stacks, axis)?));
        };
        let watch = |read: &mut dyn FnMut() -> strideview::Result<()>| {
            Python::attach(|py| {
                match storages.iter().all(|(one, was)| extent(one.bind(py)).ok() == Some(*was)) {
                    true => read(),
                    false => Err(strideview::Error::new(ErrorKind::Closed, "a storage has moved")
                        .with_detail(Moved)),
                }
            })
        };
        match batch.join(sources.watched_by(&watch), stacks, axis) {
            Err(error) if error.detail::<Moved>().is_some() => Ok(None),
            joined => Ok(Some(joined?)),
        }
    }
}

/// A storage's address and length. Neither call lets go of the GIL, or makes an object to collect.
#[inline]
fn extent(storage: &Any) -> PyResult<[usize; 2]> {
    let (py, number) = (storage.py(), |name| calls::method(storage, name)?.extract::<usize>());
    Ok([number(intern!(py, "data_ptr"))?, number(intern!(py, "nbytes"))?])
}

/// Lends plain CPU tensors to a batch. Any other is left to the careful way in.
struct Tensors<'py> {
    class: Bound<'py, PyType>,
    describe: Describe,
    known: Option<(Type, DType)>,
    /// A tensor can be given another storage at any time, so each one's is held.
    unguarded: Vec<(Py<PyAny>, [usize; 2])>,
    /// Set if there are guards instead.
    guards: Option<Vec<Any<'py>>>,
}

impl<'py> Tensors<'py> {
    /// `None` unless `object` is exactly a `torch.Tensor`, of a version that has the table.
    fn like(object: &Any<'py>, guards: bool) -> PyResult<Option<Self>> {
        let class = object.get_type();
        let capsule =
            imported!(object.py(), "strideview._torch", "exchange_table").call1((&class,))?;
        // SAFETY: a capsule of this name points at a table that lasts as long as the process.
        let table = unsafe {
            let name = c"dlpack_exchange_api".as_ptr();
            if ffi::PyCapsule_IsValid(capsule.as_ptr(), name) == 0 {
                return Ok(None);
            }
            let table = ffi::PyCapsule_GetPointer(capsule.as_ptr(), name).cast::<Table>();
            ((*table).version[0] == 1).then(|| &*table)
        };
        let has_gil =
            imported!(object.py(), "strideview._torch", "has_gil").call0()?.is_truthy()?;
        let guards = (guards || !has_gil).then(Vec::new);
        let describe = table.and_then(|table| table.describe);
        Ok(describe.map(|describe| Self {
            class,
            describe,
            known: None,
            unguarded: Vec::new(),
            guards,
        }))
    }

    #[inline]
    fn is_one(&self, object: &Any) -> bool {
        object.get_type_ptr() == self.class.as_type_ptr()
    }

    /// Adds a tensor to `sources`, and returns whether it could.
    ///
    /// # Safety
    ///
    /// `self` outlives `sources`.
    unsafe fn lend(&mut self, object: &Any<'py>, sources: &mut Sources) -> Result<bool> {
        let py = object.py();
        let ask = |name| calls::method(object, name).and_then(|answer| answer.is_truthy());
        // PyTorch negates and conjugates lazily, and exports neither fact.
        if !self.is_one(object) || ask(intern!(py, "is_neg"))? {
            return Ok(false);
        }
        let held = calls::method(object, intern!(py, "untyped_storage")).and_then(|storage| {
            if let Some(guards) = &mut self.guards {
                guards.push(imported!(py, "strideview._torch", "Hold").call1((&storage,))?);
            }
            Ok((extent(&storage)?, storage))
        });
        let Ok(([start, nbytes], storage)) = held else { return Ok(false) };

        let mut tensor = MaybeUninit::uninit();
        // SAFETY: the object is of the table's class. Its tables of `ndim` entries are copied
        // before any Python code can run.
        let (tensor, shape, strides): (Tensor, Dims<usize>, Dims<i64>) = unsafe {
            if (self.describe)(object.as_ptr(), tensor.as_mut_ptr()) != 0 {
                PyErr::take(py);
                return Ok(false);
            }
            let tensor = tensor.assume_init();
            let ndim = tensor.ndim as usize;
            if ndim == 0 {
                (tensor, Dims::new(), Dims::new())
            } else if ndim > MAX_RANK || tensor.strides.is_null() {
                return Ok(false);
            } else {
                let shape = Dims::from_slice(slice::from_raw_parts(tensor.shape.cast(), ndim));
                (tensor, shape, Dims::from_slice(slice::from_raw_parts(tensor.strides, ndim)))
            }
        };
        if self.known.as_ref().is_none_or(|(code, _)| *code != tensor.dtype) {
            self.known = dlpack::types().find(|(code, _)| *code == tensor.dtype && code.lanes == 1);
        }
        let Some((code, dtype)) = &self.known else { return Ok(false) };
        if tensor.device[0] != dlpack::CPU
            || (code.code == dlpack::COMPLEX && ask(intern!(py, "is_conj"))?)
        {
            return Ok(false);
        }
        let strides: Dims<_> = strides
            .iter()
            .map(|&by| (by as isize).saturating_mul(dtype.itemsize() as isize))
            .collect();
        let is_plain = |bytes: Range<usize>| {
            start > 0
                && start <= bytes.start
                && bytes.end - start <= nbytes
                && embed::memory_containing(&bytes).is_none()
        };
        if self.guards.is_none() {
            self.unguarded.push((storage.unbind(), [start, nbytes]));
        }
        let first = tensor.data.wrapping_add(tensor.byte_offset as usize);
        // SAFETY: the bytes are accepted only if they lie in the storage, which is guarded, or is
        // checked again under the GIL just before they are read.
        Ok(unsafe { sources.push_lent(first, dtype, (&shape, &strides), is_plain)? })
    }
}
