//! Reading and writing elements. Each operation takes short leases on all that it touches.

use super::{Allocation, Source, View};
use crate::{
    dtype::{self, Casting, DType, Element},
    error::{Result, bail, error},
    plan::Operation,
    raw::{Contents, Span},
    transfer,
};

impl View {
    /// Copies `src` here, broadcasting it and casting within [`Casting::SameKind`].
    ///
    /// The result is as if `src` had been read first, even if the two overlap. Only the bytes of
    /// this view's elements are written.
    #[inline]
    pub fn copy_from(&self, src: &impl Source) -> Result<()> {
        self.cast_from(src, Casting::default())
    }

    /// Like [`copy_from`](Self::copy_from), allowing the casts that `casting` does.
    #[inline]
    pub fn cast_from(&self, src: &impl Source, casting: Casting) -> Result<()> {
        self.cast(src.as_source(), casting)
    }

    fn cast(&self, src: &Self, casting: Casting) -> Result<()> {
        self.check_writable()?;
        casting.check(src.dtype(), self.dtype())?;
        transfer::run(Operation::copy(&self.elements, &src.elements))
    }

    /// Writes `src * scale + bias` in one pass, computed in at least `f32`. All three broadcast.
    /// This view holds floats, and the others real numbers.
    pub fn scale_from(&self, src: &impl Source, scale: &Self, bias: &Self) -> Result<()> {
        self.scale(src.as_source(), scale, bias)
    }

    fn scale(&self, src: &Self, scale: &Self, bias: &Self) -> Result<()> {
        self.check_writable()?;
        dtype::check_scaling(self.dtype(), [src, scale, bias].map(Self::dtype))?;
        let factors = Some([&scale.elements, &bias.elements]);
        transfer::run(Operation { dst: &self.elements, src: &src.elements, factors })
    }

    /// Sets every element to `value`, cast within [`Casting::SameKind`].
    pub fn fill<T: Element>(&self, value: T) -> Result<()> {
        let dtype = DType::of::<T>();
        self.check_writable()?;
        Casting::default().check(&dtype, self.dtype())?;
        transfer::fill(&self.elements, bytemuck::bytes_of(&value), &dtype)
    }

    /// Sets every element to these bytes, which are one element of the view's own type.
    pub fn fill_bytes(&self, item: &[u8]) -> Result<()> {
        self.check_writable()?;
        let dtype = self.dtype();
        if item.len() != dtype.itemsize() || dtype.block_size() > 1 {
            bail!(DType, "{} bytes are not one element of {dtype}", item.len());
        }
        transfer::fill(&self.elements, item, dtype)
    }

    /// The elements in new memory. Pass an [`Order`](crate::Order) for the heap, or an [`Allocation`].
    pub fn copy(&self, allocation: impl Into<Allocation>) -> Result<Self> {
        self.copy_as(self.dtype().clone(), allocation)
    }

    /// Like [`copy`](Self::copy), with any numeric cast.
    pub fn copy_as(&self, dtype: DType, allocation: impl Into<Allocation>) -> Result<Self> {
        self.check_open()?;
        Casting::Unsafe.check(self.dtype(), &dtype)?;
        let copy = allocation.into().allocate(self.shape(), dtype, Contents::Overwritten)?;
        transfer::copy_to_new(&copy.elements, &self.elements).map(|()| copy)
    }

    /// The elements in C order. The view's type must be `T`'s, with any strides and alignment.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.check_type::<T>()?;
        let size = self.layout().size();
        let refused = |()| error!(OutOfMemory, "cannot allocate {size} items of {}", self.dtype());
        let mut items = bytemuck::try_zeroed_vec(size).map_err(refused)?;
        self.read_into(bytemuck::cast_slice_mut(&mut items))?;
        Ok(items)
    }

    /// Copies the items' bytes, in C order, to a slice of exactly that length.
    pub fn read_into(&self, bytes: &mut [u8]) -> Result<()> {
        let nbytes = self.layout().nbytes();
        if bytes.len() != nbytes {
            bail!(Layout, "{} has {nbytes} bytes, not {}", self.layout(), bytes.len());
        }
        transfer::read_into(&self.elements, Span::of_mut(bytes))
    }

    pub(crate) fn check_type<T: Element>(&self) -> Result<()> {
        if *self.dtype() != DType::of::<T>() {
            bail!(DType, "the items are {}, not {}", self.dtype(), DType::of::<T>());
        }
        Ok(())
    }
}
