//! The sequence of arrays that `stack` and `concatenate` take.
//!
//! Most are ndarrays or tensors over memory that this library knows nothing of. Those are only
//! noted, with no view made for each.

use pyo3::{
    exceptions::PyTypeError,
    prelude::*,
    types::{PyList, PyMapping, PyTuple},
};
use strideview::{Casting, DType, Source, View, embed};

use super::{
    integers,
    source::{self, prepared},
    wrap::trace,
};
use crate::{
    base::{args::Any, error::Result, glue::imported},
    capi::objects::intern,
    classes::{dtype, encoded::PyEncoded, view::PyView},
    protocols::{Array, Gathering},
};

/// The items of a sequence, which stay alive whatever then happens to it.
pub(crate) fn items<'py>(arrays: &Any<'py>) -> Result<Vec<Any<'py>>> {
    let mut items = Vec::new();
    let mut reserve = |count: usize| match items.try_reserve_exact(count) {
        Ok(()) => Ok(()),
        Err(_) => Err(strideview::Error::new(
            strideview::ErrorKind::OutOfMemory,
            format!("cannot list {count} sources"),
        )),
    };
    if let Ok(list) = arrays.cast_exact::<PyList>() {
        reserve(list.len())?;
        items.extend(list.iter());
    } else if let Ok(tuple) = arrays.cast_exact::<PyTuple>() {
        reserve(tuple.len())?;
        items.extend(tuple.iter());
    } else if arrays.get_type().hasattr(intern!(arrays.py(), "__getitem__")?)?
        && !arrays.is_instance_of::<PyMapping>()
    {
        return self::items(&imported!(arrays.py(), "builtins", "list").call1((arrays,))?);
    } else {
        let kind = arrays.get_type().name()?;
        return Err(PyTypeError::new_err(format!(
            "the arrays must be in a sequence, such as a list, not a {kind}"
        ))
        .into());
    }
    Ok(items)
}

/// Calls `then` with a view of source `number`. An error says which it was.
fn viewed<T>(item: &Any, number: usize, then: impl FnOnce(&View) -> Result<T>) -> Result<T> {
    named(item, number, source::values(item).and_then(|view| then(&view)))
}

fn named<T>(item: &Any, number: usize, outcome: Result<T>) -> Result<T> {
    outcome.map_err(|error| {
        let error = PyErr::from(error).into_value(item.py());
        let named =
            || imported!(item.py(), "strideview._errors", "of_source").call1((error, number));
        named().map_or_else(|failure| failure, PyErr::from_value).into()
    })
}

/// Fails if a Python integer in one of the sources would change as `dtype`.
pub(crate) fn check_integers(items: &[Any], dtype: &DType, chose: bool) -> Result<()> {
    let check = |(number, item)| named(item, number, integers::check(item, dtype, chose));
    items.iter().enumerate().try_for_each(check)
}

/// What [`gather`] found out on the way.
#[derive(Default)]
pub(crate) struct Survey {
    /// The CUDA device of the first source.
    pub device: Option<usize>,
    /// Whether any was not a plain array, view or tensor, and so may have Python's integers.
    pub has_others: bool,
}

#[inline]
pub(crate) fn gather<'a, 'py>(
    items: &'a [Any<'py>],
    guards: bool,
) -> Result<(Gathering<'a, 'py>, Survey)> {
    let (mut all, mut device) = (Gathering::new(items.len(), guards)?, None);
    let mut has_others = false;
    // The last dtype that was parsed, and the last owner whose bytes were found to be no view's.
    let (mut known, mut plain) = (None, None);
    for (number, item) in items.iter().enumerate() {
        if let Ok(view) = item.cast_exact::<PyView>() {
            all.push_view(&view.get().inner)?;
            device = if number == 0 { view.get().inner.memory().cuda_device() } else { device };
            continue;
        }
        if let Ok(encoded) = item.cast_exact::<PyEncoded>() {
            all.push_view(encoded.get().inner.as_source())?;
            continue;
        }
        let is_lent = match Array::of(item)? {
            Some(array) if !array.is_of_subclass()? => {
                let root = array.root();
                let is_known = root.is_none() || root == plain;
                let is_plain = |bytes| is_known || embed::memory_containing(&bytes).is_none();
                // The careful way in gives any error again, and names the source.
                let is_lent = (is_known || trace(item)?.is_none())
                    && all.push_array(&array, &mut known, is_plain).unwrap_or(false);
                plain = if is_lent { root.or(plain) } else { plain };
                is_lent
            }
            Some(_) => false,
            None => all.push_tensor(item).unwrap_or(false),
        };
        if !is_lent {
            has_others = true;
            viewed(item, number, |view| {
                device = if number == 0 { view.memory().cuda_device() } else { device };
                all.push_view(view)
            })?;
        }
    }
    Ok((all, Survey { device, has_others }))
}

/// The type that NumPy would join the sources as.
pub(crate) fn result_type(py: Python, items: &[Any]) -> Result<DType> {
    let mut dtypes = Vec::new();
    for (number, item) in items.iter().enumerate() {
        dtypes.push(viewed(item, number, |view| dtype::to_numpy(py, view.dtype()))?);
    }
    dtype::parse(&imported!(py, "strideview._values.dtypes", "common").call1((dtypes,))?)
}

/// The sources, after NumPy has converted those that the engine cannot.
pub(crate) fn converted<'a, 'py>(
    items: &[Any<'py>],
    to: &DType,
    casting: Casting,
) -> Result<Gathering<'a, 'py>> {
    let mut all = Gathering::new(items.len(), true)?;
    for (number, item) in items.iter().enumerate() {
        viewed(item, number, |view| all.push_view(&prepared(item.py(), view, to, casting)?))?;
    }
    Ok(all)
}
