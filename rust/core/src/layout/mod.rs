//! Shapes, strides and offsets as plain values. Nothing here knows about pointers.

mod axes;
mod index;
mod pieces;
mod reshape;
mod selection;

use std::{borrow::Cow, fmt, ops::Range};

use smallvec::SmallVec;

pub use index::{Index, Slice};
pub use pieces::Tiles;
pub(crate) use selection::Selected;

use crate::error::{Error, ErrorKind, Result, Tuple, bail};

/// The most axes that a layout can have.
pub const MAX_RANK: usize = 64;

/// One value an axis, inline for everyday ranks.
pub(crate) type Dims<T> = SmallVec<[T; 5]>;

/// Which end of the shape varies fastest in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// The last axis.
    #[default]
    C,
    /// The first axis.
    F,
}

/// Where each element lies: `offset + Σ index[i] * strides[i]`, in bytes.
///
/// Every layout meets these conditions, so arithmetic on its indices cannot overflow:
///
/// 1. It has at most [`MAX_RANK`] axes, each with a stride, and items of at least one byte.
/// 2. Its non-zero lengths multiply to at most `isize::MAX` elements and as many bytes.
/// 3. The distance its axes can cover, `Σ (len - 1) * |stride|` plus an item, fits `isize`.
/// 4. Its offset and its [`span`](Self::span) lie within `0..=isize::MAX`.
/// 5. If an item is a block of several elements, the last axis holds whole blocks. That axis's
///    length counts elements, and its stride is per block.
///
/// ```
/// use strideview::{Layout, Order};
///
/// let image = Layout::contiguous(&[4, 6], 2, Order::C)?;
/// let right = image.index(&[(..).into(), (3..).into()])?;
/// assert_eq!((right.shape(), right.strides(), right.span()), (&[4, 3][..], &[12, 2][..], 6..48));
/// # Ok::<(), strideview::Error>(())
/// ```
#[derive(PartialEq, Eq, Hash)]
pub struct Layout {
    shape: Dims<usize>,
    strides: Dims<isize>,
    offset: usize,
    itemsize: usize,
    block: usize,
}

/// SmallVec's own `clone` pushes each element, and `from_slice` calls `memcpy`.
#[inline(always)]
fn copied<T: Copy + Default>(dims: &[T]) -> Dims<T> {
    let first = std::array::from_fn(|i| dims.get(i).copied().unwrap_or_default());
    if dims.len() <= first.len() {
        Dims::from_buf_and_len(first, dims.len())
    } else {
        Dims::from_slice(dims)
    }
}

impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        Self { shape: copied(&self.shape), strides: copied(&self.strides), ..*self }
    }
}

impl Layout {
    /// A layout with element `[0, 0, ...]` at byte `offset`.
    pub fn new(shape: &[usize], itemsize: usize, strides: &[isize], offset: usize) -> Result<Self> {
        Self { shape: copied(shape), strides: copied(strides), offset, itemsize, block: 1 }
            .checked()
    }

    /// A layout with no gaps, starting at byte 0.
    pub fn contiguous(shape: &[usize], itemsize: usize, order: Order) -> Result<Self> {
        Self::packed(shape, itemsize, 1, order, None)
    }

    /// A layout that starts wherever puts its lowest byte at 0.
    #[inline(always)]
    pub fn from_strides(shape: &[usize], itemsize: usize, strides: &[isize]) -> Result<Self> {
        Self::from_block_strides(shape, (itemsize, 1), strides)
    }

    /// The same for items of `block` elements.
    #[inline(always)]
    pub(crate) fn from_block_strides(
        shape: &[usize],
        (itemsize, block): (usize, usize),
        strides: &[isize],
    ) -> Result<Self> {
        let (shape, strides) = (copied(shape), copied(strides));
        let mut layout = Self { shape, strides, offset: 0, itemsize, block };
        layout.offset = layout.check_extent()?.0;
        Ok(layout)
    }

    /// Like [`new`](Self::new), for items of `block` elements.
    #[doc(hidden)]
    pub fn blocked(
        shape: &[usize],
        (itemsize, block): (usize, usize),
        strides: Option<&[isize]>,
        offset: usize,
    ) -> Result<Self> {
        let strides = match strides {
            Some(strides) => Dims::from_slice(strides),
            None => Self::packed(shape, itemsize, block, Order::C, None)?.strides,
        };
        Self { shape: copied(shape), strides, offset, itemsize, block }.checked()
    }

    /// A dense layout, except that `pad = (axis, n)` rounds that axis's stride up to `n` bytes.
    pub(crate) fn packed(
        shape: &[usize],
        itemsize: usize,
        block: usize,
        order: Order,
        pad: Option<(usize, usize)>,
    ) -> Result<Self> {
        let strides = copied(&[0; MAX_RANK][..shape.len().min(MAX_RANK)]);
        let mut layout = Self { shape: copied(shape), strides, offset: 0, itemsize, block };
        layout.check_extent()?;
        let mut stride = itemsize;
        for i in 0..shape.len() {
            let axis = if order == Order::C { shape.len() - 1 - i } else { i };
            if let Some((_, align)) = pad.filter(|&(padded, _)| padded == axis) {
                stride = stride.checked_next_multiple_of(align).unwrap_or(usize::MAX);
            }
            layout.strides[axis] = stride as isize;
            stride = stride.saturating_mul(layout.count(axis).max(1));
            if stride > isize::MAX as usize {
                bail!(Layout, "padding the rows of shape {} overflows 2^63 bytes", Tuple(shape));
            }
        }
        Ok(layout)
    }

    /// Checks every condition but the fourth. Returns the bytes that the layout reaches below
    /// its offset, and from its offset up.
    fn check_extent(&self) -> Result<(usize, usize)> {
        let (shape, strides) = (Tuple(&self.shape), Tuple(&self.strides));
        check_rank(self.ndim())?;
        if self.strides.len() != self.ndim() {
            bail!(Layout, "shape {shape} needs {} strides, not {strides}", self.ndim());
        }
        if self.itemsize == 0 || self.block == 0 {
            bail!(Layout, "an item takes at least one byte, not 0");
        }
        if self.block > 1 && !self.shape.last().is_some_and(|len| len.is_multiple_of(self.block)) {
            bail!(Layout, "the last axis of {shape} must hold whole blocks of {}", self.block);
        }
        let (mut elements, mut bytes) = (1_usize, self.itemsize);
        let (mut below, mut above) = (0_usize, self.itemsize);
        for (axis, (count, stride)) in self.axes().enumerate() {
            elements = elements.saturating_mul(self.shape[axis].max(1));
            bytes = bytes.saturating_mul(count.max(1));
            let side = if stride < 0 { &mut below } else { &mut above };
            *side = side.saturating_add(stride.unsigned_abs().saturating_mul(count.max(1) - 1));
        }
        if elements.max(bytes) > isize::MAX as usize {
            bail!(Layout, "shape {shape} of {}-byte items overflows 2^63 bytes", self.itemsize);
        }
        if below.saturating_add(above) > isize::MAX as usize {
            bail!(Layout, "shape {shape} with strides {strides} reaches over 2^63 bytes");
        }
        Ok(if self.is_empty() { (0, 0) } else { (below, above) })
    }

    fn checked(self) -> Result<Self> {
        self.check().map(|()| self)
    }

    #[inline(always)]
    fn check(&self) -> Result<()> {
        let (below, above) = self.check_extent()?;
        if below > self.offset {
            bail!(Layout, "{self} starts {} bytes before its memory", below - self.offset);
        }
        if self.offset.saturating_add(above) > isize::MAX as usize {
            bail!(Layout, "{self} ends beyond 2^63 bytes");
        }
        Ok(())
    }

    /// The length of each axis, in elements.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The distance in bytes between neighbours along each axis.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The byte position of element `[0, 0, ...]`.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Bytes in an item.
    #[inline]
    pub fn itemsize(&self) -> usize {
        self.itemsize
    }

    /// Elements in an item: 1, except under a block type.
    #[inline]
    pub fn block_size(&self) -> usize {
        self.block
    }

    /// The number of axes.
    #[inline]
    pub fn ndim(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// The bytes that the elements would take if packed.
    #[inline]
    pub fn nbytes(&self) -> usize {
        self.axes().fold(self.itemsize, |bytes, (count, _)| bytes * count)
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shape.iter().fold(false, |empty, &len| empty | (len == 0))
    }

    /// The bytes from the lowest that an element touches to the highest, gaps included.
    #[inline]
    pub fn span(&self) -> Range<usize> {
        if self.is_empty() {
            return self.offset..self.offset;
        }
        let (mut start, mut end) = (self.offset, self.offset + self.itemsize);
        for (count, stride) in self.axes() {
            let reach = stride.unsigned_abs() * (count - 1);
            if stride < 0 { start -= reach } else { end += reach }
        }
        start..end
    }

    /// Whether the elements lie in `order` with no gaps. As in NumPy, the stride of an axis of
    /// length 1 does not matter, and an empty layout is contiguous.
    pub fn is_contiguous(&self, order: Order) -> bool {
        let next = |expected: usize, (count, stride): (usize, isize)| {
            (count == 1 || stride == expected as isize).then_some(expected * count)
        };
        self.is_empty()
            || match order {
                Order::C => self.axes().rev().try_fold(self.itemsize, next).is_some(),
                Order::F => self.axes().try_fold(self.itemsize, next).is_some(),
            }
    }

    /// The number of items along `axis`: its length, or its blocks.
    #[inline]
    pub(crate) fn count(&self, axis: usize) -> usize {
        if self.is_block_axis(axis) { self.shape[axis] / self.block } else { self.shape[axis] }
    }

    /// Each axis's item count and stride.
    #[inline]
    pub(crate) fn axes(
        &self,
    ) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator + Clone {
        let last = self.ndim().wrapping_sub(1);
        self.shape.iter().zip(self.strides()).enumerate().map(move |(axis, (&len, &stride))| {
            (if self.block > 1 && axis == last { len / self.block } else { len }, stride)
        })
    }

    /// The fewest axes, but at least one, that visit the same items in the same C order.
    pub(crate) fn fused_axes(&self) -> Dims<(usize, isize)> {
        let mut fused = Dims::from_elem((1, 0), 1);
        for (count, stride) in self.axes().filter(|&(count, _)| count != 1) {
            let last = fused.len() - 1;
            match fused[last] {
                (outer, by) if outer == 1 || stride.checked_mul(count as isize) == Some(by) => {
                    fused[last] = (outer * count, stride)
                }
                _ => fused.push((count, stride)),
            }
        }
        fused
    }

    #[inline]
    fn is_block_axis(&self, axis: usize) -> bool {
        self.block > 1 && axis + 1 == self.ndim()
    }

    /// Refuses an operation that would split a block or move the block axis from last place.
    #[inline]
    fn keep_blocks(&self, kept: bool, operation: &str) -> Result<()> {
        if self.block > 1 && !kept {
            bail!(
                Layout,
                "cannot {operation} {}: its last axis holds blocks of {} elements, stays last, \
                 and is cut only between blocks",
                Tuple(&self.shape),
                self.block
            );
        }
        Ok(())
    }

    /// The same layout `bytes` further into memory.
    #[doc(hidden)]
    pub fn shifted(self, bytes: usize) -> Result<Self> {
        Self { offset: self.offset.saturating_add(bytes), ..self }.checked()
    }

    /// The same layout in a memory that begins at this one's byte `start`, at or below the span.
    pub(crate) fn counted_from(&self, start: usize) -> Self {
        assert!(start <= self.span().start);
        Self { offset: self.offset - start, ..self.clone() }
    }

    /// This layout as the source of a copy to `dst`: itself, or broadcast.
    #[inline(always)]
    pub(crate) fn as_source_for(&self, dst: &Self) -> Result<Cow<'_, Self>> {
        // Shapes are too short to repay a call to `memcmp`.
        if self.ndim() == dst.ndim() && self.shape().iter().zip(dst.shape()).all(|(a, b)| a == b) {
            return Ok(Cow::Borrowed(self));
        }
        self.assigned_to(dst.shape()).map(Cow::Owned)
    }

    /// A layout with this one's items and offset, and no axes yet.
    #[inline]
    fn without_axes(&self) -> Self {
        Self { shape: Dims::new(), strides: Dims::new(), ..*self }
    }

    /// An empty layout of the same items.
    #[inline(always)]
    pub(crate) fn blank(&self) -> Self {
        Self {
            shape: Dims::from_buf_and_len([0; 5], 1),
            strides: Dims::from_buf_and_len([0; 5], 1),
            ..*self
        }
    }

    /// The layout that `build` writes over a [`blank`](Self::blank).
    #[inline(always)]
    fn built(&self, build: impl FnOnce(&mut Self) -> Result<()>) -> Result<Self> {
        let mut out = self.blank();
        build(&mut out).map(|()| out)
    }

    /// Gives a [`blank`](Self::blank) `ndim` axes, and returns their lengths and strides to fill.
    #[inline(always)]
    fn open(&mut self, ndim: usize) -> (&mut [usize], &mut [isize]) {
        if ndim <= self.shape.inline_size() {
            self.shape = Dims::from_buf_and_len([0; 5], ndim);
            self.strides = Dims::from_buf_and_len([0; 5], ndim);
        } else {
            (self.shape, self.strides) = (Dims::from_elem(0, ndim), Dims::from_elem(0, ndim));
        }
        (&mut self.shape, &mut self.strides)
    }

    #[inline]
    fn push(&mut self, len: usize, stride: isize) {
        self.shape.push(len);
        self.strides.push(stride);
    }

    /// Moves the offset. An empty layout has no element to move to, and stays where it is.
    #[inline]
    fn advanced(mut self, bytes: isize) -> Self {
        if !self.is_empty() {
            self.offset = self.offset.wrapping_add_signed(bytes);
        }
        self
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shape, strides) = (Tuple(&self.shape), Tuple(&self.strides));
        write!(f, "shape {shape} with strides {strides} at offset {}", self.offset)
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Layout({self}, {}-byte items)", self.itemsize)
    }
}

#[inline]
fn check_rank(ndim: usize) -> Result<()> {
    if ndim > MAX_RANK {
        bail!(Layout, "{ndim} axes are too many: the limit is {MAX_RANK}");
    }
    Ok(())
}

/// Resolves an axis that may count from the end.
#[inline]
pub(crate) fn resolve_axis(axis: isize, ndim: usize) -> Result<usize> {
    let resolved = if axis < 0 { axis.wrapping_add_unsigned(ndim) } else { axis } as usize;
    if resolved >= ndim {
        let message = format!("axis {axis} is out of bounds for {ndim} axes");
        return Err(Error::new(ErrorKind::Axis { axis, ndim }, message));
    }
    Ok(resolved)
}
