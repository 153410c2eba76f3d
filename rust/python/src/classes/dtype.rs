//! `strideview.DType`, and types as NumPy names them.

use std::{ffi::CString, sync::OnceLock};

use pyo3::{
    exceptions::PyAttributeError,
    prelude::*,
    sync::PyOnceLock,
    types::{PyDict, PyString, PyTuple},
};
use strideview::{DType, Field, Scalar};

use crate::{
    base::{
        args::{self, Any},
        error::{Result, bail},
        glue::imported,
    },
    capi::objects::cached,
    capi::objects::{self, intern},
};

/// What one item is: a number, a quantised block, or a NumPy item that is carried unread.
///
/// DType(x) takes a name, or a NumPy, ml_dtypes or PyTorch dtype. It compares equal to its name
/// and to its NumPy dtype.
#[pyclass(name = "DType", module = "strideview", frozen, mapping)]
pub(crate) struct PyDType(pub DType);

/// What an opaque type is to NumPy.
pub(crate) struct Tag {
    pub numpy: Py<PyAny>,
    /// Its buffer format, if it has one that NumPy reads back as the same type.
    pub format: OnceLock<Option<CString>>,
    /// Whether it is a date or a duration, in the machine's byte order.
    pub is_time: bool,
    pub is_record: bool,
}

/// The scalars that NumPy has without ml_dtypes come first.
const BUILT_IN: usize = 14;

/// NumPy's own dtype objects for those, which nearly every array refers to.
pub(crate) fn built_in(py: Python<'_>) -> PyResult<&[Py<PyAny>]> {
    static ALL: PyOnceLock<Vec<Py<PyAny>>> = PyOnceLock::new();
    let make =
        |scalar: &Scalar| Ok(imported!(py, "numpy", "dtype").call1((scalar.name(),))?.unbind());
    cached(py, &ALL, || Scalar::ALL[..BUILT_IN].iter().map(make).collect()).map(Vec::as_slice)
}

/// Whether the type is a scalar that NumPy knows only through ml_dtypes.
pub(crate) fn is_extension(dtype: &DType) -> bool {
    dtype.scalar().is_some_and(|scalar| scalar as usize >= BUILT_IN)
}

#[inline]
pub(crate) fn parse(dtype: &Any) -> Result<DType> {
    if let Ok(name) = dtype.cast_exact::<PyString>() {
        if let Ok(Ok(known)) = name.to_str().map(str::parse) {
            return Ok(known);
        }
    } else if let Ok(dtype) = dtype.cast_exact::<PyDType>() {
        return Ok(dtype.get().0.clone());
    } else if let Some(i) = built_in(dtype.py())?.iter().position(|known| dtype.is(known)) {
        return Ok(Scalar::ALL[i].into());
    }
    through_numpy(dtype)
}

fn through_numpy(dtype: &Any) -> Result<DType> {
    let py = dtype.py();
    // Scalar classes, such as `np.float32` and `float`, and codes such as "f4" are as common as names.
    if (dtype.is_instance_of::<pyo3::types::PyType>() || dtype.is_exact_instance_of::<PyString>())
        && let Ok(numpy) = imported!(py, "numpy", "dtype").call1((dtype,))
        && let Some(i) = built_in(py)?.iter().position(|known| numpy.is(known))
    {
        return Ok(Scalar::ALL[i].into());
    }
    let described = match recalled(dtype)? {
        Some(described) => described,
        None => imported!(py, "strideview._values.dtypes", "describe").call1((dtype,))?,
    };
    if let Ok(opaque) = described.cast::<PyDType>() {
        return Ok(opaque.get().0.clone());
    }
    let (name, swapped): (String, bool) = described.extract()?;
    let dtype: DType = name.parse()?;
    Ok(if swapped { dtype.byte_swapped() } else { dtype })
}

/// What `_dtypes.describe` made of this very NumPy dtype, unless its size or a name has changed since.
fn recalled<'py>(dtype: &Any<'py>) -> PyResult<Option<Any<'py>>> {
    let (py, names) = (dtype.py(), intern!(dtype.py(), "names")?);
    let recent = imported!(py, "strideview._values.dtypes", "recent").0.cast_exact::<PyDict>()?;
    let Some(entry) = recent.get_item(objects::int(py, dtype.as_ptr().addr() as i128)?)? else {
        return Ok(None);
    };
    let (_, described, size, records): (Any, Any, usize, Bound<PyTuple>) = entry.extract()?;
    if dtype.getattr(intern!(py, "itemsize")?)?.extract::<usize>()? != size {
        return Ok(None);
    }
    for pair in records.iter_borrowed() {
        let (record, then): (Any, Any) = pair.extract()?;
        if !record.getattr(names)?.is(then) {
            return Ok(None);
        }
    }
    Ok(Some(described))
}

/// An optional dtype argument.
pub(crate) fn parse_or(dtype: Option<&Any>, default: &DType) -> Result<DType> {
    dtype.map_or_else(|| Ok(default.clone()), parse)
}

pub(crate) fn to_numpy<'py>(py: Python<'py>, dtype: &DType) -> Result<Any<'py>> {
    if let Some(tag) = dtype.tag::<Tag>() {
        return Ok(tag.numpy.bind(py).clone());
    }
    let Some(scalar) = dtype.scalar() else {
        bail!(
            DType,
            "NumPy has no {dtype}: its items are blocks. Use .reinterpret('uint8') for the bytes."
        );
    };
    Ok(match built_in(py)?.get(scalar as usize) {
        Some(known) if !dtype.is_swapped() => known.bind(py).clone(),
        _ => imported!(py, "strideview._values.dtypes", "scalar")
            .call1((scalar.name(), dtype.is_swapped()))?,
    })
}

/// Whether the core has a number of that name.
#[pyfunction]
pub(crate) fn is_scalar(name: &str) -> bool {
    Scalar::ALL.iter().any(|scalar| scalar.name() == name)
}

/// The DType of a NumPy dtype that is not a number. Each field is (name, dtype, offset, shape).
#[pyfunction]
pub(crate) fn describe_opaque(
    numpy: Any,
    fields: Vec<(String, Any, usize, Vec<usize>)>,
) -> Result<PyDType> {
    if !numpy.is_instance(&*imported!(numpy.py(), "numpy", "dtype"))?
        || numpy.getattr(intern!(numpy.py(), "hasobject")?)?.is_truthy()?
    {
        bail!(DType, "{} holds Python objects, which have no fixed bytes", args::shown(&numpy));
    }
    let field = |(name, dtype, offset, shape): (String, Any, usize, Vec<usize>)| {
        Ok(Field::new(name, parse(&dtype)?, offset).with_shape(&shape))
    };
    let fields = fields.into_iter().map(field).collect::<Result<_>>()?;
    let (size, align) = (
        numpy.getattr(intern!(numpy.py(), "itemsize")?)?.extract()?,
        numpy.getattr(intern!(numpy.py(), "alignment")?)?.extract()?,
    );
    let name = numpy.str()?.to_string();
    let is_time = matches!(numpy.getattr(intern!(numpy.py(), "kind")?)?.extract()?, 'M' | 'm')
        && numpy.getattr(intern!(numpy.py(), "isnative")?)?.is_truthy()?;
    let is_record = !numpy.getattr(intern!(numpy.py(), "names")?)?.is_none();
    let tag = Tag { numpy: numpy.unbind(), format: OnceLock::new(), is_time, is_record };
    Ok(PyDType(DType::tagged(name, size, align, fields, Some(Box::new(tag)))?))
}

#[pymethods]
impl PyDType {
    #[new]
    fn new(dtype: &Any) -> Result<Self> {
        parse(dtype).map(Self)
    }

    /// The name, such as "float32", ">i2" or "q4_0".
    #[getter]
    fn name(&self) -> String {
        self.0.to_string()
    }

    /// Elements in a block: 1, except for block types.
    #[getter]
    fn block_size(&self) -> usize {
        self.0.block_size()
    }

    /// Bytes in a block, which for other types is one item.
    #[getter]
    fn block_bytes(&self) -> usize {
        self.0.itemsize()
    }

    /// The bytes that n elements take. They must fill whole blocks.
    fn bytes_for(&self, n: &Any) -> Result<usize> {
        Ok(self.0.bytes_for(args::unsigned(n, "element count")?)?)
    }

    /// The NumPy dtype. It is what lets NumPy take a DType wherever it takes its own.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> Result<Any<'py>> {
        to_numpy(py, &self.0)
    }

    /// NumPy's `itemsize`, `kind` and so on. Dask, for one, takes any dtype to have them.
    fn __getattr__<'py>(&self, name: &Bound<'py, PyString>) -> PyResult<Any<'py>> {
        match to_numpy(name.py(), &self.0) {
            Ok(numpy) if !name.to_str()?.starts_with('_') => numpy.getattr(name),
            _ => Err(PyAttributeError::new_err(format!(
                "DType {} has no attribute '{name}'",
                self.0
            ))),
        }
    }

    fn __getitem__<'py>(&self, field: &Any<'py>) -> Result<Any<'py>> {
        Ok(to_numpy(field.py(), &self.0)?.get_item(field)?)
    }

    fn __eq__(&self, other: &Any) -> bool {
        let is_name = other.cast::<PyString>().is_ok_and(|name| *name == *self.name());
        // NumPy would read None as float64.
        is_name || (!other.is_none() && parse(other).is_ok_and(|other| other == self.0))
    }

    fn __hash__(&self, py: Python) -> PyResult<isize> {
        PyString::new(py, &self.name()).hash()
    }

    fn __str__(&self) -> String {
        self.name()
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        Ok(format!("DType({})", PyString::new(py, &self.name()).repr()?))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        let spec = match self.0.tag::<Tag>() {
            Some(tag) => tag.numpy.bind(py).clone(),
            None => PyString::new(py, &self.name()).into_any(),
        };
        imported!(py, "strideview._pickling", "reduced").call1(("dtype", spec))
    }
}
