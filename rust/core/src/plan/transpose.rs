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
    pub columns: SmallVec<[isize; 32]>,
    /// Where each row starts in the destination.
    pub rows: SmallVec<[isize; 32]>,
}

impl Transpose {
    /// The columns and rows that the kernel takes at once, if it has items of this size.
    pub const fn block(size: usize, lanes: usize) -> Option<(usize, usize)> {
        match size {
            1 | 2 | 4 | 8 | 16 => Some((lanes * LANE / size, LANE / size)),
            // Widened to four bytes; eight rows are the fewest that two whole lanes can load.
            3 => Some((lanes * 4, 8)),
            _ => None,
        }
    }
}

pub(super) fn plan(
    size: usize,
    axes: &[Axis],
    mut origin: [isize; 2],
    lanes: usize,
    caps: Caps,
) -> Option<Pass> {
    let (least_columns, least_rows) = Transpose::block(size, lanes)?;
    if (size == 3 && !caps.shuffles) || least_columns < 2 {
        return None;
    }
    // Items that fill a lane gain nothing from registers, only from the order of their reads.
    if size == LANE && axes[0].strides[1] % 512 != 0 {
        return None;
    }
    // Grow each side's contiguous run by the axis that continues it, the shorter run first, since
    // an axis that would suit both can join only one.
    let mut rest = Axes::from_slice(axes);
    let (mut runs, mut lens) = ([Axes::<2>::new(), Axes::new()], [1, 1]);
    loop {
        let next = |side: usize| {
            let continues = |axis: &Axis| axis.strides[side].unsigned_abs() == lens[side] * size;
            rest.iter().position(continues).map(|i| (side, i))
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
    let (columns, rows): (SmallVec<[isize; 32]>, SmallVec<[isize; 32]>) = (table(0), table(1));
    // A strip a cache line wide writes each line of the destination at one go. But columns a power
    // of two apart compete for a few places in the cache, and then as few as can be are read at
    // once.
    let crowded = |table: &[isize]| (table[1] - table[0]) % 1024 == 0;
    let narrow = crowded(&columns) && !crowded(&rows);
    // Rows that are far apart are not in the cache, and are better written several lines at a time.
    let far = rows[1].abs_diff(rows[0]) > 1536 && !crowded(&columns);
    let lines = if far { 4 } else { usize::from(size >= 4 && !narrow) };
    let strip = (lines * LINE).div_ceil(least_columns * size).max(1);
    let tall = narrow && size <= 2 && rows.len() >= least_columns;
    let kernel = Transpose { size, lanes, tall, strip, columns, rows };
    Some(Pass { kernel: Kernel::Transpose(kernel.into()), walk: Walk::over(origin.into(), &rest) })
}
