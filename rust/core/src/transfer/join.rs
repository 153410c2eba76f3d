//! Routes a join: to the host's engine, or to a device that puts it together itself.

use smallvec::SmallVec;

#[cfg(feature = "cuda")]
use super::device;
use super::{Output, Sources};
use crate::{
    dtype::DType,
    engine::{Join, Members, Operand, Target},
    error::Result,
    layout::{Dims, Layout},
    plan::Chunk,
    raw::{Span, blocking},
};

/// Which axis the sources are joined along.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Along {
    New(usize),
    Axis(usize),
    /// Their elements in C order, end to end.
    Flat,
}

/// Where each source goes in the output.
pub(crate) struct Slots {
    pub along: Along,
    /// Where each starts on the joined axis, and then where the last ends.
    pub edges: SmallVec<[usize; 8]>,
    /// Whether a short source ends its slot, and does not start it.
    pub pads_left: bool,
}

impl Slots {
    /// `common` is the sources' type, if they have only one. `padding` fills what they leave.
    #[inline]
    pub fn write(
        &self,
        mut sources: Sources,
        common: Option<&DType>,
        padding: Option<Operand>,
        output: Output,
    ) -> Result<()> {
        #[cfg(feature = "cuda")]
        if output.dst.memory.cuda_device().is_some() {
            if let Some(all) = sources.all_remote()
                && output.is_on_device_for(all.iter().copied())
            {
                let layouts = Vec::from_iter(sources.layouts());
                let slot = |whole: &Layout, i: usize| self.slot(whole, i, layouts[i].shape());
                return device::write_slots(output, padding, &all, &slot);
            }
            if let Some((item, dtype)) = padding.zip(common)
                && Self::repays_launches(output, dtype, sources.len())
            {
                return self.convert_on_device(sources, dtype, item, output);
            }
        }
        let flat = |layout: &Layout| layout.reshaped(&[layout.size()]);
        // Chunks could not be cut from a source whose elements have no one stride, nor from
        // blocks of several sizes end to end.
        let mut is_cut = common.is_some()
            || sources.geometries().iter().all(|geometry| geometry.dtype.block_size() == 1);
        if self.along == Along::Flat {
            is_cut &= sources.geometries().iter().all(|geometry| flat(&geometry.layout).is_ok());
            sources.rearrange(|layout| {
                if is_cut { flat(layout).map(|flat| *layout = flat) } else { Ok(()) }
            })?;
        }
        output.on_host(common.filter(|_| padding.is_none()), |output| {
            sources.write(output, 0, |members, target| {
                if !is_cut {
                    return self.write_in_turn(members, padding, target);
                }
                let axis = if let Along::Axis(axis) = self.along { axis } else { 0 };
                let join = |target: Target| {
                    let pads_left_in = self.pads_left.then(|| target.dst.layout.shape());
                    Join { members, axis, edges: &self.edges, dtype: common, padding, pads_left_in }
                        .run(target)
                };
                match self.along {
                    Along::New(1..) => target.derived(|layout| self.aligned(layout), join),
                    _ => join(target),
                }
            })
        })
    }

    /// A layout of the output's shape, with its axes in the sources' order.
    fn aligned(&self, whole: &Layout) -> Result<Layout> {
        let Along::New(axis) = self.along else { return Ok(whole.clone()) };
        whole.moveaxis(&[axis as isize], &[0])
    }

    /// The part of such a layout that source `number`, of `shape`, fills.
    fn slot(&self, whole: &Layout, number: usize, shape: &[usize]) -> Result<Layout> {
        let range = self.edges[number]..self.edges[number + 1];
        let axis = match self.along {
            Along::Flat => return whole.narrow(0, range).reshaped(shape),
            Along::New(_) => 0,
            Along::Axis(axis) => axis,
        };
        let (whole, mut part) = (self.aligned(whole)?, Chunk::whole(shape));
        if self.pads_left {
            part = part.mirrored(whole.shape());
        }
        part.starts[axis] = range.start;
        Ok(whole.cut(&part.starts, &part.lens))
    }

    fn write_in_turn(
        &self,
        members: &impl Members,
        padding: Option<Operand>,
        target: Target,
    ) -> Result<()> {
        padding.map_or(Ok(()), |item| target.fill_whole(item))?;
        (0..self.edges.len() - 1).try_for_each(|number| {
            let src = members.get(number);
            blocking::check_stop()?;
            target.derived(
                |whole| self.slot(whole, number, src.layout.shape()),
                |slot| slot.write_whole(src),
            )
        })
    }

    /// Whether sending a padded batch as `dtype` saves more time than a launch for each source takes.
    #[cfg(feature = "cuda")]
    fn repays_launches(output: Output, dtype: &DType, sources: usize) -> bool {
        /// The bytes that cross the bus in the time of one.
        const LAUNCH: usize = 64 << 10;
        const FEW: usize = 16;
        let layout = &output.dst.layout;
        output.is_wider_than(dtype)
            && output.is_on_device_for([])
            && output.can_cast_on_device(dtype)
            && sources <= FEW + (layout.nbytes() - layout.size() * dtype.itemsize()) / LAUNCH
    }

    /// Sends the batch as the sources' own `dtype`. That may not hold the padding, which is not to be
    /// scaled either, so the device fills it in.
    #[cfg(feature = "cuda")]
    fn convert_on_device(
        &self,
        sources: Sources,
        dtype: &DType,
        padding: Operand,
        output: Output,
    ) -> Result<()> {
        let shapes = Vec::from_iter(sources.layouts().map(|own| Dims::from_slice(own.shape())));
        let slot = |whole: &Layout, i: usize| self.slot(whole, i, &shapes[i]);
        let staged = &output.room_on_heap(dtype)?;
        let (zero, layout) = (vec![0; dtype.itemsize()], &dtype.layout(&[], None, 0)?);
        let zero = Operand::new(Span::of(&zero), layout, dtype);
        self.write(
            sources,
            Some(dtype),
            Some(zero),
            Output { dst: staged, is_new: true, factors: None },
        )?;
        let there = device::uploaded(staged, output)?;
        let parts = (0..shapes.len()).map(|i| Ok(there.with(slot(&there.layout, i)?)));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        device::write_slots(output, Some(padding), &Vec::from_iter(&parts), &slot)
    }
}
