//! The simulated operating system.

use std::{fs::File, io, time::Duration};

use crate::machine;

pub fn now() -> Duration {
    machine::with(|machine| {
        machine.microseconds += 300;
        Duration::from_micros(machine.microseconds)
    })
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
