//! Copies in many parts under one set of leases: boxes of a relayout, and chunks of a stream.

use super::{
    View,
    copy::{SLOW, copy_fields},
};
use crate::{
    dtype::{Casting, DType},
    engine::{self, Operand},
    error::Result,
    layout::{Dims, Layout, Order},
    lease::{self, Mode},
    raw::Span,
};

/// With more boxes than this, one wider lease a side is cheaper than one a box.
const MAX_LEASES: usize = 128;

/// The bytes that a stream packs at a time.
const CHUNK: usize = 4 << 20;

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
        let slow = self.site().or(src.site()).is_some()
            || writes.iter().map(|layout| layout.nbytes()).sum::<usize>() >= SLOW;
        lease::briefly(&requests, slow, || {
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
        part(self, to).transfer(&[&part(src, from)])
    }

    /// Hands `sink` the elements in C order, as `dtype`, a few megabytes at a time.
    pub(crate) fn stream(
        &self,
        dtype: &DType,
        sink: &mut (dyn FnMut(&[u8]) -> Result<()> + Send),
    ) -> Result<()> {
        if self.site().is_some() {
            return self.copy(Order::C)?.stream(dtype, sink);
        } else if self.memory.has_backend() {
            return Self::on_host(&[self], Mode::Read, |host| host[0].stream(dtype, sink));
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
        let nbytes = self.layout.nbytes();
        lease::briefly(&[self.request(&self.layout, Mode::Read)], nbytes >= SLOW, || {
            let mut buffer = vec![0; nbytes.min(CHUNK.max(dtype.itemsize()))];
            self.layout.tiles(&chunk)?.try_for_each(|part| {
                let layout = &Layout::packed(
                    part.shape(),
                    dtype.itemsize(),
                    dtype.block_size(),
                    Order::C,
                    None,
                )?;
                let bytes = &mut buffer[..layout.nbytes()];
                engine::copy(&[
                    Operand { span: Span::of_mut(bytes), layout, dtype },
                    self.operand(&part),
                ])?;
                sink(bytes)
            })
        })
    }
}
