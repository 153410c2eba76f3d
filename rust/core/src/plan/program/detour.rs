//! A *detour*: two fast passes through scratch, in place of one slow pass.
//!
//! A pass is slow for one of two reasons.
//!
//! - No kernel suits it. `x[::2, ::2].T` is contiguous along neither axis of its source. But a shuffle
//!   can pack it into scratch, and a register transpose can take it from there.
//! - It has conflict misses. Source rows 4,096 bytes apart share one set of the cache, so going down
//!   a column evicts each line before the next column wants it. Copying the rows to padded scratch
//!   first reads each line once.
//!
//! The planner costs a few scratch layouts, the *waypoints*, and takes the cheapest if it wins.

use super::{Buffer, Compiler, Stage};
use crate::{
    layout::Dims,
    plan::{
        Axis, Effort, Kernel, LANE, LINE,
        choose::{Passes, cost, fold},
        spread,
        tuning::{ROOM_FOR_TWO, WANTED_LINES, caches, costs},
    },
};

pub(super) struct Detour {
    pub via: Stage,
    /// The bytes of scratch that `via` takes.
    pub size: usize,
    /// From the source to `via`, and from there to the destination.
    pub legs: [Passes; 2],
}

impl Compiler<'_> {
    /// The cheapest detour from the job's source to `dst`, if it costs less than the `direct` passes.
    pub(super) fn detour(&self, dst: &Stage, src: &Stage, direct: &Passes) -> Option<Detour> {
        if src.buffer != Buffer::Operand(1) {
            return None;
        }
        let bytes = self.bytes_in(src);
        let with_misses = |dst: &Stage, passes: &Passes| {
            let misses = self.has_conflict_misses(dst, src, passes);
            cost(passes) + if misses { costs::EVICTED_BYTE * bytes } else { 0 }
        };
        let limit = with_misses(dst, direct);
        if limit < costs::EVICTED_BYTE * bytes {
            return None;
        }
        let costed = self.waypoints(src).into_iter().map(|(order, like)| {
            let (via, size) = self.next_scratch(src.format.scalar, &order, like);
            let legs = [self.passes(&via, src), self.passes(dst, &via)];
            let total = with_misses(&via, &legs[0]) + cost(&legs[1]) + costs::detour(bytes);
            (total, Detour { via, size, legs })
        });
        let (total, cheapest) = costed.min_by_key(|&(total, _)| total)?;
        (total < limit).then_some(cheapest)
    }

    /// Whether a transpose should write to padded scratch first, because the rows of `dst` that it
    /// fills together share cache sets and would evict each other. Scratch must have room for that.
    pub(super) fn collides(&self, dst: &Stage, passes: &Passes) -> bool {
        matches!(&passes[0].kernel, Kernel::Transpose(matrix) if matrix.collides())
            && dst.buffer == Buffer::Operand(0)
            && self.bytes_in(dst) <= ROOM_FOR_TWO
    }

    fn bytes_in(&self, stage: &Stage) -> usize {
        self.lens.iter().product::<usize>() * stage.format.scalar.size()
    }

    /// Whether source lines are evicted before the passes have read all of their bytes.
    fn has_conflict_misses(&self, dst: &Stage, src: &Stage, passes: &Passes) -> bool {
        match &passes[0].kernel {
            // It avoids misses by writing rows in small pieces, which is cheap only in padded scratch.
            Kernel::Transpose(matrix) => matrix.has_conflicts && dst.buffer == Buffer::Operand(0),
            // Each load spans half a line or more, so few lines need to stay cached.
            Kernel::Braid(braid) if 2 * braid.spans()[1] >= LINE => false,
            _ => self.evicts_in_order_of(dst, src),
        }
    }

    /// Whether the source's lines evict each other if they are read in the destination's order.
    fn evicts_in_order_of(&self, dst: &Stage, src: &Stage) -> bool {
        if src.strides.iter().all(|&stride| caches::capacity(stride) > WANTED_LINES) {
            return false;
        }
        let (axes, origin) = self.bytes(dst, src);
        let (unit, axes, _) = fold(axes, origin);
        // An axis whose source stride is under a line revisits lines, so every line that the loops
        // inside it touch must stay cached. Test whether the first `WANTED_LINES` of them fit.
        let stride = |axis: &Axis| axis.strides[1].unsigned_abs();
        let returns = axes.iter().rposition(|axis| (1..LINE).contains(&stride(axis))).unwrap_or(0);
        let (mut sample, mut room) = (Dims::new(), WANTED_LINES);
        for axis in axes[..returns].iter().filter(|axis| stride(axis) >= LINE) {
            sample.push((axis.len.min(room), axis.strides[1]));
            room = room.div_ceil(axis.len);
        }
        let lines = spread::<_, [_; WANTED_LINES]>(0, sample.iter().copied());
        unit < LINE && caches::fitting(&lines, caches::ways()) < lines.len()
    }

    /// The scratch layouts to try. Each is an order of the axes, innermost first, and perhaps a
    /// stage to mimic: scratch is then padded where that stage's runs end.
    fn waypoints<'s>(&self, src: &'s Stage) -> Vec<(Dims<usize>, Option<&'s Stage>)> {
        // A copy in the source's own order removes its gaps, and turns its reversed axes forwards.
        let mut all = vec![(self.job.order(1), Some(src))];
        if self.job.effort == Effort::Hasty {
            return all;
        }
        // A transpose needs a lane of contiguous bytes on each side, along different axes. If both
        // sides rely on the same short axes for that, use two transposes, through a layout with
        // other axes innermost: either those that neither side relies on, or the longest.
        let needed = [0, 1].map(|side| self.axes_in_a_lane(&self.job.order(side), src));
        // The bytes of one unit stay innermost.
        let first = usize::from(self.job.axes.first().is_some_and(|a| a.strides[..2] == [1, 1]));
        let longest = (first..self.lens.len()).max_by_key(|&i| self.lens[i]);
        let choices: [&dyn Fn(usize) -> bool; 2] =
            [&|i| !needed.iter().any(|axes| axes.contains(&i)), &|i| Some(i) == longest];
        for goes_inside in choices {
            let mut order = self.job.order(0);
            order[first..].sort_by_key(|&i| !goes_inside(i));
            if !order.is_sorted() && all.iter().all(|(known, _)| *known != order) {
                all.push((order, None));
            }
        }
        all
    }

    /// The fewest leading axes of `order` that together hold a lane (16 bytes) of the stage's scalars.
    fn axes_in_a_lane(&self, order: &[usize], stage: &Stage) -> Dims<usize> {
        let (mut axes, mut run) = (Dims::new(), stage.format.scalar.size());
        while let Some(&axis) = order.get(axes.len()).filter(|_| run < LANE) {
            axes.push(axis);
            run *= self.lens[axis];
        }
        axes
    }
}
