//! Offers the core's small copy its operands straight from ndarrays, with no view made for each.

use strideview::embed::Contiguous;

use super::Array;
use crate::{
    base::args::Any,
    classes::{dtype, view::PyView},
};

/// `None`, with nothing written, unless the copy is small and regular.
#[inline]
pub(crate) fn copy<'py>(dst: &Any<'py>, src: &Any<'py>) -> Option<()> {
    let (class, built_in) = (Array::class(dst.py()).ok()?, dtype::built_in(dst.py()).ok()?);
    // SAFETY: the class is `Array`'s, and no Python code runs from here until the copy has ended.
    let read = |object| match unsafe { Array::exactly(object, class) } {
        // SAFETY: as above.
        Some(array) => unsafe { array.contiguous(built_in) },
        None => Contiguous::of(&object.cast_exact::<PyView>().ok()?.get().inner),
    };
    read(dst)?.copy_from(&read(src)?)
}
