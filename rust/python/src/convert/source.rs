//! Whatever can be copied from, in a form that the engine takes.

use pyo3::{
    prelude::*,
    types::{PyBytes, PyFloat, PyInt},
};
use smallvec::{SmallVec, smallvec};
use strideview::{Casting, DType, Order, Scalar, View, embed::Contiguous};

use super::{
    array::{plain_numpy, snapshot},
    integers, scalar,
    wrap::{Purpose::Read, Wrapped, try_wrap, wrap},
};
use crate::{
    base::{args::Any, error::Result, faults::reported, glue::imported},
    capi::objects::intern,
    classes::{dtype, view::PyView},
    protocols::Array,
};

/// A value that is ready to be written. It is lent to a closure, since moving a view is slow.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    /// The bytes of one element.
    Item(&'a [u8]),
    View(&'a View, Casting),
}

impl Source<'_> {
    #[inline(always)]
    pub fn write_to(self, dst: &View) -> Result<()> {
        if let Self::View(src, _) = self
            && Contiguous::of(src).and_then(|src| Contiguous::of(dst)?.copy_from(&src)).is_some()
        {
            return Ok(());
        }
        Ok(match self {
            Self::Item(item) => dst.fill_bytes(item),
            Self::View(src, casting) => dst.cast_from(src, casting),
        }?)
    }
}

/// `value` as `np.copyto(dst, value, casting=rule)` takes it.
#[inline(always)]
pub(crate) fn copied<T>(
    value: &Any,
    dst: &View,
    rule: Casting,
    then: impl FnOnce(Source) -> Result<T>,
) -> Result<T> {
    let py = value.py();
    if let Some(src) = as_view(value, dst)? {
        return viewed(py, &src, dst.dtype(), rule, then);
    }
    if rule >= Casting::Safe
        && let Some(item) = scalar::encode(value, dst.dtype())
    {
        return then(Source::Item(&item));
    }
    let args = (value, plain_numpy(py, dst.dtype())?, rule.to_string());
    let array = imported!(py, "strideview._values", "copied").call1(args)?;
    integers::check(value, dst.dtype(), true)?;
    viewed(py, &*wrap(&array, Read)?, dst.dtype(), Casting::Unsafe, then)
}

/// `value` as `dst[...] = value` takes it.
#[inline(always)]
pub(crate) fn assigned<T>(
    value: &Any,
    dst: &View,
    then: impl FnOnce(Source) -> Result<T>,
) -> Result<T> {
    assigned_as(value, dst, dst.shape(), then)
}

/// The same for some elements of `dst` that have this shape.
#[inline(always)]
pub(crate) fn assigned_as<T>(
    value: &Any,
    dst: &View,
    shape: &[usize],
    then: impl FnOnce(Source) -> Result<T>,
) -> Result<T> {
    let py = value.py();
    if let Ok(view) = value.cast_exact::<PyView>() {
        return viewed(py, &view.get().inner, dst.dtype(), Casting::Unsafe, then);
    } else if let Some(item) = scalar::assigned(value, dst.dtype()) {
        return then(Source::Item(&item));
    }
    let is_scalar = value.get_type().is_subclass(&*imported!(py, "numpy", "generic"))?;
    // NumPy parses bytes as a number. Only a run of one-byte items takes them as they are.
    let is_text =
        value.is_instance_of::<PyBytes>() && (dst.dtype().itemsize() > 1 || shape.is_empty());
    if !is_scalar
        && !is_text
        && let Some(src) = as_view(value, dst)?
    {
        return viewed(py, &src, dst.dtype(), Casting::Unsafe, then);
    }
    let args = (value, plain_numpy(py, dst.dtype())?, shape);
    let array = imported!(py, "strideview._values", "assigned").call1(args)?;
    viewed(py, &*wrap(&array, Read)?, dst.dtype(), Casting::Unsafe, then)
}

/// A view, on its way to the type `to`.
#[inline(always)]
pub(crate) fn viewed<T>(
    py: Python,
    src: &View,
    to: &DType,
    casting: Casting,
    then: impl FnOnce(Source) -> Result<T>,
) -> Result<T> {
    let converted = if src.dtype() == to { None } else { Some(prepared(py, src, to, casting)?) };
    then(Source::View(converted.as_ref().unwrap_or(src), casting))
}

/// `value` as a view, unless it is something that NumPy would convert value by value.
#[inline]
fn as_view<'a, 'py>(value: &'a Any<'py>, dst: &View) -> Result<Option<Wrapped<'a, 'py>>> {
    let is_number =
        value.is_exact_instance_of::<PyInt>() || value.is_exact_instance_of::<PyFloat>();
    let is_text = || dst.dtype().tag::<dtype::Tag>().is_some() && value.is_instance_of::<PyBytes>();
    if is_number || is_text() {
        return Ok(None);
    }
    match try_wrap(value, Read) {
        // An array of objects.
        Err(_)
            if Array::of(value)?.is_some()
                && value
                    .getattr(intern!(value.py(), "dtype")?)?
                    .getattr(intern!(value.py(), "hasobject")?)?
                    .is_truthy()? =>
        {
            Ok(None)
        }
        wrapped => wrapped,
    }
}

fn constant<'a, 'py>(number: f64) -> Result<Wrapped<'a, 'py>> {
    Ok(Wrapped::New(View::from_vec(vec![number], &[])?, None))
}

/// One element of `dtype`, converted from `value` as an assignment would.
pub(crate) fn item(value: &Any, dtype: &DType) -> Result<SmallVec<[u8; 8]>> {
    if let Some(item) = scalar::assigned(value, dtype) {
        return Ok(item);
    }
    plain_numpy(value.py(), dtype)?;
    let (one, mut item) = (View::zeros(&[], dtype.clone())?, smallvec![0; dtype.itemsize()]);
    reported(value.py(), || assigned(value, &one, |source| source.write_to(&one)))?;
    Ok(one.read_into(&mut item).map(|()| item)?)
}

/// An operand of a scaled copy.
pub(crate) fn numbers<'a, 'py>(value: &'a Any<'py>) -> Result<Wrapped<'a, 'py>> {
    if value.is_instance_of::<PyFloat>() || value.is_instance_of::<PyInt>() {
        return constant(value.extract()?);
    }
    values(value)
}

/// Anything that can be viewed, or else what `np.asarray` makes of it.
#[inline]
pub(crate) fn values<'a, 'py>(value: &'a Any<'py>) -> Result<Wrapped<'a, 'py>> {
    if let Some(view) = try_wrap(value, Read)? {
        return Ok(view);
    }
    Ok(Wrapped::New(wrap(&integers::exact_array(value)?, Read)?.clone(), None))
}

/// A scale and a bias, of which one may be missing.
pub(crate) fn factors<'a, 'py>(
    scale: Option<&'a Any<'py>>,
    bias: Option<&'a Any<'py>>,
) -> Result<[Wrapped<'a, 'py>; 2]> {
    // Adding -0.0 changes nothing, not even the sign of a zero.
    Ok([
        scale.map_or_else(|| constant(1.0), numbers)?,
        bias.map_or_else(|| constant(-0.0), numbers)?,
    ])
}

/// The type that `astype(dtype)` gives, which for text and dates depends on the source's.
pub(crate) fn target(dtype: Option<&Any>, from: &DType) -> Result<DType> {
    let Some(dtype) = dtype else { return Ok(from.clone()) };
    match dtype::parse(dtype) {
        Ok(to) if to.tag::<dtype::Tag>().is_none() => Ok(to),
        _ => {
            let py = dtype.py();
            let resolve = imported!(py, "strideview._values.dtypes", "resolved");
            dtype::parse(&resolve.call1((plain_numpy(py, from)?, dtype))?)
        }
    }
}

/// Whether only NumPy can convert to and from the type.
pub(crate) fn is_numpys(dtype: &DType) -> bool {
    dtype.tag::<dtype::Tag>().is_some()
}

pub(crate) fn is_complex(dtype: &DType) -> bool {
    matches!(dtype.scalar(), Some(Scalar::C64 | Scalar::C128))
}

/// Dates and durations are counts of their unit, in 64 bits. If the cast is between one and a number
/// that converts as that count does, this is `src` as what the engine needs.
fn as_counts(src: &View, to: &DType) -> Result<Option<View>> {
    use Scalar::*;
    let is_time = |dtype: &DType| dtype.tag::<dtype::Tag>().is_some_and(|tag| tag.is_time);
    let is_integer = |dtype: &DType| {
        matches!(dtype.scalar(), Some(Bool | U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64))
    };
    let (from, count) = (src.dtype(), DType::of::<i64>());
    Ok(if is_time(from) && (is_integer(to) || matches!(to.scalar(), Some(F32 | F64))) {
        Some(src.reinterpret(count)?)
    } else if is_time(to) && *from == count {
        Some(src.reinterpret(to.clone())?)
    } else if is_time(to) && is_integer(from) {
        Some(src.copy_as(count, Order::C)?.reinterpret(to.clone())?)
    } else {
        None
    })
}

/// `src`, ready for the engine to cast to `to`. NumPy converts what the engine only carries.
pub(crate) fn prepared(py: Python, src: &View, to: &DType, casting: Casting) -> Result<View> {
    let from = src.dtype();
    if casting == Casting::Unsafe
        && let Some(counted) = as_counts(src, to)?
    {
        return Ok(counted);
    }
    if from != to && [from, to].into_iter().any(is_numpys) {
        let (values, numpy) = (snapshot(py, src)?, plain_numpy(py, to)?);
        let array = imported!(py, "strideview._values", "copied").call1((
            values,
            numpy,
            casting.to_string(),
        ))?;
        return Ok(wrap(&array, Read)?.clone());
    }
    if casting == Casting::Unsafe
        && is_complex(from)
        && !is_complex(to)
        && to.scalar() != Some(Scalar::Bool)
    {
        let class = imported!(py, "numpy.exceptions", "ComplexWarning").0;
        PyErr::warn(py, class, c"Casting complex values to real discards the imaginary part", 1)?;
    }
    Ok(src.clone())
}
