//! Copies to, from and on CUDA devices.
//!
//! Only whole runs of bytes cross the bus. So a copy picks one processor to rearrange and cast at, the
//! device if it can, and brings there whatever is elsewhere.

mod bus;
mod slots;
mod temporary;

pub(crate) use slots::{uploaded, write_slots};
use temporary::Processor;

use super::Elements;
use crate::{
    dtype::{DType, Scalar},
    engine,
    error::Result,
    layout::Dims,
    plan::{self, Operation, gpu},
    raw::{blocking, cuda::Queue},
};

/// The bytes that cross the bus to or from one temporary. A larger copy goes in pieces.
const PIECE: usize = 64 << 20;

/// Some of the operands are on a device, and the caller holds the leases.
pub(super) fn run(operation: Operation<&Elements>) -> Result<()> {
    in_queue(operation.operands().copied(), |queue| transfer(operation, queue))
}

/// A copy with no gaps, on the same device, of elements that the caller has leased.
pub(super) fn packed(src: &Elements) -> Result<Elements> {
    in_queue([src], |queue| src.packed(queue))
}

/// Runs `steps` after all the work that may use any of `operands`.
fn in_queue<'a, T: Send>(
    operands: impl IntoIterator<Item = &'a Elements> + Send,
    steps: impl FnOnce(&mut Queue) -> Result<T> + Send,
) -> Result<T> {
    blocking::with_stack(|| {
        Queue::run(|queue| {
            let mut is_in_flight = false;
            for operand in operands {
                operand.cuda_region().map_or(Ok(()), |region| queue.follow(region.device))?;
                is_in_flight |= operand.memory.may_be_in_flight();
            }
            if is_in_flight {
                queue.follow_others()?;
            }
            steps(queue)
        })
    })
}

fn transfer(operation: Operation<&Elements>, queue: &mut Queue) -> Result<()> {
    let dst = operation.dst;
    if dst.layout.is_empty() {
        return Ok(());
    }
    let mut spread = |input: &Elements| -> Result<Elements> {
        let input = if dst.may_change(input) { input.packed(queue)? } else { input.clone() };
        Ok(Elements { layout: input.layout.assigned_to(dst.shape())?, ..input })
    };
    let src = &spread(operation.src)?;
    let factors =
        operation.factors.map(|[scale, bias]| Result::<_>::Ok([spread(scale)?, spread(bias)?]));
    let factors = factors.transpose()?;
    let operation = Operation { dst, src, factors: factors.as_ref().map(<[_; 2]>::each_ref) };
    // A hole in a record may be another side's field.
    if let Some(record) = dst.dtype.as_opaque().filter(|record| record.holes) {
        return record.fields.iter().try_for_each(|field| {
            let part = |of: &Elements| -> Result<Elements> {
                let layout = of.layout.part(field.offset, &field.shape, field.dtype.itemsize())?;
                Ok(Elements { layout, dtype: field.dtype.clone(), ..of.clone() })
            };
            transfer(Operation::copy(&part(dst)?, &part(src)?), queue)
        });
    }
    let is_plain = factors.is_none() && dst.dtype == src.dtype;
    if is_plain && bus::try_copy(dst, src, queue)? {
        return Ok(());
    }
    let casts = |side: &Elements| {
        gpu::can_cast(&side.dtype) && (side.processor().is_none() || side.is_aligned())
    };
    let processor = dst.processor().or(src.processor());
    let processor = processor.filter(|_| is_plain || (casts(dst) && casts(src)));
    let Some(shape) = dst.piece_shape(src, processor) else {
        return transfer_at(processor, operation, queue);
    };
    let mut parts = Vec::new();
    for operand in operation.operands() {
        parts.push(operand.layout.tiles(&shape)?);
    }
    (0..parts[0].len()).try_for_each(|_| {
        let mut next = parts.iter_mut().flat_map(Iterator::next);
        let piece =
            operation.map(|whole| whole.with(next.next().expect("all have as many pieces")));
        transfer_at(processor, piece.map(|it| it), queue)
    })
}

/// Brings inputs of the destination's shape to `processor`, runs the operation there, and brings the
/// result to the destination.
fn transfer_at(
    processor: Processor,
    operation: Operation<&Elements>,
    queue: &mut Queue,
) -> Result<()> {
    let Operation { dst, src, factors } = operation;
    if processor != dst.processor() {
        let staged = &dst.like(processor)?;
        transfer_at(processor, Operation { dst: staged, ..operation }, queue)?;
        return transfer(Operation::copy(dst, staged), queue);
    }
    let src = &src.as_input_at(processor, queue)?;
    if processor.is_none() {
        let Some([scale, bias]) = factors else {
            return engine::copy(dst.operand(), src.operand());
        };
        let [scale, bias] = [scale.as_input_at(None, queue)?, bias.as_input_at(None, queue)?];
        return engine::run(
            &Operation { dst, src, factors: Some([&scale, &bias]) }.map(|it| it.operand()),
        );
    }
    let pair = |both| {
        let dtype = gpu::factor_type(&src.dtype, &dst.dtype);
        Elements::paired(both, dtype, queue)?.as_input_at(processor, queue)
    };
    let pairs = factors.map(pair).transpose()?;
    let ends = [dst, src];
    let launch =
        gpu::plan(ends.map(planned), pairs.as_ref().map(planned), ends.map(Elements::address));
    queue.launch(&launch, &Vec::from_iter(ends.into_iter().chain(&pairs).map(Elements::end)))
}

fn planned(side: &Elements) -> plan::Operand<'_> {
    plan::Operand { layout: &side.layout, dtype: &side.dtype }
}

impl Elements {
    /// The shape of a piece, if a side that has to cross to or from `processor` needs several.
    fn piece_shape(&self, src: &Self, processor: Processor) -> Option<Dims<usize>> {
        let crossing = [self, src].into_iter().filter(|side| side.processor() != processor);
        let large = crossing.max_by_key(|side| side.layout.itemsize())?;
        // Pieces of two sorts of block would not end together.
        let is_cut = self.layout.block_size() == src.layout.block_size();
        Some(large.piece(PIECE)).filter(|shape| is_cut && **shape != *self.shape())
    }

    /// Each scale beside its bias, as one item, at the scale's processor.
    fn paired(factors: [&Self; 2], dtype: DType, queue: &mut Queue) -> Result<Self> {
        let [scale, bias] = factors.map(|side| side.layout.axes());
        let shape =
            scale.zip(bias).map(|((len, a), (_, b))| if a == 0 && b == 0 { 1 } else { len });
        let (shape, size) = (Dims::from_iter(shape), dtype.itemsize());
        let pair = DType::from(if size == 4 { Scalar::C64 } else { Scalar::C128 });
        let pairs = Self::temporary(pair.layout(&shape, None, 0)?, pair, factors[0].processor())?;
        for (i, factor) in factors.into_iter().enumerate() {
            let layout = pairs.layout.part(i * size, &[], size)?;
            let half = Self { layout, dtype: dtype.clone(), ..pairs.clone() };
            transfer(Operation::copy(&half, &factor.distinct()?), queue)?;
        }
        Ok(Self { layout: pairs.layout.broadcast_to(factors[0].shape())?, ..pairs })
    }

    /// The same values where a copy at `processor` can read them: these, or a copy with no more
    /// bytes than they have. A few bytes stay on the host, and go with the launch.
    fn as_input_at(&self, processor: Processor, queue: &mut Queue) -> Result<Self> {
        if self.processor() == processor {
            return Ok(self.clone());
        }
        let distinct = self.distinct()?;
        let there = if self.processor().is_none() && distinct.layout.nbytes() <= gpu::INLINE_BYTES {
            distinct.packed(queue)?
        } else {
            let there = distinct.like(processor)?;
            if !bus::try_copy(&there, &distinct, queue)? {
                let is_copied = bus::try_copy(&there, &distinct.packed(queue)?, queue)?;
                assert!(is_copied, "one run can always cross");
            }
            there
        };
        Ok(Self { layout: there.layout.broadcast_to(self.shape())?, ..there })
    }

    /// A copy with no gaps, at the same processor.
    fn packed(&self, queue: &mut Queue) -> Result<Self> {
        let copy = self.like(self.processor())?;
        if !copy.layout.is_empty() {
            transfer_at(self.processor(), Operation::copy(&copy, self), queue)?;
        }
        Ok(copy)
    }
}
