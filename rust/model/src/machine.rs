//! Simulated processes, which can be killed at any access to the words that they share.

use std::{
    any::{Any, TypeId},
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
};

/// The state of one execution. Shuttle runs all of its threads on one real thread.
#[derive(Default)]
pub struct Machine {
    /// The ledger's words that have been written.
    pub words: HashMap<usize, u64>,
    /// The process that has locked each byte of the ledger's file.
    pub locks: HashMap<u64, usize>,
    /// For each doomed process, the accesses to shared words that it has left.
    pub fuses: HashMap<usize, usize>,
    /// Each process's own instance of each global.
    pub globals: HashMap<(usize, TypeId), &'static dyn Any>,
    pub microseconds: u64,
    /// How many words one sleep can be on.
    pub capacity: usize,
    /// Whether a sleep may time out. Without that, a missed wake is a deadlock.
    pub times_out: bool,
    /// For each word's address, the last value whose sleepers were woken.
    pub woken: HashMap<usize, u64>,
    /// The threads that are asleep, each with the addresses of its words.
    pub asleep: Vec<(Vec<usize>, shuttle::thread::Thread)>,
}

thread_local!(static MACHINE: RefCell<Machine> = RefCell::default());
shuttle::thread_local!(static PROCESS: Cell<usize> = Cell::new(0));

pub fn with<T>(work: impl FnOnce(&mut Machine) -> T) -> T {
    MACHINE.with_borrow_mut(work)
}

pub fn process() -> usize {
    PROCESS.with(Cell::get)
}

pub fn spawn_in(
    process: usize,
    work: impl FnOnce() + Send + 'static,
) -> shuttle::thread::JoinHandle<()> {
    shuttle::thread::spawn(move || {
        PROCESS.with(|own| own.set(process));
        work();
    })
}

/// A dead process's threads run on to their ends, since shuttle cannot stop them. But they have no
/// effect on the others: its locks are gone, its stores are dropped, and its loads give zero.
pub fn is_dead(process: usize) -> bool {
    with(|machine| machine.fuses.get(&process) == Some(&0))
}

/// Lets any other thread run first.
pub fn switch() {
    shuttle::thread::sleep(std::time::Duration::ZERO);
}
