//! Stacking and concatenating. A stack is a concatenation along a new first axis, of an output
//! whose own new axis has been moved there.

use std::borrow::Borrow;

use smallvec::SmallVec;

use super::Batch;
#[cfg(feature = "cuda")]
use crate::transfer;
use crate::{
    dtype::{self, DType},
    engine::{
        Operand,
        batch::{Join, Members, Target},
    },
    error::{Result, Tuple, bail, error},
    layout::{Dims, Layout, resolve_axis},
    plan::Chunk,
    raw::blocking,
    remedy::Remedy,
    transfer::{Output, Sources},
    view::View,
};

/// Which axis the sources are joined along.
#[derive(Clone, Copy, PartialEq)]
enum Along {
    New(usize),
    Axis(usize),
    /// Their elements in C order, end to end.
    Flat,
}

/// Where each source goes in the output.
struct Slots {
    along: Along,
    /// Where each starts on the joined axis, and then where the last ends.
    edges: SmallVec<[usize; 8]>,
    /// Whether any is short on another axis.
    is_ragged: bool,
}

impl Batch<'_> {
    /// Joins arrays of one shape along a new axis, as `np.stack` does.
    pub fn stack(
        &self,
        arrays: impl IntoIterator<Item: Borrow<View>>,
        axis: isize,
    ) -> Result<View> {
        self.join(Sources::of(arrays)?, true, Some(axis))
    }

    /// Joins arrays along one of their axes, as `np.concatenate` does. With no axis, it joins their
    /// elements in C order.
    pub fn concatenate(
        &self,
        arrays: impl IntoIterator<Item: Borrow<View>>,
        axis: Option<isize>,
    ) -> Result<View> {
        self.join(Sources::of(arrays)?, false, axis)
    }

    /// Either of those.
    #[doc(hidden)]
    pub fn join(&self, mut sources: Sources, stacks: bool, axis: Option<isize>) -> Result<View> {
        let Some(first) = sources.forms().first() else {
            bail!(
                Layout,
                "there must be at least one array to {}",
                if stacks { "stack" } else { "concatenate" }
            );
        };
        let along = match (axis, first.layout.ndim()) {
            (None, _) => Along::Flat,
            (Some(axis), ndim) if stacks => Along::New(resolve_axis(axis, ndim + 1)?),
            (Some(_), 0) => {
                bail!(Layout, "cannot concatenate source 0, which has no axes. Stack it.")
            }
            (Some(axis), ndim) => Along::Axis(resolve_axis(axis, ndim)?),
        };
        let (shape, slots) = self.slots(&sources, along)?;
        let dtype = self.chosen_dtype().cloned().map_or_else(|| sources.dtype(), Ok)?;
        let mut common = Some(first.dtype.clone());
        for form in sources.forms() {
            self.check_cast(&form.dtype, &dtype)
                .map_err(|error| error.within(format_args!("source {}", form.first)))?;
            common.take_if(|common| *common != form.dtype);
        }
        if stacks {
            sources.rearrange(Layout::prepend_axis)?;
        }
        let write = |padding: Option<Operand>| {
            self.fill(&shape, &dtype, |output| {
                slots.write(sources, common.as_ref(), padding, output)
            })
        };
        if slots.is_ragged {
            self.with_padding(&dtype, |item| write(Some(item)))
        } else {
            write(None)
        }
    }

    /// The result's shape, and the sources' places in it.
    #[inline]
    fn slots(&self, sources: &Sources, along: Along) -> Result<(Dims<usize>, Slots)> {
        let first = sources.forms()[0].layout.shape();
        let (mut shape, mut is_ragged) = (Dims::from_slice(first), false);
        let others = || (0..first.len()).filter(|&i| along != Along::Axis(i));
        for form in sources.forms().iter().skip(1).filter(|_| along != Along::Flat) {
            let own = form.layout.shape();
            let differs = own.len() != first.len() || others().any(|i| own[i] != first[i]);
            if differs && (self.padding.is_none() || own.len() != first.len()) {
                let (number, own, first) = (form.first, Tuple(own), Tuple(first));
                let message =
                    error!(Layout, "source {number} has shape {own}, but source 0 has {first}");
                return Err(if own.0.len() == first.0.len() {
                    message.with_remedy(Remedy::PadSources)
                } else {
                    message
                });
            }
            others().for_each(|i| shape[i] = shape[i].max(own[i]));
            is_ragged |= differs;
        }

        let mut edges = SmallVec::from_elem(0_usize, 1);
        if edges.try_reserve(sources.len()).is_err() {
            bail!(OutOfMemory, "cannot allocate a list of {} sources", sources.len());
        }
        let mut end = 0_usize;
        edges.extend(sources.layouts().map(|layout| {
            end = end.saturating_add(match along {
                Along::New(_) => 1,
                Along::Axis(axis) => layout.shape()[axis],
                Along::Flat => layout.size(),
            });
            end
        }));
        let joined = match along {
            Along::New(axis) | Along::Axis(axis) => axis,
            Along::Flat => 0,
        };
        match along {
            Along::New(axis) => shape.insert(axis, end),
            Along::Axis(axis) => shape[axis] = end,
            Along::Flat => shape = Dims::from_elem(end, 1),
        }

        // Padded slots are as large as `out` makes them.
        if let Some(out) = self
            .out
            .map(View::shape)
            .filter(|out| self.padding.is_some() && out.len() == shape.len())
        {
            for i in (0..out.len()).filter(|&i| i != joined) {
                let own = i - usize::from(matches!(along, Along::New(axis) if axis < i));
                if let Some(form) =
                    sources.forms().iter().find(|form| form.layout.shape()[own] > out[i])
                {
                    let (number, own) = (form.first, Tuple(form.layout.shape()));
                    bail!(
                        Layout,
                        "source {number}, of shape {own}, does not fit its slot in out, of shape {}",
                        Tuple(out)
                    );
                }
                is_ragged |= shape[i] < out[i];
                shape[i] = out[i];
            }
        }
        Ok((shape, Slots { along, edges, is_ragged }))
    }
}

impl Slots {
    #[inline]
    fn write(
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
                return transfer::write_slots(output, padding, &all, &slot);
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
        let mut is_cut =
            common.is_some() || sources.forms().iter().all(|form| form.dtype.block_size() == 1);
        if self.along == Along::Flat {
            is_cut &= sources.forms().iter().all(|form| flat(&form.layout).is_ok());
            sources.rearrange(|layout| {
                if is_cut { flat(layout).map(|flat| *layout = flat) } else { Ok(()) }
            })?;
        }
        output.on_host(common.filter(|_| padding.is_none()), |output| {
            sources.write(output, |members, target| {
                if !is_cut {
                    return self.write_in_turn(members, padding, target);
                }
                let axis = if let Along::Axis(axis) = self.along { axis } else { 0 };
                let join = Join { members, axis, edges: &self.edges, dtype: common, padding };
                match self.along {
                    Along::New(1..) => {
                        target.derived(|layout| self.aligned(layout), |target| join.run(target))
                    }
                    _ => join.run(target),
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
        let mut part = Chunk::whole(shape);
        part.starts[axis] = range.start;
        Ok(self.aligned(whole)?.cut(&part.starts, &part.lens))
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
        Batch::new().with_padding(dtype, |zero| {
            let staged = Output { dst: staged, is_new: true, factors: None };
            self.write(sources, Some(dtype), Some(zero), staged)
        })?;
        let there = transfer::uploaded(staged, output)?;
        let parts = (0..shapes.len()).map(|i| Ok(there.with(slot(&there.layout, i)?)));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        transfer::write_slots(output, Some(padding), &Vec::from_iter(&parts), &slot)
    }
}

impl Sources<'_> {
    fn of(arrays: impl IntoIterator<Item: Borrow<View>>) -> Result<Self> {
        let arrays = arrays.into_iter();
        let mut sources = Self::new(arrays.size_hint().0)?;
        arrays.into_iter().try_for_each(|view| sources.push(view.borrow())).map(|()| sources)
    }

    /// Adds a view.
    #[inline]
    pub fn push(&mut self, view: &View) -> Result<()> {
        view.check_open().map_err(|error| error.within(format_args!("source {}", self.len())))?;
        self.push_elements(view.elements())
    }

    /// The type that NumPy would join them as, if this library's own casts reach it.
    #[inline]
    pub fn dtype(&self) -> Result<DType> {
        let forms = self.forms();
        let Some(first) = forms.first().map(|form| &form.dtype) else {
            return Ok(DType::of::<f64>());
        };
        let Some(other) = forms.iter().find(|form| form.dtype != *first) else {
            return Ok(first.scalar().map_or_else(|| first.clone(), DType::from));
        };
        let mut scalars = SmallVec::<[_; 8]>::new();
        for form in forms {
            let Some(scalar) = form.dtype.scalar() else {
                let form = if form.first == 0 { other } else { form };
                bail!(
                    DType,
                    "source {} is {}, and has no type in common with source 0's {first}",
                    form.first,
                    form.dtype
                );
            };
            if !scalars.contains(&scalar) {
                scalars.push(scalar);
            }
        }
        Ok(dtype::promoted(scalars.iter().copied()).expect("complex128 holds every scalar").into())
    }

    /// Whether any has another type than `dtype`, and is such that `test` holds for it.
    pub fn has_other(&self, dtype: &DType, test: impl Fn(&DType) -> bool) -> bool {
        self.forms().iter().any(|form| form.dtype != *dtype && test(&form.dtype))
    }
}
