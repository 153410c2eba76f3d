//! The boxes of items that one load or store can hold.

use smallvec::SmallVec;

use super::Axis;

/// What one register holds on one side.
pub(super) struct Window {
    takes: SmallVec<[u8; 16]>,
    /// The outermost axis that it takes from.
    pub edge: usize,
    pub items: usize,
    /// From its first byte to its last.
    pub span: usize,
}

impl Window {
    /// Every window of whole axes and part of one more, on the destination (0) or the source (1),
    /// that spans at most `width` bytes, from the smallest up. They may have `gaps`, or not.
    pub fn all(size: usize, axes: &[Axis], side: usize, width: u8, gaps: bool) -> Vec<Self> {
        let mut order: SmallVec<[usize; 8]> = (0..axes.len()).collect();
        order.sort_by_key(|&i| axes[i].strides[side].unsigned_abs().wrapping_sub(1));
        let takes = SmallVec::from_elem(1, axes.len());
        let (mut last, width) = (Self { takes, edge: 0, items: 1, span: size }, usize::from(width));
        let mut all = Vec::with_capacity(width / size);
        'axes: for i in order {
            let (stride, inner) = (axes[i].strides[side].unsigned_abs(), last.items);
            if stride == 0 || !(gaps || stride == last.span) {
                break;
            }
            for _ in 1..axes[i].len {
                if stride > width - last.span {
                    break 'axes;
                }
                all.push(Self { takes: SmallVec::from_slice(&last.takes), ..last });
                last.takes[i] += 1;
                (last.edge, last.items, last.span) = (i, last.items + inner, last.span + stride);
            }
        }
        all.push(last);
        all
    }

    /// How many indices of this axis it holds.
    #[inline]
    pub fn take(&self, axis: usize) -> usize {
        self.takes[axis].into()
    }

    /// The same for every axis.
    #[inline]
    pub fn takes(&self) -> impl Iterator<Item = usize> {
        self.takes.iter().map(|&take| take.into())
    }
}
