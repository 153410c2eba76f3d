//! Unpacks [codes](crate::plan::codes) to bytes, and turns those into floats.
//!
//! Codes of up to four bits have only sixteen values in a group. So those are computed and rounded once, and
//! cut into a lane for each of their bytes. A shuffle of each lane then looks up sixteen codes. So does
//! FP8 to bfloat16, where a code's exponent is simply added to that of its mantissa's value.

use std::{mem::transmute_copy, ops::Range};

use super::{
    Band, Runner,
    band::Checked,
    decode::{narrowed, store},
    element::{Bfloat, Half, Number, Wide},
    integers::Integers,
    isa::with_vector,
    transpose::transposed,
    vector::Vector,
};
use crate::{
    dtype::{Scalar, float8::Float8},
    plan::{
        LANE,
        codes::{Numbers, Packing},
    },
    raw::{Faults, faults},
};

type Sixteen = [u8; LANE];

/// The bytes of codes that [`Runner::unpack`] gives at a time.
pub(crate) const UNPACKED: usize = 4 * LANE;

/// Some rows of codes, a byte each, with their factors.
pub(crate) struct Scaled<'a> {
    /// Not `Unsigned`: such codes are below 128, or have been made signed.
    pub numbers: Numbers,
    /// Whether every code is below 16.
    pub are_nibbles: bool,
    /// Rows of `pitch` each.
    pub codes: &'a [Sixteen],
    pub pitch: usize,
    /// Rows of `width` each.
    pub scales: &'a [f32],
    pub zeros: &'a [f32],
    pub width: usize,
    /// A group's rows, and how many of the first's come before these.
    pub down: [usize; 2],
    pub across: Across<'a>,
}

/// Which group each column is in.
#[derive(Clone, Copy)]
pub(crate) enum Across<'a> {
    /// A group's sixteens, and how many of the first's come before these.
    Runs {
        len: usize,
        before: usize,
    },
    Listed(&'a [[u32; LANE]]),
}

impl Runner {
    /// Gives each code of `packed` a byte, as far as both have whole pieces. Eight bits come out less 128.
    pub fn unpack(
        &mut self,
        bytes: &mut [[u8; UNPACKED]],
        packed: &[u8],
        bits: usize,
        packing: Packing,
    ) {
        let order: Sixteen = std::array::from_fn(|i| packing.place(i) as u8);
        // SAFETY: `Isa` proves the instruction set. Each load and store is within the arrays of one step.
        unsafe {
            with_vector!(self.isa, V => enter!(V, match bits {
                4 => {
                    let (nibble, order) = (V::splat([0x0f0f; 2]), V::broadcast(&order));
                    for (to, from) in bytes.iter_mut().zip(packed.as_chunks::<{ UNPACKED / 2 }>().0) {
                        for at in (0..UNPACKED / 2).step_by(V::BYTES) {
                            let both = V::load(from.as_ptr().add(at));
                            let [a, b] = both.and(nibble).zip(both.shift_right16(4).and(nibble), 1);
                            let all = if packing == Packing::InOrder { [a, b] } else { [a.shuffle(order), b.shuffle(order)] };
                            V::store_run(all, to.as_mut_ptr().add(2 * at));
                        }
                    }
                }
                8 => bytes.as_flattened_mut().iter_mut().zip(packed).for_each(|(to, from)| *to = from ^ 128),
                1 => spread::<1>(bytes, packed),
                2 => spread::<2>(bytes, packed),
                3 => spread::<3>(bytes, packed),
                5 => spread::<5>(bytes, packed),
                6 => spread::<6>(bytes, packed),
                _ => spread::<7>(bytes, packed),
            }))
        }
    }

    /// Writes whole sixteens of `F32`, `F16` or `Bf16`. Panics if they would leave a span.
    pub fn scale_codes(&mut self, (dst, to): (Band, Scalar), src: &Scaled, non_temporal: bool) {
        let dst = dst.checked(true);
        self.needs_fence |= non_temporal;
        // SAFETY: `Isa` proves the instruction set, the rows have been checked, and `drop` fences.
        faults::watching(Faults::OVERFLOW, || unsafe {
            with_vector!(self.isa, V => match to {
                Scalar::F32 => rows::<V, f32, 4>(dst, src, f32::MAX, non_temporal),
                Scalar::F16 => rows::<V, Half, 2>(dst, src, 65504.0, non_temporal),
                Scalar::Bf16 => rows::<V, Bfloat, 2>(dst, src, f32::MAX / 2.0, non_temporal),
                _ => unreachable!("codes are not decoded to {to:?}"),
            })
        })
    }
}

/// Moves apart the halves of eight codes, then those of each half, and then those of each pair.
#[inline(always)]
fn spread<const BITS: usize>(bytes: &mut [[u8; UNPACKED]], packed: &[u8]) {
    let eights = bytes.as_flattened_mut().as_chunks_mut::<8>().0;
    for (to, from) in eights.iter_mut().zip(packed.as_chunks::<BITS>().0) {
        let mut word = from.iter().rev().fold(0_u64, |word, &byte| word << 8 | u64::from(byte));
        for (codes, every) in [(4, 1), (2, 1 | 1 << 32), (1, 0x0001_0001_0001_0001)] {
            let mask = ((1 << (codes * BITS)) - 1) * every;
            word = word & mask | (word >> (codes * BITS) & mask) << (8 * codes);
        }
        *to = word.to_le_bytes();
    }
}

/// # Safety
///
/// The CPU has the instruction set.
#[inline(always)]
unsafe fn numbers<V: Integers>(codes: &Sixteen, kind: &Numbers) -> [f32; LANE] {
    let mut values = [0.0; LANE];
    // SAFETY: the caller's promise. Where there are halves, a vector has sixteen, as the arrays do.
    unsafe {
        match *kind {
            Numbers::Unsigned | Numbers::Signed => return V::affine(codes, 1.0, -0.0),
            Numbers::Table(ref table) => values = codes.map(|code| table[usize::from(code) % LANE]),
            // These are the top of a half, whose conversion the CPU has, and is quick even for subnormals.
            Numbers::Float8(format @ (Scalar::F8E4M3Fn | Scalar::F8E5M2)) if V::HAS_HALVES => {
                let bytes = V::load_halves(|half| codes.as_ptr().add(half / 2 * 8));
                let (mut halves, mut gain) = (V::splat([0; 2]).zip(bytes, 1)[0], 1.0);
                if format == Scalar::F8E4M3Fn {
                    // The exponent gets a fifth bit, which is set only for NaN: all ones carry into it.
                    let moved = halves.shift_signed16(1).and(V::splat([!0x4000; 2]));
                    (halves, gain) = (
                        moved.or(moved.add16(V::splat([0x80; 2])).and(V::splat([0x4000; 2]))),
                        256.0,
                    );
                }
                V::widen_halves(values.as_mut_ptr().cast(), (&raw const halves).cast(), LANE);
                values.iter_mut().for_each(|value| *value *= gain);
            }
            Numbers::Float8(format) => {
                let format = Float8::of(format).unwrap_or_default();
                values
                    .iter_mut()
                    .zip(codes)
                    .for_each(|(value, &code)| *value = format.decode(code));
            }
        }
    }
    values
}

#[inline(always)]
fn scaled(mut values: [f32; LANE], factors: impl Fn(usize) -> (f32, f32)) -> [f32; LANE] {
    for (i, value) in values.iter_mut().enumerate() {
        let (scale, zero) = factors(i);
        *value = (*value - zero) * scale;
    }
    values
}

/// E4M3's normal values without their exponents, and then its subnormal ones.
const MANTISSAS: [f32; LANE] = {
    let (mut values, mut i) = ([0.0; LANE], 0);
    while i < 8 {
        (values[i], values[8 + i]) = ((8 + i) as f32 / 1024.0, i as f32 / 512.0);
        i += 1;
    }
    values
};

/// Scales with which no E4M3 code gives a value that is too large or too small to be a normal `f32`.
const MODEST: Range<f32> = 1e-30..1e30;

/// Sixteen numbers of one group, scaled and rounded.
///
/// # Safety
///
/// The CPU has the instruction set.
#[inline(always)]
unsafe fn values_of<V: Vector, D: Number>(table: [f32; LANE], scale: f32, zero: f32) -> [D; LANE] {
    // SAFETY: the caller's promise.
    unsafe {
        narrowed::<V, D>(scaled(
            table,
            #[inline(always)]
            |_| (scale, zero),
        ))
    }
}

/// Lane `i` has byte `i` of each value.
///
/// # Safety
///
/// The CPU has the instruction set, and `D` has `N` bytes.
#[inline(always)]
unsafe fn planes_of<L: Vector, D, const N: usize>(values: [D; LANE]) -> [L; N] {
    let by_byte: Sixteen = std::array::from_fn(|i| (i % (LANE / N) * N + i / (LANE / N)) as u8);
    // SAFETY: the caller's promise, so the values are `N` lanes.
    unsafe {
        transposed::<L, N>(
            #[inline(always)]
            |i| L::load(values.as_ptr().cast::<u8>().add(i * LANE)).shuffle(L::broadcast(&by_byte)),
        )
    }
}

/// `D` has `N` bytes, and holds anything below `limit`.
///
/// # Safety
///
/// The CPU has the instruction set, and a fence follows if it is `non_temporal`.
unsafe fn rows<V: Integers, D: Number, const N: usize>(
    dst: Checked,
    src: &Scaled,
    limit: f32,
    non_temporal: bool,
) {
    const { assert!(size_of::<D>() == N) };
    const E4M3: Numbers = Numbers::Float8(Scalar::F8E4M3Fn);
    let table = match src.numbers {
        Numbers::Table(table) => table,
        E4M3 => MANTISSAS,
        _ => std::array::from_fn(|i| i as f32),
    };
    let largest = table.iter().fold(0.0_f32, |most, value| most.max(value.abs()));
    let limit = if src.are_nibbles { limit } else { 0.0 };
    let mut listed = Vec::new();
    if let Across::Listed(groups) = src.across {
        assert!(groups.as_flattened().iter().all(|&group| (group as usize) < src.width));
        listed.resize(src.width, [D::narrow(Wide::Single(0.0, 0.0)); LANE]);
    }
    // SAFETY: the caller's promise. A row has room for `count` sixteens, and the groups have been checked.
    unsafe {
        let seen = [(None, [V::Lane::broadcast(&[0; LANE]); N]); 256];
        let mut tables = Tables::<V, D, N> { table, largest, limit, seen, listed };
        let count = dst.len / (N * LANE);
        // Each kind of number that is met often gets loops of its own.
        macro_rules! with_kind {
            ($kind:expr) => {
                enter!(
                    V,
                    for i in 0..dst.count {
                        let (to, first) = (dst.row(i), (src.down[1] + i) / src.down[0] * src.width);
                        let row = Row {
                            to,
                            non_temporal: non_temporal && to.addr().is_multiple_of(LANE),
                            codes: &src.codes[i * src.pitch..][..count],
                            scales: &src.scales[first..][..src.width],
                            zeros: &src.zeros[first..][..src.width],
                        };
                        match src.across {
                            Across::Runs { len, before } => {
                                tables.write_runs(row, $kind, len, before)
                            }
                            Across::Listed(groups) => tables.write_listed(row, $kind, groups),
                        }
                    }
                )
            };
        }
        match src.numbers {
            Numbers::Signed => with_kind!(&Numbers::Signed),
            E4M3 => with_kind!(&E4M3),
            _ => with_kind!(&src.numbers),
        }
    }
}

struct Row<'a> {
    to: *mut u8,
    non_temporal: bool,
    codes: &'a [Sixteen],
    scales: &'a [f32],
    zeros: &'a [f32],
}

/// Makes, and keeps, the sixteen values that a group's codes are looked up in.
struct Tables<V: Vector, D, const N: usize> {
    /// Before they are scaled.
    table: [f32; LANE],
    largest: f32,
    /// A value that no code has must not seem to overflow, so a group with one this large gets no table.
    limit: f32,
    /// Planes, by the bits of their factors. A large group's recur in the next row, and a small one's since
    /// they have only eight bits.
    seen: [(Option<u64>, [V::Lane; N]); 256],
    /// Room for those of all a row's groups, if they are listed.
    listed: Vec<[D; LANE]>,
}

#[inline(always)]
fn key(scale: f32, zero: f32) -> u64 {
    u64::from(scale.to_bits()) | u64::from(zero.to_bits()) << 32
}

/// Where a small group's table is kept. These bits tell apart all the 8-bit floats of sixteen octaves.
#[inline(always)]
fn small_slot(key: u64) -> usize {
    (key >> 19) as usize % 256
}

/// # Safety
///
/// The CPU has the instruction set, and `D` has `N` bytes. `row.to` has room for a `D` for each code, and is
/// aligned to a lane if it is `non_temporal`.
impl<V: Integers, D: Number, const N: usize> Tables<V, D, N> {
    #[inline(always)]
    fn fits(&self, scale: f32, zero: f32) -> bool {
        (self.largest + zero.abs()) * scale.abs() < self.limit
    }

    /// Writes leading groups of `LEN` sixteens while their tables have been seen, and returns how many.
    /// In groups this small, any further check would cost more than the values do.
    #[inline(always)]
    unsafe fn write_seen<const LEN: usize>(&self, row: Row) -> usize {
        let Row { mut to, non_temporal, codes, scales, zeros } = row;
        let groups = codes.as_chunks::<LEN>().0.iter().zip(scales.iter().zip(zeros));
        let count = groups.len();
        for (i, (group, (&scale, &zero))) in groups.enumerate() {
            let key = key(scale, zero);
            let (seen, planes) = self.seen[small_slot(key)];
            if seen != Some(key) {
                return i;
            }
            for codes in group {
                // SAFETY: the caller's promise.
                to = unsafe { store::<V, D>(to, looked_up(planes, codes), non_temporal) };
            }
        }
        count
    }

    #[inline(always)]
    unsafe fn write_runs(&mut self, row: Row, kind: &Numbers, len: usize, before: usize) {
        let Row { mut to, non_temporal, mut codes, scales, zeros } = row;
        let is_e4m3 = matches!(kind, Numbers::Float8(Scalar::F8E4M3Fn));
        let adds_exponents = is_e4m3
            && matches!(D::HALF, Some(Scalar::Bf16))
            && !codes.as_flattened().iter().fold(false, |nan, code| nan | (code & 0x7f == 0x7f));
        let (mut next, mut i) = (len - before, 0);
        while !codes.is_empty() {
            if !is_e4m3 && next == len && len <= 2 {
                let rest =
                    Row { to, non_temporal, codes, scales: &scales[i..], zeros: &zeros[i..] };
                // SAFETY: the caller's promise, for what is left of the row.
                let done = unsafe {
                    if len == 1 { self.write_seen::<1>(rest) } else { self.write_seen::<2>(rest) }
                };
                (to, codes, i) =
                    (to.wrapping_add(done * len * N * LANE), &codes[done * len..], i + done);
                if codes.is_empty() {
                    break;
                }
            }
            let (scale, zero) = (scales[i], zeros[i]);
            let mut group;
            ((group, codes), next) = (codes.split_at(next.min(codes.len())), len);
            let key = key(scale, zero);
            let slot = if len <= 2 { small_slot(key) } else { i % 256 };
            i += 1;
            let is_seen = self.seen[slot].0 == Some(key);
            let has_table = match is_e4m3 {
                true => {
                    adds_exponents
                        && (is_seen || MODEST.contains(&scale.abs()) && zero.to_bits() == 0)
                }
                false => is_seen || self.fits(scale, zero),
            };
            // SAFETY: the caller's promise. Each sixteen of codes is taken from `group` and written once.
            unsafe {
                if has_table {
                    if !is_seen {
                        self.seen[slot] =
                            (Some(key), planes_of(values_of::<V, D>(self.table, scale, zero)));
                    }
                    let planes = self.seen[slot].1;
                    if !is_e4m3 {
                        for codes in group {
                            to = store::<V, D>(to, looked_up(planes, codes), non_temporal);
                        }
                        continue;
                    }
                    let [low, high]: [Sixteen; 2] = transmute_copy(&planes);
                    let planes = [V::broadcast(&low), V::broadcast(&high)];
                    while let Some(some) = group.split_off(..V::LANES) {
                        let [a, b] = bfloats_of_e4m3(planes, V::load(some.as_ptr().cast()));
                        for lane in 0..V::LANES {
                            to = store::<V, u16>(
                                to,
                                transmute_copy(&[a.lane(lane), b.lane(lane)]),
                                non_temporal,
                            );
                        }
                    }
                }
                for codes in group {
                    to = store::<V, D>(
                        to,
                        values_of::<V, D>(numbers::<V>(codes, kind), scale, zero),
                        non_temporal,
                    );
                }
            }
        }
    }

    /// Each of `groups` is below the length of `self.listed`.
    #[inline(always)]
    unsafe fn write_listed(&mut self, row: Row, kind: &Numbers, groups: &[[u32; LANE]]) {
        let Row { mut to, non_temporal, codes, scales, zeros } = row;
        // SAFETY: the caller's promise.
        unsafe {
            if !scales.iter().zip(zeros).all(|(&scale, &zero)| self.fits(scale, zero)) {
                for (codes, groups) in codes.iter().zip(groups) {
                    let values = scaled(
                        numbers::<V>(codes, kind),
                        #[inline(always)]
                        |i| (scales[groups[i] as usize], zeros[groups[i] as usize]),
                    );
                    to = store::<V, D>(to, narrowed::<V, D>(values), non_temporal);
                }
                return;
            }
            for (values, (&scale, &zero)) in self.listed.iter_mut().zip(scales.iter().zip(zeros)) {
                *values = values_of::<V, D>(self.table, scale, zero);
            }
            let all = self.listed.as_flattened();
            for (codes, groups) in codes.iter().zip(groups) {
                for (&code, &group) in codes.iter().zip(groups) {
                    let value = all.get_unchecked(group as usize * LANE + usize::from(code) % LANE);
                    to.cast::<D>().write_unaligned(*value);
                    to = to.add(N);
                }
            }
        }
    }
}

/// The values of codes that are not NaN, as [`Vector::zip`] orders them. `planes` has those of [`MANTISSAS`].
///
/// Scaling by a power of two does not change how a value rounds, so this gives the bits that `f32`s would.
///
/// # Safety
///
/// The CPU has the instruction set.
#[inline(always)]
unsafe fn bfloats_of_e4m3<V: Integers>(planes: [V; 2], codes: V) -> [V; 2] {
    // SAFETY: the caller's promise.
    unsafe {
        let exponents = codes.shift_right16(3).and(V::splat([0x0f0f; 2]));
        let subnormal = V::broadcast(&8_u128.to_le_bytes()).shuffle(exponents);
        let places = codes.and(V::splat([0x0707; 2])).or(subnormal);
        let [a, b] = planes[0].shuffle(places).zip(planes[1].shuffle(places), 1);
        let ([c, d], fields) = (codes.zip(codes, 1), V::splat([i16::MIN | 0x0780; 2]));
        [a.add16(c.shift_signed16(4).and(fields)), b.add16(d.shift_signed16(4).and(fields))]
    }
}

/// The values of sixteen codes, where lane `i` of `planes` has byte `i` of each value.
///
/// # Safety
///
/// The CPU has the instruction set, and `D` has `N` bytes: two or four.
#[inline(always)]
unsafe fn looked_up<L: Vector, D: Number, const N: usize>(
    planes: [L; N],
    codes: &Sixteen,
) -> [D; LANE] {
    // SAFETY: the caller's promise, and any bytes are a valid `Number`.
    unsafe {
        let codes = L::broadcast(codes);
        let low = planes[0].shuffle(codes).zip(planes[1].shuffle(codes), 1);
        if N == 2 {
            return low.as_ptr().cast::<[D; LANE]>().read_unaligned();
        }
        let high = planes[N - 2].shuffle(codes).zip(planes[N - 1].shuffle(codes), 1);
        [low[0].zip(high[0], 2), low[1].zip(high[1], 2)]
            .as_ptr()
            .cast::<[D; LANE]>()
            .read_unaligned()
    }
}
