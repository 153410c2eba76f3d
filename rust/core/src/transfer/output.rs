//! Where a batch goes, and the leases under which it is written.

use smallvec::SmallVec;

use super::{Elements, fetched, run};
use crate::{
    dtype::DType,
    engine::{self, Target},
    error::Result,
    layout::Order,
    lease::{self, Mode, Pace, Request},
    plan::Operation,
};

#[derive(Clone, Copy)]
pub(crate) struct Output<'a> {
    pub dst: &'a Elements,
    /// Whether nothing else can reach it yet, so that it needs no lease and overlaps nothing.
    pub is_new: bool,
    /// A scale and a bias, which broadcast to it.
    pub factors: Option<[&'a Elements; 2]>,
}

impl Output<'_> {
    /// Calls `write` with an output that is all on the host. If this one is not, the batch is made
    /// on the heap and crosses in one copy: as `unconverted`, if that is given and narrower.
    #[inline]
    pub fn on_host(
        self,
        unconverted: Option<&DType>,
        write: impl FnOnce(Output) -> Result<()>,
    ) -> Result<()> {
        if self.dst.memory.is_host_visible() {
            return self.with_factors_fetched(write);
        }
        let narrower = unconverted.filter(|dtype| self.is_wider_than(dtype));
        let staged = &self.room_on_heap(narrower.unwrap_or(&self.dst.dtype))?;
        let [early, late] =
            if narrower.is_some() { [None, self.factors] } else { [self.factors, None] };
        Output { dst: staged, is_new: true, factors: early }.with_factors_fetched(write)?;
        run(Operation { dst: self.dst, src: staged, factors: late })
    }

    pub fn is_wider_than(self, dtype: &DType) -> bool {
        dtype.scalar().is_some() && dtype.itemsize() < self.dst.dtype.itemsize()
    }

    /// New memory for a batch of this shape, which the caller writes before anything reads it.
    pub fn room_on_heap(self, dtype: &DType) -> Result<Elements> {
        Elements { dtype: dtype.clone(), ..self.dst.clone() }.room_on_heap(Order::C)
    }

    #[inline]
    fn with_factors_fetched(self, write: impl FnOnce(Output) -> Result<()>) -> Result<()> {
        let Some([scale, bias]) = self.factors else { return write(self) };
        write(Output { factors: Some([&*fetched(scale)?, &*fetched(bias)?]), ..self })
    }

    /// `effort` is what the work costs apart from its bytes, as a number of bytes.
    #[inline]
    pub fn pace(self, effort: usize) -> Pace {
        Pace::of(self.dst.layout.nbytes().max(effort))
    }

    /// Runs `work` under `reads` and the output's own leases, all taken in one step. `overlaps`
    /// says whether writing some elements could change a source.
    #[inline]
    pub fn write<'a>(
        self,
        reads: impl Iterator<Item = Request<'a>>,
        overlaps: impl FnOnce(&Elements) -> bool,
        pace: Pace,
        work: impl FnOnce(Target) -> Result<()> + Send,
    ) -> Result<()> {
        let (dst, factors) = (self.dst, || self.factors.into_iter().flatten());
        factors().chain([dst]).try_for_each(|side| side.memory.settle())?;
        let mut requests = SmallVec::<[Request; 4]>::new();
        reads.for_each(|read| requests.push(read));
        requests.extend(factors().map(|factor| factor.request(Mode::Read)));
        requests.extend((!self.is_new).then(|| dst.request(Mode::Write)));
        let is_overlapped = !self.is_new && (factors().any(|f| dst.may_change(f)) || overlaps(dst));
        lease::briefly(&requests, pace, || {
            if !is_overlapped {
                return dst.as_target(self.factors, work);
            }
            let aside = dst.room_on_heap(Order::C)?;
            aside.as_target(self.factors, work)?;
            engine::copy(dst.operand(), aside.operand())
        })
    }
}
