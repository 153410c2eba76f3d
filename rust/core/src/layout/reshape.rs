//! Operations that regroup the same bytes.

use super::{Layout, Order, check_rank};
use crate::error::{Result, Tuple, bail};

impl Layout {
    /// The same elements, in C order, under another shape. One length may be -1, to be inferred.
    ///
    /// It succeeds exactly when NumPy's `reshape(copy=False)` does.
    #[inline]
    pub fn reshape(&self, shape: &[isize]) -> Result<Self> {
        self.built(|out| self.reshape_into(shape, out))
    }

    pub(crate) fn reshape_into(&self, shape: &[isize], out: &mut Self) -> Result<()> {
        check_rank(shape.len())?;
        let ((lens, _), mut known, mut unknown) = (out.open(shape.len()), 1_usize, None);
        for (axis, &len) in shape.iter().enumerate() {
            if len >= 0 {
                known = known.saturating_mul(len as usize);
            } else if unknown.replace(axis).is_some() {
                bail!(Layout, "cannot reshape to {}: only one length can be -1", Tuple(shape));
            }
            lens[axis] = len as usize;
        }
        let size = self.size();
        match unknown {
            Some(axis) if known > 0 && size.is_multiple_of(known) => lens[axis] = size / known,
            None if known == size => {}
            _ => bail!(
                Layout,
                "cannot reshape {}, which has {size} elements, to {}",
                Tuple(&self.shape),
                Tuple(shape)
            ),
        }
        self.find_strides(out)
    }

    /// `reshape`, for a shape known to have the same size.
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        self.built(|out| {
            out.open(shape.len()).0.copy_from_slice(shape);
            self.find_strides(out)
        })
    }

    /// The same for a shape that may have another number of elements, as one from a file may.
    pub(crate) fn try_reshaped(&self, shape: &[usize]) -> Result<Self> {
        if Self::contiguous(shape, 1, super::Order::C)?.size() != self.size() {
            bail!(Layout, "cannot reshape {} to {}", Tuple(self.shape()), Tuple(shape));
        }
        self.reshaped(shape)
    }

    /// Fills in the strides of `out`, which has its new shape.
    #[inline(always)]
    fn find_strides(&self, out: &mut Self) -> Result<()> {
        let shape = out.shape.as_slice();
        if shape.iter().eq(self.shape()) {
            out.strides.copy_from_slice(&self.strides);
            return Ok(());
        }
        if self.block > 1 {
            let whole = shape.last().is_some_and(|len| len.is_multiple_of(self.block));
            self.keep_blocks(whole, "give that shape to")?;
        }
        if self.is_empty() {
            *out = Self::blocked(shape, (self.itemsize, self.block), None, self.offset)?;
            return Ok(());
        }
        // From the inside out, deal the old axes' items to the new ones. `left` items remain,
        // `stride` apart; an old axis joins them only if it continues that progression.
        let mut old = self.axes().rev().filter(|&(count, _)| count > 1);
        let (mut left, mut stride) = old.next().unwrap_or((1, self.itemsize as isize));
        for axis in (0..shape.len()).rev() {
            let count = out.count(axis);
            while left < count || (left > count && !left.is_multiple_of(count)) {
                let (outer, outer_stride) = old.next().expect("the sizes are equal");
                if left == 1 {
                    stride = outer_stride;
                } else if stride.checked_mul(left as isize) != Some(outer_stride) {
                    let run = stride as i128 * left as i128;
                    bail!(
                        NeedsCopy + CopyThenReshape(Tuple(shape).to_string()),
                        "cannot reshape {} with strides {} to {} without copying: runs are \
                         {outer_stride} bytes apart but {run} long",
                        Tuple(&self.shape),
                        Tuple(&self.strides),
                        Tuple(shape)
                    );
                }
                left *= outer;
            }
            out.strides[axis] = stride;
            left = if left == count { 1 } else { left / count };
            // It wraps only once no items are left to step over.
            stride = stride.wrapping_mul(count as isize);
        }
        Ok(())
    }

    /// The same bytes as items of `itemsize`, rescaling the last axis as `ndarray.view` does.
    pub fn reinterpret(&self, itemsize: usize) -> Result<Self> {
        self.reinterpret_blocks(itemsize, 1)
    }

    /// The same, as items that are blocks of `block` elements, as in [`Layout::blocked`].
    #[inline]
    pub fn reinterpret_blocks(&self, itemsize: usize, block: usize) -> Result<Self> {
        self.built(|out| self.reinterpret_into(itemsize, block, out))
    }

    pub(crate) fn reinterpret_into(
        &self,
        itemsize: usize,
        block: usize,
        out: &mut Self,
    ) -> Result<()> {
        let (lens, steps) = out.open(self.ndim());
        for (i, (&len, &stride)) in self.shape().iter().zip(self.strides()).enumerate() {
            (lens[i], steps[i]) = (len, stride);
        }
        if (itemsize, block) == (self.itemsize, self.block) {
            return Ok(());
        }
        let Some((count, stride)) = self.axes().next_back() else {
            bail!(
                Layout + ReshapeToOne,
                "cannot reinterpret a 0-d item of {} bytes as items of {itemsize}",
                self.itemsize
            );
        };
        let (last, bytes) = (self.ndim() - 1, count * self.itemsize);
        if itemsize != self.itemsize {
            if count != 1 && stride != self.itemsize as isize && !self.is_empty() {
                bail!(
                    NeedsCopy + CopyFirst,
                    "cannot reinterpret {}-byte items as {itemsize}-byte ones: the last axis has \
                     stride {stride}, so it is not contiguous",
                    self.itemsize
                );
            }
            out.strides[last] = itemsize as isize;
        }
        if itemsize == 0 || !bytes.is_multiple_of(itemsize) {
            bail!(Layout, "the last axis's {bytes} bytes do not divide into items of {itemsize}");
        }
        let are_plain = block == 1 && self.block == 1;
        if are_plain && itemsize < self.itemsize && !self.itemsize.is_multiple_of(itemsize) {
            bail!(
                Layout,
                "{}-byte items do not split into {itemsize}-byte ones. Go by way of uint8.",
                self.itemsize
            );
        }
        out.shape[last] = (bytes / itemsize).saturating_mul(block);
        (out.itemsize, out.block) = (itemsize, block);
        out.check()
    }

    /// The layout of one part of each item: a C-ordered `shape` of `itemsize`-byte items that
    /// starts `offset` bytes in and ends inside it.
    pub(crate) fn part(&self, offset: usize, shape: &[usize], itemsize: usize) -> Result<Self> {
        let inner = Self::contiguous(shape, itemsize, Order::C)?;
        let mut out = Self { itemsize, ..self.clone() };
        inner.axes().for_each(|(len, stride)| out.push(len, stride));
        out.advanced(offset as isize).checked()
    }

    /// `len` bytes in a row from `start`.
    pub(crate) fn bytes(start: usize, len: usize) -> Result<Self> {
        Self::new(&[len], 1, &[1], start)
    }
}
