//! Plans register transposes, for copies whose two sides are contiguous along different axes.

use smallvec::SmallVec;

use super::{Axes, Axis, Caps, Kernel, LANE, LINE, Pass, Walk, cache, spread};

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
    pub crowded: bool,
    /// How many blocks side by side to do before moving down.
    pub strip: usize,
    /// Where each column starts in the source.
    pub columns: Table,
    /// Where each row starts in the destination. A block stores its rows in this order.
    pub rows: Table,
}

/// The most columns in a strip.
const WIDEST: usize = 256;

type Table = SmallVec<[isize; 32]>;

impl Transpose {
    /// The columns and rows that the kernel takes at once, if it has items of this size.
    pub const fn block(size: usize, lanes: usize) -> Option<(usize, usize)> {
        match size {
            1 | 2 | 4 | 8 | 16 => Some((lanes * LANE / size, LANE / size)),
            // Widened to four bytes; eight items are the fewest that two whole lanes hold.
            3 => Some((8, 8)),
            5 | 6 | 7 | 10 | 12 => Some((4, 8)),
            _ => None,
        }
    }

    /// Whether the rows of one block are too many for the cache sets that they fall in.
    pub(super) fn collides(&self) -> bool {
        let rows = &self.rows[..self.rows.len().min(LANE / self.size)];
        cache::fitting(rows, cache::WAYS) < rows.len()
    }

    /// As [`Pass::cost`], for one place.
    pub(super) fn cost(&self) -> usize {
        let (wide, high) = Self::block(self.size, self.lanes).expect("it was planned");
        let block = match self.size {
            1 => 130 + 270 * self.lanes,
            2 => 40 + 120 * self.lanes,
            3 => 900 - 280 * self.lanes,
            4 => 65 * self.lanes,
            5..=7 | 10 | 12 => 500,
            8 => 30 * self.lanes,
            _ => 33,
        };
        let across = self.columns.len().div_ceil(wide);
        let band = block * across + (30 + 13 * high) * across.div_ceil(self.strip);
        170 + band * self.rows.len().div_ceil(high)
    }
}

pub(super) fn plan(size: usize, axes: &[Axis], origin: [isize; 2], caps: Caps) -> Option<Pass> {
    // Items that fill a lane gain nothing from registers, only from the order of their reads.
    if (size == LANE && axes[0].strides[1] % 512 != 0) || (size == 3 && !caps.shuffles) {
        return None;
    }
    (1..=caps.lanes).rev().find_map(|lanes| with_lanes(size, axes, origin, lanes))
}

fn with_lanes(size: usize, axes: &[Axis], mut origin: [isize; 2], lanes: usize) -> Option<Pass> {
    let (least_columns, least_rows) = Transpose::block(size, lanes).filter(|block| block.0 > 1)?;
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
    let cached =
        |table: &[isize], most| cache::fitting(&table[..table.len().min(most)], cache::WAYS / 2);
    let is_crowded = |table: &[isize]| cached(table, 16) < table.len().min(16);
    let crowded = is_crowded(&columns);
    let narrow = crowded && !is_crowded(&rows);
    let far = [&columns, &rows].map(|table| table[1].abs_diff(table[0]) > 1536);
    let width = if crowded {
        usize::from(size >= 4 && !narrow) * LINE / size
    } else if size == 3 || far == [true, false] {
        // The columns come from further away than the rows go, so their runs matter more.
        cached(&columns, (LINE / size).max(32))
    } else {
        cached(&columns, WIDEST)
    };
    let strip = width.div_ceil(least_columns).max(1);
    let tall = narrow && size <= 2 && rows.len() >= least_columns;
    let kernel = Transpose { size, lanes, tall, crowded, strip, columns, rows };
    Some(Pass { kernel: Kernel::Transpose(kernel.into()), walk: Walk::over(origin.into(), &rest) })
}
