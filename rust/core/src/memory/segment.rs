//! A segment's two files: making them, and opening those of another process.
//!
//! They are anonymous, or in the user's folder. A segment has a card there unless it is anonymous and
//! has no name either, and can then be reached only through a holder that a handle names.

use std::{fs::File, io, path::PathBuf, sync::Arc};

use super::folder::{self, About, Card, DATA, LEDGER, Seen, Site, Stem};
use crate::{
    error::{Error, Result},
    lease::Ledger,
    raw::sys::{self, Holder, Identity, Kept, descriptors, shm},
};

/// How one process tells another where a segment is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Locator {
    /// Random, and never reused.
    pub id: u128,
    /// The process that sends this, and the one that made the segment.
    pub holders: [Holder; 2],
    /// The data file's identity, to check that what is opened is the same file.
    pub identity: Identity,
    pub has_card: bool,
}

pub(super) struct Segment {
    pub id: u128,
    /// Dropped first, so that the files are open for as long as the card lists this process.
    pub card: Option<Card>,
    /// Closed before `data`, so whoever finds it open knows that `data`'s descriptor was not reused.
    pub ledger: Arc<Ledger>,
    pub data: Arc<Kept>,
    maker: Holder,
    /// This process's descriptors of the two.
    numbers: [u64; 2],
}

/// The name that a new segment is to have, and a text to keep with it.
pub(super) struct Naming {
    pub folder: PathBuf,
    pub name: String,
    pub text: String,
}

/// A segment that has only its data yet.
pub(super) struct Begun {
    id: u128,
    card: Option<Card>,
    /// For an anonymous segment with a name: the card to create once its ledger exists.
    late: Option<(Stem, About)>,
}

pub(super) fn failure(cause: io::Error) -> Error {
    Error::os("cannot create a shared segment", cause)
}

impl Begun {
    /// The data is `len` zeros, or else a file that grows as it is committed.
    pub fn new(len: Option<usize>, naming: Option<Naming>) -> io::Result<(Self, File)> {
        let id = sys::random_id()?;
        let label = naming.as_ref().map_or("strideview".into(), |naming| {
            // Earlier releases look for this, and refuse a version that is not theirs.
            Ledger::name(id).replacen(
                '-',
                &format!("-{}-", naming.name.trim_end_matches(".name")),
                1,
            )
        });
        let about = |site, identity, Naming { folder, name, text }| {
            (
                Stem::new(&folder, id),
                About { site, identity, len: len.unwrap_or(0) as u64, name, text },
            )
        };
        if !folder::has_memory() {
            let data = descriptors::keep(|| shm::anonymous(&label, len))?;
            let identity = sys::status(&data)?.0;
            let late = naming.map(|naming| about(Site::Anonymous, identity, naming));
            return Ok((Self { id, card: None, late }, data));
        }
        let nameless = || {
            io::Result::Ok(Naming { folder: folder::swept()?, name: "".into(), text: "".into() })
        };
        let (stem, about) = about(Site::Folder, (0, 0), naming.map_or_else(nameless, Ok)?);
        let card = Card::create(stem, &about)?;
        let data = descriptors::keep(|| shm::create(&card.stem.with(DATA)))?;
        len.map_or_else(
            || shm::make_sparse(&data, shm::GROWING_LEN),
            |len| shm::make_fixed(&data, len),
        )?;
        Ok((Self { id, card: Some(card), late: None }, data))
    }

    /// The data is a mapped file that [`can_send`].
    pub fn of_file(file: &File) -> io::Result<Self> {
        let (id, identity) = (sys::random_id()?, sys::status(file)?.0);
        let card = folder::has_memory().then(|| path_to(file)).flatten().map(|text| {
            let about = About { site: Site::Path, identity, len: 0, name: String::new(), text };
            Card::create(Stem::new(&folder::swept()?, id), &about)
        });
        Ok(Self { id, card: card.transpose()?, late: None })
    }

    /// Adds a ledger with that many words in its annex. No fork may come between this and the listing of
    /// the segment: the child would hold the card, and not know that it must enrol.
    pub fn finish(self, data: Arc<Kept>, annex: usize) -> Result<Segment> {
        let (Self { id, card, late }, len) = (self, Ledger::nbytes(annex));
        let ledger = descriptors::keep(|| match &card {
            None => shm::anonymous(&Ledger::name(id), Some(len)),
            Some(card) => shm::create(&card.stem.with(LEDGER))
                .and_then(|file| shm::make_sparse(&file, len as u64).map(|()| file)),
        });
        let mut segment = Segment::new(id, data, ledger.map_err(failure)?)?;
        let late = late.map(|(stem, about)| Card::create(stem, &about));
        (segment.card, segment.maker) =
            (card.or(late.transpose().map_err(failure)?), segment.holder());
        segment.enrol();
        Ok(segment)
    }
}

/// A path that leads to the file now.
fn path_to(file: &File) -> Option<String> {
    let path = shm::path_of(file).ok()?;
    let is_same = sys::identity_at(&path).ok()? == sys::status(file).ok()?.0;
    path.into_os_string().into_string().ok().filter(|_| is_same)
}

/// Whether another process could open this file.
pub(super) fn can_send(file: &Kept) -> bool {
    shm::HAS_ANONYMOUS || file.get().ok().and_then(path_to).is_some()
}

impl Locator {
    fn card(&self) -> io::Result<Option<Seen>> {
        match self.has_card {
            true => Seen::if_held(Stem::new(&folder::path()?, self.id)),
            false => Ok(None),
        }
    }

    /// Tries `reach` on the sender, the maker, and then the holders on the card, until one succeeds.
    fn through_holder<T>(
        &self,
        card: Option<&Seen>,
        reach: impl Fn(Holder) -> io::Result<T>,
    ) -> io::Result<T> {
        let is_worth_more = |error: &io::Error| !descriptors::is_exhausted(error);
        let [sender, maker] = self.holders;
        reach(sender)
            .or_else(|error| {
                if is_worth_more(&error) { reach(maker).map_err(|_| error) } else { Err(error) }
            })
            .or_else(|error| {
                card.filter(|_| is_worth_more(&error)).map_or(Err(error), |card| card.reach(&reach))
            })
    }

    /// The ledger alone.
    pub fn open_ledger(&self) -> io::Result<File> {
        match self.card()? {
            Some(card) if card.about.site != Site::Anonymous => {
                sys::open(&card.stem.with(LEDGER), true)
            }
            card => self
                .through_holder(card.as_ref(), |it| shm::reach_ledger(it, &Ledger::name(self.id))),
        }
    }

    /// The card if there is one, the data and the ledger. It fails with `NotFound` if they are gone, and
    /// with `HostUnreachable` if the card is held by processes that this one cannot look into.
    fn open(&self, write: bool) -> io::Result<(Option<Seen>, [File; 2])> {
        let card = self.card()?;
        let files = match card.as_ref().filter(|card| card.about.site != Site::Anonymous) {
            Some(Seen { stem, about, .. }) => {
                let data = match about.site {
                    Site::Path => open_same(about.text.as_ref(), self.identity, write)?,
                    _ => sys::open(&stem.with(DATA), write)?,
                };
                [data, sys::open(&stem.with(LEDGER), true)?]
            }
            // Ids and descriptors are reused. The ledger's random label proves that the process still
            // held the segment after its data was found.
            None => self
                .through_holder(card.as_ref(), |holder| {
                    let data = shm::reach_data(holder, self.identity, write)?;
                    Ok([data, shm::reach_ledger(holder, &Ledger::name(self.id))?])
                })
                .map_err(|error| match card.is_some() && !descriptors::is_exhausted(&error) {
                    true => io::ErrorKind::HostUnreachable.into(),
                    false => error,
                })?,
        };
        descriptors::require_spare(&files[1]).map(|()| (card, files))
    }

    /// Whether another process, which made the segment, holds it still.
    pub fn is_held_by_maker(&self) -> bool {
        let [own, maker] = self.holders;
        maker.pid != own.pid && shm::reach_data(maker, self.identity, false).is_ok()
    }
}

/// Opens `path` only if it is still that file. It checks again afterwards, in case of a race.
fn open_same(path: &std::path::Path, identity: Identity, write: bool) -> io::Result<File> {
    let check = |found| if found == identity { Ok(()) } else { Err(sys::not_found()) };
    check(sys::identity_at(path)?)?;
    let file = sys::open(path, write)?;
    check(sys::status(&file)?.0).map(|()| file)
}

impl Segment {
    fn new(id: u128, data: Arc<Kept>, ledger: File) -> Result<Self> {
        let numbers = [data.get()?, &ledger].map(descriptors::number);
        let ledger = Arc::new(Ledger::open(Kept::new(ledger))?);
        Ok(Self { id, card: None, ledger, data, maker: Holder::default(), numbers })
    }

    /// Opens another process's segment. `refusal` turns the system's error into the library's.
    pub fn join(
        place: &Locator,
        write: bool,
        refusal: impl Fn(io::Error) -> Error,
    ) -> Result<Self> {
        let (seen, files) = descriptors::with_room(|| place.open(write)).map_err(&refusal)?;
        let [data, ledger] = files.map(descriptors::stow);
        let mut segment = Self::new(place.id, Arc::new(Kept::new(data)), ledger)?;
        let join = |seen: Seen| seen.join(segment.holder())?.ok_or_else(sys::not_found);
        (segment.card, segment.maker) =
            (seen.map(join).transpose().map_err(refusal)?, place.holders[1]);
        Ok(segment)
    }

    fn holder(&self) -> Holder {
        let [data_fd, ledger_fd] = self.numbers;
        Holder { pid: std::process::id().into(), data_fd, ledger_fd }
    }

    pub fn enrol(&self) {
        self.card.iter().for_each(|card| card.enrol(self.holder()));
    }

    pub fn place(&self, identity: Identity) -> Result<Locator> {
        self.data.get()?;
        let holders = [self.holder(), self.maker];
        Ok(Locator { id: self.id, holders, identity, has_card: self.card.is_some() })
    }
}
