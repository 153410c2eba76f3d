//! The native half of `frame`, and `resize` and `placement`.

use pyo3::{
    exceptions::PyTypeError,
    prelude::*,
    types::{PyList, PyString, PyTuple},
};
use strideview::{Array, DType, Fit, Frame, Order, PixelFormat, Placement, Resize};

use super::{batch::Common, make::view};
use crate::{
    base::{
        args::{self, Any},
        error::{Result, bail},
    },
    classes::{encoded::PyEncoded, view::PyView},
    convert::{source, sources},
};

/// Plane `number` of a frame of `size`, which has `buffer` to itself.
#[pyfunction]
pub(crate) fn plane(
    buffer: &Any,
    format: &str,
    number: usize,
    size: [usize; 2],
    pitches: Vec<isize>,
) -> Result<PyView> {
    let (format, whole) =
        (format.parse::<PixelFormat>()?, view(buffer, None, None, None, None, false)?);
    Ok(whole.with(buffer.py(), whole.inner.plane(format, number, size, &pitches)?))
}

/// The RGB of a frame's planes: a View, or an Encoded.
#[pyfunction]
pub(crate) fn rgb<'py>(
    py: Python<'py>,
    planes: Vec<Bound<'py, PyView>>,
    format: &str,
    matrix: Option<&str>,
    full_range: Option<bool>,
) -> Result<Any<'py>> {
    let format = format.parse::<PixelFormat>()?;
    let mut frame = Frame::new(format);
    if let Some(matrix) = matrix {
        frame = frame.matrix(matrix.parse()?);
    } else if format.is_yuv() {
        let message = format!(
            "{format} needs matrix='bt601', 'bt709' or 'bt2020', since a guess would give wrong colours. Most \
             webcams and JPEG are bt601, and HD video is bt709."
        );
        return Err(PyTypeError::new_err(message).into());
    }
    let frame = full_range.map_or(frame, |full_range| frame.full_range(full_range));
    Ok(match frame.rgb(&Vec::from_iter(planes.iter().map(|plane| &plane.get().inner)))? {
        Array::View(view) => Bound::new(py, planes[0].get().with(py, view))?.into_any(),
        Array::Encoded(inner) => {
            let parts = PyTuple::new(py, &planes[..inner.parts().len()])?.unbind();
            Bound::new(py, PyEncoded { inner, parts })?.into_any()
        }
    })
}

fn pair(given: &Any, what: &str) -> Result<[usize; 2]> {
    match args::each(given, |len| args::unsigned(len, what))?[..] {
        [height, width] => Ok([height, width]),
        _ => bail!(Layout, "{what} must be (height, width), not {}", args::shown(given)),
    }
}

fn place(given: &Any) -> Result<Placement> {
    match args::each(given, |number| args::signed(number, "a box's number"))?[..] {
        [top, left, height, width] if height >= 0 && width >= 0 => {
            Ok(Placement { top, left, height: height as usize, width: width as usize })
        }
        _ => bail!(Layout, "a box is (top, left, height, width), not {}", args::shown(given)),
    }
}

/// A name, a box, or a sequence of boxes, which are put in `boxes`.
fn parse_fit<'a>(given: Option<&Any>, boxes: &'a mut Vec<Placement>) -> Result<Fit<'a>> {
    let Some(given) = given else { return Ok(Fit::Stretch) };
    if let Ok(name) = given.cast::<PyString>() {
        return Ok(name.to_str()?.parse()?);
    }
    if !given.get_item(0).is_ok_and(|first| first.len().is_ok()) {
        return place(given).map(Fit::At);
    }
    *boxes = sources::items(given)?.iter().map(place).collect::<Result<_>>()?;
    Ok(Fit::Each(boxes))
}

/// The box (top, left, height, width) that `resize` gives an image in an output of `size`.
///
/// Both sizes are (height, width). A point (y, x) of the output is then the image's
/// ((y - top) * image_height / height, (x - left) * image_width / width).
#[pyfunction]
#[pyo3(signature = (image_size, size, fit))]
pub(crate) fn placement(
    image_size: &Any,
    size: &Any,
    fit: &Any,
) -> Result<(isize, isize, usize, usize)> {
    let Placement { top, left, height, width } = parse_fit(Some(fit), &mut Vec::new())?
        .placement(pair(image_size, "image_size")?, pair(size, "size")?)?;
    Ok((top, left, height, width))
}

/// Resize an image, or a batch of them, with the very bits that the library it is `like` gives.
///
/// An image is (H, W) or (H, W, C), with any strides, and may be Encoded. An array (N, H, W, C), or a
/// list of images of any sizes, gives a batch. `size` is (height, width), and defaults to `out`'s.
///
/// `like` "pillow" has the methods "nearest", "box", "bilinear", "bicubic" and "lanczos". "torch" has
/// "nearest", "bilinear" and "bicubic", the last two antialiased. "opencv" has "nearest" and "bilinear".
///
/// `fit` is "stretch", "contain" (a letterbox), "cover" (a centre crop), a box (top, left, height,
/// width) or a box for each image. The rest of the output is the pixel `fill`. With `channels_first`,
/// each result is (C, h, w). The other keywords are stack's, and apply to the fill too. A `fill`, `scale`
/// or `bias` of length C is per channel in either layout.
#[pyfunction]
#[pyo3(signature = (images, size=None, method="bilinear", *, like="pillow", fit=None, fill=None, channels_first=false, out=None, dtype=None, memory=None, casting="same_kind", scale=None, bias=None))]
#[pyo3(
    text_signature = "(images, size=None, method='bilinear', *, like='pillow', fit='stretch', fill=0, channels_first=False, out=None, dtype=None, memory=None, casting='same_kind', scale=None, bias=None)"
)]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub(crate) fn resize<'py>(
    images: &Any<'py>,
    size: Option<&Any<'py>>,
    method: &str,
    like: &str,
    fit: Option<&Any<'py>>,
    fill: Option<&Any<'py>>,
    channels_first: bool,
    out: Option<&Any<'py>>,
    dtype: Option<&Any<'py>>,
    memory: Option<&Any<'py>>,
    casting: &str,
    scale: Option<&Any<'py>>,
    bias: Option<&Any<'py>>,
) -> Result<PyView> {
    let common = Common::new(images.py(), [out, dtype, memory, scale, bias], casting)?;
    if size.or(out).is_none() {
        return Err(PyTypeError::new_err("resize needs a size, or an out that has one").into());
    }
    let (pixel, mut boxes) = (fill.map_or(Ok(vec![0.0]), pixel)?, Vec::new());
    let resize = size.map_or(Ok(Resize::new()), |size| pair(size, "size").map(Resize::to))?;
    let resize = resize.method(method.parse()?).like(like.parse()?).channels_first(channels_first);
    let resize = resize.fit(parse_fit(fit, &mut boxes)?).fill(&pixel);
    if !(images.is_instance_of::<PyList>() || images.is_instance_of::<PyTuple>()) {
        let image = source::values(images)?;
        let to = common.dtype(|| {
            Ok(image.dtype().scalar().map_or_else(|| image.dtype().clone(), DType::from))
        })?;
        return common.finish(to, None, None, |batch| Ok(batch.resize(&image, &resize)?));
    }
    // A resize is too slow to keep the GIL, so tensors always get guards.
    let items = sources::items(images)?;
    let (all, _) = sources::gather(&items, true)?;
    let to = common.dtype(|| Ok(all.sources().dtype()?))?;
    common.finish(to, None, None, |batch| all.resize(batch, &resize))
}

fn pixel(fill: &Any) -> Result<Vec<f64>> {
    if let Ok(number) =
        fill.cast_exact::<pyo3::types::PyInt>().map_err(PyErr::from).and_then(|it| it.extract())
    {
        return Ok(vec![number]);
    }
    let values = source::numbers(fill)?;
    if values.shape().len() > 1 {
        bail!(
            Layout,
            "fill is a number, or one for each channel, but it has {} axes",
            values.shape().len()
        );
    }
    Ok(values.copy_as(DType::of::<f64>(), Order::C)?.to_vec()?)
}
