//! Two easy passes through scratch, in place of one hard one.
//!
//! No kernel transposes `x[::2, ::2]` well, since neither axis of the source is contiguous. A shuffle
//! can pack it into scratch, and a register transpose can take it from there.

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

impl Compiler<'_> {
    /// A layout in scratch by way of which the source reaches `dst` for less than `direct`.
    pub(super) fn detour(
        &mut self,
        dst: &Stage,
        src: &Stage,
        direct: &Passes,
    ) -> Option<(Stage, [Passes; 2])> {
        let bytes = self.lens.iter().product::<usize>() * src.format.scalar.size();
        if src.buffer != Buffer::Operand(1) {
            return None;
        }
        let first_leg = |this: &Self, dst: &Stage, passes: &Passes| {
            let misses = match &passes[0].kernel {
                // Padded scratch does not mind being written in small pieces.
                Kernel::Transpose(matrix) => matrix.crowded && dst.buffer == Buffer::Operand(0),
                // It reads a line in one or two pieces, so it hardly needs to keep any.
                Kernel::Braid(braid) if 2 * braid.spans()[1] >= LINE => false,
                _ => this.thrashes(dst, src),
            };
            cost(passes) + if misses { costs::EVICTED_BYTE * bytes } else { 0 }
        };
        let direct = first_leg(self, dst, direct);
        if direct < costs::EVICTED_BYTE * bytes {
            return None;
        }
        let (start, mut least, mut best) = (self.program.scratch, direct, None);
        for (order, like) in self.waypoints(src) {
            let via = self.scratch(src.format.scalar, &order, like);
            let end = std::mem::replace(&mut self.program.scratch, start);
            let legs = [self.passes(&via, src), self.passes(dst, &via)];
            let total = first_leg(self, &via, &legs[0]) + cost(&legs[1]) + costs::detour(bytes);
            if total < least {
                (least, best) = (total, Some((via, legs, end)));
            }
        }
        let (via, legs, end) = best?;
        self.program.scratch = end;
        Some((via, legs))
    }

    /// Whether the passes should write to padded scratch instead, because the lines of `dst` that
    /// they fill at once would evict each other.
    pub(super) fn collides(&self, dst: &Stage, passes: &Passes) -> bool {
        matches!(&passes[0].kernel, Kernel::Transpose(matrix) if matrix.collides())
            && dst.buffer == Buffer::Operand(0)
            && self.lens.iter().product::<usize>() * dst.format.scalar.size() <= ROOM_FOR_TWO
    }

    /// Whether the source's cache lines, read in the order of `dst`, evict each other before they are
    /// used up. That is the fate of rows a large power of two apart.
    fn thrashes(&self, dst: &Stage, src: &Stage) -> bool {
        if src.strides.iter().all(|&stride| caches::capacity(stride) > WANTED_LINES) {
            return false;
        }
        let (axes, origin) = self.bytes(dst, src);
        let (run, axes, _) = fold(axes, origin);
        // The lines that are visited before an axis comes back to the first of them.
        let stride = |axis: &Axis| axis.strides[1].unsigned_abs();
        let back = axes.iter().rposition(|axis| (1..LINE).contains(&stride(axis))).unwrap_or(0);
        let (mut across, mut left) = (Dims::new(), WANTED_LINES);
        for axis in axes[..back].iter().filter(|axis| stride(axis) >= LINE) {
            across.push((axis.len.min(left), axis.strides[1]));
            left = left.div_ceil(axis.len);
        }
        let lines = spread::<_, [_; WANTED_LINES]>(0, across.iter().copied());
        run < LINE && caches::fitting(&lines, caches::ways()) < lines.len()
    }

    /// Orders of the axes that may be easy to reach from the source, and easy to leave.
    fn waypoints<'s>(&self, src: &'s Stage) -> Vec<(Dims<usize>, Option<&'s Stage>)> {
        // A source with steps or reversed channels can be transposed once it has been packed.
        let source_order = self.job.order(1);
        let mut all = vec![(source_order.clone(), Some(src))];
        if self.job.effort == Effort::Hasty {
            return all;
        }
        // Where both sides need the same short axes to fill a lane, one transpose can bring other
        // axes innermost, and a second take them out again.
        let axes = 0..self.lens.len();
        let item = usize::from(self.job.axes.first().is_some_and(|a| a.strides[..2] == [1, 1]));
        let fills_a_lane = |order: &[usize]| {
            let mut run = src.format.scalar.size();
            let short = |&i: &usize| {
                let before = run;
                run *= self.lens[i];
                before < LANE
            };
            order.iter().copied().take_while(short).collect::<Dims<_>>()
        };
        let needed =
            [fills_a_lane(&source_order), fills_a_lane(&axes.clone().collect::<Dims<_>>())];
        let longest = axes.clone().skip(item).max_by_key(|&i| self.lens[i]);
        let pivots: [&dyn Fn(usize) -> bool; 2] =
            [&|i| !needed.iter().any(|run| run.contains(&i)), &|i| Some(i) == longest];
        for is_pivot in pivots {
            let mut order: Dims<_> = axes.clone().collect();
            order[item..].sort_by_key(|&i| !is_pivot(i));
            if !order.is_sorted() && all.iter().all(|(known, _)| *known != order) {
                all.push((order, None));
            }
        }
        all
    }
}
