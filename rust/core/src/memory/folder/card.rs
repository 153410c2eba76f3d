//! The file that says whether any process holds a segment, and where the segment's files are.
//!
//! Each holder locks a byte of its own, which a forked child shares. Whoever finds no lock ends the
//! segment, as [`Tenancy`] says, and removes its files. Each holder tries that as it leaves, and
//! so does whoever comes across the card later. A card is the first of its segment's files to be made
//! and the last to be removed, and it is empty until its maker has locked it.

use std::{
    fs::File,
    io::{self, Read, Write},
    ops::Range,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use super::{
    entry::strike,
    stem::{CARD, DATA, LEDGER, NEW, Stem},
    tenancy::Tenancy,
};
use crate::raw::{
    Words,
    sys::{self, Holder, Identity, Kept, descriptors, locks, shm},
};

/// A card's words. Its name follows them, and then its text.
const STAMP: usize = 0;
/// The site, the data's identity and length, and the name's length.
const FACTS: Range<usize> = 1..6;
/// Processes through which anonymous files can be reached, or zeros.
const HOLDERS: Range<usize> = 8..512;
const WORDS: usize = HOLDERS.end;

/// A card that has been empty for this long was left by a process that died.
const PATIENCE: Duration = Duration::from_secs(60);

/// Where a segment's data is. The ledger is anonymous too, or else in the folder.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::memory) enum Site {
    Anonymous,
    Folder,
    /// A mapped file, whose path is the card's text.
    Path,
}

/// What a card says.
pub(in crate::memory) struct About {
    pub site: Site,
    pub identity: Identity,
    pub len: u64,
    /// The directory that is the segment's name, or nothing.
    pub name: String,
    pub text: String,
}

impl About {
    fn to_bytes(&self) -> Vec<u8> {
        let (mut words, (device, inode)) = ([0; WORDS], self.identity);
        words[FACTS].copy_from_slice(&[
            self.site as u64,
            device,
            inode,
            self.len,
            self.name.len() as u64,
        ]);
        [bytemuck::bytes_of(&words), self.name.as_bytes(), self.text.as_bytes()].concat()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (words, rest) = bytes.split_at_checked(8 * WORDS)?;
        let word = |i: usize| u64::from_ne_bytes(words.as_chunks().0[FACTS.start + i]);
        let [site, device, inode, len, name_len] = std::array::from_fn(word);
        let site = *[Site::Anonymous, Site::Folder, Site::Path].get(site as usize)?;
        let (name, text) = str::from_utf8(rest).ok()?.split_at_checked(name_len as usize)?;
        Some(Self { site, identity: (device, inode), len, name: name.into(), text: text.into() })
    }
}

/// Linux's ids have 22 bits. A holder with millions of descriptors is left out.
fn packed(Holder { pid, data_fd, ledger_fd }: Holder) -> Option<u64> {
    (pid >> 22 | (data_fd | ledger_fd) >> 21 == 0).then_some(pid << 42 | data_fd << 21 | ledger_fd)
}

fn unpacked(word: u64) -> Holder {
    Holder { pid: word >> 42, data_fd: (word >> 21) % (1 << 21), ledger_fd: word % (1 << 21) }
}

fn remove(stem: &Stem, name: &str) {
    if !name.is_empty() {
        let _ = strike(&stem.beside(name), stem.name());
    }
    let _ = strike(&stem.with(NEW), stem.name());
    [LEDGER, DATA, CARD].into_iter().for_each(|ending| _ = sys::remove(&stem.with(ending)));
}

/// An open card.
pub(in crate::memory) struct Seen {
    pub stem: Stem,
    pub about: About,
    words: Words,
    file: File,
}

impl Seen {
    /// The card of a segment that some process holds. If none does, the segment's files are removed.
    pub fn if_held(stem: Stem) -> io::Result<Option<Self>> {
        let mut file = match descriptors::with_room(|| sys::open(&stem.with(CARD), true)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                remove(&stem, "");
                return Ok(None);
            }
            Err(error) if sys::is_gone(&error) => return Ok(None),
            file => file?,
        };
        let (status, mut bytes) = (file.metadata()?, Vec::new());
        if !shm::is_own(&status) {
            return Err(io::Error::other("a card in this user's folder is another user's"));
        }
        file.read_to_end(&mut bytes)?;
        let Some(about) = About::from_bytes(&bytes) else {
            let is_old = || Some(status.modified().ok()?.elapsed().ok()? > PATIENCE);
            if is_old() == Some(true) && !locks::is_any_byte_locked(&file) {
                remove(&stem, "");
            }
            return Ok(None);
        };
        let seen = Self { words: map(&file)?, stem, about, file };
        if !seen.has_ended() {
            return Ok(Some(seen));
        }
        let Self { stem, about, .. } = { seen };
        remove(&stem, &about.name);
        Ok(None)
    }

    fn has_ended(&self) -> bool {
        Tenancy(&self.words[STAMP]).end_unless(|| locks::is_any_byte_locked(&self.file))
    }

    /// What `reach` gives for the first holder that it does not fail for. Those before it that are gone
    /// are struck off: from another PID namespace all would seem so, but then none is reached.
    pub fn reach<T>(&self, reach: impl Fn(Holder) -> io::Result<T>) -> io::Result<T> {
        let (mut gone, mut failure) = (Vec::new(), io::ErrorKind::NotFound.into());
        for (slot, word) in self.words[HOLDERS].iter().map(|slot| (slot, slot.load(SeqCst))) {
            match (word != 0).then(|| reach(unpacked(word))) {
                None => {}
                Some(Ok(reached)) => {
                    for (slot, word) in gone {
                        let _ = AtomicU64::compare_exchange(slot, word, 0, SeqCst, SeqCst);
                    }
                    return Ok(reached);
                }
                Some(Err(error)) if descriptors::is_exhausted(&error) => return Err(error),
                Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => {
                    gone.push((slot, word))
                }
                Some(Err(error)) => failure = error,
            }
        }
        Err(failure)
    }

    /// Becomes a holder, with the segment's files open as `holder` says. `None` if it has ended.
    pub fn join(self, holder: Holder) -> io::Result<Option<Card>> {
        // It is listed first, so that whoever finds its lock can reach it.
        enrol(&self.words, self.about.site, holder);
        while !lock(&self.file)? && !self.has_ended() {}
        let has_joined = Tenancy(&self.words[STAMP]).join();
        Ok(Some(Card::new(self.stem, self.about.site, self.words, self.file))
            .filter(|_| has_joined))
    }
}

fn map(file: &File) -> io::Result<Words> {
    Words::map(file, 0..WORDS).map_err(io::Error::other)
}

fn lock(file: &File) -> io::Result<bool> {
    locks::try_own_byte(file, (sys::random_id()? % (1 << 30)) as u64)
}

fn enrol(words: &Words, site: Site, holder: Holder) {
    let Some(own) = packed(holder).filter(|_| site == Site::Anonymous) else { return };
    let take = |is_free: &dyn Fn(u64) -> bool| {
        words[HOLDERS].iter().any(|slot| {
            let word = slot.load(SeqCst);
            is_free(word) && slot.compare_exchange(word, own, SeqCst, SeqCst).is_ok()
        })
    };
    // With all of them taken by the living, there are enough others to reach.
    let _ = take(&|word| word == 0) || take(&|word| !shm::exists(unpacked(word).pid));
}

/// This process's share in a card.
pub(in crate::memory) struct Card {
    pub stem: Stem,
    pub site: Site,
    /// `None` once it has left. The mapping keeps the lock even if the program closes the descriptor.
    open: Mutex<Option<(Words, Kept)>>,
}

impl Card {
    fn new(stem: Stem, site: Site, words: Words, file: File) -> Self {
        Self { stem, site, open: Some((words, Kept::new(descriptors::stow(file)))).into() }
    }

    pub fn create(stem: Stem, about: &About) -> io::Result<Self> {
        let path = stem.with(CARD);
        let mut file = descriptors::with_room(|| shm::create(&path))?;
        let mut fill = || {
            // A maker that was stopped for long before it had the lock has been taken for dead.
            if !lock(&file)? || sys::identity_at(&path)? != sys::status(&file)?.0 {
                return Err(sys::not_found());
            }
            file.write_all(&about.to_bytes()).and_then(|()| map(&file))
        };
        let words = fill().inspect_err(|_| _ = sys::remove(&path))?;
        Ok(Self::new(stem, about.site, words, file))
    }

    /// Lists this process, which has made the segment or been forked from a holder.
    pub fn enrol(&self, holder: Holder) {
        if let Ok(Some((words, _))) = self.open.try_lock().as_deref() {
            enrol(words, self.site, holder);
        }
    }

    /// Lets go, and removes the segment's files unless others hold it.
    pub fn leave(&self) {
        if self.open.try_lock().ok().and_then(|mut open| open.take()).is_none() {
            return;
        }
        // It is listed for as long as it has the lock, so that whoever finds that can reach it.
        let Ok(Some(seen)) = Seen::if_held(self.stem.clone()) else { return };
        for slot in &seen.words[HOLDERS] {
            let word = slot.load(SeqCst);
            if unpacked(word).pid == u64::from(std::process::id()) {
                let _ = slot.compare_exchange(word, 0, SeqCst, SeqCst);
            }
        }
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        self.leave();
    }
}
