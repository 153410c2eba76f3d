//! Plans register transposes, for copies whose two sides are contiguous along different axes.
//!
//! Take NCHW to NHWC with 8 channels of 3 by 5 floats. The source runs along W and then H, and the
//! destination along C. That is a matrix of 8 columns, which start at source offsets 0, 60, 120...,
//! and 15 rows, which start at destination offsets 0, 32, 64... The walk covers N.
//!
//! The kernel covers the matrix with bricks. It goes across a *strip* of a few bricks, then down,
//! and starts the next strip only at the bottom.

use smallvec::SmallVec;

use super::{
    Axes, Axis, Caps, LANE, LINE, Walk, spread,
    tuning::{DISTANT, WIDEST_STRIP, caches, costs},
};

/// A matrix whose columns are contiguous in the source and whose rows are contiguous in the
/// destination. The tables let several short axes act as one long one.
#[derive(Clone, Debug)]
pub(crate) struct Transpose {
    pub size: usize,
    /// How many lanes of a vector to use: all or one.
    pub lanes: usize,
    /// Whether a vector's lanes take more rows, instead of more columns.
    pub tall: bool,
    /// Whether so few columns stay in the cache that rows are written in small pieces.
    pub has_conflicts: bool,
    /// The bricks in the width of a strip.
    pub strip: usize,
    /// Where each column starts in the source.
    pub columns: Table,
    /// Where each row starts in the destination. A brick stores its rows in this order.
    pub rows: Table,
}

type Table = SmallVec<[isize; 32]>;

impl Transpose {
    /// The columns and rows of a brick, if there is a kernel for units of this size.
    pub const fn brick(size: usize, lanes: usize) -> Option<(usize, usize)> {
        match size {
            1 | 2 | 4 | 8 | 16 => Some((lanes * LANE / size, LANE / size)),
            // Widened to four bytes; eight units are the fewest that two whole lanes hold.
            3 => Some((8, 8)),
            5 | 6 | 7 | 10 | 12 => Some((4, 8)),
            _ => None,
        }
    }

    /// Whether the rows of one brick are too many for the cache sets that they fall in.
    pub(super) fn collides(&self) -> bool {
        let rows = &self.rows[..self.rows.len().min(LANE / self.size)];
        caches::fitting(rows, caches::ways()) < rows.len()
    }

    /// Of one place.
    pub(super) fn cost(&self) -> usize {
        let (wide, high) = Self::brick(self.size, self.lanes).expect("it was planned");
        let across = self.columns.len().div_ceil(wide);
        let band = costs::transposed_brick(self.size, self.lanes) * across
            + costs::transposed_rows(high) * across.div_ceil(self.strip);
        costs::MATRIX + band * self.rows.len().div_ceil(high)
    }
}

pub(super) fn plan(
    size: usize,
    axes: &[Axis],
    origin: [isize; 2],
    caps: Caps,
) -> Option<(Transpose, Walk)> {
    // Units that fill a lane gain nothing from registers, only from the order of their reads.
    if (size == LANE && axes[0].strides[1] % 512 != 0) || (size == 3 && !caps.shuffles) {
        return None;
    }
    (1..=caps.lanes).rev().find_map(|lanes| with_lanes(size, axes, origin, lanes))
}

fn with_lanes(
    size: usize,
    axes: &[Axis],
    mut origin: [isize; 2],
    lanes: usize,
) -> Option<(Transpose, Walk)> {
    let (least_columns, least_rows) = Transpose::brick(size, lanes).filter(|brick| brick.0 > 1)?;
    // Grow each side's contiguous run by the axis that continues it, the shorter run first, since
    // an axis that would suit both can join only one.
    let mut rest = Axes::from_slice(axes);
    let (mut runs, mut lens) = ([Axes::<2>::new(), Axes::new()], [1, 1]);
    loop {
        let next = |side: usize| {
            let joins = |axis: &Axis| axis.strides[side].unsigned_abs() == lens[side] * size;
            rest.iter().position(joins).map(|i| (side, i))
        };
        let shorter = usize::from(lens[1] * least_columns < lens[0] * least_rows);
        let Some((side, i)) = next(shorter).or_else(|| next(1 - shorter)) else { break };
        let mut axis = rest.remove(i);
        if axis.strides[side] < 0 {
            axis.reverse(&mut origin);
        }
        lens[side] *= axis.len;
        runs[side].push(axis);
    }
    if lens[0] < least_columns || lens[1] < least_rows.max(2) {
        return None;
    }
    let table = |side: usize| spread(0, runs[side].iter().map(|a| (a.len, a.strides[1 - side])));
    let (columns, rows): (Table, Table) = (table(0), table(1));
    // A strip writes long runs of each row if it has as many columns as stay in the cache until
    // their lines are used up. Half of the cache is left to the rows.
    let cached = |table: &[isize], most| {
        caches::fitting(&table[..table.len().min(most)], caches::ways() / 2)
    };
    let conflict_in = |table: &[isize]| cached(table, 16) < table.len().min(16);
    let has_conflicts = conflict_in(&columns);
    // If only the columns evict each other, the narrowest strip keeps the fewest of them in use.
    let narrow = has_conflicts && !conflict_in(&rows);
    let far = [&columns, &rows].map(|table| table[1].abs_diff(table[0]) > DISTANT);
    let width = if has_conflicts {
        usize::from(size >= 4 && !narrow) * LINE / size
    } else if size == 3 {
        // That kernel prefetches its columns, so it is the rows that need long runs.
        cached(&columns, WIDEST_STRIP / 2)
    } else if far == [true, false] {
        // Only the columns are too far apart for the hardware prefetcher, so read fewer at once.
        cached(&columns, (LINE / size).max(32))
    } else {
        cached(&columns, WIDEST_STRIP)
    };
    let strip = width.div_ceil(least_columns).max(1);
    let tall = narrow && size <= 2 && rows.len() >= least_columns;
    let kernel = Transpose { size, lanes, tall, has_conflicts, strip, columns, rows };
    Some((kernel, Walk::over(origin.into(), &rest)))
}
