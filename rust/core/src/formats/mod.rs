//! Reads file headers into descriptions. Nothing here maps or opens anything.

mod detect;
mod gguf;
pub(crate) mod index;
pub(crate) mod names;
pub mod pickle;
pub(crate) mod quantisation;
pub(crate) mod safetensors;

use std::io::Read;

use crate::{
    dtype::DType,
    error::{Error, Result, bail, error, reserve},
    layout::Layout,
};
pub use detect::Format;
pub(crate) use detect::check_extension;

/// One value of a file's metadata. safetensors has only text.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// A boolean.
    Bool(bool),
    /// An integer of any width.
    Int(i128),
    /// A float of either width.
    Float(f64),
    /// A string.
    Text(String),
    /// A string that is not UTF-8, as some tokenisers' entries are not.
    Bytes(Vec<u8>),
    /// An array.
    List(Vec<Value>),
}

/// What a header says. Each tensor lies within the file.
#[derive(Default)]
pub(crate) struct Header {
    pub tensors: Vec<(String, DType, Layout)>,
    pub metadata: Vec<(String, Value)>,
    /// The other tensors, and what is wrong with each.
    pub unreadable: Vec<(String, String)>,
}

/// Reads the header of a file of `len` bytes, telling the format by its content.
pub(crate) fn read_header(mut file: impl Read, len: usize) -> Result<Header> {
    let mut start = vec![0; len.min(Format::START)];
    file.read_exact(&mut start).map_err(unreadable)?;
    let file = start.as_slice().chain(file);
    match Format::of(&start) {
        Some(Format::Gguf) => gguf::read(file, len),
        Some(Format::Safetensors) => safetensors::read(file, len),
        _ => Err(detect::refusal(&start, len)),
    }
}

fn unreadable(cause: std::io::Error) -> Error {
    cause.downcast().unwrap_or_else(|cause| error!(Format, "it is truncated: {cause}"))
}

impl Header {
    /// Adds a C-ordered tensor that starts at `offset` in a file of `len` bytes.
    fn push(
        &mut self,
        name: String,
        dtype: DType,
        shape: &[usize],
        offset: usize,
        len: usize,
    ) -> Result<()> {
        // A writer need not pad the file out to where an empty tensor would start.
        let offset = if shape.contains(&0) { offset.min(len) } else { offset };
        let layout = dtype
            .layout(shape, None, offset)
            .map_err(|why| error!(Format, "tensor '{name}': {why}"))?;
        let end = layout.span().end;
        if end > len {
            bail!(Format, "it is truncated: tensor '{name}' ends at byte {end} of {len}");
        }
        reserve::push(&mut self.tensors, (name, dtype, layout))
    }
}
