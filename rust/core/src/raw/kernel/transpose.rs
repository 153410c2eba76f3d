//! The register transpose.
//!
//! A brick of 4 by 4 units is four loads, one from each column, and two rounds of interleaving:
//!
//! ```text
//! columns     a0 a1 a2 a3   b0 b1 b2 b3   c0 c1 c2 c3   d0 d1 d2 d3
//! by units    a0 b0 a1 b1   a2 b2 a3 b3   c0 d0 c1 d1   c2 d2 c3 d3
//! by pairs    a0 b0 c0 d0   a1 b1 c1 d1   a2 b2 c2 d2   a3 b3 c3 d3   the rows
//! ```
//!
//! A second lane does the same for four more columns.

use std::ops::Range;

use super::{
    Background, Places,
    vector::{Vector, prefetch},
};
use crate::plan::{LANE, LINE, Shuffle, Transpose};

/// # Safety
///
/// A checked pass of this kernel.
pub(super) unsafe fn run<V: Vector>(
    places: Places,
    matrix: &Transpose,
    background: &mut Background,
) {
    // SAFETY: the same contract; `V::Lane` is in `V`'s instruction set.
    unsafe {
        if matrix.lanes == V::LANES {
            by_size::<V, V>(places, matrix, background)
        } else {
            by_size::<V, V::Lane>(places, matrix, background)
        }
    }
}

unsafe fn by_size<V: Vector, W: Vector>(
    places: Places,
    matrix: &Transpose,
    background: &mut Background,
) {
    macro_rules! bricks {
        ($size:literal, $tall:literal, $brick:expr) => {
            enter!(V, {
                each_place!(places, |dst, src| {
                    let (wide, high) = const { Transpose::brick($size, W::LANES).unwrap() };
                    let shape = if $tall { (high, wide) } else { (wide, high) };
                    for_bricks::<V, $size>(
                        (dst, src),
                        matrix,
                        shape,
                        background,
                        #[inline(always)]
                        |d, s, c, r, room| $brick(d, s, c, r, room),
                    )
                })
            })
        };
    }
    // SAFETY: each brick function is given the brick shape that `Transpose::brick` has for it.
    unsafe {
        match (matrix.size, matrix.tall) {
            (1, true) => bricks!(1, true, tall::<W, 16>),
            (2, true) => bricks!(2, true, tall::<W, 8>),
            (1, _) => bricks!(1, false, wide::<W, 16>),
            (2, _) => bricks!(2, false, wide::<W, 8>),
            (3, _) => bricks!(3, false, triples::<W>),
            (4, _) => bricks!(4, false, wide::<W, 4>),
            (5, _) => bricks!(5, false, words::<5>),
            (6, _) => bricks!(6, false, words::<6>),
            (7, _) => bricks!(7, false, words::<7>),
            (8, _) => bricks!(8, false, wide::<W, 2>),
            (10, _) => bricks!(10, false, words::<10>),
            (12, _) => bricks!(12, false, words::<12>),
            (16, _) => bricks!(16, false, wide::<W, 1>),
            (size, _) => unreachable!("no transpose of {size}-byte units"),
        }
    }
}

/// What lies around a brick, inside the matrix.
#[derive(Clone, Copy)]
struct Room {
    /// Each column has two more units before the brick's, and two after.
    loads: bool,
    /// Each row has three more units after the brick's, which a later brick writes.
    stores: bool,
}

/// Covers the matrix with bricks; the last in each direction overlaps the one before it. `brick`
/// gets pointers to its first column's and row's share of each run, and its parts of the tables.
#[inline(always)]
unsafe fn for_bricks<V: Vector, const SIZE: usize>(
    (dst, src): (*mut u8, *const u8),
    matrix: &Transpose,
    (width, height): (usize, usize),
    background: &mut Background,
    brick: impl Fn(*mut u8, *const u8, &[isize], &[isize], Room),
) {
    let (columns, rows) = (matrix.columns.as_slice(), matrix.rows.as_slice());
    assert!(columns.len() >= width && rows.len() >= height);
    let (last_column, last_row) = (columns.len() - width, rows.len() - height);
    let (idle, mut first) = (background.is_idle(), 0);
    while first < columns.len() {
        let end = columns.len().min(first + matrix.strip.max(1) * width);
        for row in (0..rows.len().div_ceil(height)).map(|i| last_row.min(i * height)) {
            let (src, rows) = (src.wrapping_add(row * SIZE), &rows[row..][..height]);
            let loads = row >= 2 && row + 2 <= last_row;
            let mut column = first;
            loop {
                let at = column.min(last_column);
                let room = Room { loads, stores: at + 3 <= last_column };
                // SAFETY: `at` is at most `last_column`, so a brick's columns follow it.
                let columns = unsafe { columns.get_unchecked(at..at + width) };
                brick(dst.wrapping_add(at * SIZE), src, columns, rows, room);
                column += width;
                if column >= end {
                    break;
                }
            }
            if !idle {
                // SAFETY: the caller has the instruction set, and will fence.
                unsafe { background.advance::<V>((end - first) * height * SIZE) };
            }
        }
        first = end;
    }
}

/// Transposes `N` by `N` units in each lane of the vectors `load(0..N)`.
///
/// Each round merges pairs of transposed groups into groups twice as large. Sixteen vectors and
/// their temporaries do not fit the registers, so the first eight are done before the rest load.
#[inline(always)]
pub(super) unsafe fn transposed<V: Vector, const N: usize>(load: impl Fn(usize) -> V) -> [V; N] {
    /// One round, for the vectors in `part`, which are transposed in groups of `group`.
    #[inline(always)]
    unsafe fn merge<V: Vector, const N: usize>(
        vectors: &mut [V; N],
        part: Range<usize>,
        group: usize,
    ) {
        let before = *vectors;
        for pair in part.start / 2..if group < N { part.end.min(N) / 2 } else { 0 } {
            let i = pair / group * 2 * group + pair % group;
            // SAFETY: the caller has the instruction set.
            [vectors[2 * pair], vectors[2 * pair + 1]] =
                unsafe { before[i].zip(before[i + group], group * LANE / N) };
        }
    }
    let mut vectors = [load(0); N];
    macro_rules! eight {
        ($start:literal) => {
            for i in $start..N.min($start + 8) {
                vectors[i] = load(i);
            }
            merge(&mut vectors, $start..$start + 8, 1);
            merge(&mut vectors, $start..$start + 8, 2);
            merge(&mut vectors, $start..$start + 8, 4);
        };
    }
    // SAFETY: the same contract.
    unsafe {
        eight!(0);
        eight!(8);
        merge(&mut vectors, 0..16, 8);
    }
    vectors
}

/// `N * LANES` columns by `N` rows, where `N` units fill a lane.
#[inline(always)]
unsafe fn wide<V: Vector, const N: usize>(
    dst: *mut u8,
    src: *const u8,
    columns: &[isize],
    rows: &[isize],
    _: Room,
) {
    // SAFETY: `N` units of each column are one lane, and `N * LANES` of each row one vector.
    unsafe {
        let vectors = transposed::<V, N>(
            #[inline(always)]
            |i| V::load_lanes(|lane| src.wrapping_offset(columns[lane * N + i])),
        );
        for i in 0..N {
            vectors[i].store(dst.wrapping_offset(rows[i]));
        }
    }
}

/// `N` columns by `N * LANES` rows.
#[inline(always)]
unsafe fn tall<V: Vector, const N: usize>(
    dst: *mut u8,
    src: *const u8,
    columns: &[isize],
    rows: &[isize],
    _: Room,
) {
    // SAFETY: `N * LANES` units of each column are one vector, and `N` of each row one lane.
    unsafe {
        let vectors = transposed::<V, N>(
            #[inline(always)]
            |i| V::load(src.wrapping_offset(columns[i])),
        );
        for i in 0..N {
            vectors[i].store_lanes(|lane| dst.wrapping_offset(rows[lane * N + i]));
        }
    }
}

/// 4 columns by 8 rows of units whose size is not a power of two. Where there is room,
/// each is moved as a whole word, whose end the next unit overwrites.
#[inline(always)]
unsafe fn words<const SIZE: usize>(
    dst: *mut u8,
    src: *const u8,
    columns: &[isize],
    rows: &[isize],
    room: Room,
) {
    let columns: [_; 4] = std::array::from_fn(|i| src.wrapping_offset(columns[i]));
    for (i, &row) in rows.iter().enumerate() {
        for (j, column) in columns.iter().enumerate() {
            let (dst, src) =
                (dst.wrapping_offset(row).wrapping_add(j * SIZE), column.wrapping_add(i * SIZE));
            // SAFETY: the unit is valid on both sides, and with room so is another after it.
            unsafe {
                if room.loads && room.stores {
                    dst.copy_from(src, SIZE.next_power_of_two())
                } else {
                    dst.copy_from(src, SIZE)
                }
            }
        }
    }
}

/// 8 by 8 three-byte units, which are widened to four bytes on the way. A lane takes four rows.
/// Where there is room, a run of 24 bytes is loaded or stored as one vector of 32.
#[inline(always)]
unsafe fn triples<V: Vector>(
    dst: *mut u8,
    src: *const u8,
    columns: &[isize],
    rows: &[isize],
    room: Room,
) {
    const X: u8 = Shuffle::NOTHING;
    const EARLY: [u8; LANE] = [0, 1, 2, X, 3, 4, 5, X, 6, 7, 8, X, 9, 10, 11, X];
    const LATE: [u8; LANE] = [4, 5, 6, X, 7, 8, 9, X, 10, 11, 12, X, 13, 14, 15, X];
    const WIDEN: [[u8; LANE]; 3] = [EARLY, LATE, EARLY];
    // Sixteen of these in a row pick that part of a row from its left half, or from its right.
    const NARROW: [u8; 36] = [
        X, X, X, X, X, X, X, X, X, X, X, X, 0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, X, X, X, X, X,
        X, X, X, X, X, X, X,
    ];
    // SAFETY: a column has 24 bytes, loaded as 0..16 and 8..24, or with room as -4..28. A row has
    // 24, stored likewise, or with room as 0..32. The masks are read inside their arrays.
    unsafe {
        let narrow = |from: usize| V::load_lanes(|_| NARROW[from..][..LANE].as_ptr());
        for first in (0..2).step_by(V::LANES) {
            let mut halves = [[narrow(0); 4]; 2];
            let columns = halves.as_flattened_mut().iter_mut().zip(columns);
            if V::LANES == 2 && room.loads {
                let widen = V::load(WIDEN[1..].as_ptr().cast());
                for (units, &column) in columns {
                    *units = V::load(src.wrapping_offset(column - 4)).shuffle(widen);
                    // The hardware does not see a pattern in so many columns.
                    prefetch::<2>(src.wrapping_offset(column).wrapping_add(3 * LINE));
                }
            } else {
                let widen = V::load(WIDEN[first..].as_ptr().cast());
                for (units, &column) in columns {
                    let at = |lane| src.wrapping_offset(column).wrapping_add(8 * (first + lane));
                    *units = V::load_lanes(at).shuffle(widen);
                }
            }
            let (left, right) =
                (transposed::<V, 4>(|i| halves[0][i]), transposed::<V, 4>(|i| halves[1][i]));
            let row = |i: usize, lane: usize| dst.wrapping_offset(rows[4 * (first + lane) + i]);
            if V::LANES == 2 && room.stores {
                for i in 0..4 {
                    let head = left[i].shuffle(narrow(12)).or(right[i].shuffle(narrow(0)));
                    let [upper, lower] = head.zip_lanes(right[i].shuffle(narrow(16)));
                    upper.store(row(i, 0));
                    lower.store(row(i, 1));
                }
            } else {
                for i in 0..4 {
                    for at in [0, 8] {
                        let part =
                            left[i].shuffle(narrow(12 + at)).or(right[i].shuffle(narrow(at)));
                        part.store_lanes(|lane| row(i, lane).wrapping_add(at));
                    }
                }
            }
        }
    }
}
