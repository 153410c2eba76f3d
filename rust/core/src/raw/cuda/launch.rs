//! Runs a planned kernel, after checking that it stays inside its spans.

use std::{ffi::c_void, ops::Range, ptr::null_mut};

use cudarc::driver::sys;

use super::{
    device::{Device, check},
    region::Cursor,
};
use crate::{
    error::Result,
    plan::gpu::{Digit, Digits, Kernel, Launch, THREADS},
};

const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");

/// The offsets that a launch touches in the destination, the source and the factors.
fn reach(Launch { kernel, grid, tiling, source_size, .. }: &Launch) -> [Range<i128>; 3] {
    let pair = 2 * grid.factor_size as i128;
    let mut reach = [0..grid.size.into(), 0..*source_size as i128, 0..pair];
    if *kernel != Kernel::Items {
        let (first, words) = (i128::from(tiling.first), i128::from(tiling.words));
        reach[1] = -first
            ..words * i128::from(tiling.width) + i128::from(tiling.head + tiling.tail) - first;
    }
    let mut extend = |side: usize, stride: i64, last: u64| {
        let far = i128::from(stride) * i128::from(last);
        reach[side] = reach[side].start + far.min(0)..reach[side].end + far.max(0);
    };
    for cut in grid.cuts() {
        (0..3).for_each(|side| extend(side, cut.strides[side], cut.last));
    }
    let last = |digit: &Digit| u64::from(digit.len - 1);
    tiling.loads.all().iter().for_each(|digit| extend(1, digit.global, last(digit)));
    for digit in [&tiling.stores, &tiling.within].into_iter().flat_map(Digits::all) {
        extend(0, digit.global, last(digit));
        extend(2, digit.factor, last(digit));
    }
    reach
}

impl Device {
    fn kernels(&self) -> Result<&[sys::CUfunction; 3]> {
        if let Some(kernels) = self.kernels.get() {
            return Ok(kernels);
        }
        let (mut module, mut functions) = (null_mut(), [null_mut(); 3]);
        self.enter(|| {
            // SAFETY: the context is current, and the text ends with a NUL. It is never unloaded.
            let loaded = unsafe { sys::cuModuleLoadData(&mut module, PTX.as_ptr().cast()) };
            check(loaded, "load the CUDA kernels, which need driver 520 or later")?;
            let names = [c"move_tiles", c"cast_tiles", c"items"];
            functions.iter_mut().zip(names).try_for_each(|(function, name)| {
                // SAFETY: the module is loaded.
                let found = unsafe { sys::cuModuleGetFunction(function, module, name.as_ptr()) };
                check(found, "find a CUDA kernel")
            })
        })?;
        Ok(self.kernels.get_or_init(|| functions))
    }

    /// Runs a copy among this device's regions. Panics if it would leave a span.
    pub fn run(&self, launch: &Launch, operands: &[Cursor]) -> Result<()> {
        assert!(operands.len() == 2 + usize::from(launch.grid.factor_size > 0));
        let (reach, mut addresses) = (reach(launch), [0_u64; 3]);
        for (i, operand) in operands.iter().enumerate() {
            assert!(std::ptr::eq(operand.region.device, self), "a kernel spans two devices");
            addresses[i] = operand.address(launch.origin[i], &reach[i], i == 0);
        }
        let function = self.kernels()?[launch.kernel as usize];
        let [dst, src, factors] = addresses.each_ref().map(|at| std::ptr::from_ref(at).cast());
        let mut arguments: [*const c_void; 5] =
            [dst, src, factors, (&raw const launch.grid).cast(), (&raw const launch.tiling).cast()];
        let (blocks, arguments) = (launch.blocks, arguments.as_mut_ptr().cast());
        // SAFETY: the context is current, and these are the five arguments that every kernel
        // takes, which the driver only reads. All that they reach was checked, and stays borrowed
        // until the device has finished.
        self.in_order("run a CUDA kernel", || unsafe {
            let (stream, extra) = (null_mut(), null_mut());
            sys::cuLaunchKernel(function, blocks, 1, 1, THREADS, 1, 1, 0, stream, arguments, extra)
        })
    }
}
