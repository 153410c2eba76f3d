//! `strideview.View`: its attributes, and the operations that never copy.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pyo3::{
    PyTraverseError, PyVisit,
    basic::CompareOp,
    exceptions::PyTypeError,
    prelude::*,
    types::{PyComplex, PyEllipsis, PyFloat, PyInt, PySlice, PyString, PyTuple, PyType},
};
use strideview::{
    Index, View,
    embed::{self, Derivation},
};

use crate::{
    base::{
        args::{self, Any},
        error::{Result, bail},
        faults::reported,
        glue::{Imported, imported},
        index,
        layout::PyLayout,
    },
    classes::{
        dtype::{self, PyDType},
        memory::PyMemory,
        view::PyView,
    },
    convert::{array::snapshot, indices, scalar, source},
};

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
        self.derive(dtype.py(), Derivation::Reinterpret(&parsed))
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
        self.source()?.check_open()?;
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
            |index| self.get(py, index),
        )
    }

    fn __setitem__(&self, key: &Any, value: &Any) -> Result<()> {
        let assign = |dst: &View, value| {
            source::assigned(value, dst, |source| reported(key.py(), || source.write_to(dst)))
        };
        match key.cast_exact::<PyString>() {
            Ok(name) => assign(&self.inner.field(name.to_str()?)?, value),
            Err(_) if key.is_exact_instance_of::<PyEllipsis>() => self
                .inner
                .check_open()
                .map_err(Into::into)
                .and_then(|()| assign(&self.inner, value)),
            Err(_) if index::has_many(key) => indices::assign(&self.inner, key, value),
            Err(_) => index::with(key, |index| {
                let is_element = index::is_element(index, self.geometry().ndim());
                match is_element.then(|| scalar::assigned(value, self.inner.dtype())).flatten() {
                    Some(item) if embed::write_element(&self.inner, index, &item) => Ok(()),
                    Some(item) => Ok(self.inner.index(index)?.fill_bytes(&item)?),
                    None => assign(&self.inner.index(index)?, value),
                }
            }),
        }
    }

    fn __len__(&self) -> PyResult<usize> {
        let len = self.inner.shape().first().copied();
        len.ok_or_else(|| PyTypeError::new_err("a 0-d view has no length. Use .item()."))
    }

    fn __iter__(slf: Bound<Self>) -> PyResult<Rows> {
        Ok(Rows { len: slf.get().__len__()?, view: slf.unbind(), next: AtomicUsize::new(0) })
    }

    fn __reversed__<'py>(slf: &Bound<'py, Self>) -> PyResult<Any<'py>> {
        slf.get_item(PySlice::new(slf.py(), -1, isize::MIN, -1))?.try_iter().map(Bound::into_any)
    }

    fn __repr__(slf: &Bound<Self>) -> PyResult<String> {
        let (py, view) = (slf.py(), &slf.get().inner);
        let (shape, strides) =
            (PyTuple::new(py, view.shape())?, PyTuple::new(py, view.layout().strides())?);
        let state = match (view.check_open().is_ok(), view.is_readonly()) {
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

    /// By identity, as a tensor's is.
    fn __hash__(slf: &Bound<Self>) -> usize {
        slf.as_ptr().addr().rotate_right(4)
    }

    /// NumPy's comparison of the values.
    fn __richcmp__<'py>(
        slf: &Bound<'py, Self>,
        other: &Any<'py>,
        op: CompareOp,
    ) -> PyResult<Any<'py>> {
        imported!(slf.py(), "strideview._values", "compared").call1((slf, other, op as u8))
    }

    /// For notebooks: which bytes of its memory the view covers.
    fn _repr_svg_<'py>(slf: &Bound<'py, Self>) -> PyResult<Any<'py>> {
        imported!(slf.py(), "strideview._reports.pictures", "of_view").call1((slf,))
    }

    fn __traverse__(&self, visit: PyVisit) -> std::result::Result<(), PyTraverseError> {
        visit.call(&self.memory)
    }
}

/// What iterating over a view gives: each row, or each element as it is by then.
#[pyclass(name = "view_iterator", module = "strideview", frozen)]
struct Rows {
    view: Py<PyView>,
    len: usize,
    next: AtomicUsize,
}

#[pymethods]
impl Rows {
    fn __iter__(slf: Bound<Self>) -> Bound<Self> {
        slf
    }

    fn __next__<'py>(&self, py: Python<'py>) -> Result<Option<Any<'py>>> {
        let at = self.next.load(Relaxed);
        self.next.store(self.len.min(at + 1), Relaxed);
        (at < self.len).then(|| self.view.get().get(py, &[Index::At(at as isize)])).transpose()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Any<'py>, (Any<'py>, Any<'py>))> {
        let left = imported!(py, "builtins", "range").call1((self.next.load(Relaxed), self.len))?;
        let get = self.view.bind(py).getattr("__getitem__")?;
        Ok((imported!(py, "builtins", "map").clone(), (get, left)))
    }

    fn __traverse__(&self, visit: PyVisit) -> std::result::Result<(), PyTraverseError> {
        visit.call(&self.view)
    }
}

impl PyView {
    #[inline(always)]
    fn get<'py>(&self, py: Python<'py>, index: &[Index]) -> Result<Any<'py>> {
        if index::is_element(index, self.geometry().ndim()) {
            return scalar::read_at(py, &self.inner, index);
        }
        Ok(self.derive(py, Derivation::Index(index))?.into_any())
    }

    /// The element of a 0-d view, converted by a built-in class.
    fn converted<'py>(&self, class: Bound<'py, PyType>) -> Result<Any<'py>> {
        if self.geometry().ndim() > 0 {
            let message = format!("only a 0-d view converts to {}. Use .item().", class.name()?);
            return Err(PyTypeError::new_err(message).into());
        }
        Ok(Imported(&class).call1((scalar::read(class.py(), &self.inner)?,))?)
    }
}

// Without these, Python would parse the view's buffer as text.
#[pymethods]
impl PyView {
    fn __int__<'py>(&self, py: Python<'py>) -> Result<Any<'py>> {
        self.converted(py.get_type::<PyInt>())
    }

    fn __float__<'py>(&self, py: Python<'py>) -> Result<Any<'py>> {
        self.converted(py.get_type::<PyFloat>())
    }

    fn __complex__<'py>(&self, py: Python<'py>) -> Result<Any<'py>> {
        self.converted(py.get_type::<PyComplex>())
    }

    /// As NumPy's: the truth of the only element.
    fn __bool__(&self, py: Python) -> Result<bool> {
        match self.geometry().size() {
            1 if self.inner.dtype().scalar().is_some() => {
                Ok(scalar::read(py, &self.inner)?.is_truthy()?)
            }
            1 => Ok(snapshot(py, &self.inner)?.is_truthy()?),
            size => bail!(
                Layout,
                "the truth value of a view of {size} elements is ambiguous. Use np.any(v), \
                 np.all(v) or v.size > 0."
            ),
        }
    }

    fn __contains__(&self, value: &Any) -> Result<bool> {
        Ok(snapshot(value.py(), &self.inner)?.contains(value)?)
    }
}
