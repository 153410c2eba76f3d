//! A batch that a device puts together itself: one launch for each source, in one queue.

use super::{in_queue, transfer};
use crate::{
    dtype::DType,
    engine::Operand,
    error::Result,
    layout::Layout,
    lease::{self, Mode, Pace},
    memory::Memory,
    plan::{Operation, gpu},
    raw::blocking,
    transfer::{Elements, Output, needs_pins},
};

/// Given a layout of the output's shape and a source's number, the part that the source fills.
type Slot<'a> = &'a (dyn Fn(&Layout, usize) -> Result<Layout> + Sync);

impl Output<'_> {
    /// Whether [`write_slots`] can take these sources.
    pub fn is_on_device_for<'a>(self, sources: impl IntoIterator<Item = &'a Elements>) -> bool {
        let suits = |src: &Elements| {
            !needs_pins(src) && src.stored().is_none() && !self.dst.may_change(src)
        };
        self.dst.processor().is_some()
            && self.factors.into_iter().flatten().all(suits)
            && sources.into_iter().all(suits)
    }

    /// Whether its device can cast items of `dtype` to it.
    pub fn can_cast_on_device(self, dtype: &DType) -> bool {
        gpu::can_cast(dtype) && gpu::can_cast(&self.dst.dtype) && self.dst.is_aligned()
    }
}

/// Fills the output with `padding`, and then writes each source to its slot.
pub(crate) fn write_slots(
    output: Output,
    padding: Option<Operand>,
    sources: &[&Elements],
    slot: Slot,
) -> Result<()> {
    let (dst, factors) = (output.dst, || output.factors.into_iter().flatten());
    let read = || sources.iter().copied().chain(factors());
    let mut requests = vec![dst.request(Mode::Write)];
    requests.extend(read().map(|src| src.request(Mode::Read)));
    let write = || {
        in_queue(read().chain([dst]), |queue| {
            if let Some(Operand { span, layout, dtype, .. }) = padding {
                let mut item = vec![0; dtype.itemsize()];
                span.read(0, &mut item);
                let item = Elements::new(Memory::from_vec(item), dtype.clone(), layout.clone());
                transfer(Operation::copy(dst, &item), queue)?;
            }
            sources.iter().enumerate().try_for_each(|(number, src)| {
                let part = |of: &Elements| -> Result<Elements> {
                    Ok(of.with(slot(&*of.layout.as_source_for(&dst.layout)?, number)?))
                };
                let factors = output
                    .factors
                    .map(|[scale, bias]| Result::<_>::Ok([part(scale)?, part(bias)?]));
                let factors = factors.transpose()?;
                let factors = factors.as_ref().map(<[_; 2]>::each_ref);
                transfer(Operation { dst: &part(dst)?, src, factors }, queue)
            })
        })
    };
    lease::briefly(&requests, Pace::OnThisThread, write)
}

/// A copy of new host elements, on the output's device.
pub(crate) fn uploaded(src: &Elements, output: Output) -> Result<Elements> {
    blocking::detached(|| {
        let there = src.like(output.dst.processor())?;
        super::run(Operation::copy(&there, src)).map(|()| there)
    })
}
