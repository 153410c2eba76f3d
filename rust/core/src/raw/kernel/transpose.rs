//! The register transpose.

use super::{Ahead, Places, vector::Vector};
use crate::plan::{LANE, LINE, Shuffle, Transpose};

/// # Safety
///
/// A checked pass of this kernel.
pub(super) unsafe fn run<V: Vector>(places: Places, matrix: &Transpose, ahead: &mut Ahead) {
    // SAFETY: the same contract; `V::Lane` is in `V`'s instruction set.
    unsafe {
        if matrix.lanes == V::LANES {
            by_size::<V, V>(places, matrix, ahead)
        } else {
            by_size::<V, V::Lane>(places, matrix, ahead)
        }
    }
}

unsafe fn by_size<V: Vector, W: Vector>(places: Places, matrix: &Transpose, ahead: &mut Ahead) {
    macro_rules! blocks {
        ($size:literal, $block:expr) => {
            V::enter(
                #[inline(always)]
                move || {
                    places.for_each(
                        #[inline(always)]
                        |dst, src| {
                            for_blocks::<W, $size>(
                                dst,
                                src,
                                matrix,
                                ahead,
                                #[inline(always)]
                                |d, s, c, r| $block(d, s, c, r),
                            )
                        },
                    )
                },
            )
        };
    }
    // SAFETY: each block function is given the block shape that `Transpose::block` has for it.
    unsafe {
        match matrix.size {
            1 => blocks!(1, square::<W, 1, 16>),
            2 => blocks!(2, square::<W, 2, 8>),
            3 => blocks!(3, triples::<W>),
            4 => blocks!(4, square::<W, 4, 4>),
            8 => blocks!(8, square::<W, 8, 2>),
            16 => blocks!(16, square::<W, 16, 1>),
            size => unreachable!("no transpose of {size}-byte items"),
        }
    }
}

/// Covers the matrix with blocks; the last in each direction overlaps the one before it. `block`
/// gets pointers to its first column's and row's share of each run, and its parts of the tables.
#[inline(always)]
fn for_blocks<V: Vector, const SIZE: usize>(
    dst: *mut u8,
    src: *const u8,
    matrix: &Transpose,
    ahead: &mut Ahead,
    block: impl Fn(*mut u8, *const u8, &[isize], &[isize]),
) {
    let (width, height) = const { Transpose::block(SIZE, V::LANES).unwrap() };
    let (columns, rows) = (matrix.columns.as_slice(), matrix.rows.as_slice());
    assert!(columns.len() >= width && rows.len() >= height);
    // A strip is a cache line wide, so that each line of the destination is written at one go.
    let strip = const { if SIZE >= 4 { LINE / SIZE / (V::BYTES / SIZE) } else { 1 } };
    let (last_column, last_row) = (columns.len() - width, rows.len() - height);
    for first in (0..columns.len()).step_by(strip * width) {
        for row in (0..rows.len()).step_by(height).map(|row| row.min(last_row)) {
            for column in (0..strip).map(|i| first + i * width).take_while(|&c| c < columns.len()) {
                let column = column.min(last_column);
                let (dst, src) = (dst.wrapping_add(column * SIZE), src.wrapping_add(row * SIZE));
                block(dst, src, &columns[column..][..width], &rows[row..][..height]);
            }
            ahead.advance(strip * width * height * SIZE);
        }
    }
}

/// Transposes `N` by `N` items in each lane: `log2(N)` perfect shuffles.
#[inline(always)]
unsafe fn transposed<V: Vector, const SIZE: usize, const N: usize>(mut vectors: [V; N]) -> [V; N] {
    macro_rules! rounds {
        ($($least:literal)*) => {$(if N >= $least {
            let before = vectors;
            for i in 0..N / 2 {
                // SAFETY: the caller has the instruction set.
                [vectors[2 * i], vectors[2 * i + 1]] = unsafe { before[i].zip::<SIZE>(before[i + N / 2]) };
            }
        })*};
    }
    rounds!(2 4 8 16);
    vectors
}

/// Loads 16 bytes of each of `N * LANES` columns, each lane taking `N` neighbouring ones.
#[inline(always)]
unsafe fn load<V: Vector, const N: usize>(src: *const u8, columns: &[isize]) -> [V; N] {
    // SAFETY: the caller has the instruction set, and 16 valid bytes in each column.
    unsafe {
        let mut vectors = [V::load_lanes(|lane| src.wrapping_offset(columns[lane * N])); N];
        for i in 1..N {
            vectors[i] = V::load_lanes(|lane| src.wrapping_offset(columns[lane * N + i]));
        }
        vectors
    }
}

/// `N * LANES` columns by `N` rows, where `N` items fill a lane.
#[inline(always)]
unsafe fn square<V: Vector, const SIZE: usize, const N: usize>(
    dst: *mut u8,
    src: *const u8,
    columns: &[isize],
    rows: &[isize],
) {
    // SAFETY: `N` items of each column are one lane, and `N * LANES` of each row one vector.
    unsafe {
        let vectors = transposed::<V, SIZE, N>(load(src, columns));
        for i in 0..N {
            vectors[i].store(dst.wrapping_offset(rows[i]));
        }
    }
}

/// `4 * LANES` columns by 8 rows of three-byte items, which are widened to four bytes on the way.
#[inline(always)]
unsafe fn triples<V: Vector>(dst: *mut u8, src: *const u8, columns: &[isize], rows: &[isize]) {
    const X: u8 = Shuffle::NOTHING;
    const WIDEN: [[u8; LANE]; 2] = [
        [0, 1, 2, X, 3, 4, 5, X, 6, 7, 8, X, 9, 10, 11, X],
        [4, 5, 6, X, 7, 8, 9, X, 10, 11, 12, X, 13, 14, 15, X],
    ];
    const NARROW: [u8; LANE] = [0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, X, X, X, X];
    // SAFETY: a column has 24 bytes, loaded as 0..16 and 8..24, and a row has 12 for each lane.
    unsafe {
        let narrow = V::load_lanes(|_| NARROW.as_ptr());
        for half in 0..2 {
            let widen = V::load_lanes(|_| WIDEN[half].as_ptr());
            let mut vectors = load::<V, 4>(src.wrapping_add(8 * half), columns);
            for vector in &mut vectors {
                *vector = vector.shuffle(widen);
            }
            let vectors = transposed::<V, 4, 4>(vectors);
            for i in 0..4 {
                vectors[i].shuffle(narrow).store_twelves(dst.wrapping_offset(rows[4 * half + i]));
            }
        }
    }
}
