//! Lists the cache lines of one side of a tile, for the tile before it to prefetch.

use crate::{
    layout::Dims,
    plan::{Job, LINE, spread, tuning::MAX_PREFETCHED_LINES},
};

#[derive(Debug, Default)]
pub(crate) struct Prefetch {
    /// An offset in each line. Those in which the runs start come last.
    lines: Vec<isize>,
    /// How many of `lines` come before the runs' starting lines.
    inner: usize,
    /// The bytes in a run, small gaps included.
    run: usize,
}

/// How one side of a tile lies in memory.
pub(in crate::plan) struct Runs {
    /// The offset of the first run, and the bytes in each, small gaps included.
    low: isize,
    run: usize,
    /// Whether the next tile along the runs is at higher addresses.
    ascends: bool,
    /// The lengths and strides of the axes that lead from run to run.
    outer: Dims<(usize, isize)>,
}

impl Runs {
    pub fn of(job: &Job, side: usize, lens: &[usize]) -> Self {
        let run = job.formats[side].scalar.size();
        let mut runs = Self { low: 0, run, ascends: true, outer: Dims::new() };
        for i in job.order(side).into_iter().filter(|&i| job.axes[i].strides[side] != 0) {
            let (len, stride) = (lens[i], job.axes[i].strides[side]);
            if runs.outer.is_empty() && stride.unsigned_abs() <= runs.run + LINE {
                runs.low += stride.min(0) * (len - 1) as isize;
                runs.run += stride.unsigned_abs() * (len - 1);
                runs.ascends = stride > 0;
            } else {
                runs.outer.push((len, stride));
            }
        }
        runs
    }

    pub fn count(&self) -> usize {
        self.outer.iter().map(|&(len, _)| len).product()
    }
}

impl Prefetch {
    /// It is empty if the tile uses its lines too sparsely.
    pub(super) fn new(runs: Runs) -> Self {
        let (count, Runs { low, run, ascends, outer }) = (runs.count(), runs);
        if count * (run.div_ceil(LINE) + 1) > MAX_PREFETCHED_LINES {
            return Self::default();
        }
        // Counted back from a run's end, these reach all of its lines but perhaps the first.
        let last = run as isize - 1;
        let (first, start) =
            if ascends { (low + last % LINE as isize, low) } else { (low, low + last) };
        let along = [(run.div_ceil(LINE), LINE as isize)].into_iter().chain(outer.iter().copied());
        let mut lines = spread::<_, [_; 0]>(first, along).into_vec();
        let inner = lines.len();
        lines.extend(spread::<_, [_; 0]>(start, outer.into_iter()));
        Self { lines, inner, run }
    }

    /// The lines to prefetch for a tile that is `distance` bytes from this one on that side. If it
    /// continues this one's runs, the lines in which it starts are in the cache already.
    #[inline]
    pub fn lines(&self, distance: usize) -> &[isize] {
        if distance <= self.run + LINE { &self.lines[..self.inner] } else { &self.lines }
    }
}
