//! The copy engine on slices that the caller owns. The borrow checker does the leases' work.

use std::{fmt, sync::Arc};

use crate::{
    dtype::{self, Casting, DType, Element},
    engine::{self, Encoding, Operand, Operation, Scheme},
    error::{Result, bail},
    layout::{Index, Layout},
    overlap,
    raw::Span,
};

/// Strided elements of a borrowed slice, as the source of a copy.
#[derive(Clone)]
pub struct SliceView<'a> {
    span: Span<'a>,
    dtype: DType,
    /// It has the items of `dtype`, and lies within `span`, or else is one of the encoding's space.
    layout: Layout,
    encoding: Option<Arc<Parts<'a>>>,
}

struct Parts<'a>(Scheme, Vec<SliceView<'a>>);

impl Encoding for Parts<'_> {
    fn scheme(&self) -> &Scheme {
        &self.0
    }

    fn part(&self, number: usize) -> Operand<'_> {
        self.1[number].operand(&self.1[number].layout)
    }
}

/// Strided elements of a mutably borrowed slice, as the destination of a copy.
///
/// There is no lease and no reference count. A thread allocates a plan the first time that it
/// copies a geometry, and nothing when it repeats one of its last 16. Plain copies of one run, or
/// of a few hundred items, need no plan.
///
/// ```
/// use strideview::{Layout, Order, SliceView, SliceViewMut};
///
/// let (pixels, mut planes) = ([10_u8, 20, 30, 40, 50, 60], [0_f32; 6]);
/// let interleaved = Layout::contiguous(&[2, 3], 1, Order::C)?;
/// let src = SliceView::new(&pixels, interleaved.t()?)?;
/// let mut dst = SliceViewMut::new(&mut planes, Layout::contiguous(&[3, 2], 4, Order::C)?)?;
/// dst.scale_from(&src, &SliceView::scalar(&0.5_f32), &SliceView::scalar(&1_f32))?;
/// assert_eq!(planes, [6.0, 21.0, 11.0, 26.0, 16.0, 31.0]);
/// # Ok::<(), strideview::Error>(())
/// ```
///
/// The two sides cannot be the same slice:
///
/// ```compile_fail,E0502
/// # use strideview::{Layout, Order, SliceView, SliceViewMut};
/// let (mut items, layout) = ([1_u8, 2], Layout::contiguous(&[2], 1, Order::C).unwrap());
/// let src = SliceView::new(&items, layout.clone()).unwrap();
/// SliceViewMut::new(&mut items, layout).unwrap().copy_from(&src);
/// ```
#[derive(Debug)]
pub struct SliceViewMut<'a>(SliceView<'a>);

impl<'a> SliceView<'a> {
    /// Lays `layout`, whose strides and offset count bytes, over `items`.
    #[inline]
    pub fn new<T: Element>(items: &'a [T], layout: Layout) -> Result<Self> {
        Self::from_bytes(bytemuck::cast_slice(items), DType::of::<T>(), layout)
    }

    /// The same for any type, such as a byte-swapped one, and any alignment.
    #[inline]
    pub fn from_bytes(bytes: &'a [u8], dtype: DType, layout: Layout) -> Result<Self> {
        Self::in_span(Span::of(bytes), dtype, layout)
    }

    /// One value with no axes, which broadcasts to any shape.
    pub fn scalar<T: Element>(value: &'a T) -> Self {
        let layout = DType::of::<T>().layout(&[], None, 0);
        layout.and_then(|layout| Self::new(std::slice::from_ref(value), layout)).expect("it fits")
    }

    #[inline(always)]
    pub(crate) fn in_span(span: Span<'a>, dtype: DType, layout: Layout) -> Result<Self> {
        dtype.check_items(&layout)?;
        if layout.span().end > span.len() {
            let (end, nbytes) = (layout.span().end, span.len());
            bail!(Layout, "{layout} of {dtype} needs {end} bytes, but the slice has {nbytes}");
        }
        Ok(Self { span, dtype, layout, encoding: None })
    }

    pub(super) fn encoded(scheme: Scheme, parts: &[Self], dtype: DType) -> Result<Self> {
        if parts.iter().any(|part| part.encoding.is_some()) {
            bail!(Layout, "a plane holds samples, and cannot be a frame itself");
        }
        let (span, layout) = (Span::of(&[]), scheme.space.clone());
        Ok(Self { span, dtype, layout, encoding: Some(Parts(scheme, parts.to_vec()).into()) })
    }

    /// The elements that [`Layout::index`] selects.
    pub fn index(&self, index: &[Index]) -> Result<Self> {
        Ok(Self { layout: self.layout.index(index)?, ..self.clone() })
    }

    /// The same elements with their axes in this order.
    pub fn transpose(&self, axes: &[isize]) -> Result<Self> {
        Ok(Self { layout: self.layout.transpose(axes)?, ..self.clone() })
    }

    pub(crate) fn dtype(&self) -> &DType {
        &self.dtype
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.layout
    }

    #[inline(always)]
    pub(crate) fn operand<'b>(&'b self, layout: &'b Layout) -> Operand<'b> {
        let encoding = self.encoding.as_deref().map(|parts| parts as _);
        Operand { span: self.span, layout, dtype: &self.dtype, encoding }
    }
}

impl<'a> SliceViewMut<'a> {
    /// As [`SliceView::new`]. No two indices may reach the same byte.
    #[inline]
    pub fn new<T: Element>(items: &'a mut [T], layout: Layout) -> Result<Self> {
        Self::from_bytes(bytemuck::cast_slice_mut(items), DType::of::<T>(), layout)
    }

    /// As [`SliceView::from_bytes`].
    #[inline]
    pub fn from_bytes(bytes: &'a mut [u8], dtype: DType, layout: Layout) -> Result<Self> {
        Self::in_span(Span::of_mut(bytes), dtype, layout)
    }

    #[inline(always)]
    pub(crate) fn in_span(span: Span<'a>, dtype: DType, layout: Layout) -> Result<Self> {
        if overlap::may_overlap_itself(&layout) {
            bail!(
                ReadOnly,
                "cannot write to {layout}: several of its indices reach the same bytes"
            );
        }
        SliceView::in_span(span, dtype, layout).map(Self)
    }

    pub(crate) fn operand(&mut self) -> Operand<'_> {
        self.0.operand(&self.0.layout)
    }

    /// Copies `src` here, broadcasting it and casting within [`Casting::SameKind`]. Only the bytes
    /// of these elements are written.
    #[inline]
    pub fn copy_from(&mut self, src: &SliceView) -> Result<()> {
        self.cast_from(src, Casting::default())
    }

    /// Like [`copy_from`](Self::copy_from), allowing the casts that `casting` does.
    #[inline]
    pub fn cast_from(&mut self, src: &SliceView, casting: Casting) -> Result<()> {
        let Self(dst) = self;
        if !src.dtype.is(&dst.dtype) {
            casting.check(&src.dtype, &dst.dtype)?;
        }
        let from = src.layout.as_source_for(&dst.layout)?;
        engine::run_borrowed(&Operation::copy(dst.operand(&dst.layout), src.operand(&from)))
    }

    /// Writes `src * scale + bias`, as [`View::scale_from`](crate::View::scale_from) does.
    pub fn scale_from(
        &mut self,
        src: &SliceView,
        scale: &SliceView,
        bias: &SliceView,
    ) -> Result<()> {
        let Self(dst) = self;
        dtype::check_scaling(&dst.dtype, [&src.dtype, &scale.dtype, &bias.dtype])?;
        engine::run_borrowed(&Operation {
            dst: dst.operand(&dst.layout),
            src: src.operand(&*src.layout.as_source_for(&dst.layout)?),
            factors: Some([
                scale.operand(&*scale.layout.as_source_for(&dst.layout)?),
                bias.operand(&*bias.layout.as_source_for(&dst.layout)?),
            ]),
        })
    }
}

impl fmt::Debug for SliceView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SliceView({}, {})", self.dtype, self.layout)
    }
}
