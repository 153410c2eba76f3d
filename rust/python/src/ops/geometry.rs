//! The attributes and operations that `View` and `Layout` share, written once.

use std::ops::Range;

use pyo3::{
    prelude::*,
    types::{PyDict, PyList, PyString, PyTuple},
};
use strideview::{
    Layout, Order, Tiles, View,
    embed::{self, Derivation},
};

use crate::{
    base::{
        args::{self, ABSENT, Any, Dims, Leading},
        error::{Result, bail},
        layout::PyLayout,
    },
    capi::objects,
    classes::{pattern, view::PyView},
};

/// The most pieces that one call lists. Each is a Python object of a few hundred bytes.
const MAX_PIECES: usize = 1 << 24;

fn list<'py, T: IntoPyObject<'py>>(
    py: Python<'py>,
    pieces: impl ExactSizeIterator<Item = Result<T>>,
) -> Result<Bound<'py, PyList>> {
    if pieces.len() > MAX_PIECES {
        bail!(Layout, "{} pieces are too many: the limit is {MAX_PIECES}", pieces.len());
    }
    let list = objects::list(py)?;
    for (i, piece) in pieces.enumerate() {
        embed::check_memory()?;
        list.append(piece?)?;
        if i % 1024 == 1023 {
            py.check_signals()?;
        }
    }
    Ok(list)
}

/// Each tile's index. The tiles in a row or a column share their slice object.
fn indices<'py>(py: Python<'py>, tiles: Tiles, shape: &[usize]) -> Result<Bound<'py, PyList>> {
    let slices = shape.iter().map(|_| objects::list(py)).collect::<PyResult<Vec<_>>>()?;
    let index = |ranges: Vec<Range<usize>>| {
        let mut index = Dims::new();
        for ((range, slices), len) in ranges.into_iter().zip(&slices).zip(shape) {
            let number = range.start / len;
            if number == slices.len() {
                slices.append(objects::slice(py, range)?)?;
            }
            index.push(slices.get_item(number)?);
        }
        Ok(objects::tuple(py, &index)?)
    };
    list(py, tiles.map(index))
}

fn tile_shape(shape: &Any) -> Result<Dims<usize>> {
    args::each(shape, |len| args::at_most(len, "tile length"))
}

/// `$class` has a field `inner` with the core's operations, `geometry()` for its layout, and
/// `with(py, inner)` to wrap a result. It does the two most frequent operations its own way.
macro_rules! geometry {
    ($class:ident, $inner:ty) => {
        impl $class {
            /// What a new object is derived from, if there is still memory to make one.
            #[inline(always)]
            pub fn source(&self) -> Result<&$inner> {
                embed::check_memory()?;
                Ok(&self.inner)
            }
        }

        #[pymethods]
        impl $class {
            /// The length of each axis, in elements.
            #[getter]
            fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
                PyTuple::new(py, self.geometry().shape())
            }

            /// The distance in bytes between neighbours along each axis.
            #[getter]
            fn strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
                PyTuple::new(py, self.geometry().strides())
            }

            /// The byte position of element [0, 0, ...] in the memory.
            #[getter]
            fn offset(&self) -> usize {
                self.geometry().offset()
            }

            /// Bytes in an item; for a block type, in a block.
            #[getter]
            fn itemsize(&self) -> usize {
                self.geometry().itemsize()
            }

            /// The number of axes.
            #[getter]
            fn ndim(&self) -> usize {
                self.geometry().ndim()
            }

            /// The number of elements.
            #[getter]
            fn size(&self) -> usize {
                self.geometry().size()
            }

            /// The bytes that the elements would take if packed.
            #[getter]
            fn nbytes(&self) -> usize {
                self.geometry().nbytes()
            }

            /// Whether the elements lie in C order with no gaps.
            #[getter]
            fn c_contiguous(&self) -> bool {
                self.geometry().is_contiguous(Order::C)
            }

            /// Whether the elements lie in Fortran order with no gaps.
            #[getter]
            fn f_contiguous(&self) -> bool {
                self.geometry().is_contiguous(Order::F)
            }

            /// The axes in reverse order.
            #[getter(T)]
            fn t(&self, py: Python) -> Result<Self> {
                Ok(self.with(py, self.source()?.t()?))
            }

            /// Make axes[i] the new axis i, or reverse the axes if none are given.
            #[pyo3(signature = (a=ABSENT, b=ABSENT, c=ABSENT, d=ABSENT, /, *rest))]
            #[pyo3(text_signature = "($self, *axes)")]
            fn transpose<'py>(
                &self,
                a: Leading,
                b: Leading,
                c: Leading,
                d: Leading,
                rest: &Bound<'py, PyTuple>,
            ) -> Result<Bound<'py, Self>> {
                let (py, mut order) = (rest.py(), Dims::new());
                if b.0.is_none() && a.0.is_none_or(|only| only.is_none()) {
                    return Ok(Bound::new(py, self.t(py)?)?);
                }
                args::spread([a, b, c, d], rest, &mut order, |axis| args::axis(axis, self.ndim()))?;
                self.transposed(py, &order)
            }

            /// Exchange two axes.
            fn swapaxes(&self, py: Python, axis1: &Any, axis2: &Any) -> Result<Self> {
                let (a, b) = (args::axis(axis1, self.ndim())?, args::axis(axis2, self.ndim())?);
                Ok(self.with(py, self.source()?.swapaxes(a, b)?))
            }

            /// Move axes to new places; the others keep their order.
            fn moveaxis(&self, py: Python, source: &Any, destination: &Any) -> Result<Self> {
                let from = args::axes(source, self.ndim())?;
                Ok(self.with(
                    py,
                    self.source()?.moveaxis(&from, &args::axes(destination, self.ndim())?)?,
                ))
            }

            /// Reverse the elements along the given axes, or along all.
            #[pyo3(signature = (axis=None))]
            fn flip(&self, py: Python, axis: Option<&Any>) -> Result<Self> {
                let axes = axis.map(|axis| args::axes(axis, self.ndim())).transpose()?;
                Ok(self.with(py, self.source()?.flip(axes.as_deref())?))
            }

            /// Drop the given axes, which have length 1, or all that have.
            #[pyo3(signature = (axis=None))]
            fn squeeze(&self, py: Python, axis: Option<&Any>) -> Result<Self> {
                let axes = axis.map(|axis| args::axes(axis, self.ndim())).transpose()?;
                Ok(self.with(py, self.source()?.squeeze(axes.as_deref())?))
            }

            /// Insert axes of length 1, numbered as in the result.
            fn expand_dims(&self, py: Python, axis: &Any) -> Result<Self> {
                Ok(self.with(py, self.source()?.expand_dims(&args::axes(axis, self.ndim() + 1)?)?))
            }

            /// Replace two axes with a last one that holds the elements [i, i + offset].
            #[pyo3(signature = (offset=None, axis1=None, axis2=None))]
            #[pyo3(text_signature = "($self, offset=0, axis1=0, axis2=1)")]
            fn diagonal(
                &self,
                py: Python,
                offset: Option<&Any>,
                axis1: Option<&Any>,
                axis2: Option<&Any>,
            ) -> Result<Self> {
                let (offset, ndim) = (offset.map_or(Ok(0), args::clamped)?, self.ndim());
                let (a, b) = (args::axis_or(axis1, 0, ndim)?, args::axis_or(axis2, 1, ndim)?);
                Ok(self.with(py, self.source()?.diagonal(offset, a, b)?))
            }

            /// Repeat axes of length 1, and add leading ones, to reach a shape.
            ///
            /// A view that repeats an element is read-only.
            fn broadcast_to(&self, py: Python, shape: &Any) -> Result<Self> {
                Ok(self.with(py, self.source()?.broadcast_to(&args::shape(shape)?)?))
            }

            /// The same elements, in C order, under another shape. One length may be -1.
            ///
            /// Raises NeedsCopyError exactly where NumPy's reshape would copy.
            #[pyo3(signature = (a=ABSENT, b=ABSENT, c=ABSENT, d=ABSENT, /, *rest))]
            #[pyo3(text_signature = "($self, *shape)")]
            fn reshape<'py>(
                &self,
                a: Leading,
                b: Leading,
                c: Leading,
                d: Leading,
                rest: &Bound<'py, PyTuple>,
            ) -> Result<Bound<'py, Self>> {
                let mut lens = Dims::new();
                args::spread([a, b, c, d], rest, &mut lens, |len| args::signed(len, "length"))?;
                self.reshaped(rest.py(), &lens)
            }

            /// Split, reorder and merge axes by an einops pattern, such as "b (h p) w -> b p h w".
            ///
            /// Keywords give the sizes that the shape leaves open. Raises NeedsCopyError where
            /// einops would copy.
            #[pyo3(signature = (pattern, /, **sizes))]
            fn rearrange(
                &self,
                pattern: &Bound<PyString>,
                sizes: Option<&Bound<PyDict>>,
            ) -> Result<Self> {
                let (parsed, source) = (pattern::parsed(pattern)?, self.source()?);
                let inner = args::with_named(sizes, args::size, |sizes| {
                    source.rearrange(&parsed.get().0, sizes)
                })?;
                Ok(self.with(pattern.py(), inner))
            }

            /// Windows of `size` elements along an axis, `step` apart, as a new last axis.
            ///
            /// A view whose windows overlap is read-only.
            #[pyo3(signature = (size, axis=None, step=None))]
            #[pyo3(text_signature = "($self, size, axis=-1, step=1)")]
            fn sliding_window(
                &self,
                py: Python,
                size: &Any,
                axis: Option<&Any>,
                step: Option<&Any>,
            ) -> Result<Self> {
                let (size, axis) =
                    (args::unsigned(size, "size")?, args::axis_or(axis, -1, self.ndim())?);
                let step = step.map_or(Ok(1), |step| args::at_most(step, "step"))?;
                Ok(self.with(py, self.source()?.sliding_window(size, axis, step)?))
            }

            /// Cut an axis into a list of n parts, as np.array_split does.
            #[pyo3(signature = (n, axis=None), text_signature = "($self, n, axis=0)")]
            fn split<'py>(
                &self,
                py: Python<'py>,
                n: &Any,
                axis: Option<&Any>,
            ) -> Result<Bound<'py, PyList>> {
                let (n, axis) =
                    (args::unsigned(n, "part count")?, args::axis_or(axis, 0, self.ndim())?);
                list(py, self.inner.split(n, axis)?.map(|part| Ok(self.with(py, part))))
            }

            /// A list of disjoint tiles that cover everything, in C order.
            ///
            /// `shape` names the leading axes. Tiles at the far edges are smaller.
            fn tiles<'py>(&self, py: Python<'py>, shape: &Any) -> Result<Bound<'py, PyList>> {
                list(py, self.inner.tiles(&tile_shape(shape)?)?.map(|tile| Ok(self.with(py, tile))))
            }

            /// The index, a tuple of slices, of each tile that tiles(shape) gives.
            fn tile_slices<'py>(&self, py: Python<'py>, shape: &Any) -> Result<Bound<'py, PyList>> {
                let shape = tile_shape(shape)?;
                indices(py, self.geometry().tile_slices(&shape)?, &shape)
            }
        }
    };
}

impl PyLayout {
    pub fn geometry(&self) -> &Layout {
        &self.inner
    }

    pub fn transposed<'py>(&self, py: Python<'py>, axes: &[isize]) -> Result<Bound<'py, Self>> {
        Ok(Bound::new(py, Self { inner: self.source()?.transpose(axes)? })?)
    }

    pub fn reshaped<'py>(&self, py: Python<'py>, shape: &[isize]) -> Result<Bound<'py, Self>> {
        Ok(Bound::new(py, Self { inner: self.source()?.reshape(shape)? })?)
    }

    pub fn with(&self, _py: Python, inner: Layout) -> Self {
        Self { inner }
    }
}

impl PyView {
    #[inline(always)]
    fn transposed<'py>(&self, py: Python<'py>, axes: &[isize]) -> Result<Bound<'py, Self>> {
        self.derive(py, Derivation::Transpose(axes))
    }

    #[inline(always)]
    fn reshaped<'py>(&self, py: Python<'py>, shape: &[isize]) -> Result<Bound<'py, Self>> {
        self.derive(py, Derivation::Reshape(shape))
    }
}

geometry!(PyLayout, Layout);
geometry!(PyView, View);
