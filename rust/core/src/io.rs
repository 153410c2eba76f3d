//! Model files as views.

use std::{
    cmp::Reverse,
    io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write},
    path::Path,
    sync::Arc,
};

use crate::{
    error::{Error, ErrorKind, Result},
    formats::{self, Value, safetensors},
    layout::Layout,
    memory::{FileMode, Memory},
    raw::{blocking, sys::Draft},
    reserve,
    transfer::{self, Elements},
    view::View,
};

/// The tensors of a safetensors or GGUF file, as views of one mapping of it.
///
/// ```
/// use strideview::{FileMode, Tensors, View};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("model.safetensors");
/// let weight = View::from_vec(vec![1_f32, 2.0, 3.0, 4.0], &[2, 2])?;
/// Tensors::save(&path, &[("weight", &weight.t()?)], &[])?;
/// let (name, loaded) = &Tensors::load(&path, FileMode::Read)?.views[0];
/// assert_eq!((&name[..], loaded.to_vec::<f32>()?), ("weight", vec![1.0, 3.0, 2.0, 4.0]));
/// # Ok::<(), strideview::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tensors {
    /// Each tensor, in the file's order. Shapes are in C order.
    pub views: Vec<(String, View)>,
    /// The file's other entries.
    pub metadata: Vec<(String, Value)>,
    /// The name of each tensor that is not among `views` because its type is unknown, and why.
    pub unreadable: Vec<(String, String)>,
}

/// The bytes of a view from some position on.
struct Bytes(View, usize);

impl Read for Bytes {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let Self(whole, at) = self;
        blocking::poll().and_then(|()| reserve::check()).map_err(io::Error::other)?;
        let len = into.len().min(whole.layout().nbytes() - *at);
        let part = Layout::bytes(*at, len).and_then(|layout| whole.within(layout));
        part.and_then(|part| part.read_into(&mut into[..len])).map_err(io::Error::other)?;
        *at += len;
        Ok(len)
    }
}

impl Tensors {
    /// Maps a file and reads its header, and none of its data. The content tells the format.
    pub fn load(path: impl AsRef<Path>, mode: FileMode) -> Result<Self> {
        Self::parse(Memory::map_file(&path, mode)?).map_err(|why| match why.kind() {
            ErrorKind::Format => {
                why.within(format_args!("cannot load '{}'", path.as_ref().display()))
            }
            _ => why,
        })
    }

    /// Like [`load`](Self::load), for a file that is already in memory.
    pub fn parse(memory: Memory) -> Result<Self> {
        let bytes = BufReader::with_capacity(64 << 10, Bytes(memory.clone().into(), 0));
        let header = formats::read_header(bytes, memory.nbytes())?;
        let mut views = Vec::new();
        for (name, dtype, layout) in header.tensors {
            reserve::push(&mut views, (name, View::new(memory.clone(), dtype, layout)?))?;
        }
        Ok(Self { views, metadata: header.metadata, unreadable: header.unreadable })
    }

    /// Writes views of any strides as safetensors, through a buffer of a few megabytes.
    ///
    /// All are read at one moment. The file at `path` is replaced only once the new one is whole and on disk, so views of the
    /// old one, which may be among `views`, keep their values.
    pub fn save(
        path: impl AsRef<Path>,
        views: &[(&str, &View)],
        metadata: &[(&str, &str)],
    ) -> Result<()> {
        let path = path.as_ref();
        let failed =
            |cause: io::Error| Error::os(format_args!("cannot save '{}'", path.display()), cause);
        // With the widest items first, every tensor is aligned.
        let mut views = views.to_vec();
        views.sort_by_key(|(_, view)| Reverse(view.dtype().alignment()));
        let entries = views.iter().map(|&(name, view)| (name, view.dtype(), view.shape()));
        let header = safetensors::write(entries, metadata)?;

        let views: Vec<_> = views
            .iter()
            .map(|&(_, view)| (view.elements(), view.dtype().little_endian()))
            .collect();

        let draft = Draft::new(path).map_err(failed)?;
        let file = Arc::new(draft.file().try_clone().map_err(failed)?);
        // Where each tensor's next bytes go.
        let mut end = header.len() as u64;
        let place = |(tensor, _): &(&Elements, _)| {
            let after = end.saturating_add(tensor.layout.nbytes() as u64);
            std::mem::replace(&mut end, after)
        };
        let mut next: Vec<_> = views.iter().map(place).collect();
        let mut write = || {
            let mut writer = BufWriter::new(&*file);
            writer.write_all(&header).map_err(failed)?;
            let mut position = header.len() as u64;
            transfer::stream(&views, &mut |i, bytes| {
                if position != next[i] {
                    writer.seek(SeekFrom::Start(next[i])).map_err(failed)?;
                }
                next[i] += bytes.len() as u64;
                position = next[i];
                writer.write_all(bytes).map_err(failed)
            })?;
            writer.flush().map_err(failed)?;
            let file = file.clone();
            blocking::abandonable(move || file.sync_all())?.map_err(failed)
        };
        if let Err(error) = write() {
            // Freeing gigabytes takes the file system a while, and the caller need not wait.
            drop(draft);
            let _ = blocking::builder().spawn(move || drop(file));
            return Err(error);
        }
        blocking::detached(|| draft.publish()).map_err(failed)
    }
}
