//! Finds the quickest way to use the caches, by timing the copies that a program makes anyway.
//!
//! No fixed rule can: a virtual machine reports a cache that it shares with many other cores, and the
//! same copy finds its data cached in one program but not in another. So a geometry's first copies use a
//! guess. Then a *trial* times a few copies in each [`Caching`] mode, or *way*. The quickest is kept
//! until the time that the trial lost is a small fraction of the total, and then the trial repeats.

use std::{
    cell::RefCell,
    hash::{DefaultHasher, Hash, Hasher},
    time::{Duration, Instant},
};

use crate::{
    error::Result,
    plan::{
        Caching::{self, NonTemporal, OnDemand, Prefetched},
        tuning::{
            COPIES_BEFORE_TRIAL, NON_TEMPORAL_FROM, PATIENCE, PREFETCH_FROM, TRIAL_COPIES,
            TRIALS_KEPT, TRIED,
        },
    },
};

/// What is known of one geometry.
struct Trial {
    key: u64,
    /// In the order in which they are tried. The first is the one in use between trials.
    ways: [Caching; 3],
    /// The least that each has taken in the latest trial.
    times: [Duration; 3],
    /// What the latest copy took.
    latest: Duration,
    phase: Phase,
    /// Each copy repays `1 / patience` of its own time, so a larger value spaces trials further apart.
    patience: u32,
}

#[derive(Clone, Copy)]
enum Phase {
    /// The number of copies left before the first trial.
    Guessing(u32),
    /// The number of copies made so far in this trial.
    Trying(u32),
    /// The time that the last trial lost and is not yet repaid. The next trial starts at zero.
    Paying(Duration),
}

impl Trial {
    fn new(key: u64, guess: Caching) -> Self {
        let (ways, phase) = (starting_with(guess), Phase::Guessing(COPIES_BEFORE_TRIAL));
        let (times, latest) = ([Duration::MAX; 3], Duration::MAX);
        Self { key, ways, times, latest, phase, patience: PATIENCE[0] / 2 }
    }

    /// Which of the ways the next copy takes.
    fn next(&self) -> usize {
        if let Phase::Trying(copies) = self.phase { (copies / TRIAL_COPIES) as usize } else { 0 }
    }

    /// Notes how long that copy took.
    fn note(&mut self, took: Duration) {
        self.phase = match self.phase {
            Phase::Guessing(1) => Phase::Trying(0),
            Phase::Guessing(left) => Phase::Guessing(left - 1),
            Phase::Trying(copies) => {
                let (way, is_first) = (self.next(), copies.is_multiple_of(TRIAL_COPIES));
                self.times[way] = if is_first { took } else { took.min(self.times[way]) };
                // If non-temporal stores beat prefetching, the data is not cached: skip `OnDemand`.
                let is_far =
                    way == 1 && self.ways[0] == NonTemporal && self.times[0] < self.times[1];
                let is_over = (copies + 1).is_multiple_of(TRIAL_COPIES) && (way == 2 || is_far);
                if is_over { self.decide(way + 1) } else { Phase::Trying(copies + 1) }
            }
            Phase::Paying(debt) => {
                // Times unlike the winner's suggest that the data entered or left the cache, so
                // retry sooner. Take the lesser of the last two, since one slow copy may be noise.
                let took = took.min(self.latest);
                let is_usual = (0.8..1.5).contains(&took.div_duration_f32(self.times[0]));
                let paid = took / if is_usual { self.patience } else { PATIENCE[0] };
                debt.checked_sub(paid).map_or(Phase::Trying(0), Phase::Paying)
            }
        };
        self.latest = took;
    }

    /// Ends a trial: picks the quickest of the first `tried` ways.
    fn decide(&mut self, tried: usize) -> Phase {
        let score = |&i: &usize| {
            // Add 8% to non-temporal stores, whose reader will miss the cache, and 3% to any change
            // of way.
            let percent =
                if self.ways[i] == NonTemporal { 108 } else { 100 } + 3 * u32::from(i > 0);
            self.times[i] * percent
        };
        let winner = (0..tried).min_by_key(score).expect("some were tried");
        let best = self.times[winner];
        let lost: Duration = self.times[..tried].iter().map(|time| time.abs_diff(best)).sum();
        self.patience = (2 * self.patience).min(PATIENCE[1]);
        (self.ways, self.times[0]) = (starting_with(self.ways[winner]), best);
        Phase::Paying(lost * TRIAL_COPIES)
    }
}

/// A trial's order. `OnDemand` never directly follows `NonTemporal`, which leaves the output uncached.
fn starting_with(first: Caching) -> [Caching; 3] {
    match first {
        OnDemand => [OnDemand, Prefetched, NonTemporal],
        Prefetched => [Prefetched, OnDemand, NonTemporal],
        NonTemporal => [NonTemporal, Prefetched, OnDemand],
    }
}

thread_local! {
    /// The most recent last.
    static RECENT: RefCell<Vec<Trial>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn prepare_thread() {
    let _ = RECENT.try_with(|_| ());
}

/// A safe default for `traffic` bytes read and written: near the best, whether or not they are
/// cached. A copy `is_scattered` if it has many short runs, which the hardware does not prefetch.
pub(super) fn guess(traffic: usize, is_scattered: impl FnOnce() -> bool) -> Caching {
    let [short_runs, long_runs] = NON_TEMPORAL_FROM;
    if traffic >= long_runs || (traffic >= short_runs && is_scattered()) {
        NonTemporal
    } else if traffic >= PREFETCH_FROM {
        Prefetched
    } else {
        OnDemand
    }
}

/// Runs and times `work`, which reads and writes `traffic` bytes, in the way that this thread's
/// trials choose for `geometry`. A new geometry starts with `guess`. Call `prepare_thread` first.
#[inline]
pub(super) fn quickest<G: Hash>(
    traffic: usize,
    geometry: impl FnOnce() -> G,
    guess: impl FnOnce() -> Caching,
    work: impl FnOnce(Caching) -> Result<()>,
) -> Result<()> {
    if !TRIED.contains(&traffic) {
        return work(guess());
    }
    let mut hasher = DefaultHasher::new();
    (traffic, geometry()).hash(&mut hasher);
    let key = hasher.finish();
    let take = |recent: &RefCell<Vec<Trial>>| {
        let mut recent = recent.borrow_mut();
        recent.iter().position(|trial| trial.key == key).map(|i| recent.remove(i))
    };
    let mut trial =
        RECENT.try_with(take).ok().flatten().unwrap_or_else(|| Trial::new(key, guess()));
    let start = Instant::now();
    work(trial.ways[trial.next()])?;
    trial.note(start.elapsed());
    let _ = RECENT.try_with(|recent| {
        let mut recent = recent.borrow_mut();
        if recent.len() == TRIALS_KEPT {
            recent.remove(0);
        }
        recent.push(trial);
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const WAYS: [Caching; 3] = [OnDemand, Prefetched, NonTemporal];

    /// The mean microseconds of `count` copies on a machine where each way `takes` so many. One copy
    /// in twenty is held up, and the first after a non-temporal one finds nothing in the cache.
    fn mean(trial: &mut Trial, takes: [u64; 3], count: u64) -> f64 {
        let (mut rng, mut before, mut total) = (fastrand::Rng::with_seed(1), OnDemand, 0);
        for _ in 0..count {
            let way = trial.ways[trial.next()];
            let usual = takes[way as usize];
            let refill = if before == NonTemporal && way != NonTemporal { 2 * usual } else { 0 };
            let noise = if rng.u8(..20) == 0 { 10 * usual } else { rng.u64(..usual / 20) };
            trial.note(Duration::from_micros(usual + refill + noise));
            (before, total) = (way, total + usual + refill);
        }
        total as f64 / count as f64
    }

    #[test]
    fn the_first_copies_follow_the_guess() {
        for guess in WAYS {
            let takes = [300, 200, 100];
            let mean = mean(&mut Trial::new(0, guess), takes, 8);
            assert_eq!(mean, takes[guess as usize] as f64);
        }
    }

    #[test]
    fn any_guess_ends_near_the_quickest_way() {
        for takes in [[100, 130, 200], [600, 100, 140], [600, 300, 100], [100, 100, 400]] {
            for guess in WAYS {
                let mean = mean(&mut Trial::new(0, guess), takes, 10_000);
                assert!(mean < 106.0, "{mean} for {takes:?} from {guess:?}");
            }
        }
    }

    #[test]
    fn it_follows_data_out_of_the_cache_and_back() {
        let mut trial = Trial::new(0, Prefetched);
        for takes in [[100, 120, 200], [450, 400, 280]].into_iter().cycle().take(6) {
            mean(&mut trial, takes, 100);
            let best = *takes.iter().min().unwrap() as f64;
            assert!(mean(&mut trial, takes, 1000) < 1.06 * best, "{takes:?}");
        }
    }
}
