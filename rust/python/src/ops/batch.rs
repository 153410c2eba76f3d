//! `stack`, `concatenate`, `take` and `pad`.

use pyo3::{exceptions::PyTypeError, prelude::*, types::PyInt};
use strideview::{Allocation, Batch, Border, Casting, DType, View};

use crate::{
    base::{
        args::{self, Any, Dims, Leading},
        error::{Result, bail},
        faults::reported,
        glue::imported,
    },
    classes::{dtype, view::PyView},
    convert::{
        allocation::allocation,
        indices, integers,
        source::{self, is_complex, is_numpys, prepared},
        sources,
        wrap::{Purpose::Keep, Wrapped, wrap},
    },
};

/// The keywords that all four take, and `resize`.
pub(super) struct Common<'a, 'py> {
    py: Python<'py>,
    out: Option<Wrapped<'a, 'py>>,
    dtype: Option<&'a Any<'py>>,
    memory: Option<Allocation>,
    casting: Casting,
    pads_left: bool,
    factors: Option<Box<[Wrapped<'a, 'py>; 2]>>,
}

impl<'a, 'py> Common<'a, 'py> {
    #[inline(always)]
    pub fn new(
        py: Python<'py>,
        [out, dtype, memory, scale, bias]: [Option<&'a Any<'py>>; 5],
        casting: &str,
    ) -> Result<Self> {
        if out.is_some() && dtype.or(memory).is_some() {
            let message = "out has a dtype and a memory of its own, so it goes with neither";
            return Err(PyTypeError::new_err(message).into());
        }
        Ok(Self {
            py,
            out: out.map(|out| wrap(out, Keep)).transpose()?,
            dtype,
            memory: memory.map(|_| allocation(memory, "C")).transpose()?,
            casting: casting.parse()?,
            pads_left: false,
            factors: scale
                .or(bias)
                .map(|_| source::factors(scale, bias).map(Box::new))
                .transpose()?,
        })
    }

    /// The result's type, where `own` is what it would be if left to the sources.
    #[inline(always)]
    pub fn dtype(&self, own: impl FnOnce() -> Result<DType>) -> Result<DType> {
        match (&self.out, self.dtype) {
            (Some(out), _) => Ok(out.dtype().clone()),
            (None, None) => own(),
            (None, Some(dtype)) => match dtype::parse(dtype) {
                Ok(dtype) if !is_numpys(&dtype) => Ok(dtype),
                _ => source::target(Some(dtype), &own()?),
            },
        }
    }

    /// Calls `make` with these settings. A new result is on `device` unless `memory` was given.
    #[inline(always)]
    pub fn finish(
        self,
        dtype: DType,
        device: Option<usize>,
        padding: Option<&Any>,
        make: impl FnOnce(&Batch) -> Result<View>,
    ) -> Result<PyView> {
        let mut batch = Batch::new().casting(self.casting).pad_left(self.pads_left);
        if let Some(value) = padding {
            batch = batch.pad_with_bytes(dtype.clone(), &source::item(value, &dtype)?);
        }
        if let Some([scale, bias]) = self.factors.as_deref() {
            batch = batch.scale(scale, bias);
        }
        if let Some(out) = &self.out {
            let result = reported(self.py, || make(&batch.out(out)))?;
            return self.out.expect("it was just used").keep(self.py, result);
        }
        let beside = || device.map(|device| Allocation::default().cuda(Some(device)));
        let allocation = self.memory.or_else(beside).unwrap_or_default();
        let result = reported(self.py, || make(&batch.dtype(dtype).allocation(allocation)))?;
        PyView::new(self.py, result, None)
    }

    #[inline(always)]
    fn join(
        mut self,
        arrays: &Any<'py>,
        stacks: bool,
        axis: Option<&Any>,
        pad: Option<&Any>,
        side: &str,
    ) -> Result<PyView> {
        self.pads_left = match side {
            "left" | "right" => side == "left",
            _ => bail!(Layout, "side must be 'left' or 'right', not '{side}'"),
        };
        let items = sources::items(arrays)?;
        let (mut all, survey) = sources::gather(&items, false)?;
        if all.needs_guards() {
            all = sources::gather(&items, true)?.0;
        }
        let own = || match all.sources().dtype() {
            Err(_) if all.sources().has_other(&DType::of::<u8>(), is_numpys) => {
                sources::result_type(self.py, &items)
            }
            dtype => Ok(dtype?),
        };
        let to = self.dtype(own)?;
        if survey.has_others {
            sources::check_integers(&items, &to, self.out.is_some() || self.dtype.is_some())?;
        }
        let is_special = |from: &DType| {
            is_numpys(from) || is_numpys(&to) || (is_complex(from) && !is_complex(&to))
        };
        if all.sources().has_other(&to, is_special) {
            all = sources::converted(&items, &to, self.casting)?;
        }
        let axis = axis.map(|axis| args::axis(axis, strideview::MAX_RANK)).transpose()?;
        self.finish(to, survey.device, pad, |batch| match all.join(batch, stacks, axis)? {
            Some(joined) => Ok(joined),
            None => Ok(sources::gather(&items, true)?
                .0
                .join(batch, stacks, axis)?
                .expect("nothing guarded moves")),
        })
    }

    /// `x` in a type that the engine casts to `to`.
    #[inline(always)]
    fn prepared<'b>(&self, x: Wrapped<'b, 'py>, to: &DType) -> Result<Wrapped<'b, 'py>> {
        Ok(if x.dtype() == to {
            x
        } else {
            Wrapped::New(prepared(self.py, &x, to, self.casting)?, None)
        })
    }
}

/// Join arrays of one shape along a new axis, as np.stack does, and return a View.
///
/// The sources are views, arrays, tensors, lists or scalars, with any strides. With `pad`, they may
/// differ in length: each starts its slot, and the rest of the slot is `pad`. With side="left", the
/// padding comes first.
///
/// The result is `out`, which may have any strides, or else new memory of `dtype` in `memory`.
/// `casting`, `scale` and `bias` are copyto's, and are applied in the same pass.
#[pyfunction]
#[pyo3(signature = (arrays, axis=args::ABSENT, *, pad=None, side="right", out=None, dtype=None, memory=None, casting="same_kind", scale=None, bias=None))]
#[pyo3(
    text_signature = "(arrays, axis=0, *, pad=None, side='right', out=None, dtype=None, memory=None, casting='same_kind', scale=None, bias=None)"
)]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub(crate) fn stack<'py>(
    arrays: &Any<'py>,
    axis: Leading<'_, 'py>,
    pad: Option<&Any<'py>>,
    side: &str,
    out: Option<&Any<'py>>,
    dtype: Option<&Any<'py>>,
    memory: Option<&Any<'py>>,
    casting: &str,
    scale: Option<&Any<'py>>,
    bias: Option<&Any<'py>>,
) -> Result<PyView> {
    let (py, zero) = (arrays.py(), PyInt::new(arrays.py(), 0).into_any());
    let axis = Some(axis.0.as_deref().unwrap_or(&zero));
    Common::new(py, [out, dtype, memory, scale, bias], casting)?.join(arrays, true, axis, pad, side)
}

/// Join arrays along one of their axes, as np.concatenate does, and return a View.
///
/// `axis=None` joins their elements in C order. The keywords are stack's.
#[pyfunction]
#[pyo3(signature = (arrays, axis=args::ABSENT, *, pad=None, side="right", out=None, dtype=None, memory=None, casting="same_kind", scale=None, bias=None))]
#[pyo3(
    text_signature = "(arrays, axis=0, *, pad=None, side='right', out=None, dtype=None, memory=None, casting='same_kind', scale=None, bias=None)"
)]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub(crate) fn concatenate<'py>(
    arrays: &Any<'py>,
    axis: Leading<'_, 'py>,
    pad: Option<&Any<'py>>,
    side: &str,
    out: Option<&Any<'py>>,
    dtype: Option<&Any<'py>>,
    memory: Option<&Any<'py>>,
    casting: &str,
    scale: Option<&Any<'py>>,
    bias: Option<&Any<'py>>,
) -> Result<PyView> {
    let (py, zero) = (arrays.py(), PyInt::new(arrays.py(), 0).into_any());
    let axis = Some(axis.0.as_deref().unwrap_or(&zero)).filter(|axis| !axis.is_none());
    Common::new(py, [out, dtype, memory, scale, bias], casting)?
        .join(arrays, false, axis, pad, side)
}

/// Gather the rows of `x` that `indices` name along `axis`, as np.take does, and return a View.
///
/// `axis` may be left out only if `x` has one. `mode` says what an index out of range does: "raise",
/// "wrap" or "clip". Only the picked rows are leased. The other keywords are stack's.
#[pyfunction]
#[pyo3(signature = (x, indices, axis=None, *, mode="raise", out=None, dtype=None, memory=None, casting="same_kind", scale=None, bias=None))]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub(crate) fn take<'py>(
    x: &Any<'py>,
    indices: &Any<'py>,
    axis: Option<&Any<'py>>,
    mode: &str,
    out: Option<&Any<'py>>,
    dtype: Option<&Any<'py>>,
    memory: Option<&Any<'py>>,
    casting: &str,
    scale: Option<&Any<'py>>,
    bias: Option<&Any<'py>>,
) -> Result<PyView> {
    let mode = mode.parse()?;
    let common = Common::new(x.py(), [out, dtype, memory, scale, bias], casting)?;
    let (given, x, indices) = (x, source::values(x)?, indices::parse(indices, false)?);
    let ndim = x.shape().len();
    if axis.is_none() && ndim != 1 {
        bail!(
            Layout,
            "take needs an axis, since x has {ndim}. For NumPy's flat indices, use x.reshape(-1)."
        );
    }
    let (axis, to) = (args::axis_or(axis, 0, ndim)?, common.dtype(|| Ok(x.dtype().clone()))?);
    if *x.dtype() != to {
        integers::check(given, &to, true)?;
    }
    if *x.dtype() != to && (is_numpys(x.dtype()) || is_numpys(&to)) {
        // NumPy makes this cast, and only of the picked rows. Padding by nothing then delivers them.
        let rows = common
            .prepared(Wrapped::New(Batch::new().take(&x, &indices, axis, mode)?, None), &to)?;
        let nothing = vec![[0; 2]; rows.shape().len()];
        return common
            .finish(to, None, None, |batch| Ok(batch.pad(&rows, &nothing, Border::Constant)?));
    }
    let x = common.prepared(x, &to)?;
    common.finish(to, None, None, |batch| Ok(batch.take(&x, &indices, axis, mode)?))
}

/// Put a border around `x`, as np.pad does, and return a View.
///
/// `mode` is "constant", "edge", "reflect", "symmetric" or "wrap". `constant_values` is one value,
/// which is not scaled. The other keywords are stack's.
#[pyfunction]
#[pyo3(signature = (x, pad_width, mode="constant", *, constant_values=None, out=None, dtype=None, memory=None, casting="same_kind", scale=None, bias=None))]
#[pyo3(
    text_signature = "(x, pad_width, mode='constant', *, constant_values=0, out=None, dtype=None, memory=None, casting='same_kind', scale=None, bias=None)"
)]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub(crate) fn pad<'py>(
    x: &Any<'py>,
    pad_width: &Any<'py>,
    mode: &str,
    constant_values: Option<&Any<'py>>,
    out: Option<&Any<'py>>,
    dtype: Option<&Any<'py>>,
    memory: Option<&Any<'py>>,
    casting: &str,
    scale: Option<&Any<'py>>,
    bias: Option<&Any<'py>>,
) -> Result<PyView> {
    let (py, zero) = (x.py(), PyInt::new(x.py(), 0).into_any());
    let common = Common::new(py, [out, dtype, memory, scale, bias], casting)?;
    let (given, x, border) = (x, source::values(x)?, mode.parse()?);
    let (widths, to) =
        (widths(pad_width, x.shape().len())?, common.dtype(|| Ok(x.dtype().clone()))?);
    if *x.dtype() != to {
        integers::check(given, &to, true)?;
    }
    if border != Border::Constant && constant_values.is_some_and(|value| !value.is(&zero)) {
        bail!(Layout, "constant_values goes only with mode 'constant', not '{mode}'");
    }
    // Zero bytes are zero, except as text.
    let default = (is_numpys(&to) && source::item(&zero, &to).is_ok()).then_some(&zero);
    let (x, value) = (
        common.prepared(x, &to)?,
        constant_values.or(default).filter(|_| border == Border::Constant),
    );
    common.finish(to, x.memory().cuda_device(), value, |batch| Ok(batch.pad(&x, &widths, border)?))
}

/// `pad_width`, as a pair for each axis.
fn widths(given: &Any, ndim: usize) -> Result<Dims<[usize; 2]>> {
    let width = |number: &Any| args::unsigned(number, "pad width");
    if given.is_exact_instance_of::<PyInt>() {
        return Ok(Dims::from_elem([width(given)?; 2], ndim));
    }
    let pairs = match given.extract::<Vec<[usize; 2]>>() {
        Ok(pairs) if pairs.len() == ndim => pairs,
        _ => imported!(given.py(), "strideview._values", "pad_widths")
            .call1((given, ndim))?
            .extract()?,
    };
    Ok(pairs.into())
}
