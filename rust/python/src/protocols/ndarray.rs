//! Reads NumPy's array struct, which is several times quicker than its buffer and has every dtype.

use std::{ffi::c_int, ops::Range, slice};

use pyo3::{ffi, prelude::*};
use strideview::{DType, embed::Sources};

use super::Loan;
use crate::{
    base::{args::Any, error::Result, glue::imported},
    classes::dtype,
};

/// The head of `PyArrayObject_fields`, which is part of NumPy's ABI in versions 1 and 2.
#[repr(C)]
struct Fields {
    head: ffi::PyObject,
    data: *mut u8,
    ndim: c_int,
    shape: *const usize,
    strides: *const isize,
    base: *mut ffi::PyObject,
    dtype: *mut ffi::PyObject,
    flags: c_int,
}

const WRITEABLE: c_int = 0x400;

/// An instance of `ndarray` or of a subclass.
pub(crate) struct Array<'a, 'py>(&'a Any<'py>);

impl<'a, 'py> Array<'a, 'py> {
    #[inline]
    pub fn of(object: &'a Any<'py>) -> PyResult<Option<Self>> {
        let class = imported!(object.py(), "numpy", "ndarray");
        // SAFETY: both are live objects. Unlike `isinstance`, this cannot be told a lie.
        let is_array = unsafe { ffi::PyObject_TypeCheck(object.as_ptr(), class.as_ptr().cast()) };
        Ok((is_array != 0).then_some(Self(object)))
    }

    #[inline]
    pub fn is_of_subclass(&self) -> PyResult<bool> {
        Ok(self.0.get_type_ptr().cast() != imported!(self.0.py(), "numpy", "ndarray").as_ptr())
    }

    fn fields(&self) -> *const Fields {
        self.0.as_ptr().cast()
    }

    pub fn base(&self) -> Option<Any<'py>> {
        // SAFETY: an array has these fields, and owns its base if it has one.
        unsafe { Bound::from_borrowed_ptr_or_opt(self.0.py(), (*self.fields()).base) }
    }

    fn numpy_dtype(&self) -> Any<'py> {
        // SAFETY: an array has these fields, and always owns a dtype.
        unsafe { Bound::from_borrowed_ptr(self.0.py(), (*self.fields()).dtype) }
    }

    /// The object at the end of its chain of arrays, unless that is an array that owns its bytes.
    #[inline(always)]
    pub fn root(&self) -> Option<usize> {
        let mut link = self.0.as_ptr();
        // SAFETY: each link is owned by the one before it, and is read only if it is an array.
        unsafe {
            while !link.is_null() && ffi::Py_TYPE(link) == self.0.get_type_ptr() {
                link = (*link.cast::<Fields>()).base;
            }
        }
        (!link.is_null()).then_some(link.addr())
    }

    /// Adds its elements to `sources`, if `accept` takes their addresses. `known` is the last NumPy
    /// dtype that was parsed.
    #[inline(always)]
    pub(super) fn lend(
        &self,
        sources: &mut Sources<'a>,
        known: &mut Option<(Any<'py>, DType)>,
        accept: impl FnOnce(Range<usize>) -> bool,
    ) -> Result<bool> {
        // SAFETY: as in `loan`. The borrow keeps the array alive for as long as the sources.
        unsafe {
            loop {
                let Fields { data, ndim, shape, strides, dtype: numpy, .. } = *self.fields();
                if let Some((_, dtype)) = known.as_ref().filter(|known| known.0.as_ptr() == numpy) {
                    let geometry = match ndim as usize {
                        0 => (&[][..], &[][..]),
                        ndim => (
                            slice::from_raw_parts(shape, ndim),
                            slice::from_raw_parts(strides, ndim),
                        ),
                    };
                    return Ok(sources.push_lent(data, dtype, geometry, accept)?);
                }
                let numpy = self.numpy_dtype();
                *known = Some((numpy.clone(), dtype::parse(&numpy)?));
            }
        }
    }

    #[inline(always)]
    pub fn loan(&self) -> Result<Loan<'py>> {
        // Parsing can run Python code, which could give the array another dtype and shape.
        let dtype = loop {
            let numpy = self.numpy_dtype();
            let dtype = dtype::parse(&numpy)?;
            if numpy.is(self.numpy_dtype()) {
                break dtype;
            }
        };
        // SAFETY: an array has these fields, with `ndim` lengths and strides, and no Python code
        // runs while they are read. It keeps its elements valid for as long as it lives.
        unsafe {
            let Fields { data, ndim, shape, strides, flags, .. } = *self.fields();
            let geometry = match ndim as usize {
                0 => (&[][..], None),
                ndim => {
                    (slice::from_raw_parts(shape, ndim), Some(slice::from_raw_parts(strides, ndim)))
                }
            };
            Loan::new(data, dtype, geometry, flags & WRITEABLE != 0, self.0.clone())
        }
    }
}
