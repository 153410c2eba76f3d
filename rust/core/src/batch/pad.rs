//! Padding one array.

use super::Batch;
use crate::{
    dtype::DType,
    engine,
    error::{Result, Tuple, bail},
    layout::{Dims, Order},
    lease::Mode,
    plan::{border::Border, tuning::OWN_COPY},
    transfer,
    view::View,
};

impl Batch<'_> {
    /// Puts a border around `x`, as `np.pad` does. Each axis has a width before it and one after.
    pub fn pad(&self, x: &View, widths: &[[usize; 2]], border: Border) -> Result<View> {
        let (own, dtype) = (Tuple(x.shape()), self.chosen_dtype().unwrap_or(x.dtype()));
        if widths.len() != x.shape().len() {
            bail!(
                Layout,
                "shape {own} needs {} pairs of widths, not {}",
                own.0.len(),
                widths.len()
            );
        }
        let mut shape = Dims::new();
        for (axis, (&len, &[before, after])) in x.shape().iter().zip(widths).enumerate() {
            shape.push(len.saturating_add(before).saturating_add(after));
            if len == 0 && shape[axis] > 0 && border != Border::Constant {
                bail!(Layout, "axis {axis} of shape {own} is empty, so only a constant can pad it");
            }
        }
        x.check_open()?;
        self.check_cast(x.dtype(), dtype)?;
        let is_scaled_border = self.factors.is_some() && border != Border::Constant;
        if is_scaled_border && x.dtype().block_size() > 1 {
            // Such a border takes single elements out of blocks.
            return self.pad(&x.copy_as(DType::of::<f32>(), Order::C)?, widths, border);
        }
        // It also has a piece for each corner, which with many axes takes longer than the bytes do.
        let sides = widths.iter().map(|pair| 1 + pair.iter().filter(|&&width| width > 0).count());
        let effort = if is_scaled_border { sides.fold(OWN_COPY, usize::saturating_mul) } else { 0 };
        let unconverted = Some(x.dtype()).filter(|_| border != Border::Constant);
        self.with_padding(dtype, |item| {
            self.fill(&shape, dtype, |output| {
                #[cfg(feature = "cuda")]
                if border == Border::Constant
                    && output.is_on_device_for([x.elements()])
                    // The host had better narrow the items before they cross the bus.
                    && (x.memory().cuda_device().is_some() || x.dtype().itemsize() <= dtype.itemsize())
                {
                    let starts = Dims::from_iter(widths.iter().map(|[before, _]| *before));
                    let middle = |whole: &crate::layout::Layout, _| Ok(whole.cut(&starts, own.0));
                    return transfer::write_slots(output, Some(item), &[x.elements()], &middle);
                }
                x.memory().settle()?;
                let x = &*transfer::fetched(x.elements())?;
                output.on_host(unconverted, |output| {
                    output.write(
                        [x.request(Mode::Read)].into_iter(),
                        |dst| dst.may_change(x),
                        output.pace(effort),
                        |target| engine::batch::pad(target, x.operand(), widths, border, item),
                    )
                })
            })
        })
    }
}
