//! Stacking and concatenating. A stack is a concatenation along a new first axis, of an output
//! whose own new axis has been moved there.

use smallvec::SmallVec;

use super::Batch;
use crate::{
    dtype::{self, DType},
    engine::Operand,
    error::{Remedy, Result, Tuple, bail, error},
    layout::{Dims, Layout, resolve_axis},
    transfer::{Along, Slots, Sources},
    view::{Source, View},
};

impl Batch<'_> {
    /// Joins arrays of one shape along a new axis, as `np.stack` does.
    pub fn stack(&self, arrays: impl IntoIterator<Item: Source>, axis: isize) -> Result<View> {
        self.join(Sources::of(arrays)?, true, Some(axis))
    }

    /// Joins arrays along one of their axes, as `np.concatenate` does. With no axis, it joins their
    /// elements in C order.
    pub fn concatenate(
        &self,
        arrays: impl IntoIterator<Item: Source>,
        axis: Option<isize>,
    ) -> Result<View> {
        self.join(Sources::of(arrays)?, false, axis)
    }

    /// Either of those.
    #[doc(hidden)]
    pub fn join(&self, mut sources: Sources, stacks: bool, axis: Option<isize>) -> Result<View> {
        let Some(first) = sources.geometries().first() else {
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
        let (shape, slots, is_ragged) = self.slots(&sources, along)?;
        let dtype = self.chosen_dtype().cloned().map_or_else(|| sources.dtype(), Ok)?;
        let mut common = Some(first.dtype.clone()).filter(|_| !sources.has_weights());
        for geometry in sources.geometries() {
            self.check_cast(&geometry.dtype, &dtype)
                .map_err(|error| error.within(format_args!("source {}", geometry.first)))?;
            common.take_if(|common| *common != geometry.dtype);
        }
        if stacks {
            sources.rearrange(Layout::prepend_axis)?;
        }
        let write = |padding: Option<Operand>| {
            self.fill(&shape, &dtype, |output| {
                slots.write(sources, common.as_ref(), padding, output)
            })
        };
        if is_ragged { self.with_padding(&dtype, |item| write(Some(item))) } else { write(None) }
    }

    /// The result's shape, and the sources' places in it, and whether any is short of its slot.
    #[inline]
    fn slots(&self, sources: &Sources, along: Along) -> Result<(Dims<usize>, Slots, bool)> {
        let first = sources.geometries()[0].layout.shape();
        let (mut shape, mut is_ragged) = (Dims::from_slice(first), false);
        let others = || (0..first.len()).filter(|&i| along != Along::Axis(i));
        for geometry in sources.geometries().iter().skip(1).filter(|_| along != Along::Flat) {
            let own = geometry.layout.shape();
            let differs = own.len() != first.len() || others().any(|i| own[i] != first[i]);
            if differs && (self.padding.is_none() || own.len() != first.len()) {
                let (number, own, first) = (geometry.first, Tuple(own), Tuple(first));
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
                if let Some(geometry) = sources
                    .geometries()
                    .iter()
                    .find(|geometry| geometry.layout.shape()[own] > out[i])
                {
                    let (number, own) = (geometry.first, Tuple(geometry.layout.shape()));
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
        Ok((shape, Slots { along, edges, pads_left: self.pads_left && is_ragged }, is_ragged))
    }
}

impl Sources<'_> {
    pub(super) fn of(arrays: impl IntoIterator<Item: Source>) -> Result<Self> {
        let arrays = arrays.into_iter();
        let mut sources = Self::new(arrays.size_hint().0)?;
        arrays.into_iter().try_for_each(|view| sources.push(view.as_source())).map(|()| sources)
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
        let geometries = self.geometries();
        let Some(first) = geometries.first().map(|geometry| &geometry.dtype) else {
            return Ok(DType::of::<f64>());
        };
        let Some(other) = geometries.iter().find(|geometry| geometry.dtype != *first) else {
            return Ok(first.scalar().map_or_else(|| first.clone(), DType::from));
        };
        let mut scalars = SmallVec::<[_; 8]>::new();
        for geometry in geometries {
            let Some(scalar) = geometry.dtype.scalar() else {
                let geometry = if geometry.first == 0 { other } else { geometry };
                bail!(
                    DType,
                    "source {} is {}, and has no type in common with source 0's {first}",
                    geometry.first,
                    geometry.dtype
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
        self.geometries().iter().any(|geometry| geometry.dtype != *dtype && test(&geometry.dtype))
    }
}
