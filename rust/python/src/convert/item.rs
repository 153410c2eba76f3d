//! Objects as the items of a queue or a topic: views, and a payload that says what they are part of.
//!
//! A bare view has no payload, and a bare ndarray one byte. Everything else is pickled.

use pyo3::{
    prelude::*,
    types::{PyBool, PyBytes, PyFloat, PyInt, PyList, PyString},
};
use smallvec::SmallVec;
use strideview::{View, embed::Item};

use super::{
    array::to_array,
    source::is_numpys,
    wrap::{Purpose::Read, wrap},
};
use crate::{
    base::{args::Any, error::Result, glue::imported},
    capi::objects,
    classes::view::PyView,
    protocols::Array,
};

const NDARRAY: &[u8] = b"n";

/// What goes before the four bytes of a pickled integer, and after them. Answers and tokens are
/// mostly such, and calling `pickle` would be a tenth of their round trip.
const BEFORE_INT: [u8; 3] = *b"\x80\x05J";
const AFTER_INT: u8 = b'.';

/// Whether it can have no array in it, and so needs no pickler of ours.
#[inline]
fn is_atom(object: &Any) -> bool {
    object.is_none()
        || object.is_exact_instance_of::<PyInt>()
        || object.is_exact_instance_of::<PyBool>()
        || object.is_exact_instance_of::<PyFloat>()
        || object.is_exact_instance_of::<PyString>()
        || object.is_exact_instance_of::<PyBytes>()
}

/// Calls `send` with the views in `object`, each with whether it may go by a handle, and the payload.
#[inline]
pub(crate) fn pack(
    object: &Any,
    for_many: bool,
    send: impl FnOnce(&[(&View, bool)], &[u8]) -> strideview::Result<()>,
) -> Result<()> {
    if let Ok(view) = object.cast::<PyView>()
        && !is_numpys(view.get().inner.dtype())
    {
        return Ok(send(&[(&view.get().inner, true)], &[])?);
    }
    if let Some(number) = object.cast_exact::<PyInt>().ok().and_then(|int| int.extract().ok()) {
        let mut payload = [AFTER_INT; 8];
        payload[..3].copy_from_slice(&BEFORE_INT);
        payload[3..7].copy_from_slice(&i32::to_le_bytes(number));
        return Ok(send(&[], &payload)?);
    }
    if is_atom(object) {
        let payload = imported!(object.py(), "pickle", "dumps").call1((object, 5))?;
        return Ok(send(&[], payload.cast::<PyBytes>().map_err(PyErr::from)?.as_bytes())?);
    }
    if let Some(array) = Array::of(object)?
        && !array.is_of_subclass()?
        && let Ok(view) = wrap(object, Read)
        && !is_numpys(view.dtype())
    {
        return Ok(send(&[(&view, false)], NDARRAY)?);
    }
    let (arrays, payload): (Vec<Any>, Bound<PyBytes>) =
        imported!(object.py(), "strideview._items", "pack").call1((object, for_many))?.extract()?;
    let wrapped = arrays.iter().map(|array| wrap(array, Read)).collect::<Result<Vec<_>>>()?;
    let views: SmallVec<[_; 4]> = wrapped
        .iter()
        .zip(&arrays)
        .map(|(view, array)| (&**view, array.is_instance_of::<PyView>()))
        .collect();
    Ok(send(&views, payload.as_bytes())?)
}

#[inline]
pub(crate) fn unpack(py: Python<'_>, Item { mut views, payload }: Item) -> Result<Any<'_>> {
    let object = |view| -> Result<_> { Ok(Bound::new(py, PyView::new(py, view, None)?)?) };
    if payload.len() <= NDARRAY.len()
        && let Some(view) = views.pop()
    {
        return if payload.is_empty() {
            Ok(object(view)?.into_any())
        } else {
            to_array(&object(view)?)
        };
    }
    if let Some(&[a, b, c, d, AFTER_INT]) = payload.strip_prefix(&BEFORE_INT) {
        return Ok(objects::int(py, i32::from_le_bytes([a, b, c, d]).into())?);
    }
    let payload = objects::bytes(py, &payload)?;
    if views.is_empty() {
        return Ok(imported!(py, "pickle", "loads").call1((payload,))?);
    }
    let list: Bound<PyList> = objects::list(py)?;
    views.into_iter().try_for_each(|view| -> Result<()> { Ok(list.append(object(view)?)?) })?;
    Ok(imported!(py, "strideview._items", "unpack").call1((list, payload))?)
}
