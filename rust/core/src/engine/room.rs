//! Scratch whose size and shape a producer finds out as it goes.

use super::Operand;
use crate::{
    dtype::DType,
    error::Result,
    layout::Layout,
    plan::LINE,
    raw::{Contents, Region, Span, kernel::Band},
};

/// Bytes that start on a cache line. They last until more are asked for.
#[derive(Default)]
pub(super) struct Room(Option<Region>);

impl Room {
    #[inline]
    pub fn span(&mut self, len: usize) -> Result<Span<'_>> {
        let region = match self.0.take() {
            Some(region) if region.len() >= len => region,
            _ => Region::allocate(len, Contents::Any)?,
        };
        Ok(self.0.insert(region).span())
    }

    #[inline]
    pub fn band(&mut self, count: usize, len: usize) -> Result<Band<'_>> {
        // An odd number of lines keeps the rows from evicting each other.
        let pitch = (len.div_ceil(LINE) | 1) * LINE;
        Ok(Band {
            first: (self.span(count.saturating_mul(pitch))?, 0),
            pitch: pitch as isize,
            count,
            len,
        })
    }
}

/// Calls `then` with a band as an image of `[width, channels]`.
#[inline]
pub(super) fn as_image<T>(
    band: Band,
    [width, channels]: [usize; 2],
    dtype: &DType,
    then: impl FnOnce(Operand) -> Result<T>,
) -> Result<T> {
    let size = dtype.itemsize();
    let strides = [band.pitch, (channels * size) as isize, size as isize];
    let layout =
        &Layout::new(&[band.count, width, channels], size, &strides, band.first.1 as usize)?;
    then(Operand::new(band.first.0, layout, dtype))
}
