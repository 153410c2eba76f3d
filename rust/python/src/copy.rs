//! Everything that copies.

use pyo3::{
    prelude::*,
    types::{PyBytes, PyFloat, PyInt},
};
use strideview::{Casting, DType, Order, Scalar, View, embed};

use crate::{
    args::Any,
    dtype,
    error::{Result, bail},
    export, ffi,
    glue::imported,
    make, scalar,
    view::PyView,
    wrap::{
        Purpose::{Read, Write},
        Wrapped, try_wrap, wrap,
    },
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
    let (py, dst, rule) = (dst.py(), wrap(dst, Write)?, casting.parse()?);
    if scale.or(bias).is_some() {
        // Adding -0.0 changes nothing, not even the sign of a zero.
        let (src, scale, bias) =
            (numbers(Some(src), 0.0)?, numbers(scale, 1.0)?, numbers(bias, -0.0)?);
        embed::check_cast(rule, src.dtype(), dst.dtype())?;
        return Ok(dst.scale_from(&src, &scale, &bias)?);
    }
    if let Some(src) = as_source(src, &dst)? {
        return cast(py, &dst, &src, rule);
    }
    if rule >= Casting::Safe
        && let Some(item) = scalar::encode(src, dst.dtype())
    {
        return Ok(embed::fill(&dst, &item)?);
    }
    let numpy = scalar::plain_numpy(py, dst.dtype())?;
    let array = imported!(py, "strideview._values", "copied").call1((src, numpy, casting))?;
    cast(py, &dst, &*wrap(&array, Read)?, Casting::Unsafe)
}

/// An operand of a scaled copy.
fn numbers<'a, 'py>(value: Option<&'a Any<'py>>, default: f64) -> Result<Wrapped<'a, 'py>> {
    let constant = |number: f64| Ok(Wrapped::New(View::from_vec(vec![number], &[])?, None));
    let Some(value) = value else { return constant(default) };
    if value.is_instance_of::<PyFloat>() || value.is_instance_of::<PyInt>() {
        return constant(value.extract()?);
    }
    if let Some(view) = try_wrap(value, Read)? {
        return Ok(view);
    }
    let array = imported!(value.py(), "strideview._values", "as_array").call1((value,))?;
    Ok(Wrapped::New(wrap(&array, Read)?.clone(), None))
}

/// `value` as a view, unless it is something that NumPy would convert value by value.
#[inline]
fn as_source<'a, 'py>(value: &'a Any<'py>, dst: &View) -> Result<Option<Wrapped<'a, 'py>>> {
    let is_number =
        value.is_exact_instance_of::<PyInt>() || value.is_exact_instance_of::<PyFloat>();
    let is_text = || dst.dtype().tag::<dtype::Tag>().is_some() && value.is_instance_of::<PyBytes>();
    if is_number || is_text() {
        return Ok(None);
    }
    match try_wrap(value, Read) {
        // An array of objects.
        Err(error)
            if !error.is_warning(value.py())
                && ffi::Array::of(value)?.is_some()
                && value.getattr("dtype")?.getattr("hasobject")?.is_truthy()? =>
        {
            Ok(None)
        }
        wrapped => wrapped,
    }
}

/// The type that `astype(dtype)` gives, which for text and dates depends on the source's.
fn target(dtype: Option<&Any>, from: &DType) -> Result<DType> {
    let Some(dtype) = dtype else { return Ok(from.clone()) };
    match dtype::parse(dtype) {
        Ok(to) if to.tag::<dtype::Tag>().is_none() => Ok(to),
        _ => {
            let py = dtype.py();
            let resolve = imported!(py, "strideview._dtypes", "resolved");
            dtype::parse(&resolve.call1((scalar::plain_numpy(py, from)?, dtype))?)
        }
    }
}

/// `dst[...] = value`.
pub(crate) fn assign(dst: &View, value: &Any) -> Result<()> {
    if let Some(item) = scalar::encode(value, dst.dtype()) {
        return Ok(embed::fill(dst, &item)?);
    }
    let py = value.py();
    let is_scalar = value.get_type().is_subclass(&*imported!(py, "numpy", "generic"))?;
    // NumPy parses bytes as a number. Only a run of one-byte items takes them as they are.
    let is_text =
        value.is_instance_of::<PyBytes>() && (dst.dtype().itemsize() > 1 || dst.shape().is_empty());
    if !is_scalar
        && !is_text
        && let Some(src) = as_source(value, dst)?
    {
        return cast(py, dst, &src, Casting::Unsafe);
    }
    let numpy = scalar::plain_numpy(py, dst.dtype())?;
    let array =
        imported!(py, "strideview._values", "assigned").call1((value, numpy, dst.shape()))?;
    cast(py, dst, &*wrap(&array, Read)?, Casting::Unsafe)
}

#[inline]
fn cast(py: Python, dst: &View, src: &View, casting: Casting) -> Result<()> {
    if dst.dtype() == src.dtype() {
        return Ok(dst.copy_from(src)?);
    }
    Ok(dst.cast_from(&prepared(py, src, dst.dtype(), casting)?, casting)?)
}

/// `src`, ready for the engine to cast to `to`. NumPy converts what the engine only carries.
fn prepared(py: Python, src: &View, to: &DType, casting: Casting) -> Result<View> {
    let from = src.dtype();
    if from != to && [from, to].iter().any(|dtype| dtype.tag::<dtype::Tag>().is_some()) {
        let (values, numpy) = (scalar::snapshot(py, src)?, scalar::plain_numpy(py, to)?);
        let array = imported!(py, "strideview._values", "copied").call1((
            values,
            numpy,
            casting.to_string(),
        ))?;
        return Ok(wrap(&array, Read)?.clone());
    }
    let is_complex = |dtype: &DType| matches!(dtype.scalar(), Some(Scalar::C64 | Scalar::C128));
    if casting == Casting::Unsafe
        && is_complex(from)
        && !is_complex(to)
        && to.scalar() != Some(Scalar::Bool)
    {
        let class = imported!(py, "numpy.exceptions", "ComplexWarning").0;
        PyErr::warn(py, class, c"Casting complex values to real discards the imaginary part", 1)?;
    }
    Ok(src.clone())
}

/// np.ascontiguousarray on the copy engine: a C-contiguous ndarray of at least one axis.
///
/// It shares the memory of `x` if that is C-contiguous and of the right type already.
#[pyfunction]
#[pyo3(signature = (x, dtype=None))]
pub(crate) fn ascontiguousarray<'py>(x: &Any<'py>, dtype: Option<&Any<'py>>) -> Result<Any<'py>> {
    let py = x.py();
    let is_array = ffi::Array::of(x)?.is_some();
    let src = match try_wrap(x, Read) {
        Ok(Some(src))
            if !x.is_instance_of::<PyBytes>()
                && !x.is_instance(&*imported!(py, "numpy", "generic"))? =>
        {
            src
        }
        Err(error) if !is_array || error.is_warning(py) => return Err(error),
        // Lists, text and arrays of objects.
        _ if !is_array => {
            return Ok(imported!(py, "strideview._values", "contiguous").call1((x, dtype))?);
        }
        _ => return Ok(imported!(py, "numpy", "ascontiguousarray").call1((x, dtype))?),
    };
    let Ok(to) = target(dtype, src.dtype()) else {
        return Ok(imported!(py, "numpy", "ascontiguousarray")
            .call1((scalar::snapshot(py, &src)?, dtype))?);
    };
    if to == *src.dtype() && src.memory().is_host_visible() && src.layout().is_contiguous(Order::C)
    {
        let same = src.clone();
        let array = if is_array {
            x.clone()
        } else {
            export::to_array(&Bound::new(py, src.keep(py, same)?)?)?
        };
        return Ok(imported!(py, "numpy", "ascontiguousarray").call1((array,))?);
    }
    let shape = if src.shape().is_empty() { &[1] } else { src.shape() };
    let out = imported!(py, "numpy", "empty").call1((shape, dtype::to_numpy(py, &to)?))?;
    cast(py, &*wrap(&out, Write)?, &src, Casting::Unsafe)?;
    Ok(out)
}

#[pymethods]
impl PyView {
    /// Set every element to one value, converted as NumPy converts it.
    fn fill(&self, value: &Any) -> Result<()> {
        if let Some(item) = scalar::encode(value, self.inner.dtype()) {
            return Ok(embed::fill(&self.inner, &item)?);
        }
        scalar::plain_numpy(value.py(), self.inner.dtype())?;
        let item = View::zeros(&[], self.inner.dtype().clone())?;
        assign(&item, value)?;
        Ok(self.inner.copy_from(&item)?)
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
        memory: Option<&str>,
    ) -> Result<Self> {
        let allocation = make::allocation(memory.unwrap_or("heap"), order)?;
        let allocation =
            if memory.is_none() { make::beside(&self.inner, allocation) } else { allocation };
        let to = target(dtype, self.inner.dtype())?;
        Self::new(
            py,
            prepared(py, &self.inner, &to, Casting::Unsafe)?.copy_as(to, allocation)?,
            None,
        )
    }

    fn __copy__(&self, py: Python) -> Result<Self> {
        self.copy(py, "C", None, None)
    }

    fn __deepcopy__(&self, memo: &Any) -> Result<Self> {
        self.__copy__(memo.py())
    }

    /// The items' bytes, in C order.
    fn tobytes<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyBytes>> {
        ffi::objects::bytes(py, self.geometry().nbytes(), |bytes| self.inner.read_into(bytes))
    }

    /// The elements as nested lists of Python scalars.
    fn tolist<'py>(&self, py: Python<'py>) -> Result<Any<'py>> {
        Ok(imported!(py, "strideview._values", "listed")
            .call1((scalar::snapshot(py, &self.inner)?,))?)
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
