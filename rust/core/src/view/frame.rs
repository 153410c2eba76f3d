//! A video frame's planes as RGB.

use std::borrow::Borrow;

use super::{Array, Encoded, PixelFormat, SliceView, View};
use crate::{
    dtype::DType,
    engine::{Codec, Scheme},
    error::{Result, Tuple, bail},
    layout::Layout,
    plan::colour::{Colour, Component, Gains, Matrix, Model},
};

/// Says how a frame's planes are to be read, and then gives its pixels as RGB bytes of shape (height,
/// width, 3). Nothing is read until they are copied.
///
/// Chroma is repeated, not interpolated, and alpha is dropped. Each value is within 1 of the standard's
/// formula, and has the same bits on every CPU and in every crop.
///
/// ```
/// use strideview::{Frame, Matrix, Order, View};
///
/// let bytes = View::from_vec(vec![16_u8, 235, 16, 235, 128, 128], &[6])?;
/// let planes = bytes.planes("nv12".parse()?, [2, 2], &[], &[])?;
/// let rgb = Frame::new("nv12".parse()?).matrix(Matrix::Bt709).encoded(&planes)?;
/// assert_eq!(rgb.index(&[0.into()])?.copy(Order::C)?.to_vec::<u8>()?, [0, 0, 0, 255, 255, 255]);
/// # Ok::<(), strideview::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    format: PixelFormat,
    matrix: Option<Matrix>,
    full_range: Option<bool>,
}

impl Frame {
    /// Any YUV, RGB or grey format of integer samples.
    pub fn new(format: PixelFormat) -> Self {
        Self { format, matrix: None, full_range: None }
    }

    /// YUV needs one, since a guess would give wrong colours in silence. Other formats ignore it.
    pub fn matrix(self, matrix: Matrix) -> Self {
        Self { matrix: Some(matrix), ..self }
    }

    /// Whether YUV uses every code, and not 16 to 235. By default only the `yuvj` formats do.
    pub fn full_range(self, full_range: bool) -> Self {
        Self { full_range: Some(full_range), ..self }
    }

    /// The pixels of planes that are shaped as [`View::planes`] gives them, with any strides. They are a
    /// view where strides alone give them, as for `bgr24`, `rgba` and `gray`.
    pub fn rgb(&self, planes: &[impl Borrow<View>]) -> Result<Array> {
        let encoded = || self.encoded(planes).map(Array::Encoded);
        let [plane] = planes else { return encoded() };
        let (plane, (_, scheme)) = (plane.borrow(), self.scheme(&[described(plane.borrow())])?);
        let Codec::Colour(Colour { components, gains, .. }) = scheme.codec else {
            return encoded();
        };
        if gains.chroma.is_some() || plane.dtype().itemsize() > 1 {
            return encoded();
        }
        let [red, green] = [0, 1].map(|i| components[i].channel as isize);
        let (own, shape) = (plane.layout(), scheme.space.shape());
        let by_channel = own.strides().get(2).copied().unwrap_or(0);
        let strides = [own.strides()[0], own.strides()[1], (green - red) * by_channel];
        let offset =
            own.offset().wrapping_add_signed(if own.is_empty() { 0 } else { red * by_channel });
        plane.repeating(Layout::new(shape, 1, &strides, offset)?).map(Array::View)
    }

    /// Like [`rgb`](Self::rgb), but encoded even where a view would do.
    pub fn encoded(&self, planes: &[impl Borrow<View>]) -> Result<Encoded> {
        let (name, scheme) =
            self.scheme(&Vec::from_iter(planes.iter().map(|it| described(it.borrow()))))?;
        let names = self.format.samples()?.split(' ').map(|letters| letters.replace('x', ""));
        let (parts, layout) =
            (names.zip(planes.iter().map(Borrow::borrow)).collect(), scheme.space.clone());
        Encoded::new((name, scheme), parts, DType::of::<u8>(), layout)
    }

    /// The same for borrowed planes.
    pub fn borrowed<'a>(&self, planes: &[SliceView<'a>]) -> Result<SliceView<'a>> {
        let (_, scheme) =
            self.scheme(&Vec::from_iter(planes.iter().map(|it| (it.dtype(), it.layout()))))?;
        SliceView::encoded(scheme, planes, DType::of::<u8>())
    }

    /// Checks the planes against each other. Alpha's may be missing.
    fn scheme(&self, planes: &[(&DType, &Layout)]) -> Result<(String, Scheme)> {
        let (format, letters) = (self.format, self.format.samples()?);
        let (needed, all) = (letters.split(' ').count(), format.shapes([0; 2]).count());
        let size = match planes.first().map(|(_, layout)| layout.shape()) {
            _ if ![needed, all].contains(&planes.len()) => {
                bail!(Layout, "{format} has {all} planes, not {}", planes.len())
            }
            Some(&[height, width, ..]) => [width, height],
            _ => bail!(
                Layout,
                "plane 0 of {format} has no rows and columns, only bytes: lay it out with planes"
            ),
        };
        for (i, (&(dtype, layout), shape)) in planes.iter().zip(format.shapes(size)).enumerate() {
            let (own, [width, height]) = (Tuple(layout.shape()), size);
            // A lone channel may have an axis.
            if own.0 != &shape[..] && (shape[2] > 1 || own.0 != &shape[..2]) {
                let shape = Tuple(&shape[..if shape[2] == 1 { 2 } else { 3 }]);
                bail!(
                    Layout,
                    "plane {i} of {width} x {height} {format} has shape {shape}, not {own}"
                );
            }
            if dtype.scalar() != format.dtype().scalar() || dtype != planes[0].0 {
                bail!(DType, "plane {i} of {format} is {}, not {dtype}", format.dtype());
            }
        }

        let is_yuv = format.is_yuv();
        let model = match self.matrix {
            _ if !is_yuv => Model::Rgb,
            Some(matrix) => Model::Yuv(matrix),
            None => bail!(Layout, "{format} needs a matrix: bt601, bt709 or bt2020"),
        };
        let full_range = !is_yuv || self.full_range.unwrap_or(format.is_jpeg());
        let name = match model {
            Model::Yuv(matrix) => {
                format!("{format} {matrix} {}", if full_range { "full" } else { "limited" })
            }
            Model::Rgb => format.to_string(),
        };
        let wanted = if is_yuv {
            "yuv"
        } else if letters.contains('y') {
            "yyy"
        } else {
            "rgb"
        };
        let components = [0, 1, 2].map(|i| component(format, letters, wanted.as_bytes()[i].into()));
        let (bits, headroom) = format.depth();
        let colour = Colour { components, headroom, gains: Gains::new(model, bits, full_range) };
        Ok((
            name,
            Scheme {
                space: Layout::space(&[size[1], size[0], 3], 1)?,
                codec: Codec::Colour(colour),
                is_flat: false,
            },
        ))
    }
}

fn described(plane: &View) -> (&DType, &Layout) {
    (plane.dtype(), plane.layout())
}

/// Where the samples of `letter` are, among a format's `letters`.
fn component(format: PixelFormat, letters: &str, letter: char) -> Component {
    let found =
        letters.split(' ').enumerate().find_map(|(i, own)| Some((i, own, own.find(letter)?)));
    let (plane, own, at) = found.expect("the format has that component");
    let (shared, channels) = format.plane(plane);
    // Where the letters are those of two columns, as in "yuyv", one that comes once serves them both.
    let step = own.len() / channels / own.matches(letter).count();
    Component {
        plane,
        channel: at % channels,
        columns: [at / channels, step],
        shared: [shared[0], shared[1] * step],
    }
}
