//! Patches: the boxes of units that one load or store can hold.
//!
//! A patch takes a side's innermost axes whole, and part of one more. In 16 bytes of RGB pixels
//! whose channels are the units, the patches are 1, 2 and 3 channels of one pixel, and then all
//! channels of 2, 3, 4 and 5 pixels.

use smallvec::SmallVec;

use super::Axis;

pub(super) struct Patch {
    /// How many indices of each axis it holds.
    takes: SmallVec<[u8; 16]>,
    /// The outermost axis of which it holds more than one.
    pub edge: usize,
    pub units: usize,
    /// The bytes from its first to its last.
    pub span: usize,
}

impl Patch {
    /// Every patch of `side` that spans at most `width` bytes, from the smallest up. Those with
    /// gaps between their units are included only if `gaps`.
    pub fn all(size: usize, axes: &[Axis], side: usize, width: u8, gaps: bool) -> Vec<Self> {
        let mut order: SmallVec<[usize; 8]> = (0..axes.len()).collect();
        order.sort_by_key(|&i| axes[i].strides[side].unsigned_abs().wrapping_sub(1));
        let takes = SmallVec::from_elem(1, axes.len());
        let (mut last, width) = (Self { takes, edge: 0, units: 1, span: size }, usize::from(width));
        let mut all = Vec::with_capacity(width / size);
        'axes: for i in order {
            let (stride, inner) = (axes[i].strides[side].unsigned_abs(), last.units);
            if stride == 0 || !(gaps || stride == last.span) {
                break;
            }
            for _ in 1..axes[i].len {
                if stride > width - last.span {
                    break 'axes;
                }
                all.push(Self { takes: SmallVec::from_slice(&last.takes), ..last });
                last.takes[i] += 1;
                (last.edge, last.units, last.span) = (i, last.units + inner, last.span + stride);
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
