//! One operation's work on the devices, in order, with one wait before it and one after.

use super::{
    device::Device,
    driver::{Driver, Object, Pitched, PitchedEnd, Status},
    region::{End, Region},
};
use crate::{error::Result, plan::gpu::Rows};

/// Each step goes to a device's default stream, and so follows the one before.
///
/// A step may still be running when its method returns, but it has then finished with the host's
/// memory. A device's may be dropped meanwhile: it is freed, or given to anything but a later step,
/// only once the device has been waited for.
pub(crate) struct Queue {
    /// The devices whose earlier work has been waited for.
    awaited: u64,
    /// The device that may be running steps.
    busy: Option<&'static Device>,
}

impl Queue {
    /// Has `steps` fill a queue, and waits for what it queued, even if it fails.
    pub fn run<T>(steps: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut queue = Self { awaited: 0, busy: None };
        let result = steps(&mut queue)?;
        queue.finish().map(|()| result)
    }

    /// Waits for the work that the device had before this queue.
    pub fn follow(&mut self, device: &Device) -> Result<()> {
        if self.awaited & 1 << device.ordinal() == 0 {
            device.wait()?;
            self.awaited |= 1 << device.ordinal();
        }
        Ok(())
    }

    /// Waits for the devices that it has not followed, which may be copying pinned memory.
    pub fn follow_others(&self) -> Result<()> {
        let is_other = |device: &&Device| self.awaited & 1 << device.ordinal() == 0;
        Device::active()?.into_iter().filter(is_other).try_for_each(Device::drain)
    }

    /// Waits for the steps so far.
    fn finish(&mut self) -> Result<()> {
        // SAFETY: the context is current.
        let wait = |driver: &Driver| unsafe { driver.cuStreamSynchronize(Object::NULL) };
        let busy = self.busy.take();
        busy.map_or(Ok(()), |busy| busy.call("finish a copy on a CUDA device", wait))
    }

    /// Has `issue` queue one step, which uses `regions`, with the context current.
    pub(super) fn step<'a>(
        &mut self,
        device: &'static Device,
        regions: impl IntoIterator<Item = &'a Region>,
        doing: &str,
        issue: impl FnOnce(&Driver) -> Status,
    ) -> Result<()> {
        if self.busy.is_some_and(|busy| !std::ptr::eq(busy, device)) {
            self.finish()?;
        }
        self.follow(device)?;
        for region in regions {
            self.follow(region.device)?;
        }
        self.busy = Some(device);
        device.call(doing, issue)
    }

    pub fn clear(&mut self, region: &Region) -> Result<()> {
        let bytes = region.addresses();
        assert!(region.is_writable());
        // SAFETY: the context is current, and the region has these bytes.
        self.step(region.device, [region], "clear device memory", |driver| unsafe {
            driver.cuMemsetD8_v2(bytes.start as u64, 0, bytes.len())
        })
    }

    /// Copies rows that do not overlap, and start `shifts` from each end's position. At least one
    /// end is on a device.
    pub fn copy(&mut self, ends: &[End; 2], shifts: [isize; 2], rows: Rows) -> Result<()> {
        let (Rows { width, height, pitches }, regions) = (rows, ends.each_ref().map(End::region));
        let [dst, src] = [0, 1].map(|i| {
            let len = (height - 1) as i128 * pitches[i] as i128 + width as i128;
            ends[i].address(shifts[i], &(0..len), i == 0)
        });
        let device = regions[0].or(regions[1]).expect("one end is on a device").device;
        let peer = regions[1].map(|src| src.device).filter(|&from| !std::ptr::eq(from, device));
        if let Some(peer) = peer {
            assert!(height == 1, "rows cross between devices one at a time");
            device.introduce(peer);
            peer.introduce(device);
        }
        // SAFETY: the context is current, and the rows were checked. These calls return once they
        // have finished with the host's memory.
        let issue = |driver: &Driver| unsafe {
            match (peer, height) {
                // Only this call copes with every kind of memory between two devices.
                (Some(peer), _) => {
                    driver.cuMemcpyPeer(dst, device.context, src, peer.context, width)
                }
                (None, 1) => driver.cuMemcpy(dst, src, width),
                (None, _) => {
                    let [dst, src] =
                        [(dst, 0), (src, 1)].map(|(at, i)| PitchedEnd::new(at, pitches[i]));
                    driver.cuMemcpy2DUnaligned_v2(&Pitched { src, dst, width, height })
                }
            }
        };
        self.step(device, regions.into_iter().flatten(), "copy to or from a CUDA device", issue)
    }

    /// Copies `len` bytes between a device and pinned memory while `meanwhile` runs, and waits. They
    /// start `shift` from both positions.
    pub fn copy_during(
        &mut self,
        ends: &[End; 2],
        shift: isize,
        len: usize,
        meanwhile: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let [dst, src] = [0, 1].map(|i| ends[i].address(shift, &(0..len as i128), i == 0));
        let region = ends.iter().find_map(End::region).expect("one end is on a device");
        self.follow(region.device)?;
        self.finish()?;
        // Even a panic must not end the borrow of the host's memory before the copy. A queue waits
        // when it is dropped, so the copy gets one of its own.
        let mut own = Self { awaited: self.awaited, busy: None };
        // SAFETY: the context is current. Both runs were checked, and outlive `own`.
        own.step(region.device, [], "copy to or from a CUDA device", |driver| unsafe {
            driver.cuMemcpyAsync(dst, src, len, Object::NULL)
        })?;
        meanwhile().and_then(|()| own.finish())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
