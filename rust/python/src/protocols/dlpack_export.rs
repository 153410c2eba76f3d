//! DLPack, as a producer.

use std::ptr::null_mut;

use pyo3::{ffi, prelude::*};
use strideview::View;

use super::{
    buffer_export::address,
    dlpack::{self, Legacy, Managed, Tensor, Type, Versioned},
};
use crate::{
    base::{
        args::Any,
        error::{Result, buffer_error, named},
    },
    classes::view::PyView,
};

fn type_of(py: Python, view: &View) -> Result<Type> {
    let dtype = view.dtype();
    let native = dtype.scalar().map_or_else(|| dtype.clone(), Into::into);
    let found = dlpack::types().find(|(_, known)| *known == native).map(|(theirs, _)| theirs);
    let message =
        || format!("DLPack has no type for {dtype}. Use .reinterpret('uint8') for the bytes.");
    found.ok_or_else(|| named(py, "DTypeBufferError", (message(),)).into())
}

/// The type and number of the device that has the view.
pub(crate) fn dlpack_device(view: &View) -> (i32, i32) {
    view.memory().cuda_device().map_or((dlpack::CPU, 0), |device| (dlpack::CUDA, device as i32))
}

/// The address of the first element on that device.
fn first(py: Python, view: &View) -> PyResult<*mut u8> {
    match view.memory().cuda_device().and_then(|_| view.cuda_ptr().ok()) {
        Some(address) => Ok(std::ptr::without_provenance_mut(address as usize)),
        None => address(py, view),
    }
}

/// Why only a copy of the view could be exported, if that is so. It fails if not even that could.
pub(crate) fn dlpack_refusal(py: Python, view: &View) -> Result<Option<&'static str>> {
    first(py, view)?;
    type_of(py, view)?;
    let layout = view.layout();
    let steps = || {
        layout
            .shape()
            .iter()
            .zip(layout.strides())
            .filter(|(len, _)| **len > 1 && !layout.is_empty())
    };
    Ok(if view.dtype().is_swapped() {
        Some("its byte order is not the machine's")
    } else if steps().any(|(_, &stride)| stride < 0) {
        Some("it has a negative stride")
    } else if !view.is_aligned()
        || steps().any(|(_, &stride)| stride % layout.itemsize() as isize != 0)
    {
        Some("its items are not aligned")
    } else {
        None
    })
}

/// One export. The consumer's pointer to `managed` is also a pointer to all of this.
#[repr(C)]
struct Export<T> {
    managed: T,
    /// The lengths, and then the strides.
    _geometry: Vec<i64>,
    _view: Py<PyView>,
}

/// Runs on any thread, with or without the GIL. After the interpreter has gone, it leaks.
unsafe extern "C" fn delete<T>(managed: *mut T) {
    // PyO3's own count cannot be trusted here: a consumer that this library called, such as JAX,
    // may have released the GIL behind its back. So CPython is asked first.
    // SAFETY: the interpreter is running, and the two GIL calls are paired. The pointer is that of
    // a leaked `Export`, which DLPack has deleted once.
    unsafe {
        if ffi::Py_IsInitialized() != 0 {
            let before = ffi::PyGILState_Ensure();
            Python::try_attach(|_| drop(Box::from_raw(managed.cast::<Export<T>>())));
            ffi::PyGILState_Release(before);
        }
    }
}

/// A consumer renames the capsule when it takes over the deleter.
unsafe extern "C" fn destroy<T: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: CPython passes the capsule, and under its first name the export is still its own.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, T::NAMES[0].as_ptr()) != 0 {
            T::delete(ffi::PyCapsule_GetPointer(capsule, T::NAMES[0].as_ptr()).cast());
        }
    }
}

/// What sort of capsule to make.
pub(crate) struct Capsule {
    pub versioned: bool,
    pub copied: bool,
}

impl Capsule {
    pub fn of<'py>(&self, owner: &Bound<'py, PyView>) -> Result<Any<'py>> {
        let (py, view) = (owner.py(), &owner.get().inner);
        if let Some(why) = dlpack_refusal(py, view)? {
            return Err(buffer_error(why));
        }
        // Consumers ignore the read-only flag.
        if let Some(apart) = strideview::embed::apart_from_file(view)? {
            return self.of(&Bound::new(py, PyView::new(py, apart.as_readonly(), None)?)?);
        }
        let (layout, ndim) = (view.layout(), view.layout().ndim());
        let mut geometry: Vec<i64> = layout.shape().iter().map(|&len| len as i64).collect();
        geometry.last_mut().into_iter().for_each(|last| *last /= layout.block_size() as i64);
        geometry.resize(2 * ndim, 0);
        // An axis that goes nowhere gets the stride that it would have if packed, as consumers
        // look at it all the same.
        let mut packed = 1_i64;
        for axis in (0..ndim).rev() {
            let moves = geometry[axis] > 1 && !layout.is_empty();
            geometry[ndim + axis] = if moves {
                (layout.strides()[axis] / layout.itemsize() as isize) as i64
            } else {
                packed
            };
            packed = geometry[ndim + axis].max(1).saturating_mul(geometry[axis].max(1));
        }
        let tensor = Tensor {
            data: if layout.is_empty() { null_mut() } else { first(py, view)? },
            device: dlpack_device(view).into(),
            ndim: ndim as i32,
            dtype: type_of(py, view)?,
            shape: geometry.as_mut_ptr(),
            strides: geometry.as_mut_ptr().wrapping_add(ndim),
            byte_offset: 0,
        };
        if !self.versioned {
            return wrap(
                Legacy { tensor, context: null_mut(), deleter: Some(delete) },
                geometry,
                owner,
            );
        }
        let flags = u64::from(view.is_readonly()) * dlpack::READ_ONLY
            + u64::from(self.copied) * dlpack::IS_COPIED;
        wrap(
            Versioned {
                version: [1, 1],
                context: null_mut(),
                deleter: Some(delete),
                flags,
                tensor,
            },
            geometry,
            owner,
        )
    }
}

fn wrap<'py, T: Managed>(
    managed: T,
    geometry: Vec<i64>,
    owner: &Bound<'py, PyView>,
) -> Result<Any<'py>> {
    let export = Box::into_raw(Box::new(Export {
        managed,
        _geometry: geometry,
        _view: owner.clone().unbind(),
    }));
    // SAFETY: the name is static. The capsule takes over the export, unless it cannot be made.
    unsafe {
        let capsule = ffi::PyCapsule_New(export.cast(), T::NAMES[0].as_ptr(), Some(destroy::<T>));
        Ok(Bound::from_owned_ptr_or_err(owner.py(), capsule)
            .inspect_err(|_| T::delete(export.cast()))?)
    }
}
