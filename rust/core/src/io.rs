//! Model files as views.

use std::{
    cmp::Reverse,
    fs::Permissions,
    io::{self, BufReader, BufWriter, Read, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use crate::{
    blocking,
    error::{Error, ErrorKind, Result, error},
    formats::{self, Value, safetensors},
    layout::Layout,
    memory::{FileMode, Memory},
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
}

/// The bytes of a view from some position on.
struct Bytes(View, usize);

impl Read for Bytes {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let Self(whole, at) = self;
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
            ErrorKind::Format => error!(Format, "cannot load '{}': {why}", path.as_ref().display()),
            _ => why,
        })
    }

    /// Like [`load`](Self::load), for a file that is already in memory.
    pub fn parse(memory: Memory) -> Result<Self> {
        let bytes = BufReader::new(Bytes(memory.clone().into(), 0));
        let header = formats::read_header(bytes, memory.nbytes())?;
        let view = |(name, dtype, layout)| Ok((name, View::new(memory.clone(), dtype, layout)?));
        Ok(Self {
            views: header.tensors.into_iter().map(view).collect::<Result<_>>()?,
            metadata: header.metadata,
        })
    }

    /// Writes views of any strides as safetensors, through a buffer of a few megabytes.
    ///
    /// The file at `path` is replaced only once the new one is whole and on disk, so views of the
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

        let target = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(failed)?;
        let old = target.metadata().ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            let code = if target.is_dir() { libc::EISDIR } else { libc::ENODEV };
            return Err(failed(io::Error::from_raw_os_error(code)));
        }
        let mut draft = tempfile::Builder::new();
        let draft = draft
            .prefix(".strideview-")
            .make_in(target.parent().unwrap_or(&target), |name| std::fs::File::create_new(name));
        let draft = draft.map_err(failed)?;
        if let Some(old) = old {
            let mode = Permissions::from_mode(old.permissions().mode() & 0o777);
            draft.as_file().set_permissions(mode).map_err(failed)?;
        }
        let mut file = BufWriter::new(draft.as_file());
        file.write_all(&header).map_err(failed)?;
        for (_, view) in views {
            view.stream(&safetensors::stored(view.dtype()), &mut |bytes| {
                file.write_all(bytes).map_err(failed)
            })?;
            blocking::poll()?;
        }
        blocking::detached(|| file.flush().and_then(|()| draft.as_file().sync_all()))
            .map_err(failed)?;
        drop(file);
        draft.persist(&target).map(drop).map_err(|refusal| failed(refusal.error))
    }
}
