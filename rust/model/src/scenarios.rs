//! Each function is one execution, which panics if a rule is broken.

use std::{
    fs::File,
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use shuttle::rand::{Rng, thread_rng};

use crate::{
    ErrorKind, Result,
    layout::Layout,
    lease::{self, Home, Keeper, Ledger, Location, Mode, Pace, Request, Scope, Terms},
    machine::{self, Machine, switch},
    raw::pool,
};

impl AsRef<Self> for Home {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// Who is using which bytes at this moment, by their own account.
#[derive(Default)]
struct Users(Mutex<Vec<(usize, Range<usize>, Mode)>>);

impl Users {
    /// Uses some bytes for a while. No live process may be using them in a way that clashes.
    fn touch(&self, bytes: Range<usize>, mode: Mode) -> Result<()> {
        let own = (machine::process(), bytes, mode);
        for other in self.0.lock().unwrap().iter() {
            let meets = own.1.start < other.1.end && other.1.start < own.1.end;
            let are_alive = !machine::is_dead(own.0) && !machine::is_dead(other.0);
            assert!(
                !(meets && are_alive && [mode, other.2].contains(&Mode::Write)),
                "{own:?} with {other:?}"
            );
        }
        self.0.lock().unwrap().push(own.clone());
        (0..thread_rng().gen_range(1..30)).for_each(|_| switch());
        let mut users = self.0.lock().unwrap();
        let place = users.iter().position(|other| *other == own).unwrap();
        users.remove(place);
        Ok(())
    }
}

fn window(home: &Keeper, bytes: &Range<usize>, mode: Mode) -> Arc<Scope> {
    let layout = Layout::bytes(bytes.start, bytes.len()).unwrap();
    Scope::open(
        home.clone(),
        None,
        (layout, mode),
        Terms { timeout: None, revocable: true, counts: true },
    )
    .unwrap()
}

fn briefly(
    home: &Keeper,
    through: Option<&Scope>,
    bytes: Range<usize>,
    mode: Mode,
    users: &Users,
) -> Result<()> {
    let layout = &Layout::bytes(bytes.start, bytes.len())?;
    let request = Request { home: (**home).as_ref(), through, layout, parts: None, mode };
    if through.is_none()
        && thread_rng().gen_ratio(1, 3)
        && let shared = request.home.ledger.as_ref().map(|_| &request)
        && let Some(touched) = lease::unopposed(shared, || users.touch(bytes.clone(), mode))
    {
        return touched;
    }
    lease::briefly(&[request], Pace::Quick, || users.touch(bytes, mode))
}

/// Takes a few windows and short leases, on random parts of four bytes.
fn lease_at_random(home: &Keeper, users: &Users) {
    for _ in 0..3 {
        let (start, mode) =
            (thread_rng().gen_range(0..3), [Mode::Read, Mode::Write][thread_rng().gen_range(0..2)]);
        let bytes = start..start + 2;
        if thread_rng().gen_ratio(1, 2) {
            let _window = window(home, &bytes, mode);
            users.touch(bytes, mode).unwrap();
        } else if let Err(error) = briefly(home, None, bytes, mode, users) {
            assert_eq!(error.kind(), ErrorKind::Alias);
        }
    }
}

/// Threads, each in the process of that number, lease one memory. Nobody uses bytes that another
/// is writing, every waiter is served, and no lease is left. Process 1 may be killed.
pub fn leases(processes: &[usize], kills: bool) {
    machine::with(|machine| *machine = Machine::default());
    if kills {
        let accesses = thread_rng().gen_range(1..150);
        machine::with(|machine| machine.fuses.insert(1, accesses));
    }
    let (users, count) = (Arc::new(Users::default()), processes.iter().max().unwrap() + 1);
    let home = |_| -> Keeper {
        // Any file will do, since it is never read.
        let file = || File::open(std::env::current_exe().unwrap()).unwrap();
        let ledger = (count > 1)
            .then(|| Arc::new(Ledger::open(crate::raw::sys::Kept::new(file())).unwrap()));
        Arc::new(Home { ledger, ..Home::at(Location::of(0)) })
    };
    let homes = Vec::from_iter((0..count).map(home));
    let threads = Vec::from_iter(processes.iter().map(|&process| {
        let (home, users) = (homes[process].clone(), users.clone());
        machine::spawn_in(process, move || lease_at_random(&home, &users))
    }));
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    briefly(&homes[0], None, 0..4, Mode::Write, &users).unwrap();
    assert_eq!(lease::lease_stats().leases, 0);
}

/// A window is unmapped while two threads copy through it. It ends only once they have finished or
/// been refused.
pub fn unmapping() {
    machine::with(|machine| *machine = Machine::default());
    let (home, users): (Keeper, _) =
        (Arc::new(Home::at(Location::of(0))), Arc::new(Users::default()));
    let scope = window(&home, &(0..4), Mode::Write);
    let threads = [0..3, 2..4].map(|bytes| {
        let (home, scope, users) = (home.clone(), scope.clone(), users.clone());
        machine::spawn_in(0, move || {
            let copied = briefly(&home, Some(&scope), bytes, Mode::Write, &users);
            assert!(copied.err().is_none_or(|error| error.kind() == ErrorKind::Closed));
        })
    });
    scope.unmap().unwrap();
    briefly(&home, None, 0..4, Mode::Write, &users).unwrap();
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

/// Two callers offer work to the pool, twice each. No helper is inside a caller's work once `run`
/// has returned, and no more join than were asked for.
pub fn pool() {
    machine::with(|machine| *machine = Machine::default());
    let caller = || {
        for helpers in [2, 1] {
            // Leaked, so that a late helper fails the test and does not read freed memory.
            let (joined, has_returned) =
                &*Box::leak(Box::new((AtomicUsize::new(0), AtomicBool::new(false))));
            let work = Box::leak(Box::new(move || {
                joined.fetch_add(1, SeqCst);
                (0..thread_rng().gen_range(1..10)).for_each(|_| switch());
                assert!(!has_returned.load(SeqCst));
            }));
            pool::run(helpers, work);
            has_returned.store(true, SeqCst);
            assert!((1..=1 + helpers).contains(&joined.load(SeqCst)));
        }
    };
    let other = machine::spawn_in(0, caller);
    caller();
    other.join().unwrap();
}
