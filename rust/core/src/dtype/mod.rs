//! What one item is. Nothing here knows about memory.

mod block;
mod casting;
pub(crate) mod decode;
pub(crate) mod float8;
mod opaque;
mod scalar;

use std::{fmt, str::FromStr, sync::Arc};

pub(crate) use block::{BLOCKS, Block};
pub use casting::Casting;
pub(crate) use casting::{check_scaling, promoted};
pub use opaque::Field;
use scalar::Class;
pub use scalar::Scalar;

use crate::{
    error::{Error, Result, bail, error},
    layout::Layout,
};

/// The type of a view's items: a scalar in either byte order, a quantised block, or opaque bytes.
///
/// ```
/// use strideview::DType;
///
/// assert_eq!("float32".parse::<DType>()?, DType::of::<f32>());
/// assert_eq!("q4_0".parse::<DType>()?.bytes_for(64)?, 36);
/// # Ok::<(), strideview::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct DType(Repr);

#[derive(Clone, PartialEq, Eq)]
// With a one-byte tag, each clone would stall on copying the seven bytes after it in two pieces.
#[repr(u64)]
enum Repr {
    Scalar { scalar: Scalar, swapped: bool },
    Block(&'static Block),
    Opaque(Arc<opaque::Opaque>),
}

impl DType {
    /// The type of Rust's `T`.
    pub fn of<T: Element>() -> Self {
        T::SCALAR.into()
    }

    /// The same scalar in the other byte order. Other types, and one-byte ones, are unchanged.
    pub fn byte_swapped(&self) -> Self {
        match self.0 {
            Repr::Scalar { scalar, swapped } if scalar.size() > 1 => {
                Self(Repr::Scalar { scalar, swapped: !swapped })
            }
            _ => self.clone(),
        }
    }

    /// Whether one is a clone of the other, which is quicker to tell than equality.
    #[inline(always)]
    pub(crate) fn is(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Repr::Scalar { scalar: a, swapped: x }, Repr::Scalar { scalar: b, swapped: y }) => {
                (a, x) == (b, y)
            }
            (Repr::Block(a), Repr::Block(b)) => std::ptr::eq(*a, *b),
            (Repr::Opaque(a), Repr::Opaque(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }

    /// The numeric type, whatever its byte order.
    #[inline]
    pub fn scalar(&self) -> Option<Scalar> {
        match self.0 {
            Repr::Scalar { scalar, .. } => Some(scalar),
            _ => None,
        }
    }

    /// Whether this is a scalar whose byte order is not the machine's.
    #[inline]
    pub fn is_swapped(&self) -> bool {
        matches!(self.0, Repr::Scalar { swapped: true, .. })
    }

    /// Bytes in an item; for a block type, in a block.
    #[inline]
    pub fn itemsize(&self) -> usize {
        match &self.0 {
            Repr::Scalar { scalar, .. } => scalar.size(),
            Repr::Block(block) => block.bytes,
            Repr::Opaque(opaque) => opaque.size,
        }
    }

    /// Elements in an item: 1, except for block types.
    #[inline]
    pub fn block_size(&self) -> usize {
        self.as_block().map_or(1, |block| block.elements)
    }

    /// The bytes that `elements` elements take. They must fill whole blocks.
    pub fn bytes_for(&self, elements: usize) -> Result<usize> {
        let block = self.block_size();
        if !elements.is_multiple_of(block) {
            bail!(Layout, "{elements} elements of {self} do not fill whole blocks of {block}");
        }
        (elements / block)
            .checked_mul(self.itemsize())
            .filter(|&bytes| bytes <= isize::MAX as usize)
            .ok_or_else(|| error!(Layout, "{elements} elements of {self} overflow 2^63 bytes"))
    }

    /// A layout of this type's items, C-ordered unless `strides` are given.
    pub fn layout(
        &self,
        shape: &[usize],
        strides: Option<&[isize]>,
        offset: usize,
    ) -> Result<Layout> {
        Layout::blocked(shape, (self.itemsize(), self.block_size()), strides, offset)
    }

    /// Fails unless `layout` is one of this type's items.
    #[inline(always)]
    pub(crate) fn check_items(&self, layout: &Layout) -> Result<()> {
        if (layout.itemsize(), layout.block_size()) != (self.itemsize(), self.block_size()) {
            bail!(Layout, "{layout:?} does not have the items of {self}. Use DType::layout.");
        }
        Ok(())
    }

    /// The same type in the byte order that files and video frames have.
    pub(crate) fn little_endian(&self) -> Self {
        if self.is_swapped() == cfg!(target_endian = "big") {
            self.clone()
        } else {
            self.byte_swapped()
        }
    }

    /// A number that tells it from every other type that is not copied in the same way.
    #[inline]
    pub(crate) fn key(&self) -> isize {
        match &self.0 {
            &Repr::Scalar { scalar, swapped } => 2 * scalar as isize + isize::from(swapped),
            &Repr::Block(block) => std::ptr::from_ref(block).addr() as isize,
            Repr::Opaque(opaque) => -(opaque.size as isize),
        }
    }

    /// Whether it is a real floating-point number.
    pub(crate) fn is_float(&self) -> bool {
        self.scalar().is_some_and(|scalar| scalar.class() == Class::Float)
    }

    /// Whether some bytes of an item belong to no field, and so are never written.
    #[inline]
    pub(crate) fn has_holes(&self) -> bool {
        self.as_opaque().is_some_and(|opaque| opaque.holes)
    }

    pub(crate) fn alignment(&self) -> usize {
        match &self.0 {
            Repr::Scalar { scalar, .. } => scalar.part_size(),
            Repr::Block(_) => 1,
            Repr::Opaque(opaque) => opaque.align,
        }
    }

    #[inline]
    pub(crate) fn as_block(&self) -> Option<&'static Block> {
        match self.0 {
            Repr::Block(block) => Some(block),
            _ => None,
        }
    }
}

impl From<Scalar> for DType {
    #[inline]
    fn from(scalar: Scalar) -> Self {
        Self(Repr::Scalar { scalar, swapped: false })
    }
}

impl From<&'static Block> for DType {
    fn from(block: &'static Block) -> Self {
        Self(Repr::Block(block))
    }
}

/// Parses the name of a scalar (`"float32"`) or of a block type (`"q4_0"`, in any letter case).
impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        if let Some(&scalar) = Scalar::ALL.iter().find(|scalar| scalar.name() == name) {
            return Ok(scalar.into());
        }
        let block = BLOCKS.iter().find(|block| block.name.eq_ignore_ascii_case(name));
        block.map(Self::from).ok_or_else(|| error!(DType, "unknown dtype '{name}'"))
    }
}

/// Prints the name; a swapped scalar prints as NumPy spells it, `>f4`.
impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Scalar { scalar, swapped: false } => f.write_str(scalar.name()),
            Repr::Scalar { scalar, swapped: true } => {
                let order = if cfg!(target_endian = "little") { '>' } else { '<' };
                match scalar {
                    Scalar::Bf16 => write!(f, "{order}{}", scalar.name()),
                    _ => write!(f, "{order}{}{}", &scalar.name()[..1], scalar.size()),
                }
            }
            Repr::Block(block) => f.write_str(block.name),
            Repr::Opaque(opaque) => f.write_str(&opaque.name),
        }
    }
}

impl fmt::Debug for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A Rust type that items can be read as. `bool` is not one: most bytes are not valid `bool`s.
pub trait Element: bytemuck::Pod + Send + Sync + sealed::Sealed {
    /// The scalar with this type's bytes.
    const SCALAR: Scalar;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($type:ty: $scalar:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const SCALAR: Scalar = Scalar::$scalar;
        }
    )*};
}

elements!(u8: U8, u16: U16, u32: U32, u64: U64, i8: I8, i16: I16, i32: I32, i64: I64);
elements!(half::f16: F16, half::bf16: Bf16, f32: F32, f64: F64, [f32; 2]: C64, [f64; 2]: C128);
