//! Reads NumPy's array struct, which is several times quicker than its buffer and has every dtype.

use std::{ffi::c_int, ops::Range, slice};

use pyo3::{ffi, prelude::*, sync::PyOnceLock};
use smallvec::SmallVec;
use strideview::{
    DType, Scalar,
    embed::{Contiguous, Sources},
};

use super::Loan;
use crate::{
    base::{args::Any, error::Result, glue::imported},
    capi::objects::cached,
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

const C_CONTIGUOUS: c_int = 0x1;
const OWNDATA: c_int = 0x4;
const WRITEABLE: c_int = 0x400;

/// An instance of `ndarray` or of a subclass.
pub(crate) struct Array<'a, 'py>(&'a Any<'py>);

impl<'a, 'py> Array<'a, 'py> {
    #[inline]
    pub(super) fn class(py: Python<'py>) -> PyResult<&'py Any<'py>> {
        Ok(imported!(py, "numpy", "ndarray").0)
    }

    /// `object`, if it is exactly of NumPy's `class`. This runs no Python code.
    ///
    /// # Safety
    ///
    /// `class` is what [`class`](Self::class) gave.
    #[inline(always)]
    pub(super) unsafe fn exactly(object: &'a Any<'py>, class: &Any) -> Option<Self> {
        (object.get_type_ptr().cast() == class.as_ptr()).then_some(Self(object))
    }

    #[inline]
    pub fn of(object: &'a Any<'py>) -> PyResult<Option<Self>> {
        let class = Self::class(object.py())?;
        // SAFETY: both are live objects. Unlike `isinstance`, this cannot be told a lie.
        let is_array = unsafe { ffi::PyObject_TypeCheck(object.as_ptr(), class.as_ptr().cast()) };
        Ok((is_array != 0).then_some(Self(object)))
    }

    #[inline]
    pub fn is_of_subclass(&self) -> PyResult<bool> {
        Ok(self.0.get_type_ptr().cast() != Self::class(self.0.py())?.as_ptr())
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
            while ffi::Py_TYPE(link) == self.0.get_type_ptr() {
                match *link.cast::<Fields>() {
                    Fields { flags, .. } if flags & OWNDATA != 0 => return None,
                    Fields { base, .. } if base.is_null() => break,
                    Fields { base, .. } => link = base,
                }
            }
        }
        Some(link.addr())
    }

    /// Whether it has an axis, and lies in C order.
    #[inline]
    pub fn has_c_order(&self) -> bool {
        // SAFETY: an array has these fields.
        unsafe { (*self.fields()).ndim > 0 && (*self.fields()).flags & C_CONTIGUOUS != 0 }
    }

    /// Its elements, if they are NumPy's own, lie in C order, and have one of the `built_in` dtypes.
    ///
    /// # Safety
    ///
    /// No Python code runs while the result lives.
    #[inline(always)]
    pub(super) unsafe fn contiguous(&self, built_in: &[Py<PyAny>]) -> Option<Contiguous<'a>> {
        if !self.has_c_order() || self.root().is_some() {
            return None;
        }
        // SAFETY: as in `loan`, and the borrow keeps the array alive.
        unsafe {
            let Fields { data, ndim, shape, dtype, flags, .. } = *self.fields();
            let scalar = Scalar::ALL[built_in.iter().position(|known| known.as_ptr() == dtype)?];
            let shape = slice::from_raw_parts(shape, ndim as usize);
            Contiguous::lent(data, scalar.into(), shape, flags & WRITEABLE != 0)
        }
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

/// The bytes of `value`, if it is NumPy's own scalar of `dtype`.
#[inline]
pub(crate) fn scalar_bytes(value: &Any, dtype: &DType) -> Option<SmallVec<[u8; 8]>> {
    static CLASSES: PyOnceLock<Vec<Py<PyAny>>> = PyOnceLock::new();
    let (py, scalar) = (value.py(), dtype.scalar().filter(|_| !dtype.is_swapped())?);
    let all = || dtype::built_in(py)?.iter().map(|dtype| dtype.getattr(py, "type")).collect();
    let class = cached(py, &CLASSES, all).ok()?.get(scalar as usize)?;
    if value.get_type_ptr().cast() != class.as_ptr() {
        return None;
    }
    // SAFETY: in NumPy's ABI such an object is its head and then its value, which never changes.
    Some(unsafe { slice::from_raw_parts(value.as_ptr().add(1).cast(), scalar.size()) }.into())
}
