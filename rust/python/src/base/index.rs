//! Python's subscripts as the core's indices.

use pyo3::{
    exceptions::PyValueError,
    prelude::*,
    types::{PyBool, PyEllipsis, PyInt, PySlice, PyString, PyTuple},
};
use strideview::{Index, MAX_RANK, Slice};

use super::{
    args::{Any, Dims, shown, small_int},
    error::{Result, bail},
    glue::imported,
};
use crate::capi;

/// Calls `then` with the entries of `key`. They stay where they are built: moving them costs more.
#[inline(always)]
pub(crate) fn with<T>(key: &Any, then: impl FnOnce(&[Index]) -> Result<T>) -> Result<T> {
    // This call is compiled apart, for an index that is known to be one position.
    if key.is_exact_instance_of::<PyInt>() {
        return then(&[Index::At(position(key)?)]);
    }
    let mut index = Dims::new();
    parse(key, &mut index)?;
    then(&index)
}

fn parse(key: &Any, index: &mut Dims<Index>) -> Result<()> {
    if !key.is_exact_instance_of::<PyTuple>()
        && (key.is_exact_instance_of::<PySlice>() || !key.is_instance_of::<PyTuple>())
    {
        return push(key, index);
    }
    for item in key.cast::<PyTuple>()?.iter_borrowed() {
        if index.len() > 2 * MAX_RANK {
            bail!(Index, "too many indices: {}", key.len()?);
        }
        push(&item, index)?;
    }
    Ok(())
}

/// Whether the index has an integer for each of `ndim` axes, and nothing else.
#[inline]
pub(crate) fn is_element(index: &[Index], ndim: usize) -> bool {
    index.len() == ndim && index.iter().all(|entry| matches!(entry, Index::At(_)))
}

/// An entry is written where it stays: copying one that was just built stalls the CPU.
#[inline(always)]
fn push(item: &Any, index: &mut Dims<Index>) -> Result<()> {
    index.push(Index::Ellipsis);
    let entry = index.last_mut().expect("it was just pushed");
    if item.is_exact_instance_of::<PyInt>() {
        *entry = Index::At(position(item)?);
    } else if let Ok(slice) = item.cast_exact::<PySlice>() {
        match capi::unpack_slice(slice) {
            Ok([start, stop, step]) => {
                *entry = Slice { start: Some(start), stop: Some(stop), step }.into()
            }
            Err(error) if error.is_instance_of::<PyValueError>(item.py()) => {
                bail!(Layout, "{}", error.value(item.py()))
            }
            Err(error) => return Err(error.into()),
        }
    } else if item.is_none() {
        *entry = Index::NewAxis;
    } else if !item.is_instance_of::<PyEllipsis>() {
        *entry = Index::At(unusual(item)?);
    }
    Ok(())
}

#[inline(always)]
fn position(item: &Any) -> Result<isize> {
    match small_int(item)? {
        Some(at) => Ok(at),
        None => bail!(Index, "index {} is out of bounds", shown(item)),
    }
}

/// Whether an entry is an array or a list.
#[inline]
pub(crate) fn is_many(item: &Any) -> bool {
    let is_plain = item.is_exact_instance_of::<PyInt>()
        || item.is_exact_instance_of::<PySlice>()
        || item.is_none()
        || item.is_exact_instance_of::<PyEllipsis>();
    !is_plain && !item.is_instance_of::<PyString>() && item.len().is_ok()
}

/// Whether any entry of `key` is.
#[inline]
pub(crate) fn has_many(key: &Any) -> bool {
    key.cast::<PyTuple>()
        .map_or_else(|_| is_many(key), |all| all.iter_borrowed().any(|item| is_many(&item)))
}

#[cold]
fn unusual(item: &Any) -> Result<isize> {
    let (py, kind) = (item.py(), item.get_type().name()?);
    let is_bool =
        item.is_instance_of::<PyBool>() || item.is_instance(&*imported!(py, "numpy", "bool"))?;
    if is_bool || is_many(item) {
        bail!(
            NeedsCopy,
            "cannot index by a {kind} without copying: lists and masks pick elements that no \
             strides describe. Use sv.take for integers, or .numpy()[index]."
        );
    }
    match imported!(py, "operator", "index").call1((item,)) {
        Ok(number) => position(&number),
        Err(_) => bail!(Index, "an index has integers, slices, None and ..., not a {kind}"),
    }
}
