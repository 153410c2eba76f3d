//! Checkpoints as views.

mod cast;
mod file;
mod find;
mod folder;
mod save;
mod schemes;
mod shards;
mod weights;
mod writer;

use std::{
    io::{self, BufReader, Read},
    path::{Path, PathBuf},
};

pub use file::{Existing, NewFile};
pub use find::{FileName, name_of_file};
pub use save::Save;

use crate::{
    error::{ErrorKind, Result, reserve},
    formats::{self, Value},
    layout::Layout,
    memory::{FileMode, Memory},
    raw::blocking,
    view::View,
};

/// The tensors of a safetensors or GGUF checkpoint, as views of one mapping of each file.
///
/// ```
/// use strideview::{FileMode, Save, Tensors, View};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("model.safetensors");
/// let weight = View::from_vec(vec![1_f32, 2.0, 3.0, 4.0], &[2, 2])?;
/// Save::new().write(&path, &[("weight", &weight.t()?)], &[])?;
/// let (name, loaded) = &Tensors::load(&path, FileMode::Read)?.views[0];
/// assert_eq!((&name[..], loaded.to_vec::<f32>()?), ("weight", vec![1.0, 3.0, 2.0, 4.0]));
/// # Ok::<(), strideview::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Tensors {
    /// Each tensor, in the file's order. Shapes are in C order.
    pub views: Vec<(String, View)>,
    /// The file's other entries.
    pub metadata: Vec<(String, Value)>,
    /// The name of each tensor that is not among `views` because its type is unknown, and why.
    pub unreadable: Vec<(String, String)>,
    /// The tensors that an index lists but no shard has, as is usual for tied weights.
    pub absent: Vec<String>,
    /// The folder that it was loaded from, whose `config.json` says how its weights are quantised.
    pub folder: Option<PathBuf>,
}

/// The bytes of a view from some position on.
struct Bytes(View, usize);

/// The length of the pickle that these contiguous bytes begin with, if it is safe to give to Python's unpickler.
pub fn measure_pickle(bytes: &View) -> Result<usize> {
    formats::pickle::measure(BufReader::new(Bytes(bytes.clone(), 0)), bytes.layout().nbytes())
}

impl Read for Bytes {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let Self(whole, at) = self;
        blocking::poll().and_then(|()| reserve::check()).map_err(io::Error::other)?;
        let len = into.len().min(whole.layout().nbytes() - *at);
        let part = Layout::bytes(whole.layout().offset() + *at, len)
            .and_then(|layout| whole.within(layout));
        part.and_then(|part| part.read_into(&mut into[..len])).map_err(io::Error::other)?;
        *at += len;
        Ok(len)
    }
}

impl Tensors {
    /// Maps a checkpoint and reads its headers, and none of its data. The content tells the format.
    ///
    /// `path` is a file, an index of safetensors shards, the first part of a split GGUF, or a folder
    /// that has one of those. A shard that is missing or surplus is an error.
    pub fn load(path: impl AsRef<Path>, mode: FileMode) -> Result<Self> {
        let path = Self::find(path.as_ref(), None)?;
        Self::load_mapped(&path, Memory::map_file(&path, mode)?, mode).map_err(|why| {
            match why.kind() {
                ErrorKind::Format => why.within(format_args!("cannot load '{}'", path.display())),
                _ => why,
            }
        })
    }

    /// The file that [`load`](Self::load) begins with. Of a folder's checkpoints, `variant` chooses one
    /// such as `model.fp16.safetensors`; without it, the plain one comes first.
    pub fn find(path: &Path, variant: Option<&str>) -> Result<PathBuf> {
        find::checkpoint(path, variant)
    }

    /// The rest of [`load`](Self::load), once that file is mapped.
    #[doc(hidden)]
    pub fn load_mapped(path: &Path, memory: Memory, mode: FileMode) -> Result<Self> {
        let tensors = match Self::index(&memory)? {
            Some(index) => shards::of_index(path, &memory, index, mode),
            None => shards::of_split(path, Self::parse(memory)?, mode),
        }?;
        let folder = std::path::absolute(path).ok().map(|path| path.with_file_name(""));
        Ok(Self { folder, ..tensors })
    }

    /// Each shard and its tensors, if the file is an index.
    #[doc(hidden)]
    pub fn index(file: &Memory) -> Result<Option<formats::index::Index>> {
        formats::index::read(Bytes(file.clone().into(), 0), file.nbytes())
    }

    /// Like [`load`](Self::load), for one file that is already in memory.
    pub fn parse(memory: Memory) -> Result<Self> {
        let bytes = BufReader::with_capacity(64 << 10, Bytes(memory.clone().into(), 0));
        let header = formats::read_header(bytes, memory.nbytes())?;
        let mut views = Vec::new();
        for (name, dtype, layout) in header.tensors {
            reserve::push(&mut views, (name, View::new(memory.clone(), dtype, layout)?))?;
        }
        Ok(Self {
            views,
            metadata: header.metadata,
            unreadable: header.unreadable,
            ..Self::default()
        })
    }
}
