//! Python's integers, which have no width. NumPy wraps or rounds those in a list in silence.

use pyo3::{
    prelude::*,
    types::{PyFloat, PyInt, PyList, PySequence, PyString, PyTuple},
};
use strideview::{DType, MAX_RANK, Scalar};

use crate::{
    base::{
        args::Any,
        error::{Result, bail},
        glue::imported,
    },
    capi::objects::intern,
};

/// The first integer in `value`, or in the sequences nested in it, that fails `fits`. One of over 64 bits
/// is given to that as `None`.
fn misfit<'py>(
    value: &Any<'py>,
    fits: &impl Fn(Option<i128>) -> bool,
    depth: usize,
) -> PyResult<Option<Any<'py>>> {
    // A list of NumPy's integers says as little of their width.
    let is_listed = || {
        let is_other = depth > 0 && !(value.is_instance_of::<PyFloat>() || is_nest(value));
        PyResult::Ok(is_other && value.is_instance(&*imported!(value.py(), "numpy", "integer"))?)
    };
    if value.is_instance_of::<PyInt>() || is_listed()? && value.hasattr("__index__")? {
        let narrow = value.extract::<i64>().map(i128::from);
        let number = narrow.or_else(|_| value.extract::<u64>().map(i128::from));
        return Ok((!fits(number.ok())).then(|| value.clone()));
    }
    if depth < MAX_RANK && is_nest(value) {
        for item in value.try_iter()? {
            if let found @ Some(_) = misfit(&item?, fits, depth + 1)? {
                return Ok(found);
            }
        }
    }
    Ok(None)
}

/// Whether NumPy would convert its items one by one.
#[inline]
fn is_nest(value: &Any) -> bool {
    value.is_instance_of::<PyList>()
        || value.is_instance_of::<PyTuple>()
        || !(value.is_instance_of::<PyFloat>()
            || value.is_instance_of::<PyString>()
            || crate::protocols::has_buffer(value))
            && value.is_instance_of::<PySequence>()
}

fn is_exact_as_f64(number: Option<i128>) -> bool {
    number.is_some_and(|number| number as f64 as i128 == number)
}

/// Python refuses to print one of thousands of digits.
fn shown(number: &Any) -> String {
    number.str().map_or_else(|_| "of thousands of digits".into(), |text| text.to_string())
}

/// Fails if an integer in `value` would change as `dtype`. A float type that the user `chose` may round.
pub(crate) fn check(value: &Any, dtype: &DType, chose: bool) -> Result<()> {
    use Scalar::*;
    let bits = 8 * dtype.itemsize();
    let within = |range: std::ops::Range<i128>| {
        misfit(value, &|number| number.is_some_and(|number| range.contains(&number)), 0)
    };
    let found = match dtype.scalar() {
        Some(U8 | U16 | U32 | U64) => within(0..1 << bits)?,
        Some(I8 | I16 | I32 | I64) => within(-(1 << (bits - 1))..1 << (bits - 1))?,
        Some(F64 | C128) if !chose => misfit(value, &is_exact_as_f64, 0)?,
        _ => None,
    };
    found.map_or(Ok(()), |it| bail!(Overflow, "the integer {} does not fit {dtype}", shown(&it)))
}

/// What `np.asarray` makes of `value`, unless that loses an integer.
pub(crate) fn exact_array<'py>(value: &Any<'py>) -> Result<Any<'py>> {
    let py = value.py();
    let array = imported!(py, "strideview._values", "as_array").call1((value,))?;
    let kind = array.getattr(intern!(py, "dtype")?)?.getattr(intern!(py, "kind")?)?;
    let is_small = |number: Option<i128>| number.is_some_and(|number| number.abs() <= 1 << 53);
    if !matches!(kind.extract::<char>()?, 'f' | 'c' | 'O') || misfit(value, &is_small, 0)?.is_none()
    {
        return Ok(array);
    }
    let unsigned = imported!(py, "strideview._values", "as_unsigned").call1((value,))?;
    if !unsigned.is_none() {
        return Ok(unsigned);
    }
    match misfit(value, &is_exact_as_f64, 0)? {
        Some(it) => {
            bail!(Overflow, "no dtype holds the integer {} and any values beside it", shown(&it))
        }
        None => Ok(array),
    }
}
