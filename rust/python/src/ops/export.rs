//! Hands views to NumPy and, through DLPack, to other frameworks.

use pyo3::prelude::*;
use strideview::{MemoryKind, Order};

use crate::{
    base::{
        args::Any,
        error::{Result, bail, buffer_error},
        glue::imported,
    },
    capi::objects::intern,
    classes::view::PyView,
    convert::{
        allocation::{beside, named},
        array::to_array,
    },
    protocols::{Capsule, dlpack_device, dlpack_refusal},
};

/// DLPack's name for the CPU.
const HOST: (i32, i32) = (1, 0);

#[pymethods]
impl PyView {
    /// An ndarray of the same memory, which it keeps alive; or with copy=True, of a copy.
    ///
    /// bfloat16 and the float8 kinds need ml_dtypes. The array takes no lease.
    #[pyo3(signature = (*, copy=Some(false)), text_signature = "($self, *, copy=False)")]
    fn numpy<'py>(slf: &Bound<'py, Self>, copy: Option<bool>) -> Result<Any<'py>> {
        match copy.or_else(|| Some(slf.get().inner.data_ptr().is_err())) {
            Some(true) => {
                let copy = slf.get().inner.copy(strideview::Order::C)?;
                to_array(&Bound::new(slf.py(), Self::new(slf.py(), copy, None)?)?)
            }
            _ => to_array(slf),
        }
    }

    /// A PyTorch tensor of the same memory, or NeedsCopyError saying why there is none.
    ///
    /// copy=None copies if need be, and copy=True always. PyTorch ignores read-only flags, so a
    /// read-only view is shared only if it is a file opened "r". The tensor then has a private
    /// mapping, and a write to it changes nothing else.
    #[pyo3(signature = (*, copy=Some(false)), text_signature = "($self, *, copy=False)")]
    fn torch<'py>(slf: &Bound<'py, Self>, copy: Option<bool>) -> PyResult<Any<'py>> {
        let memory = slf.get().inner.memory();
        let harmless = memory.kind() == MemoryKind::File && !memory.is_writable();
        imported!(slf.py(), "strideview._frameworks", "to_torch").call1((slf, copy, harmless))
    }

    /// A JAX array of the same memory, or NeedsCopyError saying why there is none.
    ///
    /// copy=None copies if need be, and copy=True always. JAX takes the values to be constant, so
    /// do not write to memory that it shares.
    #[pyo3(signature = (*, copy=Some(false)), text_signature = "($self, *, copy=False)")]
    fn jax<'py>(slf: &Bound<'py, Self>, copy: Option<bool>) -> PyResult<Any<'py>> {
        imported!(slf.py(), "strideview._frameworks", "to_jax").call1((slf, copy))
    }

    /// A CuPy array of the same memory, or NeedsCopyError saying why there is none.
    ///
    /// copy=None copies if need be, to the current device from the host, and copy=True always.
    /// CuPy ignores read-only flags, so a read-only view is not shared.
    #[pyo3(signature = (*, copy=Some(false)), text_signature = "($self, *, copy=False)")]
    fn cupy<'py>(slf: &Bound<'py, Self>, copy: Option<bool>) -> PyResult<Any<'py>> {
        imported!(slf.py(), "strideview._frameworks", "to_cupy").call1((slf, copy))
    }

    /// Version 3, for plain numbers on the host. Pillow takes nothing else.
    #[getter]
    fn __array_interface__<'py>(slf: &Bound<'py, Self>) -> PyResult<Any<'py>> {
        imported!(slf.py(), "strideview._frameworks", "array_interface").call1((slf,))
    }

    /// Version 3, for CUDA memory alone. It waits for the device, and so names no stream.
    #[getter]
    fn __cuda_array_interface__<'py>(slf: &Bound<'py, Self>) -> Result<Any<'py>> {
        let interface =
            imported!(slf.py(), "strideview._frameworks.cuda", "interface").call1((slf,))?;
        slf.get().inner.memory().synchronize()?;
        Ok(interface)
    }

    /// A DLPack capsule. It never has negative strides or misaligned data, which abort PyTorch.
    ///
    /// It holds a copy only if copy=True, or if copy=None and the view is read-only. On CUDA it
    /// waits for the device, which orders it before every stream, unless `stream` is -1.
    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        slf: &Bound<'py, Self>,
        stream: Option<&Any<'py>>,
        max_version: Option<(i64, i64)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> Result<Any<'py>> {
        let (py, view) = (slf.py(), &slf.get().inner);
        let own = dlpack_device(view);
        let moves = dl_device.is_some_and(|device| device != own);
        if moves && dl_device != Some(HOST) {
            return Err(buffer_error("a view is exported where it is, or copied to the CPU"));
        } else if stream.is_some() && (moves || own == HOST) {
            return Err(buffer_error("the CPU has no streams"));
        }
        match stream.map(|stream| stream.extract::<i128>()).transpose()? {
            Some(-1) => {}
            Some(number @ ..=0) => {
                bail!(Layout, "{number} is not a CUDA stream. The default is 1.")
            }
            _ => view.memory().synchronize()?,
        }
        let versioned = max_version.is_some_and(|(major, _)| major >= 1);
        let refusal = dlpack_refusal(py, view)?.or(moves.then_some("it is not on the CPU"));
        // No write can be lost, and the capsule can say that it is a copy.
        let may_copy = copy.is_none() && view.is_readonly() && versioned;
        if copy == Some(true) || (refusal.is_some() && may_copy) {
            let copy = Bound::new(py, slf.get()._native_copy(py, moves.then_some("heap"))?)?;
            return Capsule { versioned, copied: true }.of(&copy);
        }
        let refusal = refusal.or((view.is_readonly() && !versioned)
            .then_some("it is read-only, which a consumer of DLPack before 1.0 cannot be told"));
        match refusal {
            Some(why) => Err(buffer_error(format!(
                "cannot export {}: {why}. Use .copy(), or pass copy=True.",
                view.layout()
            ))),
            None => Capsule { versioned, copied: false }.of(slf),
        }
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        dlpack_device(&self.inner)
    }

    /// Why DLPack cannot carry the view as it is, if it cannot.
    fn _dlpack_refusal(&self, py: Python) -> Result<Option<&'static str>> {
        dlpack_refusal(py, &self.inner)
    }

    /// A capsule with no read-only flag, for a consumer that the caller knows to be harmless.
    fn _capsule<'py>(slf: &Bound<'py, Self>) -> Result<Any<'py>> {
        slf.get().inner.memory().synchronize()?;
        Capsule { versioned: false, copied: false }.of(slf)
    }

    /// A packed copy in the machine's byte order, on the same CUDA device unless `memory` is given.
    #[pyo3(signature = (memory=None))]
    fn _native_copy(&self, py: Python, memory: Option<&str>) -> Result<Self> {
        let allocation = match memory {
            Some(memory) => named(memory, Default::default())?,
            None => beside(&self.inner, Order::C.into()),
        };
        let dtype = self.inner.dtype();
        let native = if dtype.is_swapped() { dtype.byte_swapped() } else { dtype.clone() };
        Self::new(py, self.inner.copy_as(native, allocation)?, None)
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        slf: &Bound<'py, Self>,
        dtype: Option<&Any<'py>>,
        copy: Option<bool>,
    ) -> Result<Any<'py>> {
        let array = Self::numpy(slf, copy.or(Some(false)))?;
        match dtype {
            Some(dtype) if array.getattr(intern!(array.py(), "dtype")?)?.ne(dtype)? => {
                if copy == Some(false) {
                    let own = slf.get().inner.dtype();
                    bail!(
                        NeedsCopy,
                        "cannot give {own} as {dtype} without copying. Pass copy=None."
                    );
                }
                Ok(imported!(slf.py(), "numpy", "asarray").call1((array, dtype))?)
            }
            _ => Ok(array),
        }
    }
}
