//! Routes the padding of one array: to the host's engine, or to a device that fills a constant border.

use std::borrow::Cow;

use super::{Elements, Output, fetched};
use crate::{
    engine::{self, Operand},
    error::Result,
    plan::{border::Border, tuning::OWN_COPY},
};

/// `widths` are each axis's padding before and after. `item` is a constant border's value.
pub(crate) fn pad(
    x: &Elements,
    widths: &[[usize; 2]],
    border: Border,
    item: Operand,
    output: Output,
) -> Result<()> {
    let is_constant = border == Border::Constant;
    #[cfg(feature = "cuda")]
    if is_constant
        && output.is_on_device_for([x])
        // The host had better narrow the items before they cross the bus.
        && (x.memory.cuda_device().is_some() || x.dtype.itemsize() <= output.dst.dtype.itemsize())
    {
        let starts = Vec::from_iter(widths.iter().map(|[before, _]| *before));
        let middle = |whole: &crate::layout::Layout, _| Ok(whole.cut(&starts, x.layout.shape()));
        return super::device::write_slots(output, Some(item), &[x], &middle);
    }
    // A scaled border has a piece for each corner, which with many axes takes longer than the bytes do.
    let sides = widths.iter().map(|pair| 1 + pair.iter().filter(|&&width| width > 0).count());
    let has_corners = output.factors.is_some() && !is_constant;
    let effort = if has_corners { sides.fold(OWN_COPY, usize::saturating_mul) } else { 0 };
    x.settle()?;
    let x = &*if x.is_at_hand() { Cow::Borrowed(x) } else { fetched(x)? };
    output.on_host(Some(&x.exact_dtype()).filter(|_| !is_constant), |output| {
        output.write(
            x.reads(),
            |dst| dst.may_change(x),
            output.pace(effort),
            |target| engine::pad(target, x.operand(), widths, border, item),
        )
    })
}
