//! Processes that open one name, and leave it, on the core's own `Tenancy`.
//!
//! The name's directory is one word here. A rename swaps it from zero, and the removal of a segment's
//! file swaps it back.

use std::{cell::RefCell, collections::HashMap, fs::File, sync::atomic::Ordering::SeqCst};

use shuttle::rand::{Rng, thread_rng};

use crate::{
    machine::{self, Machine},
    raw::{Words, sync::AtomicU64, sys::locks},
    tenancy::Tenancy,
};

const PROCESSES: usize = 4;
const ROUNDS: usize = 3;

// The segment that each process has open.
thread_local!(static OPEN: RefCell<HashMap<usize, u64>> = RefCell::default());

/// Word 0 is the name, and each other is the stamp of the segment with that id.
struct Folder<'a> {
    words: &'a [AtomicU64],
    file: &'a File,
    process: usize,
}

impl Folder<'_> {
    fn byte(id: u64, process: usize) -> u64 {
        16 * id + process as u64
    }

    fn lock(&self, id: u64) {
        machine::switch();
        locks::lock_byte(self.file, Self::byte(id, self.process)).unwrap();
    }

    /// If it has, its name is freed, as late as may be.
    fn has_ended(&self, id: u64) -> bool {
        let is_held = || {
            machine::switch();
            let holder =
                |process| machine::with(|it| it.locks.get(&Self::byte(id, process)).copied());
            (1..=PROCESSES).filter_map(holder).any(|holder| !machine::is_dead(holder))
        };
        let has_ended = Tenancy(&self.words[id as usize]).end_unless(is_held);
        if has_ended {
            (0..thread_rng().gen_range(0..30)).for_each(|_| machine::switch());
            let _ = self.words[0].compare_exchange(id, 0, SeqCst, SeqCst);
        }
        has_ended
    }

    fn leave(&self, id: u64) {
        machine::with(|machine| machine.locks.remove(&Self::byte(id, self.process)));
        self.has_ended(id);
    }

    /// `own` is the id for a new segment. `None` once this process is dead.
    fn open(&self, own: u64) -> Option<u64> {
        self.lock(own);
        while !machine::is_dead(self.process) {
            match self.words[0].load(SeqCst) {
                0 if self.words[0].compare_exchange(0, own, SeqCst, SeqCst).is_ok() => {
                    return Some(own);
                }
                id if id == 0 || self.has_ended(id) => {}
                id => {
                    self.lock(id);
                    let has_joined = Tenancy(&self.words[id as usize]).join();
                    self.leave(if has_joined { own } else { id });
                    if has_joined {
                        return Some(id);
                    }
                }
            }
        }
        None
    }
}

/// At no moment do two live processes have different segments. Process 1 may die at any shared word.
pub fn rivals(one_dies: bool) {
    machine::with(|machine| *machine = Machine::default());
    OPEN.take();
    let fuse = thread_rng().gen_range(1..30);
    machine::with(|machine| machine.fuses.extend(one_dies.then_some((1, fuse))));
    let run = |process: usize| {
        let file = &File::open(std::env::current_exe().unwrap()).unwrap();
        let folder = Folder { words: &Words::map(file, 0..64).unwrap(), file, process };
        for round in 0..ROUNDS {
            let Some(id) = folder.open((ROUNDS * process + round) as u64) else { return };
            OPEN.with_borrow_mut(|open| {
                open.insert(process, id);
                open.retain(|&process, _| !machine::is_dead(process));
                let one = open.values().next();
                assert!(open.values().all(|id| Some(id) == one), "one name gave {open:?}");
            });
            (0..thread_rng().gen_range(0..20)).for_each(|_| machine::switch());
            OPEN.with_borrow_mut(|open| open.remove(&process));
            folder.leave(id);
        }
    };
    let threads = Vec::from_iter((1..=PROCESSES).map(|it| machine::spawn_in(it, move || run(it))));
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    let is_free = machine::with(|machine| machine.words.get(&0).is_none_or(|&id| id == 0));
    assert!(is_free || one_dies, "the last holder left the name taken");
}
