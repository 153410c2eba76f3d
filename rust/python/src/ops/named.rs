//! `strideview.AxisMap` and `strideview.NamedView`.

use pyo3::{
    PyTraverseError, PyVisit,
    prelude::*,
    types::{IntoPyDict, PyDict, PyString},
};
use strideview::{AxisMap, NamedView, embed};

use super::{make, window::PyWindow};
use crate::{
    base::{
        args::{self, Any},
        error::{Result, bail},
        glue::imported,
    },
    classes::view::PyView,
};

/// Says which index each position of a buffer holds: AxisMap("H / 32, W, H % 32", H=64, W=96).
///
/// Postfix operators apply left to right, the comma binds loosest, and brackets group. `E / n`
/// takes every n-th position and `E % n` or `E = n` the first n. `E # n` pads to n: with junk,
/// with zeros (`#{0}`), or with cells that are never touched (`#{!}`). A bare number repeats.
#[pyclass(name = "AxisMap", module = "strideview", frozen, eq, hash)]
#[derive(PartialEq, Hash)]
pub(crate) struct PyAxisMap(AxisMap);

/// A position or an index. One that no map could have is simply out of bounds.
fn place(number: &Any) -> Result<usize> {
    match args::small_int(number)? {
        Some(number @ 0..) => Ok(number as usize),
        _ => bail!(Index, "{} is out of bounds", args::shown(number)),
    }
}

#[pymethods]
impl PyAxisMap {
    #[new]
    #[pyo3(signature = (text, /, **sizes))]
    fn new(text: &str, sizes: Option<&Bound<PyDict>>) -> Result<Self> {
        embed::check_memory()?;
        args::with_named(sizes, args::size, |sizes| AxisMap::new(text, sizes)).map(Self)
    }

    /// The number of positions, padding included.
    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    /// Each axis's declared size, so that AxisMap(str(m), **m.sizes) == m.
    #[getter]
    fn sizes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.0.sizes().into_py_dict(py)
    }

    /// The first position that holds the index, or IndexError if none does.
    #[pyo3(signature = (**index))]
    fn position(&self, index: Option<&Bound<PyDict>>) -> Result<usize> {
        args::with_named(index, place, |index| self.0.position(index))
    }

    /// The index that a position holds, as a dict, or None in padding.
    fn index<'py>(&self, position: &Any<'py>) -> Result<Option<Bound<'py, PyDict>>> {
        let index = self.0.index(place(position)?)?;
        Ok(index.map(|index| index.into_py_dict(position.py())).transpose()?)
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        let sizes: String = self.0.sizes().map(|(name, size)| format!(", {name}={size}")).collect();
        format!("AxisMap('{}'{sizes})", self.0)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        imported!(py, "strideview._pickling", "reduced").call1((
            "axis map",
            self.__str__(),
            self.sizes(py)?,
        ))
    }
}

/// An axis map on a view: position p is the view's p-th element in C order.
///
/// The sizes must agree, but a view of one axis may be longer. A string of plain names, such as
/// "H, W, C", takes its sizes from the shape.
#[pyclass(name = "NamedView", module = "strideview", frozen)]
pub(crate) struct PyNamedView {
    inner: NamedView,
    /// Any view of the same memory, for what the garbage collector must see.
    origin: Py<PyView>,
}

impl PyNamedView {
    fn with(&self, py: Python, inner: NamedView) -> Result<Self> {
        embed::check_memory()?;
        Ok(Self { inner, origin: self.origin.clone_ref(py) })
    }

    /// An AxisMap, or the text of one over this view's own ranges of indices.
    fn map_argument(&self, map: &Any) -> Result<AxisMap> {
        match map.cast::<PyString>() {
            Ok(text) => Ok(AxisMap::new(text.to_str()?, &self.inner.extents()?)?),
            Err(_) => Ok(map.cast::<PyAxisMap>()?.get().0.clone()),
        }
    }
}

#[pymethods]
impl PyNamedView {
    #[new]
    fn new(view: &Any, axis_map: &Any) -> Result<Self> {
        let base = make::view(view, None, None, None, None, false)?;
        let map = match axis_map.cast::<PyString>() {
            Ok(names) => AxisMap::from_names(names.to_str()?, base.inner.shape())?,
            Err(_) => axis_map.cast::<PyAxisMap>()?.get().0.clone(),
        };
        Ok(Self {
            inner: NamedView::new(base.inner.clone(), map)?,
            origin: Py::new(view.py(), base)?,
        })
    }

    /// Which index each position holds, counting from window_base.
    #[getter]
    fn axis_map(&self) -> PyAxisMap {
        PyAxisMap(self.inner.axis_map().clone())
    }

    /// The View that positions count through, padding included.
    #[getter]
    fn base(&self, py: Python) -> Result<PyView> {
        embed::check_memory()?;
        Ok(self.origin.get().with(py, self.inner.base().clone()))
    }

    /// The position in the base of the first cell.
    #[getter]
    fn window_base(&self) -> usize {
        self.inner.window_base()
    }

    /// The number of positions in the base.
    #[getter]
    fn base_len(&self) -> usize {
        self.inner.base().layout().size()
    }

    /// The strided View of the live cells, with an axis for each term.
    ///
    /// Raises NeedsCopyError where there is none, as with ragged padding.
    #[getter]
    fn view(&self, py: Python) -> Result<PyView> {
        Ok(self.origin.get().with(py, self.inner.view()?))
    }

    /// Narrow a term, or a digit of one, to `length` of its steps from `start`, without a copy.
    ///
    /// The other cells become padding, and the tile's indices restart at 0.
    fn tile(&self, py: Python, term: &str, start: &Any, length: &Any) -> Result<Self> {
        let (start, length) = (args::unsigned(start, "start")?, args::unsigned(length, "length")?);
        self.with(py, self.inner.tile(term, start, length)?)
    }

    /// Restate the outermost term's size as n. Nothing moves, so it must fit in the base.
    fn pad(&self, n: &Any) -> Result<Self> {
        self.with(n.py(), self.inner.pad(args::size(n)?)?)
    }

    /// Drop the outermost term's padding.
    fn unpad(&self, py: Python) -> Result<Self> {
        self.with(py, self.inner.unpad()?)
    }

    /// Relabel the same positions. It is refused if it would use a cell outside a tile.
    fn reshape(&self, axis_map: &Any) -> Result<Self> {
        self.with(axis_map.py(), self.inner.reshape(self.map_argument(axis_map)?)?)
    }

    /// Copy `src` by axis name, over equal ranges of indices.
    ///
    /// Axes that only this view has need broadcast=True. Padding is not written, except that
    /// `#{0}` is zeroed.
    #[pyo3(signature = (src, broadcast=false))]
    fn copy_from(&self, src: &Self, broadcast: bool) -> Result<()> {
        Ok(self.inner.copy_from(&src.inner, broadcast)?)
    }

    /// A copy in new memory, laid out by an AxisMap or the text of one.
    ///
    /// By default it has this view's own map, without the cells outside its tile.
    #[pyo3(signature = (axis_map=None))]
    fn read(&self, py: Python, axis_map: Option<&Any>) -> Result<Self> {
        let inner = self.inner.read(axis_map.map(|map| self.map_argument(map)).transpose()?)?;
        Ok(Self { origin: Py::new(py, PyView::new(py, inner.base().clone(), None)?)?, inner })
    }

    /// Lease the cells as View.map does. The Window is `view`, with any ragged padding taken in.
    #[pyo3(signature = (mode="r", *, timeout=Some(0.0), nbytes=None, host=true))]
    #[pyo3(text_signature = "($self, mode='r', *, timeout=0, nbytes=None, host=True)")]
    fn map<'py>(
        &self,
        py: Python<'py>,
        mode: &str,
        timeout: Option<f64>,
        nbytes: Option<&Any>,
        host: bool,
    ) -> Result<Bound<'py, PyWindow>> {
        self.origin.get().with(py, self.inner.hull()?).map(py, mode, timeout, nbytes, host)
    }

    /// The same cells, refusing writes.
    fn as_readonly(&self, py: Python) -> Result<Self> {
        self.with(py, self.inner.as_readonly())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        let state = (
            "named view",
            self.base(py)?,
            self.axis_map(),
            self.window_base(),
            self.inner.is_tiled(),
        );
        imported!(py, "strideview._pickling", "reduced").call1(state)
    }

    #[staticmethod]
    fn _restore(base: Bound<PyView>, map: &PyAxisMap, start: usize, tiled: bool) -> Result<Self> {
        let inner = NamedView::from_parts(base.get().inner.clone(), map.0.clone(), start, tiled)?;
        Ok(Self { inner, origin: base.unbind() })
    }

    fn __repr__(&self) -> String {
        let (dtype, map) = (self.inner.base().dtype(), self.inner.axis_map());
        format!(
            "<strideview.NamedView {dtype} '{map}' at {} of {}>",
            self.window_base(),
            self.base_len()
        )
    }

    fn __traverse__(&self, visit: PyVisit) -> std::result::Result<(), PyTraverseError> {
        visit.call(&self.origin)
    }
}
