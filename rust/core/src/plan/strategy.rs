//! Chooses a job's tile shape, and whether it prefetches and uses non-temporal stores.

use super::{
    Caching, Convert, Job, Seams, Side, grid,
    job::Strategy,
    program::Runs,
    tuning::{
        BAND, BAND_RUNS, CROSSING_TILE, FOLLOWED_RUNS, NON_TEMPORAL_RUN, ONE_PASS_TILE, caches,
    },
};
use crate::layout::Dims;

impl Job {
    pub(super) fn strategy(&self, wanted: Caching) -> Strategy {
        let (elements, first_level) =
            (self.axes.iter().map(|axis| axis.len).product::<usize>(), caches::tile());
        let room = |bytes: usize| bytes / self.widest();
        let is_small = elements <= room(4 * first_level);
        let needs_no_scratch = |lens: &[usize]| {
            !self.converts() && self.compile(lens, Seams::default(), Caching::OnDemand).is_direct()
        };
        let whole: Dims<_> = self.axes.iter().map(|axis| axis.len).collect();
        if is_small
            && wanted != Caching::NonTemporal
            && !self.converts()
            && (elements <= first_level || needs_no_scratch(&whole))
        {
            return Strategy { lens: whole, caching: Caching::OnDemand, is_scattered: false };
        }
        // Short runs slow non-temporal stores more than loads, so favour the destination's runs.
        let non_temporal = wanted == Caching::NonTemporal;
        let ratio = if non_temporal && !self.narrows() { 2 } else { 1 };
        let grown = |bytes| self.grow(ratio, |volume, _| volume >= room(bytes));
        let near = grown(first_level);
        // A tile *crosses* if the first axis that it cuts differs between the sides, as in a transpose.
        let [dst, src] =
            [0, 1].map(|side| self.order(side).into_iter().find(|&i| near[i] < whole[i]));
        let crosses = dst != src;
        let is_scattered =
            !is_small && (crosses || Runs::of(self, 1, &near).count() > FOLLOWED_RUNS);

        if wanted == Caching::Prefetched && is_scattered && !self.has_factors {
            let [dst_run, src_run] = BAND_RUNS;
            let lens = self.grow(dst_run / src_run, |volume, run| {
                volume >= room(if run < dst_run { CROSSING_TILE } else { BAND })
            });
            return Strategy { lens, caching: Caching::Prefetched, is_scattered };
        }
        let lens = if !non_temporal && !is_small && whole.len() <= 3 && needs_no_scratch(&near) {
            grown((elements / 16).clamp(CROSSING_TILE, ONE_PASS_TILE))
        } else if crosses && !self.has_factors {
            // Not with a scale and a bias, whose packed copies would need large scratch too.
            grown(CROSSING_TILE << usize::from(non_temporal && self.narrows()))
        } else {
            near
        };
        let caching = match wanted {
            Caching::NonTemporal
                if self.caps.non_temporal && self.run(0, &lens).0 >= NON_TEMPORAL_RUN =>
            {
                wanted
            }
            Caching::NonTemporal => Caching::Prefetched,
            Caching::Prefetched if is_scattered => wanted,
            _ => Caching::OnDemand,
        };
        Strategy { lens, caching, is_scattered }
    }

    /// The most bytes that an element takes in scratch, where a cast may widen it to a float. It is
    /// 1 if nothing is converted, because the axes then count bytes.
    fn widest(&self) -> usize {
        let [to, from] = [0, 1].map(|side| self.formats[side].scalar);
        let ends = self.formats.iter().map(|format| format.scalar.size()).max().unwrap_or(1);
        match (self.converts(), self.has_factors) {
            (false, _) => 1,
            (true, false) => ends.max(4),
            (true, true) => ends.max(Convert::work_type(from, to).size()),
        }
    }

    /// Whether the job is a plain cast to a smaller type. Items are cast as they are read, so
    /// scratch holds more of them, and reads outweigh writes.
    fn narrows(&self) -> bool {
        !self.has_factors && self.formats[0].scalar.size() < self.formats[1].scalar.size()
    }

    /// Grows a tile until `is_enough(elements, run)`, with destination runs `ratio` times the source's.
    fn grow(&self, ratio: usize, is_enough: impl Fn(usize, usize) -> bool) -> Dims<usize> {
        let shape: Dims<_> = self.axes.iter().map(|axis| axis.len).collect();
        let [dst, src] = [(0, 1), (1, ratio)].map(|(side, weight)| {
            let itemsize = self.formats[side].scalar.size() * weight;
            Side { itemsize, order: self.order(side), shape: shape.clone() }
        });
        grid::grow(Dims::from_elem(1, shape.len()), &shape, [&dst, &src], is_enough)
    }
}
