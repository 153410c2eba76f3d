//! Views of new memory.

use super::View;
use crate::{
    dtype::DType,
    error::{Result, bail},
    layout::{Layout, Order, resolve_axis},
    memory::Memory,
    raw::{Contents, Region},
    transfer::Elements,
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
#[derive(Clone, Debug, Default)]
pub struct Allocation {
    order: Order,
    rows: Option<(isize, usize)>,
    memory: Source,
}

#[derive(Clone, Debug, Default)]
enum Source {
    #[default]
    Heap,
    #[cfg(feature = "cuda")]
    Cuda(Option<usize>),
    #[cfg(feature = "shared")]
    Arena(crate::memory::Arena),
    Zeroed(fn(usize) -> Result<Memory>),
}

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
    #[cfg(feature = "shared")]
    pub fn shared(self) -> Self {
        Self { memory: Source::Zeroed(Memory::shared), ..self }
    }

    /// Uses blocks of `arena`.
    #[cfg(feature = "shared")]
    pub fn arena(self, arena: &crate::memory::Arena) -> Self {
        Self { memory: Source::Arena(arena.clone()), ..self }
    }

    /// Uses [`Memory::dma_buf`].
    pub fn dma_buf(self) -> Self {
        Self { memory: Source::Zeroed(Memory::dma_buf), ..self }
    }

    /// Uses [`Memory::cuda`].
    #[cfg(feature = "cuda")]
    pub fn cuda(self, device: Option<usize>) -> Self {
        Self { memory: Source::Cuda(device), ..self }
    }

    /// Uses [`Memory::pinned`].
    #[cfg(feature = "cuda")]
    pub fn pinned(self) -> Self {
        Self { memory: Source::Zeroed(Memory::pinned), ..self }
    }

    /// A new array of zeros.
    pub fn zeros(&self, shape: &[usize], dtype: DType) -> Result<View> {
        self.allocate(shape, dtype, Contents::Zeros)
    }

    /// A new array whose values are unspecified: zeros, or what an earlier array of this process, or
    /// of the arena, left.
    pub fn empty(&self, shape: &[usize], dtype: DType) -> Result<View> {
        self.allocate(shape, dtype, Contents::Any)
    }

    pub(crate) fn allocate(
        &self,
        shape: &[usize],
        dtype: DType,
        contents: Contents,
    ) -> Result<View> {
        let pad = match self.rows {
            Some((_, 0)) => bail!(Layout, "rows cannot be aligned to 0 bytes"),
            Some((axis, bytes)) => Some((resolve_axis(axis, shape.len())?, bytes)),
            None => None,
        };
        let layout = Layout::packed(shape, dtype.itemsize(), dtype.block_size(), self.order, pad)?;
        let whole_axes = layout.axes().map(|(count, stride)| count * stride as usize);
        let nbytes = whole_axes.max().unwrap_or(layout.itemsize());
        let nbytes = if layout.is_empty() { 0 } else { nbytes };
        let is_covered =
            contents == Contents::Overwritten && nbytes == layout.nbytes() && !dtype.has_holes();
        let memory = match (&self.memory, is_covered) {
            (Source::Heap, true) => Memory::owned(Region::unwritten(nbytes)?),
            (Source::Heap, false) if contents == Contents::Any => {
                Memory::owned(Region::allocate(nbytes, contents)?)
            }
            (Source::Heap, false) => Memory::heap(nbytes)?,
            #[cfg(feature = "cuda")]
            (Source::Cuda(device), true) => Memory::unwritten_cuda(*device, nbytes)?,
            #[cfg(feature = "cuda")]
            (Source::Cuda(device), false) => Memory::cuda(*device, nbytes)?,
            #[cfg(feature = "shared")]
            (Source::Arena(arena), _) => {
                let block = arena.allocate(nbytes)?;
                if !is_covered && contents != Contents::Any {
                    View::from(block.clone()).fill(0_u8)?;
                }
                block
            }
            (Source::Zeroed(allocate), _) => allocate(nbytes)?,
        };
        Ok(View { elements: Elements::new(memory, dtype, layout), writable: true })
    }
}
