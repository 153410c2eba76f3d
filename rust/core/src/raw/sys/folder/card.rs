//! The file that says whether any process holds a segment.
//!
//! Every holder shares a lock on the card, which the system drops when the holder dies. So whoever
//! can have that lock to itself knows that the segment has ended, and removes its files. Each holder
//! tries that as it leaves, and so does whoever comes across the card later. Nobody waits for a
//! lock, and an id is never reused, so a process that stops or dies at any step blocks no other.
//!
//! A card is the first of its segment's files to be made and the last to be removed. It is empty
//! until its maker has locked it. Its removal begins by cutting it to one byte, which no text is:
//! so nobody joins it, and if the remover dies, the next one need not wait as for a maker.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    sync::Mutex,
    time::Duration,
};

use crate::raw::sys::{
    family::{self, descriptors, files, locks::try_own_byte},
    system::shm::{create, try_share_byte},
};

/// The endings of a segment's files.
pub(super) const DATA: &str = "data";
pub(super) const LEDGER: &str = "ledger";
const CARD: &str = "card";

/// The two bytes that a holder locks: one keeps the files, and one is for [`Card::is_last`].
const KEEPS: u64 = 0;
const COUNTS: u64 = 1;

/// A card that has been empty for this long was left by a process that died.
const PATIENCE: Duration = Duration::from_secs(60);

/// The path of a segment's files, without their endings.
pub(super) struct Stem(PathBuf);

impl Stem {
    pub fn new(folder: &Path, id: u128) -> Self {
        Self(folder.join(format!("{id:032x}")))
    }

    /// The segment that a file of this name belongs to.
    pub fn id_in(name: &str) -> Option<u128> {
        let (id, ending) = name.split_once('.')?;
        let is_ours = id.len() == 32 && [DATA, LEDGER, CARD].contains(&ending);
        u128::from_str_radix(id, 16).ok().filter(|_| is_ours)
    }

    pub fn with(&self, ending: &str) -> PathBuf {
        self.0.with_extension(ending)
    }

    fn remove(&self, endings: &[&str]) {
        endings.iter().for_each(|ending| _ = files::remove(&self.with(ending)));
    }
}

/// What is written on a card. A line break ends a label, and starts a path.
pub(super) enum Text {
    /// The data is in the folder, and has this label.
    Label(String),
    /// The data is a mapped file.
    Path(String),
}

impl Text {
    pub fn read(mut card: &File) -> io::Result<Self> {
        let mut bytes = Vec::new();
        card.read_to_end(&mut bytes)?;
        match str::from_utf8(&bytes).ok().and_then(|text| text.split_once('\n')) {
            None | Some(("", "")) => Err(family::not_found()),
            Some(("", path)) => Ok(Self::Path(path.into())),
            Some((label, _)) => Ok(Self::Label(label.into())),
        }
    }

    fn write(&self, mut card: &File) -> io::Result<()> {
        let text = match self {
            Self::Label(label) => format!("{label}\n"),
            Self::Path(path) => format!("\n{path}"),
        };
        card.write_all(text.as_bytes())
    }
}

/// Opens the card of a segment that some process holds, or is removing. If none does, it removes the
/// segment's files and fails with `NotFound`.
pub(super) fn open_if_held(stem: &Stem) -> io::Result<File> {
    let card = files::open(&stem.with(CARD), true).inspect_err(|error| {
        if error.kind() == io::ErrorKind::NotFound {
            stem.remove(&[LEDGER, DATA]);
        }
    })?;
    let status = card.metadata()?;
    let is_old = || Some(status.modified().ok()?.elapsed().ok()? > PATIENCE);
    if status.len() > 0 || is_old() == Some(true) {
        if !try_own_byte(&card, KEEPS)? {
            return Ok(card);
        }
        let _ = card.set_len(1);
        stem.remove(&[LEDGER, DATA, CARD]);
    }
    Err(family::not_found())
}

/// This process's share in a card. A forked child inherits it.
pub(super) struct Card {
    pub stem: Stem,
    /// `None` only while it drops.
    file: Mutex<Option<File>>,
}

impl Card {
    fn share(stem: Stem, file: File) -> io::Result<Self> {
        let card = Self { stem, file: Some(file).into() };
        let share =
            |file: &mut File| Ok(try_share_byte(file, KEEPS)? && try_share_byte(file, COUNTS)?);
        card.with_file(share)?.then_some(card).ok_or_else(family::not_found)
    }

    fn with_file<T>(&self, work: impl FnOnce(&mut File) -> io::Result<T>) -> io::Result<T> {
        // Only a fork can find it locked, and that would be for ever.
        let mut file = self.file.try_lock().map_err(|_| io::ErrorKind::WouldBlock)?;
        work(file.as_mut().expect("it is not dropping"))
    }

    pub fn create(stem: Stem, text: &Text) -> io::Result<Self> {
        let file = descriptors::keep(|| create(&stem.with(CARD)))?;
        let (own, card) = (files::status(&file)?.0, Self::share(stem, file)?);
        // A maker that was stopped for long before it had the lock has been taken for dead.
        if files::identity_at(&card.stem.with(CARD))? != own {
            return Err(family::not_found());
        }
        card.with_file(|file| text.write(file)).map(|()| card)
    }

    /// Fails with `NotFound` unless another holds it: what the dead have left is never revived.
    pub fn join(stem: Stem) -> io::Result<(Self, Text)> {
        let file = descriptors::stow(open_if_held(&stem)?);
        let card = Self::share(stem, file)?;
        // If it was a remover that had the lock, the card has no text by now.
        card.with_file(|file| Text::read(file)).map(|text| (card, text))
    }

    /// Whether no other process has a share. After a yes, none can take one. It is asked just before
    /// leaving, so this process keeps the files but no longer counts.
    pub fn is_last(&self) -> io::Result<bool> {
        self.with_file(|file| {
            // Relatives by a fork have the old open file too, so this process moves to a new one.
            let own = descriptors::keep(|| files::open(&self.stem.with(CARD), true))?;
            if !try_share_byte(&own, KEEPS)? {
                return Ok(false);
            }
            *file = own;
            try_own_byte(file, COUNTS)
        })
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        if let Ok(file) = self.file.get_mut() {
            *file = None;
        }
        let _ = open_if_held(&self.stem);
    }
}
