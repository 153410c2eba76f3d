//! Copies to, from and on CUDA devices.
//!
//! Only whole runs of bytes cross the bus. So a copy picks one processor to rearrange and cast at, the
//! device if it can, and brings there whatever is elsewhere.

mod bus;
mod slots;
mod temporary;

pub(crate) use slots::{uploaded, write_slots};
use smallvec::SmallVec;
use temporary::Processor;

use super::Elements;
use crate::{
    dtype::{DType, Scalar},
    engine,
    error::Result,
    layout::Dims,
    plan::{self, gpu},
    raw::{blocking, cuda::Queue},
};

/// The bytes that cross the bus to or from one temporary. A larger copy goes in pieces.
const PIECE: usize = 64 << 20;

/// Writes `dst` from a source, or a source, a scale and a bias. Some of them are on a device, and
/// the caller holds the leases.
pub(super) fn copy(dst: &Elements, sources: &[&Elements]) -> Result<()> {
    in_queue(sources.iter().copied().chain([dst]), |queue| dst.transfer(sources, queue))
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

impl Elements {
    fn transfer(&self, sources: &[&Self], queue: &mut Queue) -> Result<()> {
        if self.layout.is_empty() {
            return Ok(());
        }
        let spread = |src: &&Self| {
            let src = if self.may_change(src) { src.packed(queue)? } else { (*src).clone() };
            Ok(Self { layout: src.layout.assigned_to(self.shape())?, ..src })
        };
        let sources = sources.iter().map(spread).collect::<Result<SmallVec<[_; 1]>>>()?;
        let src = &sources[0];
        // A hole in a record may be another side's field.
        if let Some(record) = self.dtype.as_opaque().filter(|record| record.holes) {
            return record.fields.iter().try_for_each(|field| {
                let part = |of: &Self| -> Result<Self> {
                    let layout =
                        of.layout.part(field.offset, &field.shape, field.dtype.itemsize())?;
                    Ok(Self { layout, dtype: field.dtype.clone(), ..of.clone() })
                };
                part(self)?.transfer(&[&part(src)?], queue)
            });
        }
        let is_plain = sources.len() == 1 && self.dtype == src.dtype;
        if is_plain && bus::try_copy(self, src, queue)? {
            return Ok(());
        }
        let casts = |side: &Self| {
            gpu::can_cast(&side.dtype) && (side.processor().is_none() || side.is_aligned())
        };
        let processor = self.processor().or(src.processor());
        let processor = processor.filter(|_| is_plain || (casts(self) && casts(src)));
        let Some(shape) = self.piece_shape(src, processor) else {
            return self.transfer_at(processor, &sources, queue);
        };
        let mut parts = Vec::new();
        for src in &sources {
            parts.push(src.layout.tiles(&shape)?.map(|part| src.with(part)));
        }
        self.layout.tiles(&shape)?.try_for_each(|part| {
            let sources = Vec::from_iter(parts.iter_mut().flat_map(Iterator::next));
            self.with(part).transfer_at(processor, &sources, queue)
        })
    }

    /// The shape of a piece, if a side that has to cross to or from `processor` needs several.
    fn piece_shape(&self, src: &Self, processor: Processor) -> Option<Dims<usize>> {
        let crossing = [self, src].into_iter().filter(|side| side.processor() != processor);
        let large = crossing.max_by_key(|side| side.layout.itemsize())?;
        // Pieces of two sorts of block would not end together.
        let is_cut = self.layout.block_size() == src.layout.block_size();
        Some(large.piece(PIECE)).filter(|shape| is_cut && **shape != *self.shape())
    }

    /// Brings sources of the same shape to `processor`, runs the copy there, and brings it here.
    fn transfer_at(&self, processor: Processor, sources: &[Self], queue: &mut Queue) -> Result<()> {
        if processor != self.processor() {
            let staged = self.like(processor)?;
            staged.transfer_at(processor, sources, queue)?;
            return self.transfer(&[&staged], queue);
        }
        let mut all = SmallVec::<[_; 3]>::new();
        all.extend([self.clone(), sources[0].as_input_at(processor, queue)?]);
        if processor.is_none() {
            for factor in &sources[1..] {
                all.push(factor.as_input_at(None, queue)?);
            }
            return engine::copy_fields(&Vec::from_iter(all.iter().map(Self::operand)));
        }
        if let [src, scale, bias] = sources {
            let dtype = gpu::factor_type(&src.dtype, &self.dtype);
            all.push(Self::paired([scale, bias], dtype, queue)?.as_input_at(processor, queue)?);
        }
        let operands =
            all.iter().map(|side| plan::Operand { layout: &side.layout, dtype: &side.dtype });
        let operands = SmallVec::<[_; 3]>::from_iter(operands);
        let launch = gpu::plan(&operands, [0, 1].map(|i| all[i].address()));
        queue.launch(&launch, &SmallVec::<[_; 3]>::from_iter(all.iter().map(Self::end)))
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
            Self { layout, dtype: dtype.clone(), ..pairs.clone() }
                .transfer(&[&factor.distinct()?], queue)?;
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
            copy.transfer_at(self.processor(), std::slice::from_ref(self), queue)?;
        }
        Ok(copy)
    }
}
