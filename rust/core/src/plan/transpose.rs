//! Plans register transposes, for copies whose two sides are contiguous along different axes.

use smallvec::SmallVec;

use super::{Axes, Axis, Caps, Kernel, LANE, LINE, Pass, Walk, spread};

/// A matrix whose columns are contiguous in the source and whose rows are contiguous in the
/// destination. The tables let several short axes act as one long one.
#[derive(Clone, Debug)]
pub(crate) struct Transpose {
    pub size: usize,
    /// How many lanes of a vector to use: all or one.
    pub lanes: usize,
    /// Whether a vector's lanes take more rows, instead of more columns.
    pub tall: bool,
    /// How many blocks side by side to do before moving down.
    pub strip: usize,
    /// Where each column starts in the source.
    pub columns: Table,
    /// Where each row starts in the destination. A block stores its rows in this order.
    pub rows: Table,
}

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

    /// As [`Pass::cost`], for one place.
    pub(super) fn cost(&self) -> usize {
        let (wide, high) = Self::block(self.size, self.lanes).expect("it was planned");
        let block = match self.size {
            1 => 400 + 220 * self.lanes,
            2 => 140 + 90 * self.lanes,
            3 => 900 - 280 * self.lanes,
            4 => 70 + 35 * self.lanes,
            5..=7 | 10 | 12 => 380,
            _ => 35 + 15 * self.lanes,
        };
        // Stores to one address wait for each other.
        let block = if self.rows[0] == self.rows[1] { block * 5 / 4 } else { block };
        100 + block * self.columns.len().div_ceil(wide) * self.rows.len().div_ceil(high)
    }
}

/// With `overhang`, the source's runs are shorter than a lane, and the lane before the lowest byte
/// may be read.
pub(super) fn plan(
    size: usize,
    axes: &[Axis],
    origin: [isize; 2],
    caps: Caps,
    overhang: bool,
) -> Option<Pass> {
    // Items that fill a lane gain nothing from registers, only from the order of their reads.
    if (size == LANE && axes[0].strides[1] % 512 != 0)
        || (size == 3 && !caps.shuffles)
        || (overhang && !size.is_power_of_two())
    {
        return None;
    }
    (1..=caps.lanes).rev().find_map(|lanes| with_lanes(size, axes, origin, lanes, overhang))
}

fn with_lanes(
    size: usize,
    axes: &[Axis],
    mut origin: [isize; 2],
    lanes: usize,
    overhang: bool,
) -> Option<Pass> {
    let (least_columns, least_rows) = Transpose::block(size, lanes).filter(|block| block.0 > 1)?;
    // Grow each side's contiguous run by the axis that continues it, the shorter run first, since
    // an axis that would suit both can join only one.
    let mut rest = Axes::from_slice(axes);
    let (mut runs, mut lens) = ([Axes::<2>::new(), Axes::new()], [1, 1]);
    loop {
        let next = |side: usize| {
            let joins = |axis: &Axis| match axis.strides[side].unsigned_abs() {
                // One lane may also hold items with gaps between them.
                stride if overhang && side == 1 => {
                    let end = stride * (axis.len - 1) + lens[1] * size;
                    stride.is_multiple_of(size) && stride >= lens[1] * size && end <= LANE
                }
                stride => stride == lens[side] * size,
            };
            let joining = (0..rest.len()).filter(|&i| joins(&rest[i]));
            joining.min_by_key(|&i| rest[i].strides[side].unsigned_abs()).map(|i| (side, i))
        };
        let shorter = usize::from(lens[1] * least_columns < lens[0] * least_rows);
        let Some((side, i)) = next(shorter).or_else(|| next(1 - shorter)) else { break };
        let mut axis = rest.remove(i);
        if axis.strides[side] < 0 {
            axis.reverse(&mut origin);
        }
        lens[side] += (axis.len - 1) * axis.strides[side] as usize / size;
        runs[side].push(axis);
    }
    if lens[0] < least_columns || lens[1] < if overhang { 2 } else { least_rows.max(2) } {
        return None;
    }
    let table = |side: usize| spread(0, runs[side].iter().map(|a| (a.len, a.strides[1 - side])));
    let (columns, mut rows): (Table, Table) = (table(0), table(1));
    if overhang {
        // The lane ends with the run. What else it holds is stored over the next row that is
        // wanted, just before that row is.
        let before = ((least_rows - lens[1]) * size) as isize;
        let wanted: Table = spread(before, runs[1].iter().map(|axis| (axis.len, axis.strides[1])));
        let row = |i: usize| rows[wanted.partition_point(|&at| at < (i * size) as isize)];
        rows = (0..least_rows).map(row).collect();
        origin[1] -= before;
    }
    // A strip a cache line wide writes each line of the destination at one go. But columns a power
    // of two apart compete for a few places in the cache, and then as few as can be are read at
    // once.
    let crowded = |table: &[isize]| table[1] != table[0] && (table[1] - table[0]) % 1024 == 0;
    let narrow = crowded(&columns) && !crowded(&rows);
    // Rows that are far apart are not in the cache, and are better written several lines at a time.
    let far = rows[1].abs_diff(rows[0]) > 1536 && !crowded(&columns);
    let lines =
        if far { 2 + 2 * usize::from(size >= 8) } else { usize::from(size >= 4 && !narrow) };
    let strip = (lines * LINE).div_ceil(least_columns * size).max(1);
    let tall = narrow && size <= 2 && rows.len() >= least_columns;
    let kernel = Transpose { size, lanes, tall, strip, columns, rows };
    Some(Pass { kernel: Kernel::Transpose(kernel.into()), walk: Walk::over(origin.into(), &rest) })
}
