//! The folder through which one user's processes find each other.
//!
//! | Entry | What it is |
//! |---|---|
//! | `3-ID.card` | Says whether any process holds the segment of that id, and where its files are |
//! | `3-ID.data`, `3-ID.ledger` | Those files, unless they are anonymous |
//! | `queue-HASH.name/3-ID` | Gives the segment a name |
//! | `3-ID.new/3-ID` | The same, about to be renamed |
//!
//! The number is the ledger's version. Ids are random and never reused, so whatever is named by one that
//! has ended can be removed by anyone, at any time, and again. Nobody waits for a lock, and so a process
//! that stops or dies at any step blocks no other.

mod card;
mod entry;
mod stem;
mod tenancy;

use std::{
    env, io,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

pub(super) use card::{About, Card, Seen, Site};
pub(super) use entry::Entry;
pub(super) use stem::{DATA, LEDGER, Stem};

use crate::raw::{
    blocking,
    sys::{self, descriptors, shm},
};

/// Where the folder is made, if not in the usual place.
pub(super) const SETTING: &str = "STRIDEVIEW_SHARED_DIR";

fn setting() -> Option<PathBuf> {
    env::var_os(SETTING).filter(|parent| !parent.is_empty()).map(PathBuf::from)
}

/// Whether new segments have their files there, and not only a card if they have a name.
pub(super) fn has_memory() -> bool {
    !shm::HAS_ANONYMOUS || setting().is_some()
}

pub(super) fn path() -> io::Result<PathBuf> {
    let parent = setting().map_or_else(shm::usual_parent, std::path::absolute)?;
    descriptors::with_room(|| shm::own_folder(&parent)).map_err(|cause| match cause.kind() {
        _ if descriptors::is_exhausted(&cause) => cause,
        kind => io::Error::new(
            kind,
            format!(
                "it needs a folder in '{}', or where {SETTING} says: {cause}",
                parent.display()
            ),
        ),
    })
}

/// The bytes of shared memory that can still be committed, if the system says.
pub(super) fn room() -> Option<u64> {
    let in_folder = has_memory().then(|| shm::free_bytes(&path().ok()?).ok()).flatten();
    // On Linux the folder may be a tmpfs that is larger than what the machine has left.
    let in_machine = shm::HAS_ANONYMOUS.then(sys::available_bytes).flatten();
    in_folder.into_iter().chain(in_machine).min()
}

/// Removes what the dead have left. A large folder is left to a thread, so that no call is slow for it.
pub(super) fn sweep(folder: &Path) {
    const FEW: usize = 48;
    let Ok(mut names) = folder.read_dir().map(|all| all.flatten().map(|it| it.file_name())) else {
        return;
    };
    let few = Vec::from_iter(names.by_ref().take(FEW));
    let folder = folder.to_owned();
    let look_at = move |names: Vec<_>| {
        for stem in Stem::all_of(&folder, names) {
            let _ = Seen::if_held(stem);
        }
    };
    if few.len() < FEW {
        return look_at(few);
    }
    if is_due(&BY_THREAD) {
        let _ = blocking::spawn(move || look_at(few.into_iter().chain(names).collect()));
    }
}

static AT_ALL: AtomicU64 = AtomicU64::new(0);
static BY_THREAD: AtomicU64 = AtomicU64::new(0);

/// Whether a second has passed since it last was.
fn is_due(next: &AtomicU64) -> bool {
    let now = sys::now();
    let then = (now + Duration::from_secs(1)).as_millis() as u64;
    next.fetch_update(Relaxed, Relaxed, |due| (now.as_millis() as u64 >= due).then_some(then))
        .is_ok()
}

/// The folder, for a new segment. It is swept now and then.
pub(super) fn swept() -> io::Result<PathBuf> {
    let folder = path()?;
    if is_due(&AT_ALL) {
        sweep(&folder);
    }
    Ok(folder)
}
