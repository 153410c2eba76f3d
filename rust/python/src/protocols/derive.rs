//! Builds a view inside its Python object.

use pyo3::prelude::*;
use strideview::embed::{self, Derivation};

use crate::{base::error::Result, classes::view::PyView};

impl PyView {
    /// A new view of the same memory, whose layout is written where it will stay. Returning a view
    /// through each layer by value would double the cost of indexing.
    #[inline(always)]
    pub fn derive<'py>(&self, py: Python<'py>, derivation: Derivation) -> Result<Bound<'py, Self>> {
        let made = Bound::new(py, self.with(py, embed::blank(&self.inner)))?;
        let offset = std::ptr::from_ref(&made.get().inner).addr() - made.as_ptr().addr();
        // SAFETY: this is the only reference to the object, and deriving into a blank drops nothing
        // that could run Python code, so nothing else can reach the field. The pointer comes from
        // the object's own.
        embed::derive_into(&self.inner, derivation, unsafe {
            &mut *made.as_ptr().byte_add(offset).cast()
        })?;
        Ok(made)
    }
}
