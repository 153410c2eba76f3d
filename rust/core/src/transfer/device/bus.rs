//! Copies that need no kernel: the driver's own, and those that are staged in pinned memory.
//!
//! A device reaches only host memory that is pinned. The driver would stage any other on one thread.
//! Here the copy engine's threads fill or empty one buffer, closing gaps as they go, while the other
//! crosses the bus.

use std::sync::{Mutex, PoisonError};

use crate::{
    engine,
    error::Result,
    layout::Layout,
    memory::Memory,
    plan::gpu::Runs,
    raw::{
        Region,
        cuda::{self, Queue},
    },
    transfer::Elements,
};

/// The bytes in a staging buffer.
const STAGE: usize = 8 << 20;

/// Bytes. The driver stages a shorter run sooner than threads could wake.
const STAGE_FROM: usize = 1 << 20;

/// Pinning takes far longer than a copy, so the buffers of this many simultaneous copies are kept.
const KEPT: usize = 8;

/// Copies elements of one type and shape, unless they must be rearranged. Returns whether it did.
pub(super) fn try_copy(dst: &Elements, src: &Elements, queue: &mut Queue) -> Result<bool> {
    let (host, device) = match [dst, src].map(Elements::processor) {
        [None, None] => return Ok(false),
        [None, Some(_)] => (Some(dst), src),
        [Some(_), None] => (Some(src), dst),
        [Some(_), Some(_)] => (None, dst),
    };
    let runs = Runs::of([&dst.layout, &src.layout]);
    let is_direct = match host {
        None => runs.is_one(),
        Some(_) if runs.is_one() && dst.layout.nbytes() < STAGE_FROM => true,
        Some(host) if host.layout.itemsize() > STAGE => true,
        Some(host) => {
            runs.suit_the_bus() && cuda::is_pinned(host.memory.span(), host.layout.span())
        }
    };
    if is_direct {
        let ends = [dst.end(), src.end()];
        return runs.calls().try_for_each(|at| queue.copy(&ends, at, runs.rows)).map(|()| true);
    }
    // The repeats of a broadcast should not cross.
    let Some(host) = host.filter(|host| host.layout.axes().all(|(n, step)| n == 1 || step != 0))
    else {
        return Ok(false);
    };
    if !Runs::of([&device.layout, &host.closed_up()?]).is_one() {
        return Ok(false);
    }
    with_buffers(device, |buffers| stage([device, host], std::ptr::eq(host, src), buffers, queue))?;
    Ok(true)
}

/// Lends two staging buffers. The queue has refused a forked child, which must not take the lock.
fn with_buffers(device: &Elements, then: impl FnOnce(&[Memory; 2]) -> Result<()>) -> Result<()> {
    static SPARE: Mutex<Vec<[Memory; 2]>> = Mutex::new(Vec::new());
    let spare = || SPARE.lock().unwrap_or_else(PoisonError::into_inner);
    let device = device.cuda_region().expect("it is on a device").device;
    // Where nothing can be pinned, the driver stages these in turn.
    let new = || cuda::pinned(device, STAGE).or_else(|_| Region::zeroed(STAGE)).map(Memory::owned);
    let kept = spare().pop();
    let buffers = kept.map_or_else(|| Result::<_>::Ok([new()?, new()?]), Ok)?;
    then(&buffers)?;
    let mut spare = spare();
    if spare.len() < KEPT {
        spare.push(buffers);
    }
    Ok(())
}

/// Copies between the host and the same layout, closed up, on a device.
fn stage(
    [device, host]: [&Elements; 2],
    is_upload: bool,
    buffers: &[Memory; 2],
    queue: &mut Queue,
) -> Result<()> {
    // The first piece and the last overlap nothing, so a short copy takes smaller ones.
    let bytes = (device.layout.nbytes() / 4).clamp(STAGE_FROM, STAGE);
    let shape = device.piece(bytes);
    let layouts = device.layout.tiles(&shape)?.zip(host.layout.tiles(&shape)?);
    let piece = |((there, here), buffer): ((Layout, Layout), &Memory)| {
        let layout = there.counted_from(there.span().start);
        let staged = Elements::new(buffer.clone(), device.dtype.clone(), layout);
        Piece { device: device.with(there), staged, host: host.with(here), is_upload }
    };
    let mut before = None;
    for next in layouts.zip(buffers.iter().cycle()).map(piece).map(Some).chain([None]) {
        let (on_bus, on_cpu) = if is_upload { (&before, &next) } else { (&next, &before) };
        let meanwhile = || on_cpu.as_ref().map_or(Ok(()), Piece::copy_on_cpu);
        match on_bus {
            Some(piece) => piece.cross_during(queue, meanwhile)?,
            None => meanwhile()?,
        }
        before = next;
    }
    Ok(())
}

/// The same elements in the three places that they pass.
struct Piece {
    device: Elements,
    staged: Elements,
    host: Elements,
    is_upload: bool,
}

impl Piece {
    fn copy_on_cpu(&self) -> Result<()> {
        let (staged, host) = (self.staged.operand(), self.host.operand());
        if self.is_upload { engine::copy(staged, host) } else { engine::copy(host, staged) }
    }

    fn cross_during(
        &self,
        queue: &mut Queue,
        meanwhile: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (device, staged, layout) = (self.device.end(), self.staged.end(), &self.staged.layout);
        let ends = if self.is_upload { [device, staged] } else { [staged, device] };
        queue.copy_during(&ends, -(layout.offset() as isize), layout.nbytes(), meanwhile)
    }
}
