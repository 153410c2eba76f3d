//! Writes checkpoints.

use std::{
    cmp::Reverse,
    collections::HashSet,
    fmt,
    fs::File,
    io::{self, Write},
    ops::Range,
    path::Path,
    sync::Arc,
};

use super::{folder, writer::Writer};
use crate::{
    dtype::DType,
    error::{Error, Result, bail},
    formats::{index, safetensors},
    raw::{
        blocking,
        sys::{Draft, descriptors},
    },
    transfer::{self, Elements, Packed},
    view::View,
};

type Progress<'a> = &'a mut (dyn FnMut(u64, u64) -> Result<()> + Send);

/// Writes views of any strides as safetensors, through a buffer of a few megabytes.
///
/// All are read at one moment. An older checkpoint is replaced only once the new one is whole and on
/// the disk, so views of it, which may be among those saved, keep their values.
///
/// ```
/// use strideview::{DType, FileMode, Save, Tensors, View};
///
/// # let folder = tempfile::tempdir().unwrap();
/// let weight = View::from_vec(vec![1_f32, 1e9], &[2])?;
/// let save = Save::new().dtype("float16".parse()?).max_shard_size(4);
/// assert_eq!(save.write(&folder, &[("a", &weight), ("b", &weight)], &[])?, ["a", "b"]);
/// assert_eq!(Tensors::load(&folder, FileMode::Read)?.views.len(), 2);
/// # Ok::<(), strideview::Error>(())
/// ```
#[derive(Default)]
pub struct Save<'a> {
    dtype: Option<DType>,
    max_shard_size: Option<usize>,
    progress: Option<Progress<'a>>,
}

/// A tensor, and what it is stored as.
struct Entry<'a> {
    name: &'a str,
    elements: &'a Elements,
    dtype: DType,
    nbytes: usize,
}

impl<'a> Save<'a> {
    /// One file, with each tensor's own type.
    pub fn new() -> Self {
        Self::default()
    }

    /// Casts the tensors of floats and of blocks to this float type, and leaves the others.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Writes a folder as `transformers` does: shards of at most this many bytes of data and their
    /// index, or `model.safetensors` if one is enough. A larger tensor gets a shard of its own.
    pub fn max_shard_size(self, nbytes: usize) -> Self {
        Self { max_shard_size: Some(nbytes), ..self }
    }

    /// Calls `report` with the bytes of data done and their total, as it goes. An error ends the save.
    pub fn progress(self, report: Progress<'a>) -> Self {
        Self { progress: Some(report), ..self }
    }

    /// Returns the names of the tensors in which the cast made a finite value infinite or NaN.
    pub fn write(
        self,
        path: impl AsRef<Path>,
        views: &[(&str, &View)],
        metadata: &[(&str, &str)],
    ) -> Result<Vec<String>> {
        let path = path.as_ref();
        let failed =
            |cause: io::Error| Error::os(format_args!("cannot save '{}'", path.display()), cause);
        let (mut entries, mut metadata) = (self.entries(views)?, metadata.to_vec());
        let is_folder = self.max_shard_size.is_some();
        if is_folder && !metadata.iter().any(|&(key, _)| key == "format") {
            // `transformers` refuses metadata that does not have it.
            metadata.push(("format", "pt"));
        }
        let (shards, mut headers) =
            (shards(&entries, self.max_shard_size.unwrap_or(usize::MAX)), Vec::new());
        for shard in &shards {
            // With the widest items first, every tensor is aligned.
            entries[shard.clone()].sort_by_key(|entry| Reverse(entry.dtype.alignment()));
            let described = entries[shard.clone()]
                .iter()
                .map(|entry| (entry.name, &entry.dtype, entry.elements.layout.shape()));
            headers.push(safetensors::write(described, &metadata)?);
        }

        // The working directory may change while this runs.
        let (place, names) =
            (std::path::absolute(path).map_err(failed)?, folder::file_names(shards.len()));
        let drafts = match is_folder {
            true => folder::drafts(&place, &names),
            false => descriptors::with_room(|| Draft::new(&place)).map(|draft| vec![draft]),
        };
        let drafts = drafts.map_err(failed)?;
        let mut places = Vec::new();
        for ((shard, header), draft) in shards.iter().zip(&headers).zip(&drafts) {
            draft.file().write_all(header).map_err(failed)?;
            let mut end = header.len() as u64;
            for entry in &entries[shard.clone()] {
                places.push((draft.file(), end));
                end = end.saturating_add(entry.nbytes as u64);
            }
        }
        if let Some(draft) = drafts.get(shards.len()) {
            let pairs = shards.iter().zip(&names).flat_map(|(shard, name)| {
                entries[shard.clone()].iter().map(|entry| (entry.name, &name[..]))
            });
            draft
                .file()
                .write_all(index::write(pairs, total(&entries)).as_bytes())
                .map_err(failed)?;
        }
        let written = self.write_data(&entries, places, &failed).and_then(|overflowed| {
            drafts
                .iter()
                .try_for_each(|draft| sync(draft.file())?.map_err(failed))
                .map(|()| overflowed)
        });
        match written {
            Ok(_) if is_folder => {
                blocking::detached(|| folder::replace(&place, &names, drafts)).map_err(failed)?
            }
            Ok(_) => blocking::detached(|| drafts.into_iter().try_for_each(Draft::publish))
                .map_err(failed)?,
            Err(_) => {
                // Freeing gigabytes takes the file system a while, and the caller need not wait.
                let files = Vec::from_iter(drafts.into_iter().map(Draft::abandon));
                let _ = blocking::builder().spawn(move || drop(files));
            }
        }
        written
    }

    fn entries<'v>(&self, views: &[(&'v str, &'v View)]) -> Result<Vec<Entry<'v>>> {
        if let Some(dtype) = self.dtype.as_ref().filter(|dtype| !dtype.is_float()) {
            bail!(DType, "a checkpoint can be cast to a float type, but not to {dtype}");
        }
        if self.max_shard_size == Some(0) {
            bail!(Layout, "max_shard_size must be at least 1");
        }
        let mut names = HashSet::new();
        let entry = |&(name, view): &(&'v str, &'v View)| {
            if !names.insert(name) {
                bail!(Format, "a checkpoint cannot have another tensor named '{name}'");
            }
            let is_cast = view.dtype().is_float() || view.dtype().block_size() > 1;
            let dtype =
                self.dtype.as_ref().filter(|_| is_cast).unwrap_or(view.dtype()).little_endian();
            let nbytes = dtype.layout(view.shape(), None, 0)?.nbytes();
            Ok(Entry { name, elements: view.elements(), dtype, nbytes })
        };
        views.iter().map(entry).collect()
    }

    /// Writes each tensor at its place, which is a file and an offset.
    fn write_data(
        mut self,
        entries: &[Entry],
        places: Vec<(&File, u64)>,
        failed: &(dyn Fn(io::Error) -> Error + Sync),
    ) -> Result<Vec<String>> {
        let sources =
            Vec::from_iter(entries.iter().map(|entry| (entry.elements, entry.dtype.clone())));
        let (mut overflowed, mut done, total) = (Vec::new(), 0, total(entries) as u64);
        let calls_back = self.progress.is_some();
        let mut report = |done| self.progress.as_mut().map_or(Ok(()), |report| report(done, total));
        report(0)?;
        let mut writer = Writer::default();
        transfer::stream(&sources, calls_back, &mut |i, run: Packed| {
            let (file, start) = places[i];
            writer.write(file, start + run.at as u64, run.bytes).map_err(failed)?;
            overflowed.extend(run.overflowed.then(|| entries[i].name.to_owned()));
            done += run.bytes.len() as u64;
            report(done)
        })?;
        overflowed.dedup();
        writer.flush().map_err(failed).map(|()| overflowed)
    }
}

impl fmt::Debug for Save<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Save({:?}, {:?})", self.dtype, self.max_shard_size)
    }
}

fn total(entries: &[Entry]) -> usize {
    entries.iter().fold(0, |sum, entry| sum.saturating_add(entry.nbytes))
}

/// Runs of `entries`, at least one, each of at most `most` bytes or of one tensor.
fn shards(entries: &[Entry], most: usize) -> Vec<Range<usize>> {
    let (mut shards, mut start, mut bytes) = (Vec::new(), 0, 0_usize);
    for (i, entry) in entries.iter().enumerate() {
        bytes = bytes.saturating_add(entry.nbytes);
        if bytes > most && i > start {
            shards.push(start..i);
            (start, bytes) = (i, entry.nbytes);
        }
    }
    shards.push(start..entries.len());
    shards
}

fn sync(file: &File) -> Result<io::Result<()>> {
    match descriptors::with_room(|| file.try_clone()).map(Arc::new) {
        Ok(file) => blocking::abandonable(move || file.sync_all()),
        Err(error) => Ok(Err(error)),
    }
}
