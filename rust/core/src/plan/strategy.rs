//! Chooses the shape of a job's tiles, and how they use the caches.

use super::{
    Convert, Job, Seams,
    program::Runs,
    tuning::{
        BAND, BAND_RUNS, CROSSING_TILE, FOLLOWED_RUNS, NON_TEMPORAL_RUN, ONE_PASS_TILE, caches,
    },
};
use crate::layout::Dims;

/// How a copy uses the caches. That changes its speed, and never its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caching {
    /// Plain loads and stores: the quickest while both sides stay in a cache.
    OnDemand,
    /// Each tile prefetches the source of the next, where the hardware could not guess it.
    Prefetched,
    /// It also writes by non-temporal stores, which need not read the destination first.
    NonTemporal,
}

pub(super) struct Strategy {
    /// The tile's length on each axis.
    pub lens: Dims<usize>,
    /// What was asked for, or less where that would not help.
    pub caching: Caching,
    /// Whether a tile reads more runs than the hardware can prefetch.
    pub is_scattered: bool,
}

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
        // Byte for byte, non-temporal stores need long runs even more than loads do.
        let non_temporal = wanted == Caching::NonTemporal;
        let ratio = if non_temporal && !self.narrows() { 2 } else { 1 };
        let grown = |bytes| self.grow(ratio, |volume, _| volume >= room(bytes));
        let near = grown(first_level);
        // A tile *crosses* if the two sides run along different axes for so long that it cuts both.
        let [dst, src] =
            [0, 1].map(|side| self.order(side).into_iter().find(|&i| near[i] < whole[i]));
        let crosses = dst != src;
        let is_scattered = !is_small && (crosses || Runs::of(self, &near).count() > FOLLOWED_RUNS);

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
            // Factors would take as much scratch again.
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

    /// The bytes of scratch that an element may take. A cast can pass through a float type that is
    /// wider than either end.
    fn widest(&self) -> usize {
        let [to, from] = [0, 1].map(|side| self.formats[side].scalar);
        let ends = self.formats.iter().map(|format| format.scalar.size()).max().unwrap_or(1);
        match (self.converts(), self.has_factors) {
            (false, _) => 1,
            (true, false) => ends.max(4),
            (true, true) => ends.max(Convert::work_type(from, to).size()),
        }
    }

    /// Whether its items shrink. That is done as they are read, so scratch holds more of them, and most
    /// of the traffic is the source's.
    fn narrows(&self) -> bool {
        !self.has_factors && self.formats[0].scalar.size() < self.formats[1].scalar.size()
    }

    /// Grows a tile whose runs are about `ratio` times as long in the destination as in the source.
    /// Each step doubles the side that is behind, unless the tile `is_enough`. That is given the
    /// elements halfway through the step, and that side's run in the destination's terms.
    fn grow(&self, ratio: usize, is_enough: impl Fn(usize, usize) -> bool) -> Dims<usize> {
        let orders = [self.order(0), self.order(1)];
        let (mut lens, mut volume) = (Dims::from_elem(1, self.axes.len()), 1);
        loop {
            // A side's run so far, and the axis that would lengthen it.
            let frontier = |side: usize| {
                let mut run = self.formats[side].scalar.size() * [1, ratio][side];
                let open = orders[side].iter().find(|&&i| {
                    run *= lens[i];
                    lens[i] < self.axes[i].len
                });
                open.map(|&i| (run, side, i))
            };
            let behind = frontier(0).into_iter().chain(frontier(1)).min();
            let Some((.., i)) = behind.filter(|&(run, ..)| !is_enough(volume * 3 / 2, run)) else {
                return lens;
            };
            // Take a whole axis rather than leave a sliver of it.
            let len = self.axes[i].len;
            let grown = if lens[i] * 3 >= len { len } else { lens[i] * 2 };
            volume = volume / lens[i] * grown;
            lens[i] = grown;
        }
    }
}
