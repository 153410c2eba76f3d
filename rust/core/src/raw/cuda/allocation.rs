//! Device memory from the driver, or from the spares.
//!
//! Allocating and freeing take far longer than most copies. So freed blocks are kept as the heap's
//! are: they take at most an eighth of what the device had free, and for at most a second. Only a
//! megabyte may stay for longer. A framework may have left work queued on a block. So its next
//! owner waits for the device after taking it, as a view's first operation does anyway.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{
    device::{Device, MAX_DEVICES},
    driver::Driver,
};
use crate::{
    error::{ErrorKind, Result},
    raw::{
        blocking,
        chore::Chore,
        shelf::{SWEEP_EVERY, Shelf, UNWATCHED},
    },
};

/// One allocation of the driver's.
struct Block {
    device: &'static Device,
    address: u64,
    size: usize,
    /// Whether a copy had it last, so that no framework knew its address.
    is_temporary: bool,
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the context is current, and the address is freed once. The driver first waits for
        // the work that may use it.
        let free = |driver: &Driver| unsafe { driver.cuMemFree_v2(self.address) };
        // It fails in a forked child, whose parent still owns the memory, and at exit.
        let _ = self.device.call_beside_capture("free device memory", free);
    }
}

struct Spares {
    shelf: Shelf<Block>,
    /// The bytes that they may take, as of the driver's last allocation.
    room: usize,
}

/// A forked child must not call this: another thread may have had the lock.
fn spares(device: usize) -> MutexGuard<'static, Spares> {
    static ALL: [Mutex<Spares>; MAX_DEVICES] =
        [const { Mutex::new(Spares { shelf: Shelf::EMPTY, room: 0 }) }; MAX_DEVICES];
    ALL[device].lock().unwrap_or_else(PoisonError::into_inner)
}

/// Owns a block, and leaves it as a spare.
pub(super) struct Allocation(Option<Block>);

impl Allocation {
    pub fn new(device: &'static Device, len: usize, is_temporary: bool) -> Result<Self> {
        Driver::get()?;
        // Small sizes are few, so that a spare is likely to fit.
        let size = if len < UNWATCHED { len.next_power_of_two().max(512) } else { len };
        let spare = spares(device.ordinal()).shelf.take(size, |_| true);
        if let Some(mut block) = spare {
            // Its copy has waited already, but perhaps before another thread let go of this block.
            if is_temporary && !block.is_temporary {
                device.wait()?;
            }
            block.is_temporary = is_temporary;
            return Ok(Self(Some(block)));
        }
        let (mut address, mut free, ordinal) = (0, 0, device.ordinal());
        let mut allocate = || {
            let doing = format_args!("allocate {len} bytes on CUDA device {ordinal}");
            // SAFETY: the context is current.
            device.call(doing, |driver| unsafe {
                if size >= UNWATCHED / 2 {
                    driver.cuMemGetInfo_v2(&mut free, &mut 0);
                }
                driver.cuMemAlloc_v2(&mut address, size)
            })
        };
        allocate().or_else(|error| {
            if error.kind() != ErrorKind::OutOfMemory {
                return Err(error);
            }
            let all = std::mem::replace(&mut spares(ordinal).shelf, Shelf::EMPTY);
            drop(all);
            allocate()
        })?;
        if free > 0 {
            spares(ordinal).room = free / 8;
        }
        Ok(Self(Some(Block { device, address, size, is_temporary })))
    }

    pub fn address(&self) -> u64 {
        self.0.as_ref().expect("it is taken only on drop").address
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Some(block) = self.0.take().filter(|_| !Driver::is_parents()) else { return };
        let (device, size) = (block.device.ordinal(), block.size);
        let mut spares = spares(device);
        let is_watched =
            spares.shelf.bytes() + size > UNWATCHED && size <= spares.room && SWEEP.request();
        let room = if is_watched { spares.room.max(UNWATCHED) } else { UNWATCHED };
        let evicted = spares.shelf.put(block, size, room);
        drop(spares);
        if !evicted.is_empty() {
            blocking::detached(|| drop(evicted));
        }
    }
}

static SWEEP: Chore = Chore::new(SWEEP_EVERY, || {
    let has_more = |device| {
        let mut spares = spares(device);
        let (stale, has_more) = (spares.shelf.sweep(), spares.shelf.bytes() > 0);
        drop((spares, stale));
        has_more
    };
    (0..MAX_DEVICES).map(has_more).fold(false, std::ops::BitOr::bitor)
});
