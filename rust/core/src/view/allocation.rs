//! Views of new memory.

use super::View;
use crate::{
    dtype::DType,
    error::{Result, bail},
    layout::{Layout, Order, resolve_axis},
    memory::Memory,
    raw::Region,
};

/// Where and how a new array is laid out. The default is C order on the heap, with no padding.
///
/// ```
/// use strideview::{Allocation, DType};
///
/// let frame = Allocation::default().row_align(0, 64).zeros(&[480, 854, 3], DType::of::<u8>())?;
/// assert_eq!(frame.layout().strides(), [2624, 3, 1]);
/// # Ok::<(), strideview::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Allocation {
    order: Order,
    rows: Option<(isize, usize)>,
    memory: Option<Allocator>,
}

/// Makes zeroed memory somewhere other than the heap.
type Allocator = fn(usize) -> Result<Memory>;

impl From<Order> for Allocation {
    fn from(order: Order) -> Self {
        Self { order, ..Self::default() }
    }
}

impl Allocation {
    /// Rounds the stride of `axis` up to a multiple of `bytes`, the last row's too.
    pub fn row_align(self, axis: isize, bytes: usize) -> Self {
        Self { rows: Some((axis, bytes)), ..self }
    }

    /// Uses [`Memory::shared`].
    pub fn shared(self) -> Self {
        Self { memory: Some(Memory::shared), ..self }
    }

    /// Uses [`Memory::dma_buf`].
    pub fn dma_buf(self) -> Self {
        Self { memory: Some(Memory::dma_buf), ..self }
    }

    /// A new array of zeros.
    pub fn zeros(self, shape: &[usize], dtype: DType) -> Result<View> {
        self.allocate(shape, dtype, false)
    }

    /// With `overwritten`, the caller writes every element before anything can read one.
    pub(super) fn allocate(self, shape: &[usize], dtype: DType, overwritten: bool) -> Result<View> {
        let pad = match self.rows {
            Some((_, 0)) => bail!(Layout, "rows cannot be aligned to 0 bytes"),
            Some((axis, bytes)) => Some((resolve_axis(axis, shape.len())?, bytes)),
            None => None,
        };
        let layout = Layout::packed(shape, dtype.itemsize(), dtype.block_size(), self.order, pad)?;
        let whole_axes = layout.axes().map(|(count, stride)| count * stride as usize);
        let nbytes = whole_axes.max().unwrap_or(layout.itemsize());
        let nbytes = if layout.is_empty() { 0 } else { nbytes };
        let memory = if let Some(allocate) = self.memory {
            allocate(nbytes)?
        } else if overwritten && nbytes == layout.nbytes() && !dtype.has_holes() {
            Memory::owned(Region::unwritten(nbytes)?)
        } else {
            Memory::heap(nbytes)?
        };
        Ok(View { memory, dtype, layout, writable: true, scope: None })
    }
}
