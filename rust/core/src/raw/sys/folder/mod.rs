//! The files of shared memory on macOS and Windows: ordinary ones, in a folder of the user's own.
//!
//! Neither system's anonymous memory will do. macOS's `shm_open` objects have no locks and cannot
//! grow, and a section of Windows has no locks and never gives a page back. So a segment is three
//! files, named by its id: its data, its ledger, and a `card` that says whether anyone holds it.
//!
//! `linux::shm` has the same names, and says what each promises.

mod card;

use std::{
    collections::BTreeSet,
    env,
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use card::{Card, DATA, LEDGER, Stem, Text};

pub(crate) use super::system::shm::{discard, prepare_to_map, reopen};
use super::{
    family::{self, descriptors, files},
    place::Place,
    system,
};

/// Where the folder is made, if not in the usual place.
const SETTING: &str = "STRIDEVIEW_SHARED_DIR";

fn folder() -> io::Result<PathBuf> {
    let parent = match env::var_os(SETTING).filter(|parent| !parent.is_empty()) {
        Some(parent) => std::path::absolute(parent)?,
        None => system::shm::usual_parent()?,
    };
    system::shm::own_folder(&parent)
}

/// The segments that some process holds. What is left of the others is removed on the way.
fn sweep(folder: &Path) -> io::Result<Vec<(Stem, Text)>> {
    let names = folder.read_dir()?.flatten().map(|entry| entry.file_name());
    let ids = BTreeSet::from_iter(names.filter_map(|name| Stem::id_in(name.to_str()?)));
    let mut held = Vec::new();
    for stem in ids.into_iter().map(|id| Stem::new(folder, id)) {
        match card::open_if_held(&stem).and_then(|file| Text::read(&file)) {
            Ok(text) => held.push((stem, text)),
            Err(error) if why_stale(error.kind()).is_some() => {}
            // To pass over a segment that is held would be to give its name to another.
            Err(error) => return Err(error),
        }
    }
    Ok(held)
}

/// The folder, swept if that is due: once a second, or less often if sweeps are slow.
fn swept_folder() -> io::Result<PathBuf> {
    static DUE_MILLISECONDS: AtomicU64 = AtomicU64::new(0);
    let (folder, start) = (folder()?, family::now());
    if start.as_millis() as u64 >= DUE_MILLISECONDS.load(Relaxed) {
        let _ = sweep(&folder);
        let pause = Duration::from_secs(1).max(20 * (family::now() - start));
        DUE_MILLISECONDS.store((start + pause).as_millis() as u64, Relaxed);
    }
    Ok(folder)
}

pub(crate) struct Hold(Card);

impl Hold {
    pub const DESCRIPTORS: &str = "three";

    fn new(id: u128, text: Text) -> io::Result<Self> {
        Card::create(Stem::new(&swept_folder()?, id), &text).map(Self)
    }

    fn create(&self, ending: &str) -> io::Result<File> {
        descriptors::keep(|| system::shm::create(&self.0.stem.with(ending)))
    }

    pub fn fixed(id: u128, label: &str, len: usize) -> io::Result<(Self, File)> {
        let hold = Self::new(id, Text::Label(label.into()))?;
        let data = hold.create(DATA)?;
        system::cache::reserve(&data, len).map(|()| (hold, data))
    }

    pub fn growing(id: u128, label: &str) -> io::Result<(Self, File)> {
        let hold = Self::new(id, Text::Label(label.into()))?;
        let data = hold.create(DATA)?;
        system::shm::make_sparse(&data, system::shm::GROWING_LEN).map(|()| (hold, data))
    }

    pub fn of_file(id: u128, file: &File) -> io::Result<Self> {
        Self::new(id, Text::Path(path_to(file).ok_or_else(family::not_found)?))
    }

    pub fn ledger(&self, _name: &str, len: usize) -> io::Result<File> {
        let ledger = self.create(LEDGER)?;
        system::shm::make_sparse(&ledger, len as u64).map(|()| ledger)
    }

    /// It works while any process holds the segment, and not only the one at `place`.
    pub fn join(place: &Place, _ledger: &str, write: bool) -> io::Result<(Self, [File; 2])> {
        let (card, text) = Card::join(Stem::new(&folder()?, place.id))?;
        let path = match text {
            Text::Label(_) => card.stem.with(DATA),
            Text::Path(path) => path.into(),
        };
        // Whatever has taken a file's place is neither opened nor, if it comes meanwhile, kept.
        let check = |found| if found == place.identity { Ok(()) } else { Err(family::not_found()) };
        check(files::identity_at(&path)?)?;
        let data = files::open(&path, write)?;
        check(files::status(&data)?.0)?;
        let ledger = files::open(&card.stem.with(LEDGER), true)?;
        Ok((Self(card), [data, ledger]))
    }

    pub fn is_last(&self, _ledger: &str) -> bool {
        self.0.is_last().unwrap_or(false)
    }
}

pub(crate) fn open_ledger(place: &Place, _name: &str) -> io::Result<File> {
    files::open(&Stem::new(&folder()?, place.id).with(LEDGER), true)
}

pub(crate) fn why_stale(kind: io::ErrorKind) -> Option<&'static str> {
    // Windows denies access to a file that is being deleted.
    matches!(kind, io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied).then_some(
        "has exited, or no longer holds the memory, or is another user's, or the file that it \
         mapped has been moved",
    )
}

/// A path that leads to the file now.
fn path_to(file: &File) -> Option<String> {
    let path = system::shm::path_of(file).ok()?;
    let is_same = files::identity_at(&path).ok()? == files::status(file).ok()?.0;
    path.into_os_string().into_string().ok().filter(|_| is_same)
}

pub(crate) fn can_send(file: &File) -> bool {
    path_to(file).is_some()
}

pub(crate) struct Sighting {
    stem: Stem,
    label: String,
}

impl Sighting {
    pub fn label(&self) -> &str {
        &self.label
    }

    pub fn holder(&self) -> String {
        "another process".into()
    }

    pub fn locate(&self, id: u128, _ledger: &str) -> io::Result<(Place, u64)> {
        let path = self.stem.with(DATA);
        let (identity, len) = (files::identity_at(&path)?, path.metadata()?.len());
        Ok((Place { id, pid: 0, data_fd: 0, ledger_fd: 0, identity }, len))
    }
}

pub(crate) fn sightings(prefix: &str) -> io::Result<Vec<Sighting>> {
    let sighting = |(stem, text)| match text {
        Text::Label(label) if label.starts_with(prefix) => Some(Sighting { stem, label }),
        _ => None,
    };
    Ok(sweep(&folder()?)?.into_iter().filter_map(sighting).collect())
}

/// The bytes that are free on the folder's disk.
pub(crate) fn room() -> Option<u64> {
    system::shm::free_bytes(&folder().ok()?).ok()
}

/// Neither system can set room aside in a hole of a sparse file, so this only sees to its length.
pub(crate) fn commit(file: &File, start: usize, len: usize) -> io::Result<()> {
    prepare_to_map(file, start + len)
}

/// A file's size on the disk says nothing of pages that have only been written through a mapping.
pub(crate) const COMMITTED: Option<fn(&File) -> io::Result<usize>> = None;
