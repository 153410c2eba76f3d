//! One element as a Python number, and back.

use pyo3::{
    IntoPyObjectExt,
    exceptions::PyTypeError,
    prelude::*,
    types::{PyBool, PyComplex, PyFloat, PyInt, PyType},
};
use smallvec::SmallVec;
use strideview::{DType, Order, Scalar, View};

use crate::{args::Any, error::Result, export, view::PyView};

/// The one element of `view`, as `ndarray.item` gives it.
pub(crate) fn read<'py>(py: Python<'py>, view: &View) -> Result<Any<'py>> {
    macro_rules! number {
        ($type:ty) => {{
            let mut bytes = [0; size_of::<$type>()];
            view.read_into(&mut bytes)?;
            <$type>::from_ne_bytes(bytes)
        }};
    }
    let Some(scalar) = view.dtype().scalar() else {
        return Ok(snapshot(py, view)?.call_method0("item")?);
    };
    Ok(match scalar {
        _ if view.dtype().is_swapped() => return read(py, &view.copy_as(scalar.into(), Order::C)?),
        Scalar::Bool => (number!(u8) != 0).into_bound_py_any(py),
        Scalar::U8 => number!(u8).into_bound_py_any(py),
        Scalar::U16 => number!(u16).into_bound_py_any(py),
        Scalar::U32 => number!(u32).into_bound_py_any(py),
        Scalar::U64 => number!(u64).into_bound_py_any(py),
        Scalar::I8 => number!(i8).into_bound_py_any(py),
        Scalar::I16 => number!(i16).into_bound_py_any(py),
        Scalar::I32 => number!(i32).into_bound_py_any(py),
        Scalar::I64 => number!(i64).into_bound_py_any(py),
        Scalar::F32 => number!(f32).into_bound_py_any(py),
        Scalar::F64 => number!(f64).into_bound_py_any(py),
        Scalar::C64 | Scalar::C128 => {
            let [re, im] = view.copy_as(Scalar::C128.into(), Order::C)?.to_vec::<[f64; 2]>()?[0];
            PyComplex::from_doubles(py, re, im).into_bound_py_any(py)
        }
        _ => return read(py, &view.copy_as(Scalar::F32.into(), Order::C)?),
    }?)
}

impl PyView {
    /// The element of a 0-d view, converted by a built-in class.
    fn converted<'py>(&self, class: Bound<'py, PyType>) -> Result<Any<'py>> {
        if self.geometry().ndim() > 0 {
            let message = format!("only a 0-d view converts to {}. Use .item().", class.name()?);
            return Err(PyTypeError::new_err(message).into());
        }
        Ok(class.call1((read(class.py(), &self.inner)?,))?)
    }
}

// Without these, Python would parse the view's buffer as text.
#[pymethods]
impl PyView {
    fn __int__<'py>(&self, py: Python<'py>) -> Result<Any<'py>> {
        self.converted(py.get_type::<PyInt>())
    }

    fn __float__<'py>(&self, py: Python<'py>) -> Result<Any<'py>> {
        self.converted(py.get_type::<PyFloat>())
    }

    fn __complex__<'py>(&self, py: Python<'py>) -> Result<Any<'py>> {
        self.converted(py.get_type::<PyComplex>())
    }

    /// As for any sequence, whether it has a length; a 0-d view is its element.
    fn __bool__(&self, py: Python) -> Result<bool> {
        match self.inner.shape() {
            [] => Ok(read(py, &self.inner)?.is_truthy()?),
            [len, ..] => Ok(*len > 0),
        }
    }

    fn __contains__(&self, value: &Any) -> Result<bool> {
        Ok(snapshot(value.py(), &self.inner)?.contains(value)?)
    }
}

/// A NumPy array of the elements, read under one lease. It needs no ml_dtypes.
pub(crate) fn snapshot<'py>(py: Python<'py>, view: &View) -> Result<Any<'py>> {
    let dtype = plain(view.dtype());
    crate::dtype::to_numpy(py, &dtype)?;
    export::to_array(&Bound::new(py, PyView::new(py, view.copy_as(dtype, Order::C)?, None)?)?)
}

/// A type that holds the same values, and that NumPy has by itself.
fn plain(dtype: &DType) -> DType {
    if crate::dtype::is_extension(dtype) { Scalar::F32.into() } else { dtype.clone() }
}

/// The NumPy dtype through which values reach or leave `dtype`. Block types have none.
pub(crate) fn plain_numpy<'py>(py: Python<'py>, dtype: &DType) -> Result<Any<'py>> {
    crate::dtype::to_numpy(py, &plain(dtype))
}

/// The bytes of a Python number as `dtype`, in the cases where it converts with no doubt.
#[inline]
pub(crate) fn encode(value: &Any, dtype: &DType) -> Option<SmallVec<[u8; 8]>> {
    macro_rules! bytes {
        ($number:expr) => {
            Some(SmallVec::from_slice(&$number.to_ne_bytes()))
        };
    }
    let scalar = dtype.scalar().filter(|_| !dtype.is_swapped())?;
    let float = if let Ok(float) = value.cast_exact::<PyFloat>() {
        float.value()
    } else if value.is_exact_instance_of::<PyInt>() {
        let int: i64 = value.extract().ok()?;
        match scalar {
            Scalar::U8 => return bytes!(u8::try_from(int).ok()?),
            Scalar::U16 => return bytes!(u16::try_from(int).ok()?),
            Scalar::U32 => return bytes!(u32::try_from(int).ok()?),
            Scalar::U64 => return bytes!(u64::try_from(int).ok()?),
            Scalar::I8 => return bytes!(i8::try_from(int).ok()?),
            Scalar::I16 => return bytes!(i16::try_from(int).ok()?),
            Scalar::I32 => return bytes!(i32::try_from(int).ok()?),
            Scalar::I64 => return bytes!(int),
            _ => f64::from(i32::try_from(int).ok()?),
        }
    } else {
        let truth = value.cast_exact::<PyBool>().ok().filter(|_| scalar == Scalar::Bool)?;
        return bytes!(u8::from(truth.is_true()));
    };
    match scalar {
        Scalar::F64 => bytes!(float),
        // NumPy warns of an overflow.
        Scalar::F32 if float.abs() <= f32::MAX.into() => bytes!(float as f32),
        _ => None,
    }
}
