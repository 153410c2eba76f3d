//! The sources of a join, held in a few words each and leased in groups.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    sync::Arc,
};

use smallvec::SmallVec;

use super::{Elements, Output, Stored, fetched};
use crate::{
    dtype::DType,
    engine::{Members, Operand, Target},
    error::{Result, bail, reserve},
    layout::Layout,
    lease::{Home, Location, Mode, Pace, Parts, Request},
    memory::Memory,
    overlap::{self, Placed},
    plan::LINE,
    raw::Span,
};

/// The home of everything that addresses alone identify.
static ADDRESSES: Home = Home::at(Location::at_address(0));

/// A type and a layout, which neighbours share if they can. Its span starts at 0, unless its
/// source is encoded: that one has a geometry of its own, and an `extent` of `None`.
pub(crate) struct Geometry {
    pub dtype: DType,
    pub layout: Layout,
    /// The length of that span.
    extent: Option<usize>,
    /// The first source that has it.
    pub first: usize,
}

/// Where a source lies: `start` into a memory whose byte 0 is at `base` of its domain.
#[derive(Clone, Copy)]
struct Position {
    geometry: usize,
    base: usize,
    start: usize,
}

/// What leases need to know. It owns no memory.
#[derive(Default)]
struct Catalog {
    geometries: SmallVec<[Geometry; 1]>,
    positions: Vec<Position>,
}

enum Bytes<'a> {
    /// The caller keeps them valid.
    Lent(Span<'a>),
    Kept(Memory),
    /// Not on the host. Its geometry is that of a copy in C order.
    Remote(Box<Elements>),
    Encoded(Memory),
}

/// Sources that one lease covers: those of one domain, reached through one window or none.
#[derive(Default)]
struct Group {
    /// Any one of them, unless they are known by their addresses.
    like: Option<Box<Elements>>,
    hull: Option<Range<usize>>,
    /// Runs of the sources' numbers.
    numbers: SmallVec<[Range<usize>; 1]>,
}

/// The arrays to stack or concatenate.
#[derive(Default)]
pub struct Sources<'a> {
    catalog: Catalog,
    bytes: Vec<Bytes<'a>>,
    addressed: Group,
    others: Vec<Group>,
    /// The place in `others` of each memory and window.
    index: Option<HashMap<(usize, usize), usize>>,
    /// One of the sources of each encoded array, whose parts are leased whole.
    encoded: Vec<Elements>,
    seen: Option<HashSet<Memory>>,
    watch: Option<Watch<'a>>,
    /// Any one memory that must be settled. That settles them all.
    in_flight: Option<Memory>,
}

/// Calls its argument, which reads the sources, at a moment when they are all still valid, or fails.
pub type Watch<'a> = &'a (dyn Fn(&mut dyn FnMut() -> Result<()>) -> Result<()> + Sync);

impl<'a> Sources<'a> {
    /// Room for `count`.
    #[inline]
    pub fn new(count: usize) -> Result<Self> {
        let mut sources = Self::default();
        if sources.catalog.positions.try_reserve_exact(count).is_err()
            || sources.bytes.try_reserve_exact(count).is_err()
        {
            bail!(OutOfMemory, "cannot allocate a list of {count} sources");
        }
        Ok(sources)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub(crate) fn geometries(&self) -> &[Geometry] {
        &self.catalog.geometries
    }

    /// The bytes of all of their elements.
    pub fn nbytes(&self) -> usize {
        self.layouts().fold(0, |sum, layout| sum.saturating_add(layout.nbytes()))
    }

    /// For sources that stay valid only while the embedding program's lock is held. The batch then
    /// keeps that lock, and is cancelled if it would have to wait for a lease.
    pub fn watched_by(self, watch: Watch<'a>) -> Self {
        Self { watch: Some(watch), ..self }
    }

    /// Each source's layout.
    #[inline]
    pub(crate) fn layouts(&self) -> impl Iterator<Item = &Layout> {
        let geometries = self.geometries();
        self.catalog.positions.iter().map(move |place| &geometries[place.geometry].layout)
    }

    /// Each source's type and layout.
    pub(crate) fn described(&self) -> impl Iterator<Item = (&DType, &Layout)> {
        let own = self.catalog.positions.iter().map(|place| &self.geometries()[place.geometry]);
        own.map(|geometry| (&geometry.dtype, &geometry.layout))
    }

    /// Whether holding them in their own type would round any before its time.
    pub(crate) fn has_weights(&self) -> bool {
        self.encoded.iter().any(|src| src.exact_dtype() != src.dtype)
    }

    pub(crate) fn check_not_on_device(&self) -> Result<()> {
        let is_on_device = |it: &Bytes| matches!(it, Bytes::Remote(src) if !super::needs_pins(src));
        match self.bytes.iter().position(is_on_device) {
            Some(i) => bail!(
                NotHost + MapOrCopyToHeap,
                "image {i} is on a device, and only the host resizes"
            ),
            None => Ok(()),
        }
    }

    /// Gives each layout other axes for the same elements.
    #[inline]
    pub(crate) fn rearrange(&mut self, change: impl Fn(&mut Layout) -> Result<()>) -> Result<()> {
        self.catalog.geometries.iter_mut().try_for_each(|geometry| change(&mut geometry.layout))
    }

    /// Makes the last geometry the one described, and returns how far its first element is from its
    /// lowest byte, and its extent.
    #[inline(always)]
    pub(crate) fn describe(
        &mut self,
        dtype: &DType,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<(usize, usize)> {
        if let Some(Geometry { dtype: known, layout, extent: Some(extent), .. }) =
            self.catalog.geometries.last()
            && known.is(dtype)
            && layout.ndim() == shape.len()
            && layout.shape().iter().zip(shape).all(|(a, b)| a == b)
            && layout.strides().iter().zip(strides).all(|(a, b)| a == b)
        {
            return Ok((layout.offset(), *extent));
        }
        self.describe_new(dtype, shape, strides)
    }

    fn describe_new(
        &mut self,
        dtype: &DType,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<(usize, usize)> {
        let layout =
            Layout::from_block_strides(shape, (dtype.itemsize(), dtype.block_size()), strides)?;
        let (offset, extent) = (layout.offset(), layout.span().end);
        self.push_geometry(dtype, layout, Some(extent)).map(|()| (offset, extent))
    }

    fn push_geometry(
        &mut self,
        dtype: &DType,
        layout: Layout,
        extent: Option<usize>,
    ) -> Result<()> {
        let first = self.len();
        // A source that was described and then refused has left a geometry that nothing uses.
        if self.geometries().last().is_some_and(|geometry| geometry.first == first) {
            self.catalog.geometries.pop();
        }
        if self.catalog.geometries.try_reserve(1).is_err() {
            bail!(OutOfMemory, "cannot allocate a list of over {first} layouts");
        }
        self.catalog.geometries.push(Geometry { dtype: dtype.clone(), layout, extent, first });
        reserve::check()
    }

    /// Adds a source of the last geometry, whose bytes are all of `span`.
    #[inline(always)]
    pub(crate) fn push_span(&mut self, span: Span<'a>) {
        let number = self.len();
        self.addressed.include(number, span.address()..span.address() + span.len());
        self.push_bytes(Bytes::Lent(span), span.address(), 0);
    }

    #[inline(always)]
    fn push_bytes(&mut self, bytes: Bytes<'a>, base: usize, start: usize) {
        self.catalog.positions.push(Position {
            geometry: self.geometries().len() - 1,
            base,
            start,
        });
        self.bytes.push(bytes);
    }

    pub(crate) fn push_elements(&mut self, src: &Elements) -> Result<()> {
        if src.stored().is_some() {
            self.push_geometry(&src.dtype, src.layout.clone(), None)?;
            self.push_bytes(Bytes::Encoded(src.memory.clone()), 0, 0);
            let is_new = self.seen.get_or_insert_default().insert(src.memory.clone());
            return if is_new { reserve::push(&mut self.encoded, src.clone()) } else { Ok(()) };
        }
        if !src.memory.is_host_visible() {
            let packed = src.dtype.layout(src.layout.shape(), None, 0)?;
            self.describe(&src.dtype, packed.shape(), packed.strides())?;
            self.push_bytes(Bytes::Remote(src.clone().into()), 0, 0);
            return reserve::check();
        }
        if src.memory.may_be_in_flight() {
            self.in_flight = Some(src.memory.clone());
        }
        let (below, extent) =
            self.describe(&src.dtype, src.layout.shape(), src.layout.strides())?;
        let (home, number, start) = (src.memory.home(), self.len(), src.layout.offset() - below);
        if home.location.domain == 0 && src.scope.is_none() && src.memory.fd().is_none() {
            let first = home.location.base + start;
            self.addressed.include(number, first..first + extent);
        } else {
            self.group_of(src)?.include(number, start..start + extent);
        }
        self.push_bytes(Bytes::Kept(src.memory.clone()), home.location.base, start);
        Ok(())
    }

    fn group_of(&mut self, src: &Elements) -> Result<&mut Group> {
        let key = |of: &Elements| {
            (of.memory.home().id(), of.scope.as_ref().map_or(0, |scope| Arc::as_ptr(scope).addr()))
        };
        let mut number = self.others.len().wrapping_sub(1);
        if self.others.last().and_then(|last| last.like.as_deref()).map(key) != Some(key(src)) {
            number =
                *self.index.get_or_insert_default().entry(key(src)).or_insert(self.others.len());
        }
        if number == self.others.len() {
            reserve::push(
                &mut self.others,
                Group { like: Some(src.clone().into()), ..Group::default() },
            )?;
        }
        Ok(&mut self.others[number])
    }

    /// The sources, if none is on the host.
    #[cfg(feature = "cuda")]
    pub(crate) fn all_remote(&self) -> Option<Vec<&Elements>> {
        self.bytes
            .iter()
            .map(|bytes| if let Bytes::Remote(src) = bytes { Some(&**src) } else { None })
            .collect()
    }

    /// Runs `work` under leases on every source and on `output`, all of them on the host. `effort` is as
    /// for [`Output::pace`].
    #[inline]
    pub(crate) fn write(
        mut self,
        output: Output,
        effort: usize,
        work: impl FnOnce(&Listed, Target) -> Result<()> + Send,
    ) -> Result<()> {
        self.in_flight.iter().try_for_each(Memory::settle)?;
        self.encoded.iter().try_for_each(Elements::settle)?;
        for bytes in &mut self.bytes {
            if let Bytes::Remote(src) = bytes {
                *bytes = Bytes::Kept(fetched(src)?.memory.clone());
            }
        }
        let catalog = Arc::new(self.catalog);
        let mut leased = SmallVec::<[_; 1]>::new();
        for Group { like, hull, numbers } in [self.addressed].into_iter().chain(self.others) {
            if let Some(hull) = hull.or(like.as_ref().map(|_| 0..0)) {
                let parts: Arc<dyn Parts> = Arc::new(Grouped { catalog: catalog.clone(), numbers });
                leased.push((like, Layout::bytes(hull.start, hull.len())?, parts));
            }
        }
        let reads = leased.iter().map(|(like, layout, parts)| {
            let (parts, mode) = (Some(parts), Mode::Read);
            match like {
                Some(like) => Request { layout, parts, ..like.request(mode) },
                None => Request { home: &ADDRESSES, through: None, layout, parts, mode },
            }
        });
        let reads = reads.chain(self.encoded.iter().flat_map(Elements::reads));
        let overlaps = |dst: &Elements| {
            self.encoded.iter().any(|src| dst.may_change(src))
                || leased.iter().any(|(like, hull, parts)| {
                    let is_hit = || parts.find(dst.placed()).is_some();
                    match like {
                        None => dst.memory.home().location.domain == 0 && is_hit(),
                        // Two mappings of one file need not count in the same way.
                        Some(like) => {
                            dst.may_change(&like.with(hull.clone()))
                                && (like.memory != dst.memory || is_hit())
                        }
                    }
                })
        };
        let listed = Listed { catalog: &catalog, bytes: &self.bytes };
        let Some(watch) = self.watch else {
            let effort = listed.bytes.len().saturating_mul(4 * LINE).max(effort);
            return output
                .write(reads, overlaps, output.pace(effort), |target| work(&listed, target));
        };
        let mut work = Some(work);
        output.write(reads, overlaps, Pace::AtOnce, |target| {
            watch(&mut || work.take().map_or(Ok(()), |work| work(&listed, target)))
        })
    }
}

impl Group {
    #[inline(always)]
    fn include(&mut self, number: usize, bytes: Range<usize>) {
        if bytes.is_empty() {
            return;
        }
        let hull = self.hull.get_or_insert(bytes.clone());
        *hull = hull.start.min(bytes.start)..hull.end.max(bytes.end);
        match self.numbers.last_mut() {
            Some(run) if run.end == number => run.end += 1,
            _ => self.numbers.push(number..number + 1),
        }
    }
}

struct Grouped {
    catalog: Arc<Catalog>,
    numbers: SmallVec<[Range<usize>; 1]>,
}

impl Parts for Grouped {
    fn find(&self, other: Placed) -> Option<usize> {
        let (Catalog { geometries, positions }, theirs) = (&*self.catalog, other.span());
        self.numbers.iter().cloned().flatten().find(|&number| {
            let Position { geometry, base, start } = positions[number];
            let (Geometry { layout, extent, .. }, base) = (&geometries[geometry], base + start);
            base < theirs.end
                && theirs.start < base + extent.unwrap_or(0)
                && overlap::may_share(Placed { layout, base }, other)
        })
    }

    fn get(&self, number: usize) -> (Layout, usize) {
        let Position { geometry, base, start } = self.catalog.positions[number];
        (
            self.catalog.geometries[geometry].layout.clone().shifted(start).expect("it lies there"),
            base,
        )
    }

    fn name(&self, number: usize) -> String {
        format!("source {number}")
    }
}

/// The sources, as the engine reads them.
pub(crate) struct Listed<'a> {
    catalog: &'a Catalog,
    bytes: &'a [Bytes<'a>],
}

impl Members for Listed<'_> {
    #[inline(always)]
    fn get(&self, number: usize) -> Operand<'_> {
        let Position { geometry, start, .. } = self.catalog.positions[number];
        let Geometry { dtype, layout, extent, .. } = &self.catalog.geometries[geometry];
        let span = match &self.bytes[number] {
            Bytes::Lent(span) => *span,
            Bytes::Kept(memory) => memory.span().rebased(start).within(0..extent.unwrap_or(0)),
            Bytes::Encoded(memory) => {
                let encoding = Stored::of(memory).map(|stored| stored as _);
                return Operand { span: memory.span(), layout, dtype, encoding };
            }
            Bytes::Remote(_) => unreachable!("it has been fetched"),
        };
        Operand::new(span, layout, dtype)
    }
}
