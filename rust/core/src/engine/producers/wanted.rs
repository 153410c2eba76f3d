//! What a codec is asked for, and where it goes.

use std::ops::Range;

use crate::{dtype::DType, layout::Selected, raw::kernel::Band};

pub(super) struct Wanted<'a> {
    pub layer: usize,
    pub rows: Selected,
    pub columns: Range<usize>,
    pub has_reversed_channels: bool,
    pub dst: Band<'a>,
    pub dtype: DType,
    pub non_temporal: bool,
}
