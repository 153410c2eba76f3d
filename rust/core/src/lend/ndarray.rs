//! Views to and from the `ndarray` crate, none of which copies, and its `assign` on this engine.
//!
//! ```
//! use ndarray::{Array2, array};
//! use strideview::{Mode, View};
//!
//! let matrix = array![[1_f32, 2.0, 3.0], [4.0, 5.0, 6.0]];
//! let mut transposed = Array2::<f32>::zeros((3, 2));
//! strideview::ndarray::assign(&mut transposed, &matrix.t())?;
//!
//! let view = View::try_from(transposed)?;
//! assert_eq!(view.t()?.map(Mode::Read)?.as_array::<f32>()?, matrix.into_dyn());
//! # Ok::<(), strideview::Error>(())
//! ```

use ndarray::{
    Array, ArrayRef, ArrayView, ArrayViewD, ArrayViewMut, ArrayViewMutD, Axis, Dimension, IxDyn,
    ShapeBuilder, StrideShape,
};

use crate::{
    dtype::{DType, Element},
    error::{Error, Result, bail},
    layout::{Dims, Layout},
    memory::Memory,
    raw::Span,
    view::{SliceView, SliceViewMut, View, Window},
};

/// `dst.assign(src)`, but an error where that would panic. It also casts, within
/// [`Casting::SameKind`](crate::Casting::SameKind).
#[inline]
pub fn assign<A: Element, B: Element, D: Dimension, E: Dimension>(
    dst: &mut ArrayRef<A, D>,
    src: &ArrayRef<B, E>,
) -> Result<()> {
    SliceViewMut::try_from(dst.view_mut())?.copy_from(&src.view().try_into()?)
}

/// The array's layout, counted from its lowest byte.
#[inline]
fn layout_of<T, D: Dimension>(array: &ArrayRef<T, D>) -> Result<Layout> {
    // An axis that goes nowhere may have any stride.
    let bytes = |&stride: &isize| stride.wrapping_mul(size_of::<T>() as isize);
    let strides: Dims<_> = array.strides().iter().map(bytes).collect();
    Layout::from_strides(array.shape(), size_of::<T>(), &strides)
}

/// It fails only for more than [`MAX_RANK`](crate::MAX_RANK) axes, as the others here do.
impl<'a, T: Element, D: Dimension> TryFrom<ArrayView<'a, T, D>> for SliceView<'a> {
    type Error = Error;

    #[inline]
    fn try_from(array: ArrayView<'a, T, D>) -> Result<Self> {
        let layout = layout_of(&array)?;
        let start = array.as_ptr().cast::<u8>().cast_mut().wrapping_sub(layout.offset());
        // SAFETY: an array's span lies in one allocation, and its elements are borrowed for `'a`.
        // Copies access no others.
        let span = unsafe { Span::new(start, layout.span().end, false) };
        Self::in_span(span, DType::of::<T>(), layout)
    }
}

impl<'a, T: Element, D: Dimension> TryFrom<ArrayViewMut<'a, T, D>> for SliceViewMut<'a> {
    type Error = Error;

    #[inline]
    fn try_from(mut array: ArrayViewMut<'a, T, D>) -> Result<Self> {
        let layout = layout_of(&array)?;
        let start = array.as_mut_ptr().cast::<u8>().wrapping_sub(layout.offset());
        // SAFETY: as above, and the borrow is exclusive. Any bytes are a valid `T`.
        let span = unsafe { Span::new(start, layout.span().end, true) };
        Self::in_span(span, DType::of::<T>(), layout)
    }
}

/// Takes over the array's allocation.
impl<T: Element, D: Dimension> TryFrom<Array<T, D>> for View {
    type Error = Error;

    fn try_from(array: Array<T, D>) -> Result<Self> {
        let layout = layout_of(&array)?;
        let (items, first) = array.into_raw_vec_and_offset();
        let lowest = first.map_or(0, |first| first * size_of::<T>() - layout.offset());
        Self::new(Memory::from_vec(items), DType::of::<T>(), layout.shifted(lowest)?)
    }
}

impl Window {
    /// The elements, with any strides that are whole items. Otherwise as [`Self::as_slice`].
    pub fn as_array<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        let (shape, lowest) = self.array_parts(false)?;
        // SAFETY: see `array_parts`. The lease allows no writer while `self` is borrowed.
        let mut array = unsafe { ArrayView::from_shape_ptr(shape, lowest) };
        self.backward_axes().for_each(|axis| array.invert_axis(axis));
        Ok(array)
    }

    /// Like [`as_array`](Self::as_array), for a window mapped to write. As `ndarray` requires, each
    /// stride must step over all of the smaller ones' elements.
    pub fn as_array_mut<T: Element>(&mut self) -> Result<ArrayViewMutD<'_, T>> {
        let ((shape, lowest), layout) = (self.array_parts(true)?, self.view.layout());
        let mut axes =
            Dims::from_iter(layout.axes().filter(|&(len, _)| len > 1 && !layout.is_empty()));
        axes.sort_by_key(|(_, stride)| stride.unsigned_abs());
        let past = |reach: usize, &(len, stride): &(usize, isize)| {
            (stride.unsigned_abs() > reach).then(|| reach + stride.unsigned_abs() * (len - 1))
        };
        if axes.iter().try_fold(0, past).is_none() {
            bail!(Layout, "ndarray cannot write to {layout}: its axes are interleaved");
        }
        // SAFETY: see `array_parts`. The lease is exclusive, and no two indices reach one item.
        let mut array = unsafe { ArrayViewMut::from_shape_ptr(shape, lowest) };
        self.backward_axes().for_each(|axis| array.invert_axis(axis));
        Ok(array)
    }

    fn backward_axes(&self) -> impl Iterator<Item = Axis> {
        let strides = self.view.layout().strides();
        (0..strides.len()).filter(|&axis| strides[axis] < 0).map(Axis)
    }

    /// The shape with no negative stride, and the lowest element. All that they reach is in bounds,
    /// aligned, valid `T`s, leased, and in private memory.
    fn array_parts<T: Element>(&self, write: bool) -> Result<(StrideShape<IxDyn>, *mut T)> {
        self.view.check_open()?;
        self.check_private().and_then(|()| self.check_items::<T>(write))?;
        let (layout, size) = (self.view.layout(), size_of::<T>());
        if layout.is_empty() {
            return Ok((IxDyn(layout.shape()).into(), std::ptr::dangling_mut()));
        }
        let strides = layout.axes().map(|(len, by)| if len > 1 { by.unsigned_abs() } else { 0 });
        if strides.clone().any(|stride| !stride.is_multiple_of(size)) {
            bail!(Misaligned, "the strides of {layout} are not whole items of {size} bytes");
        }
        let (steps, span) =
            (IxDyn(&Dims::from_iter(strides.map(|stride| stride / size))), layout.span());
        let lowest =
            self.view.memory().span().pointer(span.start as isize, &(0..span.len() as i128), write);
        Ok((IxDyn(layout.shape()).strides(steps), lowest.cast()))
    }
}
