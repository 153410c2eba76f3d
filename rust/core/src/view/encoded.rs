//! Arrays whose values are computed from several views, and whatever can be read like a view.

use std::{fmt, ops::Deref};

use super::{Allocation, View};
use crate::{
    dtype::DType,
    engine::Scheme,
    error::{Remedy, Result, Tuple, bail, error},
    layout::{Index, Layout, Selected},
    memory::Memory,
    transfer::{Elements, Stored},
};

/// An array that a copy can read: a [`View`], an [`Encoded`], or anything that dereferences to one.
pub trait Source {
    /// For an encoded array, a view that can only be copied from.
    #[doc(hidden)]
    fn as_source(&self) -> &View;
}

impl Source for View {
    #[inline(always)]
    fn as_source(&self) -> &View {
        self
    }
}

impl Source for Encoded {
    #[inline]
    fn as_source(&self) -> &View {
        &self.0
    }
}

impl<T: Deref<Target: Source>> Source for T {
    #[inline(always)]
    fn as_source(&self) -> &View {
        (**self).as_source()
    }
}

/// An array whose values are computed from several views, such as a [`Frame`](crate::Frame) of YUV or a
/// quantised weight.
///
/// Slicing and transposing it read nothing. It is a [`Source`] for every copy and batch, which decodes the
/// part that it needs in the same pass, under leases to read the parts. It is never written.
#[derive(Clone)]
pub struct Encoded(View);

/// A view where one will do, and otherwise an encoded array.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Array {
    View(View),
    Encoded(Encoded),
}

impl Source for Array {
    fn as_source(&self) -> &View {
        match self {
            Self::View(view) => view,
            Self::Encoded(encoded) => &encoded.0,
        }
    }
}

/// Methods that are [`View`]'s.
macro_rules! geometry {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[doc = concat!("The values that [`View::", stringify!($name), "`] would select.")]
        pub fn $name(&self, $($argument: $type),*) -> Result<Self> {
            self.0.$name($($argument),*).map(Self)
        }
    )*};
}

impl Encoded {
    /// `layout` is one of the scheme's space, and the parts are all that its codec reads.
    pub(crate) fn new(
        (name, scheme): (String, Scheme),
        parts: Vec<(String, &View)>,
        dtype: DType,
        layout: Layout,
    ) -> Result<Self> {
        for (name, part) in &parts {
            part.check_open()?;
            if !part.memory().is_host_visible() {
                let kind = part.memory().kind();
                let cause = error!(NotHost, "cannot decode '{name}', which is in {kind} memory");
                return Err(cause.with_remedy(Remedy::MapOrCopyToHeap));
            }
        }
        let (names, parts) =
            parts.into_iter().map(|(name, it)| (name, it.elements.clone())).unzip();
        let memory = Memory::encoded(Box::new(Stored { name, scheme, names, parts }));
        Ok(Self(View { elements: Elements::new(memory, dtype, layout), writable: false }))
    }

    fn stored(&self) -> &Stored {
        self.0.elements.stored().expect("it is encoded")
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The type that it decodes to.
    pub fn dtype(&self) -> &DType {
        self.0.dtype()
    }

    /// How it is encoded, such as `nv12 bt709 limited`.
    pub fn encoding(&self) -> &str {
        &self.stored().name
    }

    /// Read-only views of all that is stored, by name. A slice has the parts of the whole.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = (&str, View)> {
        let Stored { names, parts, .. } = self.stored();
        let view = |part: &Elements| View { elements: part.clone(), writable: false };
        names.iter().zip(parts).map(move |(name, part)| (&name[..], view(part)))
    }

    geometry! {
        index(index: &[Index]);
        t();
        transpose(axes: &[isize]);
        flip(axes: Option<&[isize]>);
    }

    /// The values in new memory, as [`View::copy`] gives them.
    pub fn copy(&self, allocation: impl Into<Allocation>) -> Result<View> {
        self.0.copy(allocation)
    }

    /// Like [`copy`](Self::copy), with any numeric cast.
    pub fn copy_as(&self, dtype: DType, allocation: impl Into<Allocation>) -> Result<View> {
        self.0.copy_as(dtype, allocation)
    }

    /// What it selects on each axis of the whole: the first index, the step, and its own axis that steps.
    #[doc(hidden)]
    pub fn selection(&self) -> Vec<(usize, isize, Option<usize>)> {
        let all = self.stored().scheme.space.selection(self.0.layout());
        all.iter().map(|one| (one.start, one.step, one.axis)).collect()
    }

    /// The reverse: that much of the whole.
    #[doc(hidden)]
    pub fn select(
        &self,
        shape: &[usize],
        selection: &[(usize, isize, Option<usize>)],
    ) -> Result<Self> {
        let one = |&(start, step, axis): &(usize, isize, Option<usize>)| Selected {
            start,
            step,
            len: axis.and_then(|axis| shape.get(axis).copied()).unwrap_or(1),
            axis,
        };
        match self.stored().scheme.space.selected(shape, &Vec::from_iter(selection.iter().map(one)))
        {
            Some(layout) => self.0.within(layout).map(Self),
            None => bail!(Format, "{self:?} has no such part of shape {}", Tuple(shape)),
        }
    }
}

impl fmt::Debug for Encoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Encoded({}, {}, {})", self.dtype(), Tuple(self.shape()), self.encoding())
    }
}
