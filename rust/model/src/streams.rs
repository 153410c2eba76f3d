//! Producers and consumers on the core's own rings and blocks. Each block holds one number, which
//! whoever claims the block overwrites. So a block that is reused too soon shows as a wrong message.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    fs::File,
};

use shuttle::rand::{Rng, thread_rng};

use crate::{
    control::{Blocks, Feed, Fifo, Idle, Seat, Seats, format},
    machine::{self, Machine},
    raw::{Words, sync::AtomicU64, sys::locks},
};

/// A producer, and the number of its message.
type Item = (usize, usize);

const ITEMS: usize = 4;

/// What really happened.
#[derive(Default)]
struct Truth {
    contents: HashMap<usize, Item>,
    sent: HashSet<Item>,
    received: Vec<Item>,
}

thread_local!(static TRUTH: RefCell<Truth> = RefCell::default());

/// Notes something, unless this process is dead and so does nothing.
fn note<T>(change: impl FnOnce(&mut Truth) -> T) -> Option<T> {
    (!machine::is_dead(machine::process())).then(|| TRUTH.with_borrow_mut(change))
}

struct Process<'a> {
    words: &'a [AtomicU64],
    file: &'a File,
    seat: Seat,
    is_topic: bool,
}

impl Process<'_> {
    fn run(number: usize, is_topic: bool, work: impl FnOnce(&Process) -> Option<()>) {
        let file = &File::open(std::env::current_exe().unwrap()).unwrap();
        let words = &*Words::map(file, 0..format::WORDS).unwrap();
        locks::lock_byte(file, number as u64).unwrap();
        let seat = Seats(words).take(number, || Blocks(words).clear(number));
        work(&Process { words, file, seat, is_topic });
    }

    /// An error is a fault, except in a dead process, which reads only zeros.
    fn ok<T>(&self, result: crate::Result<T>) -> Option<T> {
        note(|_| result.unwrap())
    }

    fn idle(&self) -> Option<Vec<Option<Idle>>> {
        let is_alive =
            |seat| seat == self.seat.number || locks::is_byte_locked(self.file, seat as u64);
        Seats(self.words).vacate_dead(is_alive);
        let all = Vec::from_iter(0..Blocks(self.words).count());
        self.ok(Blocks(self.words).survey(&all, |busy| {
            let visit = |block, _: &dyn Fn() -> bool| {
                busy(block);
                Ok(())
            };
            if self.is_topic {
                Feed(self.words).for_each(visit)
            } else {
                Fifo(self.words).for_each(visit)
            }
        }))
    }

    fn send(&self, item: Item) -> Option<()> {
        let blocks = Blocks(self.words);
        let index = loop {
            let idle = self
                .idle()?
                .into_iter()
                .flatten()
                .next()
                .or_else(|| blocks.make(1, 64, 64, |at| at)?.pop())?;
            blocks.mark(self.seat, idle.index);
            match blocks.claim(idle) {
                Some(block) => break block.index,
                None => blocks.let_go(self.seat, idle.index),
            }
        };
        note(|truth| truth.contents.insert(index, item))?;
        match self.is_topic {
            true => {
                self.ok(Feed(self.words).publish(index))?;
                // As when the arena is full.
                if thread_rng().gen_ratio(1, 4) {
                    self.ok(Feed(self.words).drop_oldest())?;
                }
            }
            false => assert!(self.ok(Fifo(self.words).push(index, None))?),
        }
        note(|truth| truth.sent.insert(item))?;
        blocks.let_go(self.seat, index);
        Some(())
    }

    /// Holds a block, takes it if it is current, and reads it twice while others run.
    fn receive(
        &self,
        block: usize,
        is_current: impl Fn() -> bool,
        take: impl Fn() -> bool,
    ) -> Option<Option<Item>> {
        let (blocks, mut item) = (Blocks(self.words), None);
        blocks.mark(self.seat, block);
        blocks.join(block, None);
        if is_current() && take() {
            item = Some(note(|truth| truth.contents[&block])?);
            (0..20).for_each(|_| machine::switch());
            assert_eq!(
                item,
                Some(note(|truth| truth.contents[&block])?),
                "it was reused while held"
            );
        }
        blocks.let_go(self.seat, block);
        Some(item)
    }

    fn consume(&self, tries: usize) -> Option<()> {
        let (fifo, feed, mut got) = (Fifo(self.words), Feed(self.words), Vec::<Item>::new());
        let own = if self.is_topic { self.ok(feed.subscribe(self.seat, 2))? } else { None };
        for _ in 0..tries {
            (0..thread_rng().gen_range(0..80)).for_each(|_| machine::switch());
            let item = match own {
                Some(own) => match self.ok(feed.next(own))? {
                    Some(next) => self.receive(
                        next.block,
                        || feed.wants(own, next),
                        || feed.take(own, next).is_some(),
                    )?,
                    None => None,
                },
                None => match self.ok(fifo.front())? {
                    Some(front) => {
                        self.receive(front.block, || fifo.has(front), || fifo.take(front))?
                    }
                    None => None,
                },
            };
            if let Some(item) = item {
                assert!(
                    got.iter().all(|before| before.0 != item.0 || before.1 < item.1),
                    "{item:?} after {got:?}"
                );
                got.push(item);
                note(|truth| truth.received.push(item))?;
            }
        }
        own.into_iter().for_each(|own| feed.unsubscribe(own));
        Some(())
    }
}

/// Two producers and two consumers, of which `doomed` dies at some access to the shared words.
pub fn stream(is_topic: bool, doomed: Option<usize>) {
    machine::with(|machine| *machine = Machine::default());
    TRUTH.take();
    let fuse = thread_rng().gen_range(0..200);
    machine::with(|machine| machine.fuses.extend(doomed.map(|process| (process, fuse))));
    let threads = [1, 2, 3, 4].map(|process| {
        machine::spawn_in(process, move || {
            Process::run(process - 1, is_topic, |own| match process {
                1 | 2 => (0..ITEMS).try_for_each(|i| own.send((process, i))),
                _ => own.consume(2 * ITEMS),
            })
        })
    });
    threads.into_iter().for_each(|thread| thread.join().unwrap());

    // Whoever comes afterwards gets what is left, and finds every block idle.
    machine::with(|machine| machine.locks.clear());
    Process::run(0, is_topic, |own| {
        own.consume(if is_topic { 0 } else { 2 * ITEMS })?;
        let busy = own.idle()?.iter().filter(|idle| idle.is_none()).count();
        assert!(
            busy <= usize::from(doomed.is_some_and(|process| process <= 2)),
            "only a block half made is lost"
        );
        Some(())
    });
    let Truth { sent, received, .. } = TRUTH.take();
    if !is_topic {
        let distinct = HashSet::from_iter(received.iter().copied());
        assert_eq!(distinct.len(), received.len(), "an item came twice");
        let lost = sent.difference(&distinct).count();
        assert!(lost <= usize::from(doomed.is_some_and(|process| process > 2)), "{lost} were lost");
    }
}
