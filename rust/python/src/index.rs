//! Python's subscripts as the core's indices.

use pyo3::{
    exceptions::PyValueError,
    prelude::*,
    types::{PyBool, PyEllipsis, PyInt, PySlice, PyString, PyTuple},
};
use strideview::{Index, MAX_RANK};

use crate::{
    args::{Any, Dims, shown, small_int},
    error::{Result, bail},
    ffi,
    glue::imported,
};

/// Calls `then` with the entries of `key`. They stay where they are built: moving them costs more.
#[inline(always)]
pub(crate) fn with<T>(key: &Any, then: impl FnOnce(&[Index]) -> Result<T>) -> Result<T> {
    let mut index = Dims::new();
    if key.is_exact_instance_of::<PyInt>() {
        index.push(position(key)?);
    } else {
        parse(key, &mut index)?;
    }
    then(&index)
}

fn parse(key: &Any, index: &mut Dims<Index>) -> Result<()> {
    if !key.is_exact_instance_of::<PyTuple>()
        && (key.is_exact_instance_of::<PySlice>() || !key.is_instance_of::<PyTuple>())
    {
        index.push(entry(key)?);
        return Ok(());
    }
    for item in key.cast::<PyTuple>()?.iter_borrowed() {
        if index.len() > 2 * MAX_RANK {
            bail!(Index, "too many indices: {}", key.len()?);
        }
        index.push(entry(&item)?);
    }
    Ok(())
}

/// Whether the index has an integer for each of `ndim` axes, and nothing else.
#[inline]
pub(crate) fn is_element(index: &[Index], ndim: usize) -> bool {
    index.len() == ndim && index.iter().all(|entry| matches!(entry, Index::At(_)))
}

#[inline(always)]
fn entry(item: &Any) -> Result<Index> {
    if item.is_exact_instance_of::<PyInt>() {
        return position(item);
    }
    if let Ok(slice) = item.cast_exact::<PySlice>() {
        return match ffi::unpack_slice(slice) {
            Ok(slice) => Ok(slice.into()),
            Err(error) if error.is_instance_of::<PyValueError>(item.py()) => {
                bail!(Layout, "{}", error.value(item.py()))
            }
            Err(error) => Err(error.into()),
        };
    }
    if item.is_none() {
        return Ok(Index::NewAxis);
    }
    if item.is_instance_of::<PyEllipsis>() {
        return Ok(Index::Ellipsis);
    }
    unusual(item)
}

#[inline(always)]
fn position(item: &Any) -> Result<Index> {
    match small_int(item)? {
        Some(at) => Ok(Index::At(at)),
        None => bail!(Index, "index {} is out of bounds", shown(item)),
    }
}

fn unusual(item: &Any) -> Result<Index> {
    let (py, kind) = (item.py(), item.get_type().name()?);
    let is_bool =
        item.is_instance_of::<PyBool>() || item.is_instance(&*imported!(py, "numpy", "bool"))?;
    let is_many = item.len().is_ok() && !item.is_instance_of::<PyString>();
    if is_bool || is_many {
        bail!(
            NeedsCopy,
            "cannot index by a {kind} without copying: lists and masks pick elements that no \
             strides describe. Use .numpy()[index]."
        );
    }
    match imported!(py, "operator", "index").call1((item,)) {
        Ok(number) => position(&number),
        Err(_) => bail!(Index, "an index has integers, slices, None and ..., not a {kind}"),
    }
}
