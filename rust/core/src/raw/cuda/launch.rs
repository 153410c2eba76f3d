//! Runs a planned kernel, after checking that it stays inside its spans.

use std::{ffi::c_void, ops::Range, ptr::null};

use super::{device::Device, driver::Object, queue::Queue, region::End};
use crate::{
    error::Result,
    plan::gpu::{Digit, Digits, INLINE_BYTES, Kernel, Launch, THREADS, WORD},
};

const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");

/// The offsets that a launch touches in the destination, the source and the factors.
fn reach(Launch { kernel, grid, tiling, source_size, .. }: &Launch) -> [Range<i128>; 3] {
    let pair = 2 * grid.factor_size as i128;
    let mut reach = [0..grid.size.into(), 0..*source_size as i128, 0..pair];
    if *kernel != Kernel::Items {
        reach[1] = -i128::from(tiling.first)..i128::from(tiling.run) - i128::from(tiling.first);
    }
    let mut extend = |side: usize, stride: i64, last: u64| {
        let far = i128::from(stride) * i128::from(last);
        reach[side] = reach[side].start + far.min(0)..reach[side].end + far.max(0);
    };
    for cut in grid.cuts() {
        (0..3).for_each(|side| extend(side, cut.strides[side], cut.last));
    }
    let last = |digit: &Digit| u64::from(digit.len.by - 1);
    tiling.loads.all().iter().for_each(|digit| extend(1, digit.global, last(digit)));
    for digit in [&tiling.stores, &tiling.within].into_iter().flat_map(Digits::all) {
        extend(0, digit.global, last(digit));
        extend(2, digit.factor, last(digit));
    }
    reach
}

/// What a kernel is told of its source and its factors, apart from their addresses.
#[repr(C, align(16))]
struct Inputs {
    /// The bytes of each, if it is on the host. Its address is then null.
    inline: [[u8; INLINE_BYTES]; 2],
    /// Where the grid starts in those.
    starts: [u32; 2],
    /// How many 4-byte words of them are in use.
    count: u32,
    /// The offsets in the source that may be read. Whole words often take in more than a run.
    readable: [i64; 2],
    /// The offsets of the tiles that lie at least a word inside those.
    inner: [i64; 2],
}

impl Device {
    fn kernels(&self) -> Result<&[Object; 3]> {
        if let Some(kernels) = self.kernels.get() {
            return Ok(kernels);
        }
        let (mut module, mut kernels) = (Object::NULL, [Object::NULL; 3]);
        // SAFETY: the context is current, and the text ends with a NUL. It is never unloaded.
        self.call("load the CUDA kernels, which need driver 520 or later", |driver| unsafe {
            driver.cuModuleLoadData(&mut module, PTX.as_ptr().cast())
        })?;
        for (kernel, name) in kernels.iter_mut().zip([c"move_tiles", c"cast_tiles", c"items"]) {
            // SAFETY: the module is loaded.
            self.call("find a CUDA kernel", |driver| unsafe {
                driver.cuModuleGetFunction(kernel, module, name.as_ptr())
            })?;
        }
        Ok(self.kernels.get_or_init(|| kernels))
    }
}

impl Queue {
    /// Runs a copy on the device that has its destination. The source and the factors are there
    /// too, or else on the host, within [`INLINE_BYTES`] of an aligned start. Panics if it would
    /// leave a span.
    pub fn launch(&mut self, launch: &Launch, operands: &[End]) -> Result<()> {
        assert!(operands.len() == 2 + usize::from(launch.grid.factor_size > 0));
        let device = operands[0].region().expect("a kernel writes to a device").device;
        let (reach, mut addresses) = (reach(launch), [0_u64; 3]);
        let mut inputs = Inputs {
            inline: [[0; _]; 2],
            starts: [0; 2],
            count: 0,
            readable: [0; 2],
            inner: [0; 2],
        };
        for (i, operand) in operands.iter().enumerate() {
            let address = operand.address(launch.origin[i], &reach[i], i == 0);
            match operand {
                End::Device { region, .. } => {
                    assert!(std::ptr::eq(region.device, device), "a kernel spans two devices");
                    addresses[i] = address;
                }
                End::Host { span, .. } => {
                    span.read(0, &mut inputs.inline[i - 1][..span.len()]);
                    inputs.starts[i - 1] = (address - span.address() as u64) as u32;
                    inputs.count = ((i - 1) * INLINE_BYTES + span.len()).div_ceil(4) as u32;
                }
            }
        }
        if addresses[1] != 0 {
            inputs.readable = [reach[1].start, reach[1].end].map(|offset| offset as i64);
            let far = launch.grid.cuts().iter().map(|cut| cut.strides[1] * cut.last as i64);
            let (first, word) = (-i64::from(launch.tiling.first), WORD as i64);
            inputs.inner = far.fold([first + word, first - word], |[low, high], far| {
                [low + far.min(0), high + far.max(0)]
            });
        }
        let kernel = device.kernels()?[launch.kernel as usize];
        let [dst, src, factors] = addresses.each_ref().map(|at| std::ptr::from_ref(at).cast());
        let (grid, tiling) = (&raw const launch.grid, &raw const launch.tiling);
        let arguments: [*const c_void; 6] =
            [dst, src, factors, grid.cast(), tiling.cast(), (&raw const inputs).cast()];
        let (blocks, regions) = (launch.blocks, operands.iter().filter_map(End::region));
        // SAFETY: the context is current, and these are the six arguments that every kernel takes,
        // which the driver copies. All that they reach was checked, and its release waits for it.
        self.step(device, regions, "run a CUDA kernel", |driver| unsafe {
            let (stream, arguments) = (Object::NULL, arguments.as_ptr());
            driver.cuLaunchKernel(kernel, blocks, 1, 1, THREADS, 1, 1, 0, stream, arguments, null())
        })
    }
}
