//! Hands views to NumPy.

use pyo3::{prelude::*, types::PyTuple};
use strideview::embed;

use crate::{
    args::Any,
    dtype,
    error::{Result, bail},
    ffi::Pin,
    glue::imported,
    view::PyView,
};

/// An array over the view's own memory. Unlike a memoryview, its base cannot be released.
pub(crate) fn to_array<'py>(view: &Bound<'py, PyView>) -> Result<Any<'py>> {
    let (py, inner) = (view.py(), &view.get().inner);
    embed::check_open(inner)?;
    let (dtype, layout) = (dtype::to_numpy(py, inner.dtype())?, inner.layout());
    let (shape, strides) = (PyTuple::new(py, layout.shape())?, PyTuple::new(py, layout.strides())?);
    let (pin, offset) = (Pin(view.clone().unbind()), layout.offset() - layout.span().start);
    Ok(imported!(py, "numpy", "ndarray").call1((shape, dtype, pin, offset, strides))?)
}

#[pymethods]
impl PyView {
    /// An ndarray of the same memory, which it keeps alive; or with copy=True, of a copy.
    ///
    /// bfloat16 and the float8 kinds need ml_dtypes. The array takes no lease.
    #[pyo3(signature = (*, copy=Some(false)), text_signature = "($self, *, copy=False)")]
    fn numpy<'py>(slf: &Bound<'py, Self>, copy: Option<bool>) -> Result<Any<'py>> {
        match copy {
            Some(true) => {
                to_array(&Bound::new(slf.py(), slf.get().copy(slf.py(), "C", None, None)?)?)
            }
            _ => to_array(slf),
        }
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        slf: &Bound<'py, Self>,
        dtype: Option<&Any<'py>>,
        copy: Option<bool>,
    ) -> Result<Any<'py>> {
        let array = Self::numpy(slf, copy)?;
        match dtype {
            Some(dtype) if array.getattr("dtype")?.ne(dtype)? => {
                if copy == Some(false) {
                    let own = slf.get().inner.dtype();
                    bail!(
                        NeedsCopy,
                        "cannot give {own} as {dtype} without copying. Pass copy=None."
                    );
                }
                Ok(array.call_method1("astype", (dtype,))?)
            }
            _ => Ok(array),
        }
    }
}
