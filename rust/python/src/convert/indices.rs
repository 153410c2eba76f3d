//! Arrays and lists of indices, for `take` and for assignment.

use pyo3::{
    prelude::*,
    types::{PyInt, PyList, PySlice, PyTuple},
};
use strideview::{Casting, Index, MAX_RANK, Scalar, View};

use super::{
    source::{self, Source},
    wrap::{Purpose::Read, Wrapped, try_wrap, wrap},
};
use crate::base::{
    args::{Any, Dims},
    error::{Result, bail},
    faults::reported,
    glue::imported,
    index,
};

/// `assigns` says which exception an item that is no integer gets.
#[inline]
pub(crate) fn parse<'a, 'py>(indices: &'a Any<'py>, assigns: bool) -> Result<Wrapped<'a, 'py>> {
    if let Ok(list) = indices.cast_exact::<PyList>() {
        let plain = |item: Any| item.cast_exact::<PyInt>().ok()?.extract::<i64>().ok();
        if let Some(all) = list.iter().map(plain).collect::<Option<Vec<_>>>() {
            let shape = [all.len()];
            return Ok(Wrapped::New(View::from_vec(all, &shape)?, None));
        }
    } else if let Some(view) = try_wrap(indices, Read)? {
        return Ok(view);
    }
    let array =
        imported!(indices.py(), "strideview._values", "indices").call1((indices, assigns))?;
    Ok(Wrapped::New(wrap(&array, Read)?.clone(), None))
}

/// `dst[key] = value`, for a key that has an array or a list in it.
pub(crate) fn assign(dst: &View, key: &Any, value: &Any) -> Result<()> {
    let py = key.py();
    let mut entries =
        key.cast::<PyTuple>().map_or_else(|_| vec![key.clone()], |all| all.iter().collect());
    let arrays = Vec::from_iter((0..entries.len()).filter(|&i| index::is_many(&entries[i])));
    let place = match arrays[..] {
        [place] => place,
        _ => bail!(
            NeedsCopy,
            "an assignment takes one array of indices, not {}. Use .numpy()[index] = value.",
            arrays.len()
        ),
    };
    let array = std::mem::replace(&mut entries[place], PySlice::full(py).into_any());
    let indices = parse(&array, true)?;
    use Scalar::*;
    match indices.dtype().scalar() {
        Some(Bool) => bail!(
            NeedsCopy,
            "cannot assign through a mask. Use np.flatnonzero(mask) as the indices."
        ),
        Some(I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64) => {}
        _ => bail!(Index, "indices must be integers, not {}", indices.dtype()),
    }
    let (part, axis) = index::with(PyTuple::new(py, entries)?.as_any(), |index| {
        let part = dst.index(index)?;
        let made = |entries: &[Index]| {
            entries.iter().filter(|entry| !matches!(entry, Index::At(_))).count()
        };
        let is_from_end = index[..place].contains(&Index::Ellipsis);
        let axis = if is_from_end {
            part.shape().len() - made(&index[place..])
        } else {
            made(&index[..place])
        };
        // NumPy counts integers as arrays too, and if the arrays are not side by side, their axes come first.
        let picks = |i: &usize| *i == place || matches!(index[*i], Index::At(_));
        let picking: Dims<_> = (0..index.len()).filter(picks).collect();
        Ok(match picking[picking.len() - 1] - picking[0] < picking.len() {
            true => (part, axis),
            false => (part.moveaxis(&[axis as isize], &[0])?, 0),
        })
    })?;
    // Unlike a slice, an array takes lists of any depth that broadcasts.
    source::assigned_as(value, &part, &[1; MAX_RANK], |source| {
        let put = |rows: &View| part.put(&indices, axis as isize, rows, Casting::Unsafe);
        let write = || match source {
            Source::View(rows, _) => put(rows),
            Source::Item(item) => {
                let one = View::zeros(&[], part.dtype().clone())?;
                one.fill_bytes(item).and_then(|()| put(&one))
            }
        };
        reported(py, || Ok(write()?))
    })
}
