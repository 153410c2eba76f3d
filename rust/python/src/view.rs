//! `strideview.View`: its attributes, and the operations that never copy.

use pyo3::{
    IntoPyObjectExt, PyTraverseError, PyVisit,
    basic::CompareOp,
    exceptions::PyTypeError,
    prelude::*,
    types::{PySlice, PyString, PyTuple},
};
use strideview::{Layout, View, embed};

use crate::{
    args::{self, Any},
    copy,
    dtype::{self, PyDType},
    error::Result,
    glue::imported,
    index,
    layout::PyLayout,
    memory::{Lender, PyMemory},
    scalar,
};

/// Typed, strided elements in some memory, which the view keeps alive.
///
/// Make one with view, zeros, empty, map_file or from_fd. Indexing and the other geometry
/// operations give a view of the same memory, or raise; none of them copies.
#[pyclass(name = "View", module = "strideview", frozen, subclass, weakref)]
pub(crate) struct PyView {
    pub inner: View,
    pub memory: Py<PyMemory>,
}

impl PyView {
    /// The first view of a memory.
    pub fn new(py: Python, inner: View, lender: Option<Lender>) -> Result<Self> {
        embed::check_memory()?;
        let memory = Py::new(py, PyMemory { inner: inner.memory().clone(), lender })?;
        Ok(Self { inner, memory })
    }

    #[inline]
    pub fn geometry(&self) -> &Layout {
        self.inner.layout()
    }

    #[inline(always)]
    pub fn transposed<'py>(&self, py: Python<'py>, axes: &[isize]) -> Result<Bound<'py, Self>> {
        self.derive(py, |out| embed::transpose_into(&self.inner, axes, out))
    }

    #[inline(always)]
    pub fn reshaped<'py>(&self, py: Python<'py>, shape: &[isize]) -> Result<Bound<'py, Self>> {
        self.derive(py, |out| embed::reshape_into(&self.inner, shape, out))
    }

    /// Another view of the same memory.
    #[inline(always)]
    pub fn with(&self, py: Python, inner: View) -> Self {
        Self { inner, memory: self.memory.clone_ref(py) }
    }
}

#[pymethods]
impl PyView {
    /// The type of the items.
    #[getter]
    fn dtype(&self) -> PyDType {
        PyDType(self.inner.dtype().clone())
    }

    /// Whether writes through the view are refused.
    #[getter]
    fn readonly(&self) -> bool {
        self.inner.is_readonly()
    }

    /// Whether every item is aligned for its type. Copies work either way.
    #[getter]
    fn aligned(&self) -> bool {
        self.inner.is_aligned()
    }

    /// The address of element [0, 0, ...], on its device for CUDA memory. It is valid while this
    /// view lives.
    #[getter]
    fn data_ptr(&self) -> Result<usize> {
        Ok(match self.inner.memory().cuda_device() {
            Some(_) => self.inner.cuda_ptr()? as usize,
            None => self.inner.data_ptr()?.expose_provenance(),
        })
    }

    /// Where the elements lie in the memory.
    #[getter]
    fn layout(&self) -> Result<PyLayout> {
        Ok(PyLayout { inner: self.source()?.layout().clone() })
    }

    /// The memory under the view.
    #[getter(memory)]
    fn get_memory(&self) -> &Py<PyMemory> {
        &self.memory
    }

    /// The same bytes as another type, rescaling the last axis as ndarray.view does.
    fn reinterpret<'py>(&self, dtype: &Any<'py>) -> Result<Bound<'py, Self>> {
        let parsed = dtype::parse(dtype)?;
        self.derive(dtype.py(), |out| embed::reinterpret_into(&self.inner, &parsed, out))
    }

    /// Flat uint8 from the view's lowest byte, gaps included: `nbytes` of them, or its span.
    ///
    /// The length is clamped to the end of the memory, or of a window's leased bytes.
    #[pyo3(signature = (nbytes=None))]
    fn byte_view(&self, py: Python, nbytes: Option<&Any>) -> Result<Self> {
        let nbytes = nbytes.map(|nbytes| args::at_most(nbytes, "nbytes")).transpose()?;
        Ok(self.with(py, self.inner.byte_view(nbytes)?))
    }

    /// The same elements, refusing writes.
    fn as_readonly(&self, py: Python) -> Result<Self> {
        embed::check_open(self.source()?)?;
        Ok(self.with(py, self.inner.as_readonly()))
    }

    fn __getitem__<'py>(&self, key: &Any<'py>) -> Result<Any<'py>> {
        let py = key.py();
        if let Ok(name) = key.cast_exact::<PyString>() {
            return Ok(Bound::new(py, self.with(py, self.inner.field(name.to_str()?)?))?.into_any());
        }
        index::with(
            key,
            #[inline(always)]
            |index| {
                if index::is_element(index, self.geometry().ndim()) {
                    return scalar::read(py, &self.inner.index(index)?);
                }
                Ok(self
                    .derive(
                        py,
                        #[inline(always)]
                        |out| embed::index_into(&self.inner, index, out),
                    )?
                    .into_any())
            },
        )
    }

    fn __setitem__(&self, key: &Any, value: &Any) -> Result<()> {
        match key.cast_exact::<PyString>() {
            Ok(name) => copy::assign(&self.inner.field(name.to_str()?)?, value),
            Err(_) => index::with(key, |index| copy::assign(&self.inner.index(index)?, value)),
        }
    }

    fn __len__(&self) -> PyResult<usize> {
        let len = self.inner.shape().first().copied();
        len.ok_or_else(|| PyTypeError::new_err("a 0-d view has no length. Use .item()."))
    }

    fn __iter__<'py>(slf: &Bound<'py, Self>) -> PyResult<Any<'py>> {
        let rows = imported!(slf.py(), "builtins", "range").call1((slf.get().__len__()?,))?;
        imported!(slf.py(), "builtins", "map").call1((slf.getattr("__getitem__")?, rows))
    }

    fn __reversed__<'py>(slf: &Bound<'py, Self>) -> PyResult<Any<'py>> {
        slf.get_item(PySlice::new(slf.py(), -1, isize::MIN, -1))?.try_iter().map(Bound::into_any)
    }

    fn __repr__(slf: &Bound<Self>) -> PyResult<String> {
        let (py, view) = (slf.py(), &slf.get().inner);
        let (shape, strides) =
            (PyTuple::new(py, view.shape())?, PyTuple::new(py, view.layout().strides())?);
        let state = match (embed::check_open(view).is_ok(), view.is_readonly()) {
            (false, _) => ", closed",
            (true, true) => ", read-only",
            (true, false) => "",
        };
        let (class, dtype, kind) = (slf.get_type().name()?, view.dtype(), view.memory().kind());
        Ok(format!("<strideview.{class} {dtype} {shape}, strides {strides}, {kind}{state}>"))
    }

    /// The values, as NumPy prints them. It reads only those that it shows.
    fn __str__<'py>(slf: &Bound<'py, Self>) -> PyResult<Any<'py>> {
        imported!(slf.py(), "strideview._values", "printed").call1((slf,))
    }

    fn __hash__(slf: &Bound<Self>) -> usize {
        slf.as_ptr().addr().rotate_right(4)
    }

    /// NumPy's comparison of the values, except that a view equals only the same view.
    fn __richcmp__<'py>(
        slf: &Bound<'py, Self>,
        other: &Any<'py>,
        op: CompareOp,
    ) -> PyResult<Any<'py>> {
        if matches!(op, CompareOp::Eq | CompareOp::Ne) && other.is_instance_of::<Self>() {
            return (slf.is(other) == matches!(op, CompareOp::Eq)).into_bound_py_any(slf.py());
        }
        imported!(slf.py(), "strideview._values", "compared").call1((slf, other, op as u8))
    }

    /// For notebooks: which bytes of its memory the view covers.
    fn _repr_svg_<'py>(slf: &Bound<'py, Self>) -> PyResult<Any<'py>> {
        imported!(slf.py(), "strideview._pictures", "of_view").call1((slf,))
    }

    fn __traverse__(&self, visit: PyVisit) -> std::result::Result<(), PyTraverseError> {
        visit.call(&self.memory)
    }
}
