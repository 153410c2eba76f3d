//! The loops of a copy, before any kernel is chosen.

use smallvec::SmallVec;

/// One loop of a copy, with each operand's stride. Operand 0 is the destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Axis<const N: usize = 2> {
    pub len: usize,
    pub strides: [isize; N],
}

pub(crate) type Axes<const N: usize = 2> = SmallVec<[Axis<N>; 8]>;

impl<const N: usize> Axis<N> {
    /// Walks the axis from its other end, moving `origin` there.
    pub(super) fn reverse(&mut self, origin: &mut [isize; N]) {
        for (origin, stride) in origin.iter_mut().zip(&mut self.strides) {
            *origin += (self.len - 1) as isize * *stride;
            *stride = -*stride;
        }
    }
}

/// Drops axes of length 1, makes the destination ascend, orders the axes from its innermost
/// outwards, and fuses neighbours that are one progression in every operand.
///
/// An item's bytes are an axis too. So for float32 rows of 10, 64 bytes apart on both sides, the
/// axes `4: [1, 1]` and `10: [4, 4]` fuse to `40: [1, 1]`, and the rows' axis stays.
#[inline]
pub(super) fn normalise<const N: usize>(
    axes: impl IntoIterator<Item = Axis<N>>,
    origin: &mut [isize; N],
) -> Axes<N> {
    let mut sorted = Axes::new();
    for mut axis in axes.into_iter().filter(|axis| axis.len > 1) {
        if axis.strides[0] < 0 {
            axis.reverse(origin);
        }
        sorted.push(axis);
    }
    sorted.sort_unstable_by_key(|axis| axis.strides[0]);
    sorted.dedup_by(|outer, inner| {
        let len = inner.len as isize;
        let fuses = (0..N).all(|i| inner.strides[i].checked_mul(len) == Some(outer.strides[i]));
        if fuses {
            inner.len *= outer.len;
        }
        fuses
    });
    sorted
}

/// Every `origin + Σ index[i] * stride[i]`, with the first axis varying fastest.
#[inline(always)]
pub(super) fn spread<T, A>(origin: T, axes: impl Iterator<Item = (usize, T)> + Clone) -> SmallVec<A>
where
    T: Copy + std::ops::Add<Output = T>,
    A: smallvec::Array<Item = T>,
{
    let mut all = SmallVec::<A>::with_capacity(axes.clone().map(|(len, _)| len).product());
    all.push(origin);
    for (len, stride) in axes {
        let inner = all.len();
        all.resize(inner * len, origin);
        let all = all.as_mut_slice();
        if inner == 1 {
            let mut at = origin;
            for slot in &mut all[1..] {
                at = at + stride;
                *slot = at;
            }
        } else {
            let (first, rest) = all.split_at_mut(inner);
            let mut by = stride;
            for part in rest.chunks_exact_mut(inner) {
                part.iter_mut().zip(&*first).for_each(|(slot, &at)| *slot = at + by);
                by = by + stride;
            }
        }
    }
    all
}
