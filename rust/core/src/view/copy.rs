//! Reading and writing elements. Each operation takes short leases on all that it touches.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::{Allocation, View};
use crate::{
    dtype::{Casting, Class, DType, Element},
    engine::{self, Operand},
    error::{Result, bail, error},
    layout::{Layout, Order},
    lease::{self, Mode, Pace},
    memory::Memory,
    raw::{Span, blocking},
};

impl View {
    /// Copies `src` here, broadcasting it and casting within [`Casting::SameKind`].
    ///
    /// The result is as if `src` had been read first, even if the two overlap. Only the bytes of
    /// this view's elements are written.
    #[inline]
    pub fn copy_from(&self, src: &Self) -> Result<()> {
        self.cast_from(src, Casting::default())
    }

    /// Like [`copy_from`](Self::copy_from), allowing the casts that `casting` does.
    #[inline]
    pub fn cast_from(&self, src: &Self, casting: Casting) -> Result<()> {
        self.check_writable()?;
        casting.check(&src.dtype, &self.dtype)?;
        self.assign([src])
    }

    /// Writes `src * scale + bias` in one pass, computed in at least `f32`. All three broadcast.
    /// This view holds floats, and the others real numbers.
    pub fn scale_from(&self, src: &Self, scale: &Self, bias: &Self) -> Result<()> {
        self.check_writable()?;
        let class = |view: &Self| view.dtype.scalar().map(|scalar| scalar.class());
        if class(self) != Some(Class::Float) {
            bail!(DType, "scale and bias need a float destination, not {}", self.dtype);
        }
        let sources = [src, scale, bias];
        if let Some(view) = sources.iter().find(|view| class(view).is_none_or(|c| c > Class::Float))
        {
            bail!(DType, "scale and bias work on real numbers, not {}", view.dtype);
        }
        self.assign(sources)
    }

    /// Sets every element to `value`, cast within [`Casting::SameKind`].
    pub fn fill<T: Element>(&self, value: T) -> Result<()> {
        self.fill_with(bytemuck::bytes_of(&value), &DType::of::<T>())
    }

    /// Sets every element to `item`, the bytes of one `dtype`.
    pub(crate) fn fill_with(&self, item: &[u8], dtype: &DType) -> Result<()> {
        self.check_writable()?;
        Casting::default().check(dtype, &self.dtype)?;
        if !self.memory.is_host_visible() {
            let (memory, layout) = (Memory::from_vec(item.to_vec()), dtype.layout(&[], None, 0)?);
            return self.assign([&Self::new(memory, dtype.clone(), layout)?]);
        }
        let layout = &dtype.layout(&[], None, 0)?.broadcast_to(self.shape())?;
        let src = Operand { span: Span::of(item), layout, dtype };
        let work = || copy_fields(&[self.operand(&self.layout), src]);
        lease::briefly(
            &[self.request(&self.layout, Mode::Write)],
            Pace::of(self.layout.nbytes()),
            work,
        )
    }

    /// The elements in new memory. Pass an [`Order`] for the heap, or an [`Allocation`].
    pub fn copy(&self, allocation: impl Into<Allocation>) -> Result<Self> {
        self.copy_as(self.dtype.clone(), allocation)
    }

    /// Like [`copy`](Self::copy), with any numeric cast.
    pub fn copy_as(&self, dtype: DType, allocation: impl Into<Allocation>) -> Result<Self> {
        self.check_open()?;
        Casting::Unsafe.check(&self.dtype, &dtype)?;
        let copy = allocation.into().allocate(self.shape(), dtype, true)?;
        if !self.memory.is_host_visible() || !copy.memory.is_host_visible() {
            return copy.assign([self]).map(|()| copy);
        }
        let pace = Pace::of(copy.layout.nbytes().max(self.layout.nbytes()));
        let work = || copy_fields(&[copy.operand(&copy.layout), self.operand(&self.layout)]);
        lease::briefly(&[self.request(&self.layout, Mode::Read)], pace, work)?;
        Ok(copy)
    }

    /// The elements in C order. The view's type must be `T`'s, with any strides and alignment.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.check_type::<T>()?;
        let size = self.layout.size();
        let refused = |()| error!(OutOfMemory, "cannot allocate {size} items of {}", self.dtype);
        let mut items = bytemuck::try_zeroed_vec(size).map_err(refused)?;
        self.read_into(bytemuck::cast_slice_mut(&mut items))?;
        Ok(items)
    }

    /// Copies the items' bytes, in C order, to a slice of exactly that length.
    pub fn read_into(&self, bytes: &mut [u8]) -> Result<()> {
        let nbytes = self.layout.nbytes();
        if bytes.len() != nbytes {
            bail!(Layout, "{} has {nbytes} bytes, not {}", self.layout, bytes.len());
        }
        if self.site().is_some() {
            return self.copy(Order::C)?.read_into(bytes);
        } else if self.memory.has_backend() {
            return Self::on_host(&[self], Mode::Read, |host| host[0].read_into(bytes));
        }
        lease::briefly(&[self.request(&self.layout, Mode::Read)], Pace::of(nbytes), || {
            if nbytes == self.layout.itemsize() {
                self.memory.region().span().read(self.layout.offset(), bytes);
                return Ok(());
            }
            let layout = &self.dtype.layout(self.shape(), None, 0)?;
            let dst = Operand { span: Span::of_mut(bytes), layout, dtype: &self.dtype };
            engine::copy(&[dst, self.operand(&self.layout)])
        })
    }

    pub(crate) fn check_type<T: Element>(&self) -> Result<()> {
        if self.dtype != DType::of::<T>() {
            bail!(DType, "the items are {}, not {}", self.dtype, DType::of::<T>());
        }
        Ok(())
    }

    #[inline]
    pub(super) fn operand<'a>(&'a self, layout: &'a Layout) -> Operand<'a> {
        Operand { span: self.memory.region().span(), layout, dtype: &self.dtype }
    }

    #[inline]
    fn broadcast_for(&self, dst: &Self) -> Result<Cow<'_, Layout>> {
        if self.shape() == dst.shape() {
            return Ok(Cow::Borrowed(&self.layout));
        }
        self.layout.assigned_to(dst.shape()).map(Cow::Owned)
    }

    /// Writes the source, or the source, scale and bias, whose types have been checked.
    #[inline]
    fn assign<const N: usize>(&self, sources: [&Self; N]) -> Result<()> {
        let mut requests = SmallVec::<[_; 4]>::new();
        let mut layouts = SmallVec::<[_; N]>::new();
        requests.push(self.request(&self.layout, Mode::Write));
        for src in sources {
            requests.push(src.request(&src.layout, Mode::Read));
            layouts.push(src.broadcast_for(self)?);
        }
        let memories = || sources.iter().map(|src| &src.memory).chain([&self.memory]);
        if !memories().all(Memory::is_host_visible) {
            if !memories().any(Memory::has_backend) {
                let transfer = || blocking::with_stack(|| self.transfer(&sources));
                return lease::briefly(&requests, Pace::OnThisThread, transfer);
            }
            let views = [&[self][..], &sources].concat();
            return Self::on_host(&views, Mode::Write, |host| {
                host[0].assign::<N>(std::array::from_fn(|i| &host[1 + i]))
            });
        }
        lease::briefly(&requests, Pace::of(self.layout.nbytes().max(layouts[0].nbytes())), || {
            if sources.iter().any(|src| self.may_change(src)) {
                return self.assign_overlapping(&sources);
            }
            let mut operands = SmallVec::<[_; 4]>::new();
            operands.push(self.operand(&self.layout));
            operands.extend(sources.iter().zip(&layouts).map(|(src, layout)| src.operand(layout)));
            copy_fields(&operands)
        })
    }

    /// A private copy of elements that the caller has leased.
    pub(super) fn set_aside(&self) -> Result<Self> {
        if self.site().is_some() {
            return self.packed();
        }
        let order = if self.layout.is_contiguous(Order::F) && self.dtype.block_size() == 1 {
            Order::F
        } else {
            Order::C
        };
        let aside = Allocation::from(order).allocate(self.shape(), self.dtype.clone(), true)?;
        engine::copy(&[aside.operand(&aside.layout), self.operand(&self.layout)])?;
        Ok(aside)
    }

    /// Sets aside each source that the writes could change. The leases are already held.
    fn assign_overlapping(&self, sources: &[&Self]) -> Result<()> {
        if let [src] = sources
            && (self.address(), &self.dtype, self.shape())
                == (src.address(), &src.dtype, src.shape())
            && self.layout.axes().zip(src.layout.strides()).all(|((n, a), &b)| n == 1 || a == b)
        {
            return Ok(());
        }
        let safe =
            |&src: &&Self| if self.may_change(src) { src.set_aside() } else { Ok(src.clone()) };
        let sources = sources.iter().map(safe).collect::<Result<Vec<_>>>()?;
        let layouts =
            sources.iter().map(|src| src.broadcast_for(self)).collect::<Result<Vec<_>>>()?;
        let mut operands = vec![self.operand(&self.layout)];
        operands.extend(sources.iter().zip(&layouts).map(|(src, layout)| src.operand(layout)));
        copy_fields(&operands)
    }
}

/// Runs a copy. Records with holes go field by field, since a hole may be another view's field.
#[inline]
pub(super) fn copy_fields(operands: &[Operand]) -> Result<()> {
    match operands[0].dtype.as_opaque().filter(|record| record.holes) {
        None => engine::copy(operands),
        Some(record) => record.fields.iter().try_for_each(|field| {
            let (dst, src, dtype) = (operands[0], operands[1], &field.dtype);
            let part = |of: Operand| of.layout.part(field.offset, &field.shape, dtype.itemsize());
            let layouts = [part(dst)?, part(src)?];
            copy_fields(&[
                Operand { layout: &layouts[0], dtype, ..dst },
                Operand { layout: &layouts[1], dtype, ..src },
            ])
        }),
    }
}
