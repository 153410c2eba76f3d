//! Items that are moved but never interpreted: records, strings, dates.

use std::{any::Any, collections::HashSet, fmt, ops::Range, sync::Arc};

use super::{DType, Repr};
use crate::error::{Result, bail};

/// Records nest at most this deep, which bounds every recursion over a type.
const MAX_DEPTH: usize = 32;

/// One named part of a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub(crate) name: String,
    pub(crate) dtype: DType,
    pub(crate) offset: usize,
    pub(crate) shape: Vec<usize>,
}

impl Field {
    /// A field of one item, `offset` bytes into the record.
    pub fn new(name: impl Into<String>, dtype: DType, offset: usize) -> Self {
        Self { name: name.into(), dtype, offset, shape: Vec::new() }
    }

    /// Makes the field a C-ordered array of items.
    pub fn with_shape(self, shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), ..self }
    }

    fn end(&self) -> Option<usize> {
        let bytes = self.shape.iter().try_fold(self.dtype.itemsize(), |n, &len| n.checked_mul(len));
        bytes?.checked_add(self.offset)
    }
}

pub(crate) struct Opaque {
    pub name: String,
    pub size: usize,
    pub align: usize,
    pub fields: Vec<Field>,
    /// Whether some bytes belong to no field. They may belong to a field of a wider record, so
    /// a copy leaves them alone.
    pub holes: bool,
    depth: usize,
    /// What the embedding program calls this type.
    tag: Option<Box<dyn Any + Send + Sync>>,
}

impl PartialEq for Opaque {
    fn eq(&self, other: &Self) -> bool {
        (self.size, &self.fields) == (other.size, &other.fields)
            && (!self.fields.is_empty() || self.name == other.name)
    }
}

impl Eq for Opaque {}

impl fmt::Debug for Opaque {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl DType {
    /// An item of `size` bytes that is only ever moved. Types of the same name and size are equal.
    pub fn opaque(name: impl Into<String>, size: usize) -> Result<Self> {
        Self::tagged(name.into(), size, 1, Vec::new(), None)
    }

    /// A record of `size` bytes, whose fields [`View::field`](crate::View::field) can select.
    pub fn record(fields: Vec<Field>, size: usize) -> Result<Self> {
        let parts: Vec<_> = fields.iter().map(|f| format!("{}: {}", f.name, f.dtype)).collect();
        Self::tagged(format!("{{{}}}", parts.join(", ")), size, 1, fields, None)
    }

    #[doc(hidden)]
    pub fn tagged(
        name: String,
        size: usize,
        align: usize,
        fields: Vec<Field>,
        tag: Option<Box<dyn Any + Send + Sync>>,
    ) -> Result<Self> {
        if size == 0 || size > isize::MAX as usize {
            bail!(DType, "{name} has items of {size} bytes; an item takes 1 to 2^63 - 1");
        }
        let mut names = HashSet::new();
        let mut ranges: Vec<Range<usize>> = Vec::new();
        for field in &fields {
            match field.end() {
                Some(end) if end <= size => ranges.push(field.offset..end),
                _ => bail!(DType, "field '{}' ends outside its {size}-byte record", field.name),
            }
            if !names.insert(&field.name) || field.dtype.block_size() > 1 {
                bail!(DType, "field '{}' repeats a name or has a block type", field.name);
            }
        }
        let nested = || fields.iter().filter_map(|field| field.dtype.as_opaque());
        let depth = 1 + nested().map(|inner| inner.depth).max().unwrap_or(0);
        if depth > MAX_DEPTH {
            bail!(DType, "records nest at most {MAX_DEPTH} deep");
        }
        ranges.sort_by_key(|range| range.start);
        let covered =
            ranges.iter().fold(0, |end, r| if r.start <= end { end.max(r.end) } else { end });
        let holes = !fields.is_empty() && (covered < size || nested().any(|inner| inner.holes));
        let align = align.max(1);
        Ok(Self(Repr::Opaque(Arc::new(Opaque { name, size, align, fields, holes, depth, tag }))))
    }

    #[doc(hidden)]
    pub fn tag<T: Any>(&self) -> Option<&T> {
        self.as_opaque()?.tag.as_ref()?.downcast_ref()
    }

    pub(crate) fn as_opaque(&self) -> Option<&Opaque> {
        match &self.0 {
            Repr::Opaque(opaque) => Some(opaque),
            _ => None,
        }
    }

    pub(crate) fn field(&self, name: &str) -> Result<&Field> {
        let fields = self.as_opaque().map_or(&[][..], |opaque| &opaque.fields);
        match fields.iter().find(|field| field.name == name) {
            Some(field) => Ok(field),
            None if fields.is_empty() => bail!(Index, "{self} has no fields, so no '{name}'"),
            None => bail!(Layout, "no field '{name}' in {self}"),
        }
    }
}
