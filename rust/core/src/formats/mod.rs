//! Reads file headers into descriptions. Nothing here maps or opens anything.

mod gguf;
pub(crate) mod index;
pub(crate) mod names;
pub(crate) mod safetensors;

use std::io::Read;

use crate::{
    dtype::DType,
    error::{Error, Result, bail, error},
    layout::Layout,
    reserve,
};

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

/// How other files that people mistake for these begin.
const OTHERS: [(&[u8], &str); 9] = [
    (b"version https://git-lfs", "a Git LFS pointer, not the data. Run `git lfs pull`"),
    (b"PK\x03\x04", "a zip archive, such as an .npz or a PyTorch checkpoint"),
    (b"PK\x05\x06", "an empty zip archive, such as an .npz"),
    (b"\x93NUMPY", "a .npy file, which only the Python package reads"),
    (b"\x89HDF", "an HDF5 file"),
    (b"\x1f\x8b", "compressed with gzip. Decompress it first"),
    (b"\x80", "a pickle, which could run code if it were loaded"),
    (b"{", "JSON, such as a model's configuration or its index of shards"),
    (b"<", "HTML or XML, perhaps a download's error page"),
];

/// Reads the header of a file of `len` bytes, telling the format by its content.
pub(crate) fn read_header(mut file: impl Read, len: usize) -> Result<Header> {
    let mut start = vec![0; len.min(64)];
    file.read_exact(&mut start).map_err(unreadable)?;
    let file = start.as_slice().chain(file);
    if start.starts_with(b"GGUF") {
        return gguf::read(file, len);
    }
    if safetensors::is_likely(&start) {
        return safetensors::read(file, len);
    }
    match OTHERS.into_iter().find(|(magic, _)| start.trim_ascii_start().starts_with(magic)) {
        _ if len < 16 => bail!(Format, "it is empty or truncated: it has {len} bytes"),
        Some((b"PK\x03\x04", what)) => bail!(Format + LoadZipElsewhere, "it is {what}"),
        Some((_, what)) => bail!(Format, "it is {what}"),
        None => bail!(
            Format,
            "it is not safetensors, GGUF or .npy: it begins \"{}\"",
            start[..16].escape_ascii()
        ),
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
