//! Offers the core's small jobs their operands straight from ndarrays, with no view made for each.
//!
//! Each function gives `None`, with nothing written, unless its job is small and regular. None runs
//! Python code once it has read an array.

use pyo3::{
    prelude::*,
    types::{PyList, PyTuple},
};
use smallvec::SmallVec;
use strideview::{
    View,
    embed::{Contiguous, MAX_RUNS},
};

use super::Array;
use crate::{
    base::args::Any,
    classes::{dtype, view::PyView},
};

/// Where a batch went: to a new view, or else to its `out`.
pub(crate) type Made = Option<View>;

/// All that needs Python code to find.
struct Reader<'py> {
    class: &'py Any<'py>,
    built_in: &'py [Py<PyAny>],
}

impl<'py> Reader<'py> {
    #[inline(always)]
    fn new(py: Python<'py>) -> Option<Self> {
        Some(Self { class: Array::class(py).ok()?, built_in: dtype::built_in(py).ok()? })
    }

    #[inline(always)]
    fn read<'a>(&self, object: &'a Any<'py>) -> Option<Contiguous<'a>> {
        // SAFETY: the class is `Array`'s, and the result is used as this module's comment says.
        match unsafe { Array::exactly(object, self.class) } {
            // SAFETY: as above.
            Some(array) => unsafe { array.contiguous(self.built_in) },
            None => Contiguous::of(&object.cast_exact::<PyView>().ok()?.get().inner),
        }
    }

    #[inline(always)]
    fn read_if_given<'a>(&self, object: Option<&'a Any<'py>>) -> Option<Option<Contiguous<'a>>> {
        object.map_or(Some(None), |object| self.read(object).map(Some))
    }
}

#[inline]
pub(crate) fn copy<'py>(dst: &Any<'py>, src: &Any<'py>) -> Option<()> {
    let reader = Reader::new(dst.py())?;
    reader.read(dst)?.copy_from(&reader.read(src)?)
}

pub(crate) fn join<'py>(
    arrays: &Any<'py>,
    stacks: bool,
    axis: isize,
    out: Option<&Any<'py>>,
) -> Option<Made> {
    let (reader, mut items) = (Reader::new(arrays.py())?, SmallVec::<[Any; 16]>::new());
    match (arrays.cast_exact::<PyList>(), arrays.cast_exact::<PyTuple>()) {
        (Ok(list), _) if list.len() <= MAX_RUNS => items.extend(list.iter()),
        (_, Ok(tuple)) if tuple.len() <= MAX_RUNS => items.extend(tuple.iter()),
        _ => return None,
    }
    let (out, mut sources) = (reader.read_if_given(out)?, SmallVec::<[_; 16]>::new());
    for item in &items {
        sources.push(reader.read(item)?);
    }
    Contiguous::join(&sources, stacks, axis, out.as_ref())
}

pub(crate) fn take<'py>(
    x: &Any<'py>,
    indices: &Any<'py>,
    axis: Option<isize>,
    out: Option<&Any<'py>>,
) -> Option<Made> {
    let reader = Reader::new(x.py())?;
    reader.read(x)?.take(&reader.read(indices)?, axis, reader.read_if_given(out)?.as_ref())
}

/// `x[indices] = rows`.
pub(crate) fn put<'py>(x: &View, indices: &Any<'py>, rows: &Any<'py>) -> Option<()> {
    let reader = Reader::new(rows.py())?;
    Contiguous::of(x)?.put(&reader.read(indices)?, &reader.read(rows)?)
}
