//! The functions that make views.

use pyo3::{prelude::*, types::PyTuple};
use strideview::{DType, Memory, View};

use crate::{
    base::{
        args::{self, Any, file_path},
        error::{Result, bail},
        glue::imported,
    },
    capi,
    classes::{dtype, view::PyView},
    convert::{
        allocation::allocation,
        wrap::{Purpose, wrap},
    },
};

/// View the memory of a buffer, a DLPack tensor, an array interface or `__array__`, without copying.
///
/// Alone, `obj` keeps its own dtype, shape and strides. With any of the other arguments, the bytes
/// of a contiguous `obj` are laid out anew: `offset` is the byte position in `obj` of element
/// [0, 0, ...], and no `shape` means one axis. With neither `strides` nor `offset`, the shape must
/// use every byte.
#[pyfunction]
#[pyo3(signature = (obj, dtype=None, shape=None, *, strides=None, offset=None, readonly=false))]
pub(crate) fn view(
    obj: &Any,
    dtype: Option<&Any>,
    shape: Option<&Any>,
    strides: Option<&Any>,
    offset: Option<&Any>,
    readonly: bool,
) -> Result<PyView> {
    let source = wrap(obj, Purpose::Keep)?;
    source.check_open()?;
    if dtype.or(shape).or(strides).or(offset).is_none() && !readonly {
        return source.kept(obj.py());
    }
    let view = if dtype.or(shape).or(strides).or(offset).is_none() {
        source.clone()
    } else {
        let (own, layout) = (source.dtype(), source.layout());
        let dtype = dtype::parse_or(dtype, own)?;
        if shape.is_none() && own.itemsize() > 1 && *own != dtype {
            bail!(
                DType,
                "cannot view {own} items as {dtype}. Use sv.view(obj).reinterpret('{dtype}') for \
                 the same bytes, or sv.view(obj).copy(dtype='{dtype}') for the same values."
            );
        }
        let view = lay_out(&source, dtype, shape, strides, offset)?;
        let (used, nbytes) = (view.layout().nbytes(), layout.nbytes());
        if let Some(shape) = shape.filter(|_| strides.or(offset).is_none() && used != nbytes) {
            let dtype = view.dtype();
            bail!(
                Layout,
                "shape {shape} of {dtype} takes {used} bytes, but there are {nbytes}. Pass \
                 offset=0 to use only part."
            );
        }
        view
    };
    source.keep(obj.py(), if readonly { view.as_readonly() } else { view })
}

/// A view that fits in the bytes of a contiguous `source`.
fn lay_out(
    source: &View,
    dtype: DType,
    shape: Option<&Any>,
    strides: Option<&Any>,
    offset: Option<&Any>,
) -> Result<View> {
    let (offset, strides, nbytes) =
        (args::offset(offset)?, args::strides(strides)?, source.layout().nbytes());
    let shape = match (shape, nbytes.checked_sub(offset)) {
        (Some(shape), _) => args::shape(shape)?,
        (None, _) if strides.is_some() => bail!(Layout, "strides need a shape"),
        (None, None) => {
            bail!(Layout, "offset {offset} is beyond the {nbytes} bytes that there are")
        }
        (None, Some(rest)) if !rest.is_multiple_of(dtype.itemsize()) => {
            bail!(
                Layout,
                "{rest} bytes do not divide into {dtype} items of {}. Pass a shape.",
                dtype.itemsize()
            )
        }
        (None, Some(rest)) => {
            [(rest / dtype.itemsize()).saturating_mul(dtype.block_size())][..].into()
        }
    };
    let layout = dtype.layout(&shape, strides.as_deref(), offset)?;
    Ok(source.lay_out(dtype, layout)?)
}

macro_rules! allocator {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// `memory` is "heap", "shared" (other processes can attach it), "dmabuf", "cuda" (the
        /// current device), "cuda:N", "pinned" or an Arena. It is aligned to at least 64 bytes. `row_align`
        /// rounds the stride of `row_axis` up to that many bytes, the last row's too.
        #[pyfunction]
        #[pyo3(signature = (shape, dtype=None, *, memory=None, order="C", row_align=None, row_axis=None))]
        #[pyo3(text_signature = "(shape, dtype='float64', *, memory='heap', order='C', row_align=None, row_axis=0)")]
        pub(crate) fn $name(
            shape: &Any,
            dtype: Option<&Any>,
            memory: Option<&Any>,
            order: &str,
            row_align: Option<&Any>,
            row_axis: Option<&Any>,
        ) -> Result<PyView> {
            let (py, shape) = (shape.py(), args::shape(shape)?);
            let mut allocation = allocation(memory, order)?;
            if let Some(bytes) = row_align {
                let axis = args::axis_or(row_axis, 0, shape.len())?;
                allocation = allocation.row_align(axis, args::unsigned(bytes, "row_align")?);
            }
            PyView::new(py, allocation.$name(&shape, dtype::parse_or(dtype, &DType::of::<f64>())?)?, None)
        }
    };
}

allocator! {
    /// A new view of zeros.
    zeros
}

allocator! {
    /// A new view whose values are unspecified: zeros, or what an earlier view left.
    empty
}

/// The shared view that this user's processes know by `name`, any text of up to 255 bytes.
///
/// With a `shape` it is made, zeroed, if no process holds it. It lives while any does. Another shape
/// or dtype than the existing one's is an error. With no `shape` it is only opened, or
/// FileNotFoundError is raised.
#[pyfunction]
#[pyo3(signature = (name, shape=None, dtype=None))]
pub(crate) fn shared(
    py: Python,
    name: &str,
    shape: Option<&Any>,
    dtype: Option<&Any>,
) -> Result<PyView> {
    let (shape, dtype) =
        (shape.map(args::shape).transpose()?, dtype.map(dtype::parse).transpose()?);
    let from_name = imported!(py, "strideview._values.dtypes", "from_name");
    let numpys = |name: &str| dtype::parse(&from_name.call1((name,)).ok()?).ok();
    PyView::new(py, View::find_shared(name, shape.as_deref(), dtype, &numpys)?, None)
}

fn mapped(
    py: Python,
    memory: Memory,
    dtype: Option<&Any>,
    [shape, strides, offset]: [Option<&Any>; 3],
) -> Result<PyView> {
    let dtype = dtype::parse_or(dtype, &DType::of::<u8>())?;
    PyView::new(py, lay_out(&memory.into(), dtype, shape, strides, offset)?, None)
}

/// Map a file. Its pages are read only when they are used.
///
/// `mode` is "r", "r+" (writes reach the file), "c" (writes stay in this mapping) or "w+" (a new
/// file of zeros, with its room on the disk reserved). `offset` is in bytes, and need not be
/// aligned. No `shape` means one axis to the end of the file.
#[pyfunction]
#[pyo3(signature = (path, dtype=None, shape=None, *, mode="r", offset=None))]
#[pyo3(text_signature = "(path, dtype='uint8', shape=None, *, mode='r', offset=0)")]
pub(crate) fn map_file(
    py: Python,
    path: &Any,
    dtype: Option<&Any>,
    shape: Option<&Any>,
    mode: &str,
    offset: Option<&Any>,
) -> Result<PyView> {
    let path = file_path(path)?;
    if mode == "w+" {
        let Some(lens) = shape else { bail!(Layout, "a new file needs a shape") };
        let items = dtype::parse_or(dtype, &DType::of::<u8>())?;
        let end = items.layout(&args::shape(lens)?, None, args::offset(offset)?)?.span().end;
        return mapped(
            py,
            py.detach(|| Memory::create_file(path, end))?,
            dtype,
            [shape, None, offset],
        );
    }
    let mode = mode.parse()?;
    mapped(py, py.detach(|| Memory::map_file(path, mode))?, dtype, [shape, None, offset])
}

/// Map an open file, memfd or dma-buf, as map_file does. `fd` is duplicated, so the caller may
/// close it.
#[pyfunction]
#[pyo3(signature = (fd, dtype=None, shape=None, *, mode="r", strides=None, offset=None))]
#[pyo3(text_signature = "(fd, dtype='uint8', shape=None, *, mode='r', strides=None, offset=0)")]
pub(crate) fn from_fd(
    fd: &Any,
    dtype: Option<&Any>,
    shape: Option<&Any>,
    mode: &str,
    strides: Option<&Any>,
    offset: Option<&Any>,
) -> Result<PyView> {
    let memory = Memory::from_file(capi::descriptors::duplicate(fd)?, mode.parse()?)?;
    mapped(fd.py(), memory, dtype, [shape, strides, offset])
}

/// The planes of a video frame in the bytes of a contiguous `buf`, as a tuple of cropped views.
///
/// `format` is FFmpeg's name, such as rgb24, yuyv422, nv12, p010le or yuv420p. `pitch` is in bytes:
/// the first plane's, or one for each plane, and negative for a plane stored upside down. `offsets`
/// are those of the top rows; without them, each plane follows the one before. Chroma sizes round
/// up, and interleaved chroma is (h, w, 2).
#[pyfunction]
#[pyo3(signature = (buf, format, width, height, pitch=None, offsets=None))]
pub(crate) fn planes<'py>(
    buf: &Any<'py>,
    format: &str,
    width: &Any,
    height: &Any,
    pitch: Option<&Any>,
    offsets: Option<&Any>,
) -> Result<Bound<'py, PyTuple>> {
    let pitches = pitch.map(|all| args::each(all, |n| args::signed(n, "pitch"))).transpose()?;
    let offsets =
        offsets.map(|all| args::each(all, |n| args::unsigned(n, "offset"))).transpose()?;
    let (py, size) =
        (buf.py(), [args::unsigned(width, "width")?, args::unsigned(height, "height")?]);
    let whole = view(buf, None, None, None, None, false)?;
    let planes = whole.inner.planes(
        format.parse()?,
        size,
        &pitches.unwrap_or_default(),
        &offsets.unwrap_or_default(),
    )?;
    Ok(PyTuple::new(py, planes.into_iter().map(|plane| whole.with(py, plane)))?)
}
