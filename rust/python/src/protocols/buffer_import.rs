//! Borrows any object's buffer.

use std::{ffi::CStr, mem::MaybeUninit, slice};

use pyo3::{ffi, prelude::*, types::PyMemoryView};
use strideview::{DType, Scalar};

use super::Loan;
use crate::{
    base::{
        args::Any,
        error::{Result, bail},
        glue::imported,
    },
    capi::objects::intern,
    classes::dtype,
};

pub(crate) fn has_buffer(object: &Any) -> bool {
    // SAFETY: the object is live.
    unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) != 0 }
}

/// A buffer request, released on drop. It is boxed because an exporter may point into it.
struct Request(Box<ffi::Py_buffer>);

impl Drop for Request {
    fn drop(&mut self) {
        // SAFETY: the request succeeded, and never leaves the attached thread that made it.
        unsafe { ffi::PyBuffer_Release(&mut *self.0) }
    }
}

/// The lender is a memoryview that nobody else has. It holds the export, and unlike a bare request
/// it is safe for the garbage collector to clear, even if `object` is a memoryview too.
pub(crate) fn buffer_loan<'py>(object: &Any<'py>) -> Result<Loan<'py>> {
    let lender = PyMemoryView::from(object)?.into_any();
    let mut request = Box::new(MaybeUninit::uninit());
    // SAFETY: the object is live, and the request is initialised once the call has succeeded.
    let request = unsafe {
        if ffi::PyObject_GetBuffer(lender.as_ptr(), request.as_mut_ptr(), ffi::PyBUF_RECORDS_RO)
            != 0
        {
            return Err(PyErr::fetch(object.py()).into());
        }
        Request(request.assume_init())
    };
    let ffi::Py_buffer { buf, itemsize, readonly, ndim, format, shape, strides, .. } = *request.0;
    // SAFETY: a memoryview always has a format, valid until the request is released.
    let format = unsafe { CStr::from_ptr(format) };
    let dtype = match scalar(format.to_bytes(), itemsize as usize) {
        Some(dtype) => dtype,
        None => dtype::parse(
            &imported!(object.py(), "strideview._values.dtypes", "of_buffer").call1((object,))?,
        )?,
    };
    if dtype.itemsize() != itemsize as usize {
        bail!(DType, "buffer format {format:?} does not describe its items of {itemsize} bytes");
    }
    // A `PickleBuffer` passes a request on to a memoryview, which the collector must not find lent.
    let lender = match lender.getattr(intern!(object.py(), "obj")?)?.cast_into::<PyMemoryView>() {
        Ok(inner) => PyMemoryView::from(&inner)?.into_any(),
        Err(_) => lender,
    };
    // SAFETY: the request has `ndim` lengths and strides and no suboffsets. The memoryview keeps
    // the elements valid after the request is released.
    unsafe {
        let geometry = match ndim as usize {
            0 => (&[][..], None),
            ndim => (
                slice::from_raw_parts(shape.cast(), ndim),
                Some(slice::from_raw_parts(strides, ndim)),
            ),
        };
        Loan::new(buf.cast(), dtype, geometry, readonly == 0, lender)
    }
}

/// The number that a `struct` format names. The item size settles what `l` means.
fn scalar(format: &[u8], size: usize) -> Option<DType> {
    use Scalar::*;
    let (big, code) = match format {
        [b'>' | b'!', code @ ..] => (true, code),
        [b'<', code @ ..] => (false, code),
        [b'@' | b'=', code @ ..] | code => (cfg!(target_endian = "big"), code),
    };
    let family: &[Scalar] = match code {
        b"?" => &[Bool],
        b"b" | b"h" | b"i" | b"l" | b"q" | b"n" => &[I8, I16, I32, I64],
        b"B" | b"H" | b"I" | b"L" | b"Q" | b"N" | b"P" | b"c" => &[U8, U16, U32, U64],
        b"e" | b"f" | b"d" => &[F16, F32, F64],
        b"Zf" | b"Zd" | b"F" | b"D" => &[C64, C128],
        _ => return None,
    };
    let dtype = DType::from(*family.iter().find(|scalar| scalar.size() == size)?);
    Some(if big == cfg!(target_endian = "big") { dtype } else { dtype.byte_swapped() })
}
