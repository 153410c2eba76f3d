//! Arrays whose values are computed from others, which are their *parts*.

use crate::{
    layout::Layout,
    plan::{codes::Codes, colour::Colour},
};

/// How the values are computed.
#[derive(Clone, Debug)]
pub(crate) enum Codec {
    Colour(Colour),
    Codes(Box<Codes>),
    /// One part, of a block type. It is flat.
    Blocks,
}

#[derive(Clone, Debug)]
pub(crate) struct Scheme {
    /// The [space](Layout::space) of the values. Its last three axes are rows, columns and channels,
    /// and any others count its *layers*.
    pub space: Layout,
    pub codec: Codec,
    /// Whether the codec instead knows the values as one row, in C order.
    pub is_flat: bool,
}

impl Scheme {
    /// The part that has most of the bytes, and a box of it with all that `layout` needs, if that is known.
    pub fn bulk(&self, layout: &Layout) -> Option<(usize, Layout)> {
        let (Codec::Codes(codes), false) = (&self.codec, self.is_flat || layout.is_empty()) else {
            return None;
        };
        let all = self.space.selection(layout);
        let (&[rows, columns, _], outer) =
            all.split_last_chunk().map(|(outer, inner)| (inner, outer))?;
        let layers =
            if let [layers] = outer { layers.hull() } else { 0..codes.packed.layout.shape()[0] };
        let ([rows, units], part) = (codes.stored([rows.hull(), columns.hull()]), &codes.packed);
        Some((
            part.part,
            part.layout.cut(
                &[layers.start, rows.start, units.start],
                &[layers.len(), rows.len(), units.len()],
            ),
        ))
    }
}
