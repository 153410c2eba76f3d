//! `strideview.Layout`.

use pyo3::{prelude::*, types::PyTuple};
use strideview::Layout;

use crate::{
    base::{
        args::{self, Any},
        error::Result,
        glue::imported,
        index,
        layout::PyLayout,
    },
    classes::dtype,
};

#[pymethods]
impl PyLayout {
    #[new]
    #[pyo3(signature = (shape, itemsize, strides=None, offset=None))]
    #[pyo3(text_signature = "(shape, itemsize, strides=None, offset=0)")]
    fn new(
        shape: &Any,
        itemsize: &Any,
        strides: Option<&Any>,
        offset: Option<&Any>,
    ) -> Result<Self> {
        Self::_blocked(shape, itemsize, 1, strides, offset)
    }

    #[staticmethod]
    fn _blocked(
        shape: &Any,
        itemsize: &Any,
        block: usize,
        strides: Option<&Any>,
        offset: Option<&Any>,
    ) -> Result<Self> {
        strideview::embed::check_memory()?;
        let (item, strides) =
            ((args::unsigned(itemsize, "item size")?, block), args::strides(strides)?);
        let inner =
            Layout::blocked(&args::shape(shape)?, item, strides.as_deref(), args::offset(offset)?)?;
        Ok(Self { inner })
    }

    #[getter]
    fn _block_size(&self) -> usize {
        self.inner.block_size()
    }

    /// The half-open range of bytes (start, stop) that the elements touch, gaps included.
    #[getter]
    fn span(&self) -> (usize, usize) {
        let span = self.inner.span();
        (span.start, span.end)
    }

    /// The same bytes as items of another size, given as a number of bytes or as a dtype.
    fn reinterpret(&self, dtype: &Any) -> Result<Self> {
        let inner = if dtype.is_instance_of::<pyo3::types::PyInt>() {
            self.source()?.reinterpret(args::unsigned(dtype, "item size")?)?
        } else {
            let dtype = dtype::parse(dtype)?;
            self.source()?.reinterpret_blocks(dtype.itemsize(), dtype.block_size())?
        };
        Ok(Self { inner })
    }

    fn __getitem__(&self, key: &Any) -> Result<Self> {
        index::with(key, |index| Ok(Self { inner: self.source()?.index(index)? }))
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        let (shape, strides) =
            (PyTuple::new(py, self.inner.shape())?, PyTuple::new(py, self.inner.strides())?);
        let (itemsize, offset) = (self.inner.itemsize(), self.inner.offset());
        Ok(format!("Layout({shape}, {itemsize}, strides={strides}, offset={offset})"))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        let layout = &self.inner;
        let parts = (
            "layout",
            layout.shape(),
            layout.itemsize(),
            layout.block_size(),
            layout.strides(),
            layout.offset(),
        );
        imported!(py, "strideview._pickling", "reduced").call1(parts)
    }
}
