//! One element as a Python number, and back.

use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyBool, PyBytes, PyComplex, PyFloat, PyInt, PyString, PyTuple},
};
use smallvec::SmallVec;
use strideview::{DType, Index, Order, Scalar, View, embed};

use super::array::snapshot;
use crate::{
    base::{args::Any, error::Result, glue::imported},
    capi::{
        calls,
        objects::{self, intern},
    },
    classes::dtype::Tag,
    protocols,
};

/// The one element of `view`, as `ndarray.item` gives it.
pub(crate) fn read<'py>(py: Python<'py>, view: &View) -> Result<Any<'py>> {
    read_at(py, view, &[])
}

/// The same for the one that `index` picks.
#[inline]
pub(crate) fn read_at<'py>(py: Python<'py>, view: &View, index: &[Index]) -> Result<Any<'py>> {
    let one = || view.index(index);
    macro_rules! number {
        ($type:ty) => {{
            let mut bytes = [0; size_of::<$type>()];
            if !embed::read_element(view, index, &mut bytes) {
                one()?.read_into(&mut bytes)?;
            }
            <$type>::from_ne_bytes(bytes)
        }};
    }
    let Some(scalar) = view.dtype().scalar() else {
        let mut bytes = [0; 8];
        let array = match view.dtype().tag::<Tag>() {
            Some(tag) if tag.is_time && embed::read_element(view, index, &mut bytes) => {
                imported!(py, "numpy", "frombuffer")
                    .call1((objects::bytes(py, &bytes)?, &tag.numpy))?
            }
            _ => snapshot(py, &one()?)?,
        };
        return Ok(calls::method(&array, intern!(py, "item")?)?);
    };
    Ok(match scalar {
        _ if view.dtype().is_swapped() => {
            return read(py, &one()?.copy_as(scalar.into(), Order::C)?);
        }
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
            let [re, im] = one()?.copy_as(Scalar::C128.into(), Order::C)?.to_vec::<[f64; 2]>()?[0];
            PyComplex::from_doubles(py, re, im).into_bound_py_any(py)
        }
        _ => return read(py, &one()?.copy_as(Scalar::F32.into(), Order::C)?),
    }?)
}

/// The bytes of a Python number as `dtype`, in the cases where it converts with no doubt.
#[inline]
pub(crate) fn encode(value: &Any, dtype: &DType) -> Option<SmallVec<[u8; 8]>> {
    macro_rules! bytes {
        ($number:expr) => {
            Some(SmallVec::<[u8; 8]>::from_slice(&$number.to_ne_bytes()))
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
    } else if let Ok(truth) = value.cast_exact::<PyBool>() {
        return bytes!(u8::from(truth.is_true())).filter(|_| scalar == Scalar::Bool);
    } else {
        return protocols::scalar_bytes(value, dtype);
    };
    match scalar {
        Scalar::F64 => bytes!(float),
        // NumPy warns of an overflow.
        Scalar::F32 if float.abs() <= f32::MAX.into() => bytes!(float as f32),
        _ => None,
    }
}

/// The same for any value that is one item as `x[...] = value` takes it. NumPy packs records and dates.
#[inline]
pub(crate) fn assigned(value: &Any, dtype: &DType) -> Option<SmallVec<[u8; 8]>> {
    match dtype.tag::<Tag>() {
        Some(tag) if tag.is_record || tag.is_time => packed(value, tag).ok()?,
        _ => encode(value, dtype),
    }
}

fn packed(value: &Any, tag: &Tag) -> PyResult<Option<SmallVec<[u8; 8]>>> {
    let py = value.py();
    let generic = imported!(py, "numpy", "generic");
    let is_numpys = |one: &Any| one.get_type().is_subclass(&generic).unwrap_or(false);
    // Anything else might hide a mask.
    let is_plain = |one: Any| {
        one.is_instance_of::<PyInt>()
            || one.is_instance_of::<PyFloat>()
            || one.is_instance_of::<PyString>()
            || one.is_instance_of::<PyBytes>()
            || is_numpys(&one)
    };
    let is_row = || value.cast_exact::<PyTuple>().is_ok_and(|row| row.iter().all(is_plain));
    if !(tag.is_record && is_row() || is_numpys(value)) {
        return Ok(None);
    }
    let no_axes = PyTuple::empty(py);
    let one = imported!(py, "numpy", "zeros").call1((&no_axes, &tag.numpy))?;
    imported!(py, "operator", "setitem").call1((&one, no_axes, value))?;
    Ok(Some(calls::method(&one, intern!(py, "tobytes")?)?.cast::<PyBytes>()?.as_bytes().into()))
}
