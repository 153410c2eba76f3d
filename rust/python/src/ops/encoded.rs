//! The methods of `Encoded`.

use pyo3::{
    exceptions::{PyAttributeError, PyTypeError},
    prelude::*,
    types::{PyDict, PyTuple},
};
use strideview::{Encoded, Source};

use super::copy::copied;
use crate::{
    base::{
        args::{self, Any},
        error::Result,
        glue::imported,
        index,
    },
    classes::{dtype::PyDType, encoded::PyEncoded, view::PyView},
    convert::wrap::{Purpose, refusal},
};

type Selection = Vec<(usize, isize, Option<usize>)>;

impl PyEncoded {
    fn with(&self, py: Python, inner: Encoded) -> Self {
        Self { inner, parts: self.parts.clone_ref(py) }
    }
}

#[pymethods]
impl PyEncoded {
    /// The length of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.inner.shape())
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> usize {
        self.inner.shape().len()
    }

    /// The number of elements.
    #[getter]
    fn size(&self) -> usize {
        self.inner.shape().iter().product()
    }

    /// The type that it decodes to.
    #[getter]
    fn dtype(&self) -> PyDType {
        PyDType(self.inner.dtype().clone())
    }

    /// How it is encoded, such as "nv12 bt709 limited".
    #[getter]
    fn encoding(&self) -> &str {
        self.inner.encoding()
    }

    /// The views that are stored, by name. A slice has the parts of the whole.
    #[getter]
    fn parts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (all, names) = (PyDict::new(py), self.inner.parts().map(|(name, _)| name));
        names.zip(self.parts.bind(py)).try_for_each(|(name, part)| all.set_item(name, part))?;
        Ok(all)
    }

    /// The same values with the axes reversed.
    #[getter(T)]
    fn t(&self, py: Python) -> Result<Self> {
        Ok(self.with(py, self.inner.t()?))
    }

    /// Make axes[i] the new axis i, or reverse the axes if none are given.
    #[pyo3(signature = (*axes))]
    fn transpose(&self, axes: &Bound<PyTuple>) -> Result<Self> {
        let given = if axes.len() == 1 { axes.get_item(0)? } else { axes.clone().into_any() };
        if axes.is_empty() || given.is_none() {
            return self.t(axes.py());
        }
        Ok(self.with(axes.py(), self.inner.transpose(&args::axes(&given, self.ndim())?)?))
    }

    /// A View of the values in new memory. The arguments are those of View.copy.
    #[pyo3(signature = (order="C", *, dtype=None, memory=None))]
    fn copy(
        &self,
        py: Python,
        order: &str,
        dtype: Option<&Any>,
        memory: Option<&Any>,
    ) -> Result<PyView> {
        copied(py, self.inner.as_source(), order, dtype, memory)
    }

    fn __getitem__(&self, key: &Any) -> Result<Self> {
        index::with(key, |index| Ok(self.with(key.py(), self.inner.index(index)?)))
    }

    fn __len__(&self) -> PyResult<usize> {
        let first = self.inner.shape().first().copied();
        first.ok_or_else(|| {
            PyTypeError::new_err("an array with no axes has no length. Use .copy().item().")
        })
    }

    #[pyo3(signature = (*_args, **_keywords))]
    fn __array__(&self, _args: &Bound<PyTuple>, _keywords: Option<&Bound<PyDict>>) -> Result<()> {
        Err(refusal(&self.inner, Purpose::Keep).into())
    }

    #[pyo3(signature = (*_args, **_keywords))]
    fn __dlpack__(&self, _args: &Bound<PyTuple>, _keywords: Option<&Bound<PyDict>>) -> Result<()> {
        Err(refusal(&self.inner, Purpose::Keep).into())
    }

    fn __getattr__(&self, name: &str) -> PyResult<()> {
        let is_views = ["numpy", "torch", "jax", "cupy", "tolist", "tobytes"].contains(&name);
        let hint = if is_views {
            format!(". Its values are computed: use .copy().{name}().")
        } else {
            String::new()
        };
        Err(PyAttributeError::new_err(format!(
            "'strideview.Encoded' object has no attribute '{name}'{hint}"
        )))
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        Ok(format!(
            "<strideview.Encoded {} {}, {}>",
            self.inner.dtype(),
            self.shape(py)?,
            self.encoding()
        ))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        let state = (
            "encoded",
            self.encoding(),
            self.dtype(),
            self.parts(py)?,
            self.shape(py)?,
            self.inner.selection(),
        );
        imported!(py, "strideview._pickling", "reduced").call1(state)
    }

    #[staticmethod]
    fn _restore(
        encoding: &str,
        dtype: &PyDType,
        parts: &Bound<PyDict>,
        shape: &Any,
        selection: Selection,
    ) -> Result<Self> {
        let named = parts
            .iter()
            .map(|(name, part)| Ok((name.extract()?, part.cast::<PyView>()?.get().inner.clone())));
        let whole = Encoded::parse(encoding, dtype.0.clone(), &named.collect::<Result<Vec<_>>>()?)?;
        let parts = PyTuple::new(parts.py(), parts.values())?.unbind();
        Ok(Self { inner: whole.select(&args::shape(shape)?, &selection)?, parts })
    }
}
