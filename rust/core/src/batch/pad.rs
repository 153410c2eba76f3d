//! Padding one array.

use super::Batch;
use crate::{
    dtype::DType,
    error::{Result, Tuple, bail},
    layout::{Dims, Order},
    plan::border::Border,
    transfer,
    view::{Source, View},
};

impl Batch<'_> {
    /// Puts a border around `x`, as `np.pad` does. Each axis has a width before it and one after.
    pub fn pad(&self, x: &impl Source, widths: &[[usize; 2]], border: Border) -> Result<View> {
        let x = x.as_source();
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
        self.with_padding(dtype, |item| {
            self.fill(&shape, dtype, |output| {
                transfer::pad(x.elements(), widths, border, item, output)
            })
        })
    }
}
