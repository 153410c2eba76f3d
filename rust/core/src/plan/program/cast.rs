//! The steps of a copy that casts or scales.
//!
//! The convert kernel takes only long, contiguous rows in the machine's byte order. Whatever lies
//! otherwise is rearranged in scratch, before or after. For uint8 HWC to float32 CHW, a shuffle
//! splits the tile into byte planes, and each of those is then one row to convert.

use super::{Buffer, Compiler, Stage};
use crate::{
    dtype::Scalar,
    plan::{
        Convert, Factors, Kernel, LINE, Offsets, Pass, Walk, normalise,
        tuning::{LONG_ROW, NON_TEMPORAL_ROW},
    },
};

impl Compiler<'_> {
    /// How many leading axes form a row with a stride of `step(stage)` in every stage, and its length.
    fn row_axes(&self, stages: &[&Stage], step: impl Fn(&Stage) -> usize) -> (usize, usize) {
        let mut row = 1;
        for (i, &len) in self.lens.iter().enumerate() {
            if len > 1 && stages.iter().any(|s| s.strides[i] != (row * step(s)) as isize) {
                return (i, row);
            }
            row *= len;
        }
        (self.lens.len(), row)
    }

    fn is_long(&self, (axes, row): (usize, usize)) -> bool {
        row >= LONG_ROW || axes == self.lens.len()
    }

    /// Whether the convert kernel can use the stage where it lies.
    fn has_rows(&self, stage: &Stage) -> bool {
        !stage.format.swapped && self.is_long(self.row_axes(&[stage], |s| s.format.scalar.size()))
    }

    /// Whether the stage's rows are long, and all start at the same place in a cache line. The
    /// tiles of a non-temporal job then start on one.
    fn has_whole_lines(&self, stage: &Stage) -> bool {
        let size = stage.format.scalar.size();
        let row = self.row_axes(&[stage], |_| size).1;
        let mut outer = stage.strides.iter().map(|s| s.unsigned_abs()).filter(|&s| s > size);
        row >= NON_TEMPORAL_ROW && outer.all(|stride| stride.is_multiple_of(LINE))
    }

    fn gathered(&mut self, src: &Stage) -> Stage {
        let dense = self.dense(src.format.scalar);
        self.rearrange(&dense, src);
        dense
    }

    /// Adds a cast. `factors` has their kind, their buffers, and the most axes that a row may span.
    fn convert(
        &mut self,
        dst: &Stage,
        src: &Stage,
        factors: Option<(Factors, [Buffer; 2], usize)>,
        to_odd: bool,
    ) {
        let (mut inner, _) = self.row_axes(&[dst, src], |s| s.format.scalar.size());
        inner = factors.map_or(inner, |(.., most_axes)| inner.min(most_axes));
        let (from, to, count) =
            (src.format.scalar, dst.format.scalar, self.lens[..inner].iter().product());
        let outer = normalise(self.axes(dst, src).drain(inner..), &mut [0; 2]);
        let non_temporal = self.non_temporal && dst.buffer == Buffer::Operand(0);
        let kernel = Kernel::Convert(Convert {
            from,
            to,
            count,
            factors: factors.map(|f| f.0),
            to_odd,
            non_temporal,
        });
        let pass = Pass { kernel, walk: Walk::over(Offsets::default(), &outer) };
        self.push(pass, dst, src, factors.map(|f| f.1));
    }

    /// The stage as `scalar`s, in scratch unless it is that already.
    fn converted(&mut self, mut src: Stage, scalar: Scalar) -> Stage {
        if src.format.scalar == scalar {
            return src;
        }
        if !Convert::is_direct(src.format.scalar, scalar) {
            src = self.converted(src, Scalar::F32);
        }
        let dst = self.dense(scalar);
        self.convert(&dst, &src, None, false);
        dst
    }

    /// The tile cast to a smaller type along the source's own rows, so that less is rearranged.
    fn narrowed(&mut self, src: &Stage, to: Scalar) -> Option<Stage> {
        let (from, order) = (src.format.scalar, self.job.order(1));
        let row = *order.first()?;
        let count = self.lens[row];
        let has_rows = src.strides[row] == from.size() as isize && count >= LONG_ROW;
        let is_cast = !(self.job.has_factors || src.format.swapped) && Convert::is_direct(from, to);
        (has_rows && is_cast && to.size() < from.size()).then(|| {
            let narrowed = self.scratch(to, &order, Some(src));
            let mut outer = self.axes(&narrowed, src);
            outer.remove(row);
            let kernel = Kernel::Convert(Convert {
                from,
                to,
                count,
                factors: None,
                to_odd: false,
                non_temporal: false,
            });
            let walk = Walk::over(Offsets::default(), &normalise(outer, &mut [0; 2]));
            self.push(Pass { kernel, walk }, &narrowed, src, None);
            narrowed
        })
    }

    pub(super) fn convert_tile(&mut self, dst: &Stage, mut src: Stage) {
        let to = dst.format.scalar;
        if !self.has_rows(&src) {
            if let Some(narrowed) = self.narrowed(&src, to) {
                return self.write_out(dst, &narrowed, true);
            }
            src = self.gathered(&src);
        }
        let work = Convert::work_type(src.format.scalar, to);
        let narrows =
            self.job.has_factors && work == Scalar::F32 && matches!(to, Scalar::F16 | Scalar::Bf16);
        // That kernel has its own non-temporal stores, so that its arithmetic hides the wait for memory.
        let stores_itself = narrows && self.has_whole_lines(dst);
        let in_place = (!self.non_temporal || stores_itself) && self.has_rows(dst);
        let last = if in_place { dst.clone() } else { self.dense(to) };
        if self.job.has_factors {
            if !Convert::scales_directly(src.format.scalar, work) {
                src = self.converted(src, work);
            }
            let scaled = if work == to || narrows { last.clone() } else { self.dense(work) };
            let factors = self.factors(work, &[&scaled, &src]);
            self.reading = None;
            self.convert(&scaled, &src, Some(factors), false);
            src = scaled;
        }
        if src.buffer != last.buffer {
            if !Convert::is_direct(src.format.scalar, to) {
                let single = self.dense(Scalar::F32);
                self.convert(&single, &src, None, true);
                src = single;
            }
            self.convert(&last, &src, None, false);
        }
        if !in_place {
            self.write_out(dst, &last, dst.format.swapped);
        }
    }

    /// Packs the scale and bias: one value a row if they are constant along long rows.
    fn factors(&mut self, work: Scalar, ends: &[&Stage]) -> (Factors, [Buffer; 2], usize) {
        let operands = [self.operand(2), self.operand(3)];
        let constant = self.row_axes(&[&operands[0], &operands[1]], |_| 0);
        let row = constant.min(self.row_axes(ends, |s| s.format.scalar.size()));
        let lens = self.lens.clone();
        let (kind, most_axes) = if self.is_long(row) {
            self.lens[..row.0].fill(1);
            (Factors::PerRow, row.0)
        } else {
            (Factors::PerElement, lens.len())
        };
        let buffers = [0, 1].map(|i| {
            self.reading = Some(2 + i);
            let gathered = self.gathered(&operands[i]);
            self.converted(gathered, work).buffer
        });
        self.lens = lens;
        (kind, buffers, most_axes)
    }
}
