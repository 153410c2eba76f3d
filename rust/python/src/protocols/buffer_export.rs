//! The buffer protocol, as an exporter.
//!
//! There is nothing to release. A view is immutable and holds its memory until it dies, so the
//! address stays valid for consumers that keep only a reference, as `np.ndarray(buffer=v)` does.

use std::{
    ffi::{CStr, CString, c_int},
    ptr::null_mut,
};

use pyo3::{PyTraverseError, PyVisit, ffi, prelude::*};
use strideview::{DType, Order, Scalar, View};

use crate::{
    base::{
        error::{Result, buffer_error, message, named},
        glue::imported,
    },
    classes::{dtype::Tag, view::PyView},
};

#[pymethods]
impl PyView {
    /// # Safety
    ///
    /// `out` is valid for writes.
    unsafe fn __getbuffer__(
        slf: Bound<Self>,
        out: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        // SAFETY: the caller's promise. A refusal must leave no object.
        unsafe { (*out).obj = null_mut() };
        let mut buffer = describe(slf.py(), &slf.get().inner, flags)?;
        // The pointers are into the object that this reference keeps alive, or to static data.
        buffer.obj = slf.into_ptr();
        // SAFETY: the caller's promise.
        unsafe { out.write(buffer) };
        Ok(())
    }
}

/// The base of the arrays that `View.numpy` makes: the view's span, as plain bytes.
#[pyclass(module = "strideview._native", frozen)]
pub(crate) struct ArrayBase(pub Py<PyView>);

#[pymethods]
impl ArrayBase {
    /// # Safety
    ///
    /// `out` is valid for writes.
    unsafe fn __getbuffer__(
        slf: Bound<Self>,
        out: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        // SAFETY: the caller's promise.
        unsafe { (*out).obj = null_mut() };
        let view = &slf.get().0.get().inner;
        let (span, readonly) = (view.layout().span(), view.is_readonly().into());
        let start = address(slf.py(), view)?.wrapping_sub(view.layout().offset() - span.start);
        // SAFETY: the caller's promise; the span lies in the memory, which this object keeps alive.
        match unsafe {
            ffi::PyBuffer_FillInfo(
                out,
                slf.as_ptr(),
                start.cast(),
                span.len() as _,
                readonly,
                flags,
            )
        } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(slf.py())),
        }
    }

    fn __traverse__(&self, visit: PyVisit) -> std::result::Result<(), PyTraverseError> {
        visit.call(&self.0)
    }
}

/// The view's address, or its usual error in a class that is also a `BufferError`.
pub(super) fn address(py: Python, view: &View) -> PyResult<*mut u8> {
    view.data_ptr().map_err(|why| {
        let class = if why.kind() == strideview::ErrorKind::NotHost {
            "NotHostBufferError"
        } else {
            "ClosedBufferError"
        };
        named(py, class, (message(&why),))
    })
}

fn describe(py: Python, view: &View, flags: c_int) -> Result<ffi::Py_buffer> {
    // Flags share bits, so each is tested as a whole.
    let asks = |mask: c_int| flags & mask == mask;
    let (layout, first) = (view.layout(), address(py, view)?);
    let (c, f) = (|| layout.is_contiguous(Order::C), || layout.is_contiguous(Order::F));
    let refusal = if asks(ffi::PyBUF_WRITABLE) && view.is_readonly() {
        "it is read-only"
    } else if (asks(ffi::PyBUF_C_CONTIGUOUS) || !asks(ffi::PyBUF_STRIDES)) && !c() {
        "it is not C-contiguous. Use .copy()"
    } else if asks(ffi::PyBUF_F_CONTIGUOUS) && !f() {
        "it is not Fortran-contiguous. Use .copy('F')"
    } else if asks(ffi::PyBUF_ANY_CONTIGUOUS) && !c() && !f() {
        "it is not contiguous. Use .copy()"
    } else if asks(ffi::PyBUF_FORMAT) && !asks(ffi::PyBUF_ND) {
        "a format was asked for without a shape"
    } else if asks(ffi::PyBUF_ND) && layout.block_size() > 1 {
        "its items are blocks. Use .reinterpret('uint8')"
    } else {
        ""
    };
    if !refusal.is_empty() {
        return Err(buffer_error(format!("cannot export {layout} as that buffer: {refusal}.")));
    }
    let mut buffer = ffi::Py_buffer::new();
    (buffer.buf, buffer.readonly) = (first.cast(), view.is_readonly().into());
    (buffer.len, buffer.itemsize) = (layout.nbytes() as _, layout.itemsize() as _);
    buffer.ndim = if asks(ffi::PyBUF_ND) { layout.ndim() as _ } else { 1 };
    if asks(ffi::PyBUF_FORMAT) {
        buffer.format = format(py, view.dtype())?.as_ptr().cast_mut();
    }
    if asks(ffi::PyBUF_ND) && layout.ndim() > 0 {
        // Lengths fit `isize`, so they read the same as `Py_ssize_t`s.
        buffer.shape = layout.shape().as_ptr().cast_mut().cast();
        if asks(ffi::PyBUF_STRIDES) {
            buffer.strides = layout.strides().as_ptr().cast_mut();
        }
    }
    Ok(buffer)
}

fn format<'a>(py: Python, dtype: &'a DType) -> Result<&'a CStr> {
    let found = match (dtype.scalar(), dtype.tag::<Tag>()) {
        (Some(scalar), _) => scalar_format(scalar, dtype.is_swapped()),
        (_, Some(Tag { numpy, format, .. })) => {
            if format.get().is_none() {
                let text =
                    imported!(py, "strideview._values.dtypes", "buffer_format").call1((numpy,))?;
                let _ = format.set(
                    text.extract::<Option<String>>()?.and_then(|text| CString::new(text).ok()),
                );
            }
            format.get().and_then(Option::as_deref)
        }
        _ => None,
    };
    found.ok_or_else(|| {
        buffer_error(format!(
            "{dtype} has no buffer format. Use .numpy() or .reinterpret('uint8')."
        ))
    })
}

/// Native types get no prefix, since `memoryview` can read only those.
fn scalar_format(scalar: Scalar, swapped: bool) -> Option<&'static CStr> {
    const LONG: bool = size_of::<std::ffi::c_long>() == 8;
    let [native, big, little] = match scalar {
        Scalar::Bool => [c"?"; 3],
        Scalar::U8 => [c"B"; 3],
        Scalar::I8 => [c"b"; 3],
        Scalar::U16 => [c"H", c">H", c"<H"],
        Scalar::I16 => [c"h", c">h", c"<h"],
        // NumPy's type of each width is `long` where that has the width. The other letter is a type
        // that is equal to it, but not the same.
        Scalar::U32 => [if LONG { c"I" } else { c"L" }, c">I", c"<I"],
        Scalar::I32 => [if LONG { c"i" } else { c"l" }, c">i", c"<i"],
        Scalar::U64 => [if LONG { c"L" } else { c"Q" }, c">Q", c"<Q"],
        Scalar::I64 => [if LONG { c"l" } else { c"q" }, c">q", c"<q"],
        Scalar::F16 => [c"e", c">e", c"<e"],
        Scalar::F32 => [c"f", c">f", c"<f"],
        Scalar::F64 => [c"d", c">d", c"<d"],
        Scalar::C64 => [c"Zf", c">Zf", c"<Zf"],
        Scalar::C128 => [c"Zd", c">Zd", c"<Zd"],
        _ => return None,
    };
    Some(match swapped {
        false => native,
        true if cfg!(target_endian = "little") => big,
        true => little,
    })
}
