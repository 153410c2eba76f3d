//! Everything that copies.

use pyo3::{prelude::*, types::PyBytes};
use strideview::{Casting, Order, View, embed::Contiguous};

use crate::{
    base::{
        args::Any,
        error::{Result, bail},
        faults::reported,
        glue::imported,
    },
    capi::objects,
    classes::{dtype, view::PyView},
    convert::{
        allocation::{allocation, beside},
        array::{snapshot, to_array},
        scalar,
        source::{self, prepared, target},
        wrap::{
            Purpose::{Share, Write},
            try_wrap, wrap,
        },
    },
    protocols::{Array, small},
};

/// Copy `src` into `dst`, whatever their layouts, as np.copyto does.
///
/// `src` broadcasts, may be a scalar or a list, and may overlap `dst`. With `scale` or `bias`,
/// which are numbers or arrays that broadcast to `dst`, a float `dst` gets `src * scale + bias` in
/// the same pass, computed in at least float32.
#[pyfunction]
#[pyo3(signature = (dst, src, *, casting="same_kind", scale=None, bias=None))]
pub(crate) fn copyto(
    dst: &Any,
    src: &Any,
    casting: &str,
    scale: Option<&Any>,
    bias: Option<&Any>,
) -> Result<()> {
    let rule = casting.parse::<Casting>()?;
    if scale.or(bias).is_none() && small::copy(dst, src).is_some() {
        return Ok(());
    }
    let (py, dst) = (dst.py(), wrap(dst, Write)?);
    if scale.or(bias).is_some() {
        let (src, [scale, bias]) = (source::numbers(src)?, source::factors(scale, bias)?);
        rule.check(src.dtype(), dst.dtype())?;
        return reported(py, || Ok(dst.scale_from(&src, &scale, &bias)?));
    }
    source::copied(src, &dst, rule, |source| reported(py, || source.write_to(&dst)))
}

/// np.ascontiguousarray on the copy engine: a C-contiguous ndarray of at least one axis.
///
/// It shares the memory of `x` if that is C-contiguous and of the right type already.
#[pyfunction]
#[pyo3(signature = (x, dtype=None))]
pub(crate) fn ascontiguousarray<'py>(x: &Any<'py>, dtype: Option<&Any<'py>>) -> Result<Any<'py>> {
    let py = x.py();
    let array = Array::of(x)?;
    if let Some(array) = array.as_ref().filter(|array| dtype.is_none() && array.has_c_order())
        && !array.is_of_subclass()?
    {
        return Ok(x.clone());
    }
    let is_array = array.is_some();
    let src = match try_wrap(x, Share) {
        Ok(Some(src))
            if !x.is_instance_of::<PyBytes>()
                && !x.is_instance(&*imported!(py, "numpy", "generic"))? =>
        {
            src
        }
        Err(error) if !is_array => return Err(error),
        // Lists, text and arrays of objects.
        _ => return Ok(imported!(py, "strideview._values", "contiguous").call1((x, dtype))?),
    };
    let Ok(to) = target(dtype, src.dtype()) else {
        return Ok(imported!(py, "numpy", "ascontiguousarray").call1((snapshot(py, &src)?, dtype))?);
    };
    if to == *src.dtype() && src.memory().is_host_visible() && src.layout().is_contiguous(Order::C)
    {
        let same = src.clone();
        let array =
            if is_array { x.clone() } else { to_array(&Bound::new(py, src.keep(py, same)?)?)? };
        return Ok(imported!(py, "numpy", "ascontiguousarray").call1((array,))?);
    }
    let shape = if src.shape().is_empty() { &[1] } else { src.shape() };
    let out = imported!(py, "numpy", "empty").call1((shape, dtype::to_numpy(py, &to)?))?;
    let dst = wrap(&out, Write)?;
    source::viewed(py, &src, &to, Casting::Unsafe, |source| {
        reported(py, || source.write_to(&dst))
    })?;
    drop(dst);
    Ok(out)
}

pub(super) fn copied(
    py: Python,
    src: &View,
    order: &str,
    dtype: Option<&Any>,
    memory: Option<&Any>,
) -> Result<PyView> {
    let allocation = allocation(memory, order)?;
    let allocation = if memory.is_none() { beside(src, allocation) } else { allocation };
    let to = target(dtype, src.dtype())?;
    let src = prepared(py, src, &to, Casting::Unsafe)?;
    PyView::new(py, reported(py, || Ok(src.copy_as(to, allocation)?))?, None)
}

#[pymethods]
impl PyView {
    /// Set every element to one value, converted as NumPy converts it.
    fn fill(&self, value: &Any) -> Result<()> {
        Ok(self.inner.fill_bytes(&source::item(value, self.inner.dtype())?)?)
    }

    /// A new, writable view of the same values, cast to `dtype` as astype does.
    ///
    /// `order` is "C" or "F", and `memory` as for zeros: by default the same CUDA device, or else
    /// the heap.
    #[pyo3(signature = (order="C", *, dtype=None, memory=None))]
    pub fn copy(
        &self,
        py: Python,
        order: &str,
        dtype: Option<&Any>,
        memory: Option<&Any>,
    ) -> Result<Self> {
        if order == "C"
            && dtype.or(memory).is_none()
            && let Some(copy) = Contiguous::of(&self.inner).and_then(|own| own.copy())
        {
            return Self::new(py, copy, None);
        }
        copied(py, &self.inner, order, dtype, memory)
    }

    fn __copy__(&self, py: Python) -> Result<Self> {
        self.copy(py, "C", None, None)
    }

    fn __deepcopy__(&self, memo: &Any) -> Result<Self> {
        self.__copy__(memo.py())
    }

    /// The items' bytes, in C order.
    fn tobytes<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyBytes>> {
        Ok(objects::packed(py, &self.inner)??)
    }

    /// The elements as nested lists of Python scalars.
    fn tolist<'py>(&self, py: Python<'py>) -> Result<Any<'py>> {
        Ok(imported!(py, "strideview._values", "listed").call1((snapshot(py, &self.inner)?,))?)
    }

    /// The only element, as a Python scalar.
    fn item<'py>(&self, py: Python<'py>) -> Result<Any<'py>> {
        match self.geometry().size() {
            1 => scalar::read(py, &self.inner),
            size => {
                bail!(Layout, "item() needs a view of one element, not {size}. Index it first.")
            }
        }
    }
}
