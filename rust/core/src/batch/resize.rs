//! Resizing images, one or a batch of them.

use super::{Batch, ItemBytes};
use crate::{
    dtype::{self, Casting, DType, Scalar},
    engine::{self, Members, Operand, Resizing, Target},
    error::{Result, Tuple, bail, reserve},
    layout::{Dims, Index, Layout},
    plan::resample::{Fit, Like, Method, Placement, Resampling},
    raw::Span,
    transfer::Sources,
    view::{SliceView, SliceViewMut, Source, View},
};

/// Says how images are resized. [`Batch::resize`] and [`SliceViewMut::resize_from`] do it.
///
/// An image is (height, width) or (height, width, channels), with any strides, and may be encoded. Bytes
/// come out bit for bit as the library that it is [`like`](Self::like) gives them. `u16` and floats use the
/// same taps in `f32`, and [`Method::Nearest`] takes any type. A side has at most 2^20 pixels.
///
/// ```
/// use strideview::{Batch, DType, Fit, Like, Resize, View};
///
/// let image = View::from_vec(vec![10_u8, 30, 50, 70, 10, 30, 50, 70], &[2, 4])?;
/// let letterbox = Resize::to([3, 2]).like(Like::OpenCv).fit(Fit::Contain).fill(&[114.0]);
/// let input = Batch::new().dtype(DType::of::<f32>()).resize(&image, &letterbox)?;
/// assert_eq!(input.to_vec::<f32>()?, [114., 114., 20., 60., 114., 114.]);
/// # Ok::<(), strideview::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Resize<'a> {
    size: Option<[usize; 2]>,
    resampling: Resampling,
    fit: Fit<'a>,
    fill: Option<&'a [f64]>,
    channels_first: bool,
}

/// The shape of a result, and how it comes from (images, rows, columns, channels).
struct Outline {
    shape: Dims<usize>,
    is_batch: bool,
    channels: usize,
    channels_first: bool,
    boxes: Vec<Placement>,
}

impl<'a> Resize<'a> {
    /// Pillow's bilinear, stretched to the size of the output that is given.
    pub fn new() -> Self {
        Self::default()
    }

    /// The same to `[height, width]`.
    pub fn to(size: [usize; 2]) -> Self {
        Self { size: Some(size), ..Self::default() }
    }

    /// The filter.
    pub fn method(self, method: Method) -> Self {
        Self { resampling: Resampling { method, ..self.resampling }, ..self }
    }

    /// Whose arithmetic it is.
    pub fn like(self, like: Like) -> Self {
        Self { resampling: Resampling { like, ..self.resampling }, ..self }
    }

    /// Where an image lies in the output. What is cut off is not computed.
    pub fn fit(self, fit: Fit<'a>) -> Self {
        Self { fit, ..self }
    }

    /// The pixel that the rest of the output gets, by default zero: one value, or one for each channel. It
    /// is cast and scaled as the image's are.
    pub fn fill(self, pixel: &'a [f64]) -> Self {
        Self { fill: Some(pixel), ..self }
    }

    /// Makes each result (channels, height, width). The images are still channels last.
    pub fn channels_first(self, channels_first: bool) -> Self {
        Self { channels_first, ..self }
    }

    /// Checks the images. `out` is the output's shape, if there is one.
    fn outline<'b>(
        &self,
        images: impl Iterator<Item = (&'b DType, &'b Layout)>,
        (count, is_batch): (usize, bool),
        out: Option<&[usize]>,
    ) -> Result<Outline> {
        self.resampling.check()?;
        let mut images = images.peekable();
        let Some(first) = images.peek().map(|(_, layout)| layout.shape()) else {
            bail!(Layout, "there must be at least one image to resize");
        };
        let top = usize::from(is_batch) + usize::from(self.channels_first);
        let size = match (self.size, out) {
            (Some(size), _) => size,
            (None, Some(out)) if out.len() >= top + 2 => [out[top], out[top + 1]],
            (None, Some(out)) => {
                bail!(Layout, "out has shape {}, which has no height and width", Tuple(out))
            }
            (None, None) => bail!(Layout, "a resize needs a size, or an output that has one"),
        };
        Fit::Stretch.placement([1; 2], size)?;
        if let Fit::Each(all) = self.fit
            && all.len() != count
        {
            bail!(Layout, "there are {} boxes for {count} images", all.len());
        }
        let mut boxes = Vec::new();
        for (number, (dtype, layout)) in images.enumerate() {
            let fit = if let Fit::Each(all) = self.fit { Fit::At(all[number]) } else { self.fit };
            let place =
                self.check(dtype, layout.shape(), first).and_then(|own| fit.placement(own, size));
            reserve::push(
                &mut boxes,
                place.map_err(|error| error.within(format_args!("image {number}")))?,
            )?;
        }
        let (channels, mut shape) = (first.get(2).copied().unwrap_or(1), Dims::new());
        shape.extend(is_batch.then_some(count));
        shape.extend(self.channels_first.then_some(channels));
        shape
            .extend(size.into_iter().chain(first.get(2).copied().filter(|_| !self.channels_first)));
        Ok(Outline { shape, is_batch, channels, channels_first: self.channels_first, boxes })
    }

    /// An image's height and width.
    fn check(&self, dtype: &DType, shape: &[usize], first: &[usize]) -> Result<[usize; 2]> {
        let own = Tuple(shape);
        if !matches!(shape.len(), 2 | 3) {
            bail!(Layout, "its shape is {own}, not (height, width) or (height, width, channels)");
        } else if shape.contains(&0) {
            bail!(Layout, "it is empty, of shape {own}");
        } else if let [1 | 3 | 4, (17..), (17..)] = shape {
            // It would otherwise give nonsense with no error, and PyTorch's images are like this.
            bail!(
                Layout + PutChannelsLast,
                "its shape {own} has the channels first, and they must be last"
            );
        } else if shape[2..] != first[2..] {
            bail!(
                Layout + RepeatGrey,
                "its shape {own} has other channels than image 0's {}",
                Tuple(first)
            );
        }
        let is_number =
            matches!(dtype.scalar(), Some(Scalar::U8 | Scalar::U16)) || dtype.is_float();
        if dtype.block_size() > 1 {
            bail!(DType, "cannot resize {dtype}: its elements exist only in whole blocks");
        } else if !is_number && self.resampling.method != Method::Nearest {
            bail!(
                DType,
                "{} takes uint8, uint16 and floats, and only nearest takes {dtype}",
                self.resampling.method
            );
        }
        Ok([shape[0], shape[1]])
    }

    /// The fill, as an item of `dtype` for each channel.
    fn pixel(&self, dtype: &DType, channels: usize) -> Result<ItemBytes> {
        let (given, size) =
            (self.fill.unwrap_or(&[0.0]), channels.saturating_mul(dtype.itemsize()));
        if ![1, channels].contains(&given.len()) {
            bail!(Layout, "fill has {} values, for {channels} channels", given.len());
        }
        reserve::require(size, "a pixel")?;
        let (mut items, doubles) = (ItemBytes::from_elem(0, size), &DType::of::<f64>());
        if given.iter().all(|&value| value.to_bits() == 0) {
            return Ok(items);
        }
        Casting::Unsafe.check(doubles, dtype).map_err(|error| error.within("fill"))?;
        let (own, wide) =
            (&dtype.layout(&[channels], None, 0)?, &doubles.layout(&[given.len()], None, 0)?);
        let (mut back, pixel) =
            (given.to_vec(), Operand::new(Span::of_mut(&mut items), own, dtype));
        engine::copy(
            pixel,
            Operand::new(
                Span::of(bytemuck::cast_slice(given)),
                &wide.broadcast_to(&[channels])?,
                doubles,
            ),
        )?;
        engine::copy(
            Operand::new(Span::of_mut(bytemuck::cast_slice_mut(&mut back)), wide, doubles),
            Operand { layout: &own.narrow(0, 0..given.len()), ..pixel },
        )?;
        match given.iter().zip(back).find(|&(&given, back)| given != back && !dtype.is_float()) {
            Some((value, _)) => {
                bail!(Layout, "fill is a pixel's value, and {value} is not one of {dtype}")
            }
            None => Ok(items),
        }
    }

    /// Every image has three axes. Neighbours of one type are one job.
    fn write(&self, outline: &Outline, images: &dyn Members, target: Target) -> Result<()> {
        let dtype = |number: usize| native(images.get(number).dtype);
        let mut first = 0;
        while first < outline.boxes.len() {
            let own = &dtype(first);
            let end = (first + 1..outline.boxes.len())
                .find(|&i| dtype(i) != *own)
                .unwrap_or(outline.boxes.len());
            let (pixel, layout) =
                (self.pixel(own, outline.channels)?, &own.layout(&[outline.channels], None, 0)?);
            let (boxes, fill) =
                (&outline.boxes[first..end], Operand::new(Span::of(&pixel), layout, own));
            let job = Resizing { images, first, boxes, resampling: self.resampling, fill };
            target.derived(
                |all| Ok(outline.four_axes(all)?.narrow(0, first..end)),
                |part| job.run(part),
            )?;
            first = end;
        }
        Ok(())
    }
}

fn native(dtype: &DType) -> DType {
    dtype.scalar().map_or_else(|| dtype.clone(), DType::from)
}

fn three_axes(image: &mut Layout) -> Result<()> {
    if image.ndim() == 2 {
        *image = image.expand_dims(&[2])?;
    }
    Ok(())
}

impl Outline {
    fn four_axes(&self, result: &Layout) -> Result<Layout> {
        let batch = if self.is_batch { result.clone() } else { result.expand_dims(&[0])? };
        match batch.ndim() {
            3 => batch.expand_dims(&[3]),
            _ if self.channels_first => batch.transpose(&[0, 2, 3, 1]),
            _ => Ok(batch),
        }
    }

    /// A scale or a bias, in which one value for each channel goes with the channels.
    fn factor(&self, given: &Layout) -> Result<Layout> {
        match self.channels_first && given.shape() == [self.channels] {
            true => given.expand_dims(&[1, 2]),
            false => Ok(given.clone()),
        }
    }
}

impl Batch<'_> {
    /// Resizes one image, or each of an array of shape (images, height, width, channels).
    ///
    /// The result is as if the image were decoded, resized in its own type, and then cast and scaled. A
    /// scale or a bias with one value for each channel is per channel in either layout.
    pub fn resize(&self, image: &impl Source, resize: &Resize) -> Result<View> {
        let image = image.as_source();
        match image.shape() {
            &[count, _, _, _] => {
                let mut images = Sources::new(count)?;
                (0..count as isize)
                    .try_for_each(|i| images.push(&image.index(&[Index::At(i)])?))?;
                self.resize_sources(images, true, resize)
            }
            _ => self.resize_sources(Sources::of([image])?, false, resize),
        }
    }

    /// Resizes images of any sizes into one batch.
    pub fn resize_all(
        &self,
        images: impl IntoIterator<Item: Source>,
        resize: &Resize,
    ) -> Result<View> {
        self.resize_sources(Sources::of(images)?, true, resize)
    }

    /// Either of those.
    #[doc(hidden)]
    pub fn resize_sources(
        &self,
        mut images: Sources,
        is_batch: bool,
        resize: &Resize,
    ) -> Result<View> {
        let outline = resize.outline(
            images.described(),
            (images.len(), is_batch),
            self.out.map(View::shape),
        )?;
        images.check_not_on_device()?;
        let dtype = self.chosen_dtype().cloned().map_or_else(|| images.dtype(), Ok)?;
        let (mut common, mut checked) = (Some(native(&images.geometries()[0].dtype)), None);
        for geometry in
            images.geometries().iter().filter(|it| checked.replace(&it.dtype) != Some(&it.dtype))
        {
            let within =
                |error: crate::Error| error.within(format_args!("image {}", geometry.first));
            self.check_cast(&geometry.dtype, &dtype).map_err(within)?;
            resize.pixel(&native(&geometry.dtype), outline.channels)?;
            common.take_if(|common| *common != native(&geometry.dtype));
        }
        images.rearrange(three_axes)?;
        let per_channel = |view: &View| view.within(outline.factor(view.layout())?);
        let factors = self
            .factors
            .map(|[a, b]| Ok::<_, crate::Error>([per_channel(a)?, per_channel(b)?]))
            .transpose()?;
        let batch = Batch { factors: factors.as_ref().map(|both| both.each_ref()), ..self.clone() };
        batch.fill(&outline.shape, &dtype, |output| {
            // The slowest filters take about as long for a byte as a copy does for eight.
            let effort = images.nbytes().max(output.dst.layout.size()).saturating_mul(8);
            output.on_host(common.as_ref(), |output| {
                images
                    .write(output, effort, |images, target| resize.write(&outline, images, target))
            })
        })
    }
}

/// Borrowed images, each with its layout of three axes.
struct Borrowed<'a>(&'a SliceView<'a>, Vec<Layout>);

impl Members for Borrowed<'_> {
    fn get(&self, number: usize) -> Operand<'_> {
        self.0.operand(&self.1[number])
    }
}

impl SliceViewMut<'_> {
    /// Resizes one image here, or an array of them, as [`Batch::resize`] does.
    pub fn resize_from(&mut self, src: &SliceView, resize: &Resize) -> Result<()> {
        self.resize(src, resize, None)
    }

    /// The same with a scale and a bias.
    pub fn resize_scaled_from(
        &mut self,
        src: &SliceView,
        resize: &Resize,
        scale: &SliceView,
        bias: &SliceView,
    ) -> Result<()> {
        dtype::check_scaling(self.operand().dtype, [src, scale, bias].map(SliceView::dtype))?;
        self.resize(src, resize, Some([scale, bias]))
    }

    fn resize(
        &mut self,
        src: &SliceView,
        resize: &Resize,
        factors: Option<[&SliceView; 2]>,
    ) -> Result<()> {
        let (dst, all) = (self.operand(), src.layout());
        let mut images = match all.shape() {
            &[count, _, _, _] => {
                (0..count as isize).map(|i| all.index(&[i.into()])).collect::<Result<_>>()?
            }
            _ => vec![all.clone()],
        };
        let described = images.iter().map(|layout| (src.dtype(), layout));
        let outline =
            resize.outline(described, (images.len(), all.ndim() == 4), Some(dst.layout.shape()))?;
        super::check_out(dst.layout.shape(), &outline.shape)?;
        Casting::default().check(src.dtype(), dst.dtype)?;
        images.iter_mut().try_for_each(three_axes)?;
        let images = &Borrowed(src, images);
        let Some([scale, bias]) = factors else {
            return resize.write(&outline, images, dst.into());
        };
        let spread =
            |factor: &SliceView| outline.factor(factor.layout())?.assigned_to(&outline.shape);
        let layouts = [spread(scale)?, spread(bias)?];
        let factors = Some([scale.operand(&layouts[0]), bias.operand(&layouts[1])]);
        resize.write(&outline, images, Target { dst, factors })
    }
}
