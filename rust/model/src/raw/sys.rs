//! The simulated operating system.

use std::{fs::File, io, time::Duration};

use crate::machine;

pub fn now() -> Duration {
    machine::with(|machine| {
        machine.microseconds += 300;
        Duration::from_micros(machine.microseconds)
    })
}

pub fn random_id() -> io::Result<u128> {
    Ok(1)
}

pub mod futex {
    use std::ptr::from_ref;

    use shuttle::{
        rand::{Rng, thread_rng},
        thread,
    };

    use super::{Duration, machine};
    use crate::raw::sync::AtomicU64;

    /// Each word's address, what was seen there, and its number if it is shared.
    #[derive(Default)]
    pub struct Set(Vec<(usize, u64, Option<usize>)>);

    impl Set {
        pub fn capacity() -> usize {
            machine::with(|machine| machine.capacity)
        }

        pub fn add(&mut self, word: &AtomicU64, _: u128, seen: u64) {
            let number = if let &AtomicU64::Shared(number) = word { Some(number) } else { None };
            self.0.push((from_ref(word).addr(), seen, number));
        }

        pub fn sleep(self, time: Duration) {
            assert!((1..=Self::capacity()).contains(&self.0.len()));
            machine::switch();
            let me = thread::current();
            if machine::with(|machine| machine.times_out) {
                let passed = time.as_micros() as u64 * u64::from(thread_rng().gen_ratio(1, 2));
                return machine::with(|machine| machine.microseconds += passed);
            }
            // As in the kernel, comparing the words and joining the sleepers is one step.
            let sleeps = machine::with(|machine| {
                let is_same = |&(address, seen, number): &(usize, u64, Option<usize>)| match number
                {
                    Some(number) => machine.words[&number] == seen,
                    None => machine.woken.get(&address).is_none_or(|&last| last < seen),
                };
                let sleeps = self.0.iter().all(is_same);
                machine
                    .asleep
                    .extend(sleeps.then(|| (self.0.iter().map(|it| it.0).collect(), me.clone())));
                sleeps
            });
            while sleeps && machine::with(|it| it.asleep.iter().any(|it| it.1.id() == me.id())) {
                thread::park();
            }
        }
    }

    pub fn sleep(word: &AtomicU64, segment: u128, seen: u64, time: Duration) {
        let mut set = Set::default();
        set.add(word, segment, seen);
        set.sleep(time);
    }

    pub fn wake_all(word: &AtomicU64, _: u128, seen: u64) {
        machine::switch();
        if machine::is_dead(machine::process()) {
            return;
        }
        let address = from_ref(word).addr();
        let woken = machine::with(|machine| {
            machine.woken.entry(address).and_modify(|last| *last = seen.max(*last)).or_insert(seen);
            Vec::from_iter(machine.asleep.extract_if(.., |it| it.0.contains(&address)))
        });
        woken.into_iter().for_each(|(_, thread)| thread.unpark());
    }
}

pub struct Kept(File);

impl Kept {
    pub fn new(file: File) -> Self {
        Self(file)
    }

    pub fn get(&self) -> crate::Result<&File> {
        Ok(&self.0)
    }
}

pub mod fork {
    use std::any::TypeId;

    use shuttle::sync::Mutex;

    use crate::{machine, raw::sync::MutexGuard};

    pub trait Global: Sized + 'static {
        const FIRST: Self;

        fn lock() -> MutexGuard<'static, Self> {
            let key = (machine::process(), TypeId::of::<Self>());
            let state = machine::with(|machine| {
                *machine
                    .globals
                    .entry(key)
                    .or_insert_with(|| Box::leak(Box::new(Mutex::new(Self::FIRST))))
            });
            let mutex: &Mutex<Self> = state.downcast_ref().unwrap();
            MutexGuard(mutex, mutex.lock().unwrap())
        }
    }

    macro_rules! global {
        ($type:ty = $first:expr, forked: $forked:expr) => {
            impl Global for $type {
                const FIRST: Self = $first;
            }
        };
    }

    pub(crate) use global;

    pub fn generation() -> u32 {
        0
    }
}

pub mod locks {
    use super::{File, io, machine};

    pub fn lock_byte(_: &File, at: u64) -> io::Result<()> {
        let process = machine::process();
        if !machine::is_dead(process) {
            machine::with(|machine| machine.locks.insert(at, process));
        }
        Ok(())
    }

    pub fn is_byte_locked(_: &File, at: u64) -> bool {
        machine::switch();
        let holder = machine::with(|machine| machine.locks.get(&at).copied());
        holder.is_some_and(|holder| holder != machine::process() && !machine::is_dead(holder))
    }
}

pub mod shm {
    use super::{File, io};

    pub fn commit(_: &File, _: usize, _: usize) -> io::Result<()> {
        Ok(())
    }
}
