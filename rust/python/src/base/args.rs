//! Integers, shapes and axes as arguments. Python's integers have no size limit; these do.

use std::path::PathBuf;

use pyo3::{
    exceptions::PyOverflowError,
    prelude::*,
    types::{PyDict, PyInt, PyString, PyTuple},
};
use smallvec::SmallVec;
use strideview::{MAX_RANK, Order};

use super::error::{Error, Result, bail, named};
pub(crate) use crate::capi::Any;

pub(crate) type Dims<T> = SmallVec<[T; 8]>;

/// An integer, or `None` if it does not fit 64 bits.
#[inline(always)]
pub(crate) fn small_int(number: &Any) -> Result<Option<isize>> {
    match number.extract() {
        Ok(number) => Ok(Some(number)),
        Err(error) if error.is_instance_of::<PyOverflowError>(number.py()) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// A value for a message. Python refuses to print very long integers.
pub(crate) fn shown(value: &Any) -> String {
    value.repr().map_or_else(|_| "a number too long to print".into(), |text| text.to_string())
}

/// An integer for which all values beyond 64 bits mean the same.
pub(crate) fn clamped(number: &Any) -> Result<isize> {
    Ok(match small_int(number)? {
        Some(number) => number,
        None if number.lt(0)? => -isize::MAX,
        None => isize::MAX,
    })
}

#[inline]
pub(crate) fn signed(number: &Any, what: &str) -> Result<isize> {
    match small_int(number)? {
        Some(number) => Ok(number),
        None => bail!(Layout, "{what} {} overflows 2^63", shown(number)),
    }
}

#[inline]
pub(crate) fn unsigned(number: &Any, what: &str) -> Result<usize> {
    match signed(number, what)? {
        number @ ..0 => bail!(Layout, "{what} {number} is negative"),
        number => Ok(number as usize),
    }
}

/// A count that is clamped anyway, and so may be of any size.
pub(crate) fn at_most(number: &Any, what: &str) -> Result<usize> {
    match clamped(number)? {
        ..0 => bail!(Layout, "{what} {} is negative", shown(number)),
        number => Ok(number as usize),
    }
}

#[inline]
pub(crate) fn axis(number: &Any, ndim: usize) -> Result<isize> {
    let too_large = || Error::from(named(number.py(), "AxisError", (number, ndim)));
    small_int(number)?.ok_or_else(too_large)
}

/// An optional axis argument.
pub(crate) fn axis_or(number: Option<&Any>, default: isize, ndim: usize) -> Result<isize> {
    number.map_or(Ok(default), |number| axis(number, ndim))
}

/// One integer, or a sequence of them with one for each axis.
pub(crate) fn each<T>(numbers: &Any, convert: impl Fn(&Any) -> Result<T>) -> Result<Dims<T>> {
    let mut all = Dims::new();
    extend(numbers, &mut all, convert).map(|()| all)
}

#[inline(always)]
fn extend<T>(numbers: &Any, all: &mut Dims<T>, convert: impl Fn(&Any) -> Result<T>) -> Result<()> {
    let before = all.len();
    let mut push = |number: &Any| {
        if all.len() == MAX_RANK {
            let count = numbers.len().map_or("more".into(), |count| (before + count).to_string());
            bail!(Layout, "the limit is {MAX_RANK} axes, not {count}");
        }
        all.push(convert(number)?);
        Ok::<_, Error>(())
    };
    if let Ok(tuple) = numbers.cast_exact::<PyTuple>() {
        tuple.iter_borrowed().try_for_each(|number| push(&number))?;
    } else if !numbers.is_instance_of::<PyInt>()
        && let Ok(mut items) = numbers.try_iter()
    {
        items.try_for_each(|number| push(&number?))?;
    } else {
        push(numbers)?;
    }
    Ok(())
}

/// One of the first few of `*args`. Naming them spares Python building a tuple.
#[derive(Clone, Copy)]
pub(crate) struct Leading<'a, 'py>(pub Option<Borrowed<'a, 'py, PyAny>>);

pub(crate) const ABSENT: Leading = Leading(None);

impl<'a, 'py> FromPyObject<'a, 'py> for Leading<'a, 'py> {
    type Error = PyErr;

    #[inline(always)]
    fn extract(object: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
        Ok(Self(Some(object)))
    }
}

/// Integers given either as separate arguments or as one sequence.
#[inline(always)]
pub(crate) fn spread<T>(
    leading: [Leading; 4],
    rest: &Bound<PyTuple>,
    all: &mut Dims<T>,
    convert: impl Fn(&Any) -> Result<T>,
) -> Result<()> {
    if let [Leading(Some(only)), Leading(None), ..] = leading {
        return extend(&only, all, convert);
    }
    for number in leading.iter().map_while(|given| given.0) {
        all.push(convert(&number)?);
    }
    if leading[3].0.is_some() { extend(rest, all, convert) } else { Ok(()) }
}

pub(crate) fn shape(numbers: &Any) -> Result<Dims<usize>> {
    each(numbers, |number| unsigned(number, "length"))
}

pub(crate) fn strides(numbers: Option<&Any>) -> Result<Option<Dims<isize>>> {
    numbers.map(|numbers| each(numbers, |number| signed(number, "stride"))).transpose()
}

pub(crate) fn offset(number: Option<&Any>) -> Result<usize> {
    number.map_or(Ok(0), |number| unsigned(number, "offset"))
}

pub(crate) fn axes(numbers: &Any, ndim: usize) -> Result<Dims<isize>> {
    each(numbers, |number| axis(number, ndim))
}

pub(crate) fn size(number: &Any) -> Result<usize> {
    unsigned(number, "size")
}

/// Calls `then` with keyword arguments whose values are numbers.
pub(crate) fn with_named<T>(
    keywords: Option<&Bound<PyDict>>,
    convert: impl Fn(&Any) -> Result<usize>,
    then: impl FnOnce(&[(&str, usize)]) -> strideview::Result<T>,
) -> Result<T> {
    let (mut items, mut named) = (Dims::new(), Dims::new());
    keywords.into_iter().flatten().for_each(|item| items.push(item));
    for (name, number) in &items {
        named.push((name.cast::<PyString>()?.to_str()?, convert(number)?));
    }
    Ok(then(&named)?)
}

pub(crate) fn order(name: &str) -> Result<Order> {
    match name {
        "C" | "c" => Ok(Order::C),
        "F" | "f" => Ok(Order::F),
        _ => bail!(Layout, "order must be 'C' or 'F', not '{name}'"),
    }
}

pub(crate) fn file_path(path: &Any) -> PyResult<PathBuf> {
    super::glue::imported!(path.py(), "os", "fsdecode").call1((path,))?.extract()
}
