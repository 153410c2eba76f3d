//! One side of a transfer.

use std::sync::Arc;

use crate::{
    dtype::DType,
    engine::{Encoding, Operand, Scheme, Target},
    error::Result,
    layout::{Layout, Order},
    lease::{Mode, Request, Scope},
    memory::{Memory, Site},
    overlap::{self, Placed},
    raw::Region,
};

/// Typed, strided elements in some memory: a view, without its right to write.
#[derive(Clone)]
pub(crate) struct Elements {
    pub memory: Memory,
    pub dtype: DType,
    /// It has the items of `dtype`. Its span lies within the memory, and its bytes within those of
    /// `scope`.
    pub layout: Layout,
    /// The window that they are reached through.
    pub scope: Option<Arc<Scope>>,
}

/// What an encoded array has in place of bytes. Its layout is one of the scheme's space.
pub(crate) struct Stored {
    pub name: String,
    pub scheme: Scheme,
    /// On the host, and not encoded themselves.
    pub parts: Vec<Elements>,
    pub names: Vec<String>,
}

impl Stored {
    #[inline(always)]
    pub(super) fn of(memory: &Memory) -> Option<&Self> {
        if let Site::Encoded(stored) = memory.site() { stored.downcast_ref() } else { None }
    }
}

impl Encoding for Stored {
    fn scheme(&self) -> &Scheme {
        &self.scheme
    }

    #[inline]
    fn part(&self, number: usize) -> Operand<'_> {
        self.parts[number].operand()
    }
}

impl Elements {
    #[inline(always)]
    pub fn new(memory: Memory, dtype: DType, layout: Layout) -> Self {
        Self { memory, dtype, layout, scope: None }
    }

    /// Others of the same type, memory and window.
    #[inline(always)]
    pub fn with(&self, layout: Layout) -> Self {
        Self {
            memory: self.memory.clone(),
            dtype: self.dtype.clone(),
            layout,
            scope: self.scope.clone(),
        }
    }

    /// New memory for these elements, which the caller writes before anything reads it.
    pub(super) fn room_on_heap(&self, order: Order) -> Result<Self> {
        let (dtype, shape) = (self.dtype.clone(), self.layout.shape());
        let layout = Layout::packed(shape, dtype.itemsize(), dtype.block_size(), order, None)?;
        let allocate = if dtype.has_holes() { Region::zeroed } else { Region::unwritten };
        Ok(Self::new(Memory::owned(allocate(layout.nbytes())?), dtype, layout))
    }

    #[inline]
    pub fn request(&self, mode: Mode) -> Request<'_> {
        let through = self.scope.as_deref();
        Request { home: self.memory.home(), through, layout: &self.layout, parts: None, mode }
    }

    #[inline]
    pub fn operand(&self) -> Operand<'_> {
        let encoding = self.stored().map(|stored| stored as _);
        Operand { span: self.memory.span(), layout: &self.layout, dtype: &self.dtype, encoding }
    }

    #[inline(always)]
    pub fn stored(&self) -> Option<&Stored> {
        Stored::of(&self.memory)
    }

    /// Those whose bytes are read for these: themselves, or their parts.
    #[inline(always)]
    pub fn parts(&self) -> &[Self] {
        self.stored().map_or(std::slice::from_ref(self), |stored| &stored.parts)
    }

    /// The leases that reading them takes.
    #[inline(always)]
    pub fn reads(&self) -> impl Iterator<Item = Request<'_>> {
        self.parts().iter().map(|part| part.request(Mode::Read))
    }

    /// Whether the host's engine can read them.
    #[inline]
    pub fn is_at_hand(&self) -> bool {
        matches!(self.memory.site(), Site::Host(_) | Site::Encoded(_))
    }

    /// Waits for any device that is writing them.
    #[inline]
    pub(super) fn settle(&self) -> Result<()> {
        self.parts().iter().try_for_each(|part| part.memory.settle())
    }

    /// Calls `work` with them as a destination, and a scale and a bias broadcast to their shape.
    #[inline(always)]
    pub(super) fn as_target<T>(
        &self,
        factors: Option<[&Self; 2]>,
        work: impl FnOnce(Target) -> Result<T>,
    ) -> Result<T> {
        let Some([scale, bias]) = factors else { return work(self.operand().into()) };
        let scale =
            Operand { layout: &*scale.layout.as_source_for(&self.layout)?, ..scale.operand() };
        let bias = Operand { layout: &*bias.layout.as_source_for(&self.layout)?, ..bias.operand() };
        work(Target { dst: self.operand(), factors: Some([scale, bias]) })
    }

    /// Gets them ready for the CPU to read.
    #[inline]
    pub(super) fn prepare(&self) -> Result<()> {
        self.settle()?;
        self.read_ahead()
    }

    /// Asks for just the pages that they need, if those are a small part of a file.
    #[inline]
    fn read_ahead(&self) -> Result<()> {
        match self.stored().and_then(|stored| stored.scheme.bulk(&self.layout)) {
            Some((part, layout)) => self.parts()[part].memory.read_ahead(&layout, None),
            None => self.memory.read_ahead(&self.layout, None),
        }
    }

    /// A type in which they can be held on their way to any other. A weight is rounded only once.
    #[inline]
    pub fn exact_dtype(&self) -> DType {
        if self.stored().is_some() && self.dtype.is_float() {
            DType::of::<f32>()
        } else {
            self.dtype.clone()
        }
    }

    /// The address of element `[0, 0, ...]`, for arithmetic alone.
    pub fn address(&self) -> usize {
        self.memory.addresses().start.wrapping_add(self.layout.offset())
    }

    /// Whether every item is aligned for its type.
    pub fn is_aligned(&self) -> bool {
        let strides = self.layout.axes().filter(|&(count, _)| count > 1);
        let bits = strides.fold(self.address(), |bits, (_, stride)| bits | stride as usize);
        self.layout.is_empty() || bits.is_multiple_of(self.dtype.alignment())
    }

    /// The layout, in the space that its memory's domain counts in.
    #[inline]
    pub fn placed(&self) -> Placed<'_> {
        Placed { layout: &self.layout, base: self.memory.home().location.base }
    }

    #[inline]
    pub fn is_in_domain_of(&self, other: &Self) -> bool {
        self.memory.home().location.domain == other.memory.home().location.domain
    }

    /// Both, in a space where bytes that show each other's writes have one position, if there is one.
    #[inline(always)]
    pub(super) fn placed_with<'a>(&'a self, other: &'a Self) -> Option<[Placed<'a>; 2]> {
        if self.memory.maps_same_file(&other.memory) {
            return Some([self, other].map(|side| Placed { layout: &side.layout, base: 0 }));
        }
        self.is_in_domain_of(other).then(|| [self.placed(), other.placed()])
    }

    /// Whether writing these could change `other`. In doubt, it could.
    #[inline]
    pub fn may_change(&self, other: &Self) -> bool {
        let shares = |part| self.placed_with(part).is_some_and(|[a, b]| overlap::may_share(a, b));
        other.parts().iter().any(shares)
    }
}
