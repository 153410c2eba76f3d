//! Tells file formats apart, by how a file begins or by its name. The Python package asks here too.

use std::path::Path;

use super::safetensors;
use crate::error::{Error, Result, bail, error};

/// A format that checkpoints come in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Format {
    Safetensors,
    Gguf,
    /// JSON, as an index of safetensors shards is.
    Index,
    Npy,
    /// A zip archive, as an .npz is, and a file of PyTorch's.
    Npz,
    /// As PyTorch's legacy files begin with.
    Pickle,
}

/// Each format's extension, and its test of a file's first bytes. Of those that pass, the first counts.
#[allow(clippy::type_complexity)]
const FORMATS: [(Format, &str, fn(&[u8]) -> bool); 6] = [
    (Format::Npy, "npy", |start| start.starts_with(b"\x93NUMPY")),
    (Format::Gguf, "gguf", |start| start.starts_with(b"GGUF")),
    // It begins with a length, whose bytes can look like either of those below.
    (Format::Safetensors, "safetensors", safetensors::is_likely),
    (Format::Npz, "npz", |start| matches!(start, [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..])),
    (Format::Pickle, "pkl", |start| matches!(start, [0x80, 2..=5, ..])),
    (Format::Index, "json", |start| without_bom(start).trim_ascii_start().starts_with(b"{")),
];

/// How the files begin that people mistake for safetensors or GGUF.
const OTHERS: [(&[u8], &str); 9] = [
    (b"version https://git-lfs", "a Git LFS pointer, not the data. Run `git lfs pull`"),
    (
        b"PK\x03\x04",
        "a zip archive, such as an .npz or a PyTorch checkpoint, which only the Python package reads",
    ),
    (b"PK\x05\x06", "an empty zip archive, such as an .npz"),
    (b"\x93NUMPY", "a .npy file, which only the Python package reads"),
    (b"\x89HDF", "an HDF5 file"),
    (b"\x1f\x8b", "compressed with gzip. Decompress it first"),
    (b"\x80", "a pickle. Only the Python package reads PyTorch's"),
    (b"{", "JSON, such as a model's configuration or its index of shards"),
    (b"<", "HTML or XML, perhaps a download's error page"),
];

impl Format {
    /// The bytes of a file that [`of`](Self::of) needs.
    pub const START: usize = 64;

    /// The format of a file that begins so.
    pub fn of(start: &[u8]) -> Option<Self> {
        FORMATS.into_iter().find(|(_, _, begins)| begins(start)).map(|(format, ..)| format)
    }

    /// The format that a file's name promises.
    pub fn named(path: &Path) -> Option<Self> {
        let own = path.extension()?;
        FORMATS
            .into_iter()
            .find(|(_, it, _)| own.eq_ignore_ascii_case(it))
            .map(|(format, ..)| format)
    }

    /// The usual extension, with no dot.
    pub fn extension(self) -> &'static str {
        FORMATS.into_iter().find(|(format, ..)| *format == self).expect("all are listed").1
    }
}

/// Editors on Windows put a byte order mark before JSON.
pub(super) fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text)
}

/// Says what a file of `len` bytes is, since it is neither safetensors nor GGUF.
pub(super) fn refusal(start: &[u8], len: usize) -> Error {
    match OTHERS.into_iter().find(|(magic, _)| start.trim_ascii_start().starts_with(magic)) {
        _ if len < 16 => error!(Format, "it is empty or truncated: it has {len} bytes"),
        Some((_, what)) => error!(Format, "it is {what}"),
        None => error!(
            Format,
            "it is not safetensors, GGUF, .npy or PyTorch's: it begins \"{}\"",
            start[..16].escape_ascii()
        ),
    }
}

/// What other programs take for another format, by its name.
const OTHER_EXTENSIONS: &str = "arrow bin bz2 ckpt csv engine feather ggml gguf gz h5 hdf hdf5 jinja \
    joblib jpeg jpg json jsonl keras mat md model msgpack nc nemo npy npz onnx parquet pb pdparams pickle \
    pkl png pt pt2 pth py raw tar tflite tgz tif tiff toml tsv txt xml xz yaml yml zarr zip zst";

/// Refuses a name that would pass a safetensors file off as something else.
pub(crate) fn check_extension(path: &Path) -> Result<()> {
    let own = path.extension().unwrap_or_default();
    match OTHER_EXTENSIONS.split_whitespace().find(|other| own.eq_ignore_ascii_case(other)) {
        Some(other) => bail!(
            Format,
            "cannot save '{}': it would be safetensors, not .{other}. Name it .safetensors.",
            path.display()
        ),
        None => Ok(()),
    }
}
