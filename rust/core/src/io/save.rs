//! Writes checkpoints.

use std::{cmp::Reverse, collections::HashSet, fmt, io::Write, ops::Range, path::Path};

use super::{
    cast::Cast,
    file::{self, Existing, NewFile},
    find,
    folder::Destination,
    writer::Writer,
};
use crate::{
    dtype::DType,
    error::{Result, bail},
    formats::{index, names, safetensors},
    raw::sys::Draft,
    transfer::{self, Entry, Packed},
    view::{Source, View},
};

type Progress<'a> = &'a mut (dyn FnMut(u64, u64) -> Result<()> + Send);

/// Writes views of any strides as safetensors, through a buffer of a few megabytes.
///
/// All are read at one moment. An older checkpoint is replaced only once the new one is whole and on
/// the disk, so views of it, which may be among those saved, keep their values. A cast that would spoil
/// the model is an error, and leaves the older one.
///
/// ```
/// use strideview::{ErrorKind, FileMode, Save, Tensors, View};
///
/// # let folder = tempfile::tempdir().unwrap();
/// let weight = View::from_vec(vec![1_f32, 1e9], &[2])?;
/// let views = [("a", &weight), ("b", &weight)];
/// let save = || Ok::<_, strideview::Error>(Save::new().dtype("float16".parse()?).max_shard_size(4));
/// assert_eq!(save()?.write(&folder, &views, &[]).unwrap_err().kind(), ErrorKind::Overflow);
/// save()?.keep(&|name| ["a", "b"].contains(&name)).write(&folder, &views, &[])?;
/// assert_eq!(Tensors::load(&folder, FileMode::Read)?.views.len(), 2);
/// # Ok::<(), strideview::Error>(())
/// ```
#[derive(Default)]
pub struct Save<'a> {
    dtype: Option<DType>,
    keep: Option<&'a (dyn Fn(&str) -> bool + Sync)>,
    spares_wide: bool,
    max_shard_size: Option<usize>,
    existing: Existing,
    source: Option<&'a Path>,
    progress: Option<Progress<'a>>,
}

impl<'a> Save<'a> {
    /// One file, with each tensor's own type.
    pub fn new() -> Self {
        Self::default()
    }

    /// Casts the tensors of floats and of blocks to this float type, and leaves the others.
    ///
    /// It is an error if a finite value overflows, if all of a tensor's values become zero, or if
    /// quantised codes lie beside what is named like their scale.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Leaves out of the cast the tensors whose names pass `test`.
    pub fn keep(self, test: &'a (dyn Fn(&str) -> bool + Sync)) -> Self {
        Self { keep: Some(test), ..self }
    }

    /// Also leaves out float32 and float64 tensors, if most of the checkpoint's bytes are of narrower
    /// types: its authors kept those wide on purpose.
    pub fn spare_wide(self) -> Self {
        Self { spares_wide: true, ..self }
    }

    /// Says what to do about a checkpoint that is in the way.
    pub fn existing(self, existing: Existing) -> Self {
        Self { existing, ..self }
    }

    /// Names the file that the views were loaded from. Shards then keep its stem, and do not replace a
    /// checkpoint that it is only a part of.
    pub fn converted_from(self, source: &'a Path) -> Self {
        Self { source: Some(source), ..self }
    }

    /// Writes a folder as `transformers` does: shards of at most this many bytes of data and their
    /// index, or one file if that is enough. A larger tensor gets a shard of its own. Their stem is that
    /// of the same model if the folder has it, and otherwise `model`.
    pub fn max_shard_size(self, nbytes: usize) -> Self {
        Self { max_shard_size: Some(nbytes), ..self }
    }

    /// Calls `report` with the bytes of data done and their total, as it goes. An error ends the save.
    pub fn progress(self, report: Progress<'a>) -> Self {
        Self { progress: Some(report), ..self }
    }

    /// Saves the views, by their names. One file must not be named like another format's.
    pub fn write(
        self,
        path: impl AsRef<Path>,
        views: &[(&str, impl Source)],
        metadata: &[(&str, &str)],
    ) -> Result<()> {
        let path = path.as_ref();
        let views = &Vec::from_iter(views.iter().map(|(name, view)| (*name, view.as_source())));
        match self.max_shard_size {
            Some(0) => bail!(Layout, "max_shard_size must be at least 1"),
            Some(most) => self.write_folder(path, views, metadata, most),
            None => {
                crate::formats::check_extension(path)?;
                let mut entries = self.entries(views)?;
                let header = header(&mut entries, metadata)?;
                let mut new = NewFile::create(path, self.existing)?;
                let mut drafts = vec![new.draft];
                let written = self.fill(&drafts, &[(0..entries.len(), header)], &entries, path);
                new.draft =
                    file::abandon_on_error(written, &mut drafts).map(|()| drafts.remove(0))?;
                new.publish()
            }
        }
    }

    fn write_folder(
        self,
        path: &Path,
        views: &[(&str, &View)],
        metadata: &[(&str, &str)],
        most: usize,
    ) -> Result<()> {
        let (mut entries, mut metadata) = (self.entries(views)?, metadata.to_vec());
        if !metadata.iter().any(|&(key, _)| key == "format") {
            // `transformers` refuses metadata that does not have it.
            metadata.push(("format", "pt"));
        }
        let mut shards = Vec::new();
        for run in runs(&entries, most) {
            shards.push((run.clone(), header(&mut entries[run], &metadata)?));
        }
        if let Some(source) = self.source {
            if find::name_of(source).is_some_and(|(_, role)| role == names::Role::Shard) {
                bail!(
                    Format,
                    "cannot save '{}': '{}' is one shard, and would pass for the whole model there. Give \
                     its folder, or a file as the target.",
                    path.display(),
                    source.display()
                );
            }
            path.is_dir()
                .then_some(())
                .map_or_else(|| crate::formats::check_extension(path), Ok)?;
        }
        // The working directory may change while this runs.
        let folder = std::path::absolute(path).map_err(|cause| file::failure(path, cause))?;
        let names = entries.iter().map(|entry| entry.name).collect();
        let place = Destination::new(&folder, self.existing, self.source, &names);
        let mut drafts = place.drafts(shards.len())?;
        let written =
            self.fill(&drafts, &shards, &entries, path).and_then(|()| file::sync(&drafts, path));
        file::abandon_on_error(written, &mut drafts)?;
        place.replace(drafts, &|files| {
            let pairs = shards.iter().zip(files).flat_map(|((run, _), file)| {
                entries[run.clone()].iter().map(|entry| (entry.name, &file[..]))
            });
            index::write(pairs, total(&entries))
        })
    }

    /// For another format's writer: calls `sink` with each view's number and the next of its
    /// bytes in C order. It gets each view that has any in one go, and stays on this thread.
    #[doc(hidden)]
    pub fn pack(
        self,
        views: &[(&str, &View)],
        sink: &mut (dyn FnMut(usize, &[u8]) -> Result<()> + Send),
    ) -> Result<()> {
        let entries = self.entries(views)?;
        self.stream(&entries, true, &mut |i, run| sink(i, run.bytes))
    }

    /// The type that each view is stored as.
    #[doc(hidden)]
    pub fn dtypes(&self, views: &[(&str, &View)]) -> Result<Vec<DType>> {
        Ok(self.entries(views)?.into_iter().map(|entry| entry.dtype).collect())
    }

    fn entries<'v>(&self, views: &[(&'v str, &'v View)]) -> Result<Vec<Entry<'v>>> {
        let keep = |name: &str| self.keep.is_some_and(|test| test(name));
        let cast = |to| Cast { to, keep: &keep, spares_wide: self.spares_wide }.choose(views);
        let (is_cast, mut names) = (self.dtype.as_ref().map(cast).transpose()?, HashSet::new());
        let entry = |(i, &(name, view)): (usize, &(&'v str, &'v View))| {
            if !names.insert(name) {
                bail!(Format, "a checkpoint cannot have another tensor named '{name}'");
            }
            let to = self.dtype.as_ref().filter(|_| is_cast.as_ref().is_some_and(|all| all[i]));
            let dtype = to.unwrap_or(view.dtype()).little_endian();
            let nbytes = dtype.layout(view.shape(), None, 0)?.nbytes();
            Ok(Entry { name, elements: view.elements(), dtype, nbytes })
        };
        views.iter().enumerate().map(entry).collect()
    }

    /// Writes to each draft its header, and its run of `entries`.
    fn fill(
        self,
        drafts: &[Draft],
        shards: &[(Range<usize>, Vec<u8>)],
        entries: &[Entry],
        path: &Path,
    ) -> Result<()> {
        let (failed, mut places) = (|cause| file::failure(path, cause), Vec::new());
        for ((run, header), draft) in shards.iter().zip(drafts) {
            draft.file().write_all(header).map_err(failed)?;
            let mut end = header.len() as u64;
            for entry in &entries[run.clone()] {
                places.push((draft.file(), end));
                end = end.saturating_add(entry.nbytes as u64);
            }
        }
        let mut writer = Writer::default();
        self.stream(entries, false, &mut |i, run| {
            let (file, start) = places[i];
            writer.write(file, start + run.at as u64, run.bytes).map_err(failed)
        })?;
        writer.flush().map_err(failed)
    }

    fn stream(
        mut self,
        entries: &[Entry],
        in_order: bool,
        sink: &mut (dyn FnMut(usize, Packed) -> Result<()> + Send),
    ) -> Result<()> {
        let (mut done, total) = (0, total(entries) as u64);
        let calls_back = in_order || self.progress.is_some();
        let mut report = |done| self.progress.as_mut().map_or(Ok(()), |report| report(done, total));
        report(0)?;
        transfer::pack(entries, calls_back, in_order, &mut |i, run| {
            sink(i, run)?;
            done += run.bytes.len() as u64;
            report(done)
        })
    }
}

/// Orders the entries of one file, and describes them.
fn header(entries: &mut [Entry], metadata: &[(&str, &str)]) -> Result<Vec<u8>> {
    // With the widest items first, every tensor is aligned.
    entries.sort_by_key(|entry| Reverse(entry.dtype.alignment()));
    let described = entries.iter().map(|it| (it.name, &it.dtype, it.elements.layout.shape()));
    safetensors::write(described, metadata)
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
fn runs(entries: &[Entry], most: usize) -> Vec<Range<usize>> {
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
