//! Gathers a row by a table of [`Samples`]: the nearest pixels, or OpenCV's blend of four.

use std::hint::black_box;

use super::{
    Band, Runner,
    integers::Integers,
    isa::with_vector,
    vector::{Vector, WIDEST, prefetch},
};
use crate::{
    plan::{LANE, resample::Samples},
    raw::Span,
};

/// A table that has been checked.
pub(crate) struct Sampler {
    table: Samples,
    /// The bytes of a source row that its loads lie in.
    reach: usize,
}

impl Sampler {
    pub fn new(table: Samples) -> Self {
        let Samples { lanes, len, group, offsets, masks, weights, .. } = &table;
        let (size, loads) = table.loads();
        assert!((1..=lanes * LANE / loads).contains(group));
        assert!(offsets.len() == len.div_ceil(*group).next_multiple_of(loads));
        let vectors = if table.is_permuted && weights.is_empty() { 1 } else { 4 };
        assert!(masks.len() == offsets.len() / loads * vectors * lanes);
        assert!([0, masks.len()].contains(&weights.len()));
        Self { reach: offsets.iter().max().map_or(0, |&last| last as usize) + size, table }
    }

    /// The bytes that a source row takes once it has been blended across.
    pub fn room(&self) -> usize {
        8 * self.table.weights.len()
    }
}

/// One of the two source rows of a blend.
#[derive(Clone, Copy)]
pub(crate) struct Blended<'a> {
    /// Its pixels, unless `room` still has their sums, or its weight is zero.
    pub row: Option<Band<'a>>,
    pub room: Span<'a>,
    pub weight: i16,
}

#[derive(Clone, Copy)]
pub(crate) struct Blending {
    /// How far the bytes to prefetch are from those that are read.
    pub ahead: isize,
    /// Otherwise a half rounds up.
    pub ties_to_even: bool,
}

/// Evaluates `$body` with `$V` as the vector type that a table is for. Panics if the instruction set has none.
macro_rules! with_vector_of {
    ($table:ident, $isa:expr, $V:ident => $body:expr) => {{
        macro_rules! checked {
            () => {{
                assert!(($table.lanes, $table.is_permuted) == ($V::LANES, $V::PERMUTES));
                $body
            }};
        }
        match $table.is_permuted {
            true => with_vector!($isa, widest $V => checked!()),
            false => with_vector!($isa, $V => checked!()),
        }
    }};
}

impl Runner {
    /// Writes a row of the nearest pixels. Panics if it would leave a span.
    pub fn nearest(&mut self, sampler: &Sampler, dst: Band, src: Band) {
        let (dst, src, table) = (dst.checked(true), src.checked(false), &sampler.table);
        assert!(dst.len == table.len && src.len >= sampler.reach);
        // SAFETY: `Isa` proves the instruction set, and the rest has just been checked.
        unsafe {
            with_vector_of!(table, self.isa, V => nearest::<V>(table, dst.row(0), src.row(0)))
        }
    }

    /// Writes the blend of two rows, and leaves each one's sums in its room. Panics likewise.
    pub fn blend(&mut self, sampler: &Sampler, dst: Band, rows: [Blended; 2], how: Blending) {
        let (dst, table) = (dst.checked(true), &sampler.table);
        assert!(dst.len == table.len && sampler.room() > 0);
        let rows = rows.map(|Blended { row, room, weight }| {
            let row = row.map(|row| row.checked(false));
            assert!(row.is_none_or(|row| row.len >= sampler.reach));
            let room = room.pointer(0, &(0..sampler.room() as i128), true);
            (row.map(|row| row.row(0).cast_const()), room, weight)
        });
        let dst = dst.row(0);
        // SAFETY: `Isa` proves the instruction set, and the rest has just been checked.
        unsafe {
            with_vector_of!(table, self.isa, V => match rows.map(|(row, ..)| row.is_some()) {
                [true, true] => blend::<V, 2>(table, dst, rows, how),
                [true, false] => blend::<V, 1>(table, dst, rows, how),
                [false, true] => blend::<V, 1>(table, dst, [rows[1], rows[0]], how),
                [false, false] => blend::<V, 0>(table, dst, rows, how),
            })
        }
    }
}

/// Stores the vector that `step` gives for each step's number. Each lane starts with four groups, or the whole
/// vector does if it is permuted.
///
/// # Safety
///
/// The CPU has the instruction set, the table is for this vector, and `dst` has the table's `len`.
#[inline(always)]
unsafe fn each_step<V: Integers>(table: &Samples, dst: *mut u8, step: impl Fn(usize) -> V) {
    let (&Samples { len, group, .. }, mut tail) = (table, [0_u8; 3 * WIDEST]);
    let (stored, loads) = if V::PERMUTES { (V::BYTES, 4) } else { (LANE, 4 * V::LANES) };
    let (bytes, steps) = (loads * group, table.offsets.len() / loads);
    // The rest of a store is junk, which the next overwrites. Near the row's end nothing would.
    let whole = (len + 4 * group).saturating_sub(stored) / bytes;
    // SAFETY: the caller's promise. Under a step and a store of bytes are left for the tail, and its
    // stores reach under a vector further.
    unsafe {
        let mut to = dst;
        for i in 0..steps {
            to = if i == whole { tail.as_mut_ptr() } else { to };
            match V::PERMUTES {
                true => step(i).store(to),
                false => step(i).store_lanes(|lane| to.wrapping_add(4 * group * lane)),
            }
            to = to.wrapping_add(bytes);
        }
        dst.add(whole * bytes).copy_from_nonoverlapping(tail.as_ptr(), len - whole * bytes);
    }
}

/// Where two of each lane's loads are, from the one at `offsets`. If they are permuted, all lanes share them.
#[inline(always)]
unsafe fn places<V: Integers>(offsets: *const u32) -> [usize; 4] {
    let lanes = if V::PERMUTES { 1 } else { V::LANES };
    // SAFETY: the caller has a step's offsets, which are four for each of those lanes.
    std::array::from_fn(|half| unsafe {
        offsets.add(half / 2 % lanes * 4 + half % 2).read() as usize
    })
}

#[inline(always)]
unsafe fn loaded<V: Integers>(row: *const u8, places: [usize; 4]) -> V {
    // SAFETY: the caller has the instruction set, and a row that the places reach into.
    unsafe { V::load_halves(|half| row.add(places[half])) }
}

/// The bytes that two loads have for blending, as words.
#[inline(always)]
unsafe fn pairs<V: Integers>(row: *const u8, places: [usize; 4], [a, b]: [V; 2]) -> [V; 2] {
    const EVEN: u64 = u64::MAX / 3;
    // SAFETY: as for `loaded`. A sampler's reach counts the whole vector of a permuted load.
    unsafe {
        if V::PERMUTES {
            let (first, second) = (V::load(row.add(places[0])), V::load(row.add(places[1])));
            let zero = V::splat([0; 2]);
            return [first.permute(a, EVEN, zero), second.permute(b, EVEN, zero)];
        }
        let bytes = loaded::<V>(row, places);
        [bytes.shuffle(a), bytes.shuffle(b)]
    }
}

/// # Safety
///
/// As for [`each_step`], and the table is a [`Sampler`]'s whose reach `src` has.
unsafe fn nearest<V: Integers>(table: &Samples, dst: *mut u8, src: *const u8) {
    let (offsets, masks) = (table.offsets.as_ptr(), table.masks.as_ptr().cast::<u8>());
    // SAFETY: the caller's promise. Each table has an entry for every load of every step.
    unsafe {
        enter!(V, {
            let group = table.group;
            each_step(
                table,
                dst,
                #[inline(always)]
                |step| {
                    if V::PERMUTES {
                        let mask = V::load(masks.add(step * V::BYTES));
                        let mut bytes = mask;
                        for i in 0..4 {
                            let load = V::load(src.add(offsets.add(4 * step + i).read() as usize));
                            bytes = load.permute(mask, u64::MAX << (i * group), bytes);
                        }
                        return bytes;
                    }
                    let entry = 4 * V::LANES * step;
                    let [a, b, c, d] = masks.add(entry * LANE).cast::<[V; 4]>().read_unaligned();
                    let first = loaded::<V>(src, places::<V>(offsets.add(entry)));
                    let second = loaded::<V>(src, places::<V>(offsets.add(entry + 2)));
                    first
                        .shuffle(a)
                        .or(first.shuffle(b))
                        .or(second.shuffle(c).or(second.shuffle(d)))
                },
            )
        })
    }
}

/// # Safety
///
/// As for [`nearest`], for each of the first `NEW` rows. The table has weights, and each room is of the sampler's size.
unsafe fn blend<V: Integers, const NEW: usize>(
    table: &Samples,
    dst: *mut u8,
    rows: [(Option<*const u8>, *mut u8, i16); 2],
    Blending { ahead, ties_to_even }: Blending,
) {
    /// For each size of a group, a mask that closes the gaps between four of them.
    const CLOSED: [[u8; LANE]; 4] = {
        let (mut masks, mut i) = ([[0; LANE]; 4], 0);
        while i < 4 * LANE {
            let (group, at) = (i / LANE + 1, i % LANE);
            masks[group - 1][at] = (at / group * 4 + at % group) as u8 % LANE as u8;
            i += 1;
        }
        masks
    };
    /// Likewise for permutes. Packing has put a quarter of each group in each lane.
    static JOINED: [[u8; WIDEST]; LANE] = {
        let (mut masks, mut i) = ([[0; WIDEST]; LANE], 0);
        while i < LANE * WIDEST {
            let (group, at) = (i / WIDEST + 1, i % WIDEST);
            masks[group - 1][at] =
                (at % group / 4 * LANE + at / group % 4 * 4 + at % group % 4) as u8;
            i += 1;
        }
        masks
    };
    let (offsets, masks) = (table.offsets.as_ptr(), table.masks.as_ptr().cast::<u8>());
    let weights = table.weights.as_ptr().cast::<u8>();
    let (parts, rows) =
        (rows.map(|it| it.2), rows.map(|(row, room, _)| (row.unwrap_or(std::ptr::null()), room)));
    // SAFETY: the caller's promise. Each table has four vectors for every step, and each room two.
    unsafe {
        enter!(V, {
            // Knowing how these were made, the optimiser would make them again in every step.
            let (parts, closed) = (
                black_box([V::splat([parts[0]; 2]), V::splat([parts[1]; 2])]),
                match V::PERMUTES {
                    true => V::load(JOINED[table.group - 1].as_ptr()),
                    false => V::broadcast(&CLOSED[table.group - 1]),
                },
            );
            each_step(
                table,
                dst,
                #[inline(always)]
                |step| {
                    let first = if V::PERMUTES { 4 * step } else { 4 * V::LANES * step };
                    let mut halves = [V::splat([2; 2]); 2];
                    for (half, sum) in halves.iter_mut().enumerate() {
                        let entry = (4 * step + 2 * half) * V::BYTES;
                        let at = places::<V>(offsets.add(first + 2 * half));
                        let [a, b] = masks.add(entry).cast::<[V; 2]>().read_unaligned();
                        let [c, d] = weights.add(entry).cast::<[V; 2]>().read_unaligned();
                        for (i, (row, room)) in rows.into_iter().enumerate() {
                            let kept = room.add(entry / 2);
                            let across = if i < NEW {
                                let later = row.wrapping_offset(ahead);
                                prefetch::<2>(later.wrapping_add(at[2 * half]));
                                if V::PERMUTES {
                                    prefetch::<2>(later.wrapping_add(at[1]));
                                }
                                let [low, high] = pairs(row, at, [a, b]);
                                let low = low.multiply_add16(c).shift_signed32(4);
                                let both = low.pack32(high.multiply_add16(d).shift_signed32(4));
                                both.store(kept);
                                both
                            } else {
                                V::load(kept)
                            };
                            *sum = sum.add16(across.multiply_high16(parts[i]));
                        }
                    }
                    if ties_to_even {
                        // The sums have two bits of fraction, and a half added. An even one gets a quarter less.
                        for sum in &mut halves {
                            let whole = sum.add16(V::splat([-2; 2])).shift_signed16(2);
                            let minus_one_if_even =
                                whole.or(V::splat([-2; 2])).add16(V::splat([1; 2]));
                            *sum = sum.add16(minus_one_if_even);
                        }
                    }
                    let bytes = halves[0].shift_signed16(2).pack16(halves[1].shift_signed16(2));
                    match V::PERMUTES {
                        true => bytes.permute(closed, u64::MAX, bytes),
                        false => bytes.shuffle(closed),
                    }
                },
            )
        })
    }
}
