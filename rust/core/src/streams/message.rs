//! A message as it lies in an arena: one block that describes its views, and the blocks that they are of.
//!
//! The words of that block, little-endian, are:
//!
//! | Words | Hold |
//! |---|---|
//! | 1, and that many | Its *links*: the other blocks that it holds. First comes one for each handle. |
//! | 1, and that many of | A handle, and where in its memory the *spare* starts |
//! | 1 | The number of views |
//! | 6 for each view | Its [`Route`]; its link's number; whether it is read-only; its type; its offset; its rank |
//! | Then for that view | Its lengths and strides, and if it is inline, its bytes |
//! | The rest | The payload |
//!
//! A handle's link is zero at first. A sender that exits before the message is taken puts a spare there: a
//! copy of the bytes, for a receiver that finds nobody holding the memory.

use std::any::Any;

use smallvec::SmallVec;

use crate::{
    dtype::{BLOCKS, DType, Scalar},
    error::{Result, bail},
    memory::{
        Handle,
        control::{Ref, format::damaged},
    },
    raw::{Region, blocking},
    view::View,
};

/// Gives a message's handle of that number a spare, which stands for its memory from `start` on.
pub(super) fn set_spare(message: &Region, link: usize, spare: Ref, start: usize) -> Result<()> {
    let mut links = [0; 8];
    message.span().read(0, &mut links[..message.len().min(8)]);
    let handles = (u64::from_le_bytes(links) as usize).saturating_add(2).saturating_mul(8);
    let end = handles.saturating_add((link + 1) * (Handle::BYTES + 8));
    if end > message.len() {
        return Err(damaged("a message is cut short"));
    }
    message.store_word(end - 8, (start as u64).to_le());
    message.store_word(8 * (1 + link), spare.packed().to_le());
    Ok(())
}

/// What a binding sends: some views, and bytes that say what they are part of.
#[doc(hidden)]
#[derive(Default)]
pub struct Message {
    pub views: SmallVec<[View; 1]>,
    pub payload: Vec<u8>,
    /// The object that the binding built from the two, if it then had to give the message back.
    pub unpacked: Option<Box<dyn Any + Send>>,
}

impl Message {
    /// The view in a received message. `None` means that the wait timed out.
    pub(super) fn into_view(found: Option<Self>) -> Result<View> {
        match found.and_then(|mut found| found.views.pop()) {
            Some(view) => Ok(view),
            None => bail!(TimedOut, "no message came in time"),
        }
    }

    /// Whether it is one array. A payload of one byte only says what kind of array it was.
    pub(super) fn check_is_view(&self) -> Result<()> {
        if self.views.len() != 1 || self.payload.len() > 1 {
            bail!(
                Format,
                "the next item is a Python object other than an array, and stays where it is"
            );
        }
        Ok(())
    }
}

/// What a view stands for in a message, which decides whether it is copied.
#[doc(hidden)]
#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    /// A snapshot of its values, so it is always copied.
    Value,
    /// A snapshot too, unless this process allocated it from the stream's arena: then a reference.
    Array,
    /// A reference if it is of shared memory, and otherwise a copy.
    View,
    /// As `View`, but a mapped file goes by reference too.
    Reference,
}

/// How a view travels.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    /// It lies in the arena already.
    Linked,
    /// It lies in other memory, which its sender holds until it is received.
    ByHandle,
    /// It is copied to a block, and arrives as a view of that.
    Copied,
    /// It is copied to a block, which becomes its receiver's own memory.
    Value,
    /// It is copied into the message, and out again.
    Inline,
}

impl Route {
    pub const ALL: [Self; 5] =
        [Self::Linked, Self::ByHandle, Self::Copied, Self::Value, Self::Inline];
}

/// A record's fields have no place in a message, so it would arrive as mere bytes.
pub(super) fn check_is_plain(view: &View) -> Result<()> {
    if view.dtype().as_opaque().is_some() {
        bail!(
            DType + ReinterpretAsBytes,
            "only numbers and blocks can be sent, not {}",
            view.dtype()
        );
    }
    Ok(())
}

pub(super) fn type_code(dtype: &DType) -> u64 {
    let block = || BLOCKS.iter().position(|block| Some(block) == dtype.as_block());
    (match dtype.scalar() {
        Some(scalar) => (scalar as usize) << 2 | usize::from(dtype.is_swapped()),
        None => block().map_or(dtype.itemsize() << 2 | 3, |number| number << 2 | 2),
    }) as u64
}

pub(super) fn type_of(code: u64) -> Option<DType> {
    let number = code as usize >> 2;
    match code & 3 {
        0 => Scalar::ALL.get(number).map(|&scalar| scalar.into()),
        1 => Scalar::ALL.get(number).map(|&scalar| DType::from(scalar).byte_swapped()),
        2 => BLOCKS.get(number).map(DType::from),
        _ => DType::opaque(format!("V{number}"), number).ok(),
    }
}

pub(super) fn maybe_detached(bytes: usize, work: impl FnOnce() + Send) {
    if bytes < 1 << 20 { work() } else { blocking::detached(work) }
}
