//! Jobs so small that planning and leasing them would take several times as long as their bytes.
//!
//! These take only what is regular: one type, C order, and a process that holds no lease at all.
//! Each is then a few runs of bytes, copied while nobody can take one. Anything else, every error
//! included, gives `None` with nothing written, and is left to the general way.

use smallvec::SmallVec;

use crate::{
    dtype::DType,
    layout::{Dims, Index, Layout, Order, resolve_axis},
    lease::{self, Mode, Request},
    overlap,
    plan::tuning::{MAX_RUNS, ONE_THREAD},
    raw::{Contents, Span},
    view::{Allocation, View},
};

/// Elements that lie in C order with no gaps, in host memory of this process alone.
pub struct Contiguous<'a> {
    /// Exactly their bytes, from position 0.
    pub(crate) span: Span<'a>,
    pub(crate) dtype: DType,
    pub(crate) shape: &'a [usize],
}

type Positions = SmallVec<[usize; 64]>;

/// Whether the CPU reaches the view's bytes with no window, and no wait.
#[inline(always)]
fn is_at_hand(view: &View) -> bool {
    let memory = view.memory();
    !view.is_in_window()
        && memory.is_host_visible()
        && memory.home().lost.is_none()
        && !memory.may_be_in_flight()
}

#[inline(always)]
fn is_same(a: &[usize], b: &[usize]) -> bool {
    // Shapes are too short to repay a call to `memcmp`.
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b)
}

impl<'a> Contiguous<'a> {
    /// The view's elements, if they are such.
    #[inline(always)]
    pub fn of(view: &'a View) -> Option<Self> {
        let (layout, dtype, memory) = (view.layout(), view.dtype(), view.memory());
        let bytes = layout.is_contiguous(Order::C).then(|| layout.nbytes())?;
        // Two mappings of one file can overlap whatever their addresses are.
        let is_own = is_at_hand(view) && memory.home().ledger.is_none() && memory.fd().is_none();
        if !is_own || bytes == 0 || layout.block_size() > 1 || dtype.has_holes() {
            return None;
        }
        let span = memory.span().rebased(layout.offset()).within(0..bytes);
        let span = if view.is_readonly() { span.read_only() } else { span };
        Some(Self { span, dtype: dtype.clone(), shape: layout.shape() })
    }

    /// Whether it may be written as `shape` items of `dtype`.
    #[inline(always)]
    fn takes(&self, shape: &[usize], dtype: &DType) -> bool {
        self.span.is_writable() && self.dtype.is(dtype) && is_same(self.shape, shape)
    }

    #[inline(always)]
    fn meets(&self, other: &Self) -> bool {
        let [a, b] =
            [self.span, other.span].map(|span| span.address()..span.address() + span.len());
        overlap::intersection(&a, &b).is_some()
    }

    /// The bytes in one step of the axis before `axis`.
    #[inline(always)]
    fn bytes_from(&self, axis: usize) -> usize {
        self.shape[axis..].iter().product::<usize>() * self.dtype.itemsize()
    }

    /// The two may overlap.
    #[inline(always)]
    pub fn copy_from(&self, src: &Self) -> Option<()> {
        let bytes = src.span.len();
        (bytes <= ONE_THREAD && self.takes(src.shape, &src.dtype)).then_some(())?;
        lease::unopposed(None, || self.span.move_from(0, src.span, 0, bytes))
    }

    /// Copies its bytes to a span of their length.
    #[inline(always)]
    pub(crate) fn read_into(&self, dst: Span) -> Option<()> {
        (dst.len() <= ONE_THREAD).then_some(())?;
        lease::unopposed(None, || dst.move_from(0, self.span, 0, dst.len()))
    }

    /// Has `write` fill `out`, or else a new view, which is returned. It fails before it writes.
    #[inline(always)]
    fn fill(
        &self,
        (shape, runs): (&[usize], usize),
        out: Option<&Self>,
        write: impl FnOnce(Span) -> Option<()>,
    ) -> Option<Option<View>> {
        let bytes =
            shape.iter().fold(self.dtype.itemsize(), |bytes, &len| bytes.saturating_mul(len));
        (runs <= MAX_RUNS && bytes <= ONE_THREAD).then_some(())?;
        if let Some(out) = out {
            out.takes(shape, &self.dtype).then_some(())?;
            return lease::unopposed(None, || write(out.span))?.map(|()| None);
        }
        let new =
            Allocation::from(Order::C).allocate(shape, self.dtype.clone(), Contents::Overwritten);
        let new = new.ok()?;
        lease::unopposed(None, || write(new.memory().span()))?.map(|()| Some(new))
    }

    /// The elements in a new view.
    #[inline]
    pub fn copy(&self) -> Option<View> {
        self.fill((self.shape, 1), None, |dst| {
            dst.move_from(0, self.span, 0, dst.len());
            Some(())
        })?
    }

    /// Stacks or concatenates into `out`, or else into a new view, which is returned.
    #[inline]
    pub fn join(
        sources: &[Self],
        stacks: bool,
        axis: isize,
        out: Option<&Self>,
    ) -> Option<Option<View>> {
        let first = sources.first().filter(|first| !first.dtype.is_swapped())?;
        let (ndim, mut len) = (first.shape.len(), 0_usize);
        let axis = resolve_axis(axis, ndim + usize::from(stacks)).ok()?;
        let (outer, inner) = (&first.shape[..axis], &first.shape[axis + usize::from(!stacks)..]);
        for src in sources {
            let is_like = src.shape.len() == ndim
                && src.dtype.is(&first.dtype)
                && is_same(&src.shape[..axis], outer)
                && is_same(&src.shape[ndim - inner.len()..], inner);
            (is_like && !out.is_some_and(|out| out.meets(src))).then_some(())?;
            len = len.saturating_add(if stacks { 1 } else { src.shape[axis] });
        }
        let (shape, rows) = (joined([outer, &[len], inner]), outer.iter().product::<usize>());
        first.fill((&shape, rows.saturating_mul(sources.len())), out, |dst| {
            let (row, mut start) = (dst.len() / rows, 0);
            for src in sources {
                let run = src.bytes_from(axis);
                (0..rows).for_each(|i| dst.move_from(start + i * row, src.span, i * run, run));
                start += run;
            }
            Some(())
        })
    }

    /// A copy of these indices, if they are `i64`s within `0..len`. The caller is unopposed.
    #[inline(always)]
    fn positions(&self, len: usize, all: &mut Positions) -> Option<()> {
        self.dtype.is(&DType::of::<i64>()).then_some(())?;
        all.resize(self.span.len() / size_of::<usize>(), 0);
        self.span.read(0, bytemuck::cast_slice_mut(all));
        all.iter().fold(true, |is_within, &at| is_within & (at < len)).then_some(())
    }

    /// Takes rows into `out`, or else into a new view, which is returned.
    #[inline]
    pub fn take(
        &self,
        indices: &Self,
        axis: Option<isize>,
        out: Option<&Self>,
    ) -> Option<Option<View>> {
        let axis = axis.or((self.shape.len() == 1).then_some(0))?;
        let axis = resolve_axis(axis, self.shape.len()).ok()?;
        let (outer, len, inner) = (&self.shape[..axis], self.shape[axis], &self.shape[axis + 1..]);
        let (lists, run) = (outer.iter().product::<usize>(), self.bytes_from(axis + 1));
        let runs = indices.shape.iter().product::<usize>().saturating_mul(lists);
        (!out.is_some_and(|out| out.meets(self))).then_some(())?;
        self.fill((&joined([outer, indices.shape, inner]), runs), out, |dst| {
            let mut positions = Positions::new();
            indices.positions(len, &mut positions)?;
            for list in 0..lists {
                let (first, src) = (list * positions.len(), self.span.rebased(list * len * run));
                let copy = |(i, at)| dst.move_from((first + i) * run, src, at * run, run);
                positions.iter().enumerate().for_each(copy);
            }
            Some(())
        })
    }

    /// Assigns `rows` to those places of the first axis.
    #[inline]
    pub fn put(&self, indices: &Self, rows: &Self) -> Option<()> {
        let (&len, inner) = self.shape.split_first()?;
        let (picked, rest) = rows.shape.split_at_checked(indices.shape.len())?;
        let is_like = is_same(picked, indices.shape) && is_same(rest, inner);
        let is_small =
            picked.iter().product::<usize>() <= MAX_RUNS && rows.span.len() <= ONE_THREAD;
        (is_like && is_small && self.takes(self.shape, &rows.dtype) && !self.meets(rows))
            .then_some(())?;
        lease::unopposed(None, || {
            let (mut positions, run) = (Positions::new(), self.bytes_from(1));
            indices.positions(len, &mut positions)?;
            let write = |(i, at)| self.span.move_from(at * run, rows.span, i * run, run);
            positions.iter().enumerate().for_each(write);
            Some(())
        })?
    }
}

#[inline(always)]
fn joined(parts: [&[usize]; 3]) -> Dims<usize> {
    let mut all = Dims::new();
    parts.into_iter().flatten().for_each(|&len| all.push(len));
    all
}

/// Calls `access` with the position of the element that `index` has an integer of on each axis, which
/// has `size` bytes. Unlike the rest here, it takes any strides, and files and shared memory too.
#[inline(always)]
fn element(
    view: &View,
    index: &[Index],
    size: usize,
    mode: Mode,
    access: impl FnOnce(usize),
) -> Option<()> {
    let (layout, home) = (view.layout(), view.memory().home());
    let is_one =
        index.len() == layout.ndim() && (layout.itemsize(), layout.block_size()) == (size, 1);
    (is_one && is_at_hand(view)).then_some(())?;
    let mut at = layout.offset();
    for ((entry, &len), &stride) in index.iter().zip(layout.shape()).zip(layout.strides()) {
        let &Index::At(position) = entry else { return None };
        at = at.wrapping_add_signed(resolve_axis(position, len).ok()? as isize * stride);
    }
    if home.ledger.is_none() {
        return lease::unopposed(None, || access(at));
    }
    let layout = &Layout::bytes(at, size).ok()?;
    lease::unopposed(Some(&Request { home, through: None, layout, parts: None, mode }), || {
        access(at)
    })
}

/// Reads the element at `index`. Returns whether it could.
#[inline(always)]
pub fn read_element(view: &View, index: &[Index], item: &mut [u8]) -> bool {
    element(view, index, item.len(), Mode::Read, |at| view.memory().span().read(at, item)).is_some()
}

/// Writes it.
#[inline(always)]
pub fn write_element(view: &View, index: &[Index], item: &[u8]) -> bool {
    let write = |at| view.memory().span().write(at, item);
    !(view.is_readonly() || view.dtype().has_holes())
        && element(view, index, item.len(), Mode::Write, write).is_some()
}
