//! Copies in many parts under one set of leases: boxes of a relayout, and chunks of a stream.

use super::{Allocation, View, copy::copy_fields};
use crate::{
    dtype::{Casting, DType},
    engine::{self, Operand},
    error::Result,
    layout::{Dims, Layout},
    lease::{self, Mode, Pace, Scope},
    raw::{Span, blocking},
    reserve,
};

/// With more boxes than this, one wider lease a side is cheaper than one a box.
const MAX_LEASES: usize = 128;

/// The bytes that a stream packs at a time.
const CHUNK: usize = 4 << 20;

type Sink<'a> = dyn FnMut(&[u8]) -> Result<()> + Send + 'a;

impl View {
    /// For each pair, copies its second layout in `src` to its first here, and zeroes `zero`. The
    /// layouts select elements of the two views. `covers` gives a view that takes in each side's.
    pub(crate) fn copy_boxes(
        &self,
        src: &Self,
        pairs: &[[Layout; 2]],
        zero: &[Layout],
        covers: impl FnOnce() -> [Self; 2],
    ) -> Result<()> {
        self.check_writable()?;
        self.check_open()?;
        src.check_open()?;
        Casting::default().check(&src.dtype, &self.dtype)?;
        let covers = (2 * pairs.len() + zero.len() > MAX_LEASES).then(covers);
        let (writes, reads): (Vec<_>, Vec<_>) = match &covers {
            Some([ours, theirs]) => (vec![&ours.layout], vec![&theirs.layout]),
            None => (
                pairs.iter().map(|[to, _]| to).chain(zero).collect(),
                pairs.iter().map(|[_, from]| from).collect(),
            ),
        };
        let mut requests: Vec<_> =
            writes.iter().map(|layout| self.request(layout, Mode::Write)).collect();
        requests.extend(reads.iter().map(|layout| src.request(layout, Mode::Read)));
        let pace = match self.site().or(src.site()) {
            Some(_) => Pace::OnThisThread,
            None => Pace::of(writes.iter().map(|layout| layout.nbytes()).sum()),
        };
        lease::briefly(&requests, pace, || {
            let overlaps = self.may_change(src) && {
                let parts = |view: &Self, layouts: &[&Layout]| -> Vec<Self> {
                    layouts
                        .iter()
                        .map(|&layout| Self { layout: layout.clone(), ..view.clone() })
                        .collect()
                };
                let reads = parts(src, &reads);
                parts(self, &writes)
                    .iter()
                    .any(|write| reads.iter().any(|read| write.may_change(read)))
            };
            let set_aside =
                |[_, from]: &[Layout; 2]| Self { layout: from.clone(), ..src.clone() }.set_aside();
            let aside =
                pairs.iter().filter(|_| overlaps).map(set_aside).collect::<Result<Vec<_>>>()?;
            for (i, [to, from]) in pairs.iter().enumerate() {
                let (src, from) = aside.get(i).map_or((src, from), |aside| (aside, &aside.layout));
                blocking::check_stop()?;
                self.copy_box(to, src, from)?;
            }
            zero.iter().try_for_each(|to| {
                let item = Self::zeros(&[], self.dtype.clone())?;
                self.copy_box(to, &item, &item.layout.broadcast_to(to.shape())?)
            })
        })
    }

    fn copy_box(&self, to: &Layout, src: &Self, from: &Layout) -> Result<()> {
        if self.site().or(src.site()).is_none() {
            return copy_fields(&[self.operand(to), src.operand(from)]);
        }
        let part = |view: &Self, layout: &Layout| Self { layout: layout.clone(), ..view.clone() };
        blocking::with_stack(|| part(self, to).transfer(&[&part(src, from)]))
    }

    /// Hands `sink` each view's number and its elements, in C order and as its `dtype`, a few
    /// megabytes at a time. All show one moment.
    pub(crate) fn stream_all(
        views: &[(&Self, DType)],
        sink: &mut (dyn FnMut(usize, &[u8]) -> Result<()> + Send),
    ) -> Result<()> {
        let group = |remote: bool| {
            views
                .iter()
                .enumerate()
                .filter(move |(_, (view, _))| view.memory.has_backend() == remote)
        };
        let [local, remote] = [false, true].map(|remote| {
            Vec::from_iter(
                group(remote).map(|(_, (view, _))| view.request(&view.layout, Mode::Read)),
            )
        });
        let mut buffer = Vec::new();
        let mut stream = |remote: bool| {
            group(remote).try_for_each(|(i, (view, dtype))| {
                view.stream(dtype, &mut buffer, &mut |bytes| sink(i, bytes))
            })
        };
        // A sink may be as slow as a disk, so even a few chunks are a long operation.
        let nbytes = local.iter().fold(0_usize, |sum, one| sum.saturating_add(one.layout.nbytes()));
        let pace = if nbytes > CHUNK { Pace::Long } else { Pace::Slow };
        if remote.is_empty() {
            return lease::briefly(&local, pace, || stream(false));
        }
        // Every transfer takes a backend's lease, then its pin, then the host's lease. So no pin is
        // taken here until the host's leases have ended.
        let both = || lease::briefly(&local, pace, || stream(false)).and_then(|()| stream(true));
        Scope::transferring(|| lease::briefly(&remote, Pace::OnThisThread, both))
    }

    /// Streams elements that the caller has leased.
    fn stream(&self, dtype: &DType, buffer: &mut Vec<u8>, sink: &mut Sink) -> Result<()> {
        if self.layout.is_empty() {
            return Ok(());
        } else if self.site().is_some() {
            let host = Allocation::default().allocate(self.shape(), self.dtype.clone(), true)?;
            blocking::with_stack(|| host.transfer(&[self]))?;
            return host.stream(dtype, buffer, sink);
        } else if self.memory.has_backend() {
            let (host, pin) = self.pinned_apart(Mode::Read)?;
            let read = [host.request(&host.layout, Mode::Read)];
            lease::briefly(&read, Pace::Quick, || host.stream(dtype, buffer, sink))?;
            drop(host);
            return pin.end();
        }
        // A chunk has all of the inner axes that fit, and part of the next.
        let (mut chunk, mut room) = (
            Dims::from_slice(self.shape()),
            (CHUNK / dtype.itemsize()).max(1) * dtype.block_size(),
        );
        for len in chunk.iter_mut().rev() {
            *len = room.min(*len).max(1);
            room /= *len;
        }
        self.layout.tiles(&chunk)?.try_for_each(|part| {
            blocking::check_stop()?;
            let layout = &dtype.layout(part.shape(), None, 0)?;
            if buffer.len() < layout.nbytes() {
                reserve::require(layout.nbytes(), "a buffer")?;
                *buffer = vec![0; layout.nbytes()];
            }
            let bytes = &mut buffer[..layout.nbytes()];
            engine::copy(&[
                Operand { span: Span::of_mut(bytes), layout, dtype },
                self.operand(&part),
            ])?;
            sink(bytes)
        })
    }
}
