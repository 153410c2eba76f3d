//! The two passes of an antialiased resize of bytes.
//!
//! Down the columns, neighbouring bytes have the same weights, so a vector is simply part of a row.
//! Along a row every pixel has its own. So that pass works on several rows at once, and transposes them:
//!
//! 1. *Widen.* A vector gets one channel of two neighbouring pixels, as words, from each of the rows.
//! 2. *Weigh.* One instruction multiplies it by a pair of weights and adds the products, for all the rows.
//! 3. *Narrow.* The sums are packed to bytes, and transposed back.
//!
//! No part of a vector is idle, whatever the channels or the taps. A row goes in strips that fit the
//! first cache.

use std::ops::Range;

use smallvec::SmallVec;

use super::{
    Band, Runner,
    band::Checked,
    integers::Integers,
    isa::with_vector,
    transpose::transposed,
    vector::{opaque, prefetch},
};
use crate::{
    plan::{
        LANE, LINE, Shuffle,
        resample::{Pairs, Pixels},
    },
    raw::Span,
};

/// The rows that the pass along them takes at a time, at the widest.
pub(crate) const BLOCK: usize = 8;

/// The output pixels in a strip, at most, and the bytes of widened pixels that it should stay under.
const STRIP: usize = 64;
const WIDENED: usize = 18 << 10;

/// Where the rows that a pass down the columns reads are: row `i` is `(i - origin) & mask` of the band.
#[derive(Clone, Copy)]
pub(crate) struct Ring<'a> {
    pub band: Band<'a>,
    pub origin: usize,
    pub mask: usize,
}

/// The pixels in a strip, and the pairs of source pixels that any strip reads.
fn strips(pairs: &Pairs, channels: usize) -> (usize, usize) {
    let (taps, count) = (&pairs.taps, pairs.taps.bounds.len());
    let fitting = WIDENED / (channels * LANE) * count / taps.reach(0..count).len();
    let strip = (fitting / LANE * LANE).clamp(LANE, STRIP);
    let longest = taps.bounds.chunks(strip).map(|all| all[all.len() - 1][0] - all[0][0]).max();
    (strip, longest.unwrap_or(0) as usize / 2 + taps.width)
}

/// The bytes of scratch that [`Runner::filter_across`] needs.
pub(crate) fn room_across(pairs: &Pairs, channels: usize) -> usize {
    // One load may widen up to eight pairs.
    (STRIP + strips(pairs, channels).1 + 8) * channels * 2 * LANE
}

impl Runner {
    /// Filters each row of `src`, which starts with the first pixel that `pairs` read. They start at even
    /// pixels, and a pixel has one to four bytes. Panics if it would leave a span.
    pub fn filter_across(
        &mut self,
        dst: Band,
        (src, pixels): (Band, Pixels),
        pairs: &Pairs,
        room: Span,
    ) {
        let (dst, src, channels) = (dst.checked(true), src.checked(false), pixels.size());
        assert!(dst.len == pairs.taps.bounds.len() * channels);
        let (strip, most) = strips(pairs, channels);
        let room = room.pointer(0, &(0..((STRIP + most + 8) * channels * 2 * LANE) as i128), true);
        let pass = Across { dst, src, pixels, pairs, strip, most, room };
        macro_rules! by_channels {
            ($V:ty, $($count:literal)*) => {
                match (channels, pairs.is_split) {
                    $(($count, false) => pass.run::<$V, $count, false>(),
                    ($count, true) => pass.run::<$V, $count, true>(),)*
                    _ => unreachable!("a pixel of {channels} bytes is filtered in parts"),
                }
            };
        }
        // SAFETY: `Isa` proves the instruction set, and the rest has just been checked.
        unsafe { with_vector!(self.isa, V => by_channels!(V, 1 2 3 4)) }
    }

    /// Writes the rows of `dst` by the taps from `first` on. Panics if it would leave a span.
    pub fn filter_down(&mut self, dst: Band, ring: Ring, pairs: &Pairs, first: usize) {
        let (dst, src) = (dst.checked(true), ring.band.checked(false));
        assert!(dst.len <= src.len);
        let mut rows = SmallVec::<[_; 32]>::from_elem([std::ptr::null(); 2], pairs.taps.width);
        for i in 0..dst.count {
            let row = |at: usize| src.row((at - ring.origin) & ring.mask).cast_const();
            let reach = pairs.taps.reach(first + i..first + i + 1);
            let rows = &mut rows[..reach.len().div_ceil(2)];
            for (pair, at) in rows.iter_mut().zip((reach.start..).step_by(2)) {
                *pair = [row(at), row((at + 1).min(reach.end - 1))];
            }
            let (dst, taps) = ((dst.row(i), dst.len), (&rows[..], pairs.taps.of(first + i)));
            // SAFETY: `Isa` proves the instruction set, and every row has been checked.
            unsafe {
                with_vector!(self.isa.filling(dst.1), widest V => match pairs.is_split {
                    false => down::<V, false>(dst, taps, pairs.precision),
                    true => down::<V, true>(dst, taps, pairs.precision),
                })
            }
        }
    }
}

type Pair = [[i16; 2]; 2];

/// `N` weighted sums. With `SPLIT`, the weights' low bytes have sums of their own.
struct Sums<V, const N: usize, const SPLIT: bool>([V; N], [V; N]);

/// Each method needs a CPU with the instruction set.
impl<V: Integers, const N: usize, const SPLIT: bool> Sums<V, N, SPLIT> {
    /// They start at a half, so that they round.
    #[inline(always)]
    unsafe fn new(precision: u32) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            Self([V::splat(bytemuck::must_cast(1 << precision >> 1)); N], [V::splat([0; 2]); N])
        }
    }

    #[inline(always)]
    unsafe fn add(&mut self, words: [V; N], [high, low]: &Pair) {
        // SAFETY: the caller's promise.
        unsafe {
            for (i, words) in words.into_iter().enumerate() {
                self.0[i] = self.0[i].add32(words.multiply_add16(V::splat(*high)));
                if SPLIT {
                    self.1[i] = self.1[i].add32(words.multiply_add16(V::splat(*low)));
                }
            }
        }
    }

    /// Dropping the low sum's last bits first changes nothing, since the high one has none there.
    #[inline(always)]
    unsafe fn whole(&self, i: usize, precision: u32) -> V {
        // SAFETY: the caller's promise.
        unsafe {
            let sum = if SPLIT { self.0[i].add32(self.1[i].shift_signed32(8)) } else { self.0[i] };
            sum.shift_signed32(precision)
        }
    }
}

/// # Safety
///
/// The CPU has the instruction set, and `dst` and each of the rows have `len` bytes.
unsafe fn down<V: Integers, const SPLIT: bool>(
    (dst, len): (*mut u8, usize),
    (rows, weights): (&[[*const u8; 2]], &[Pair]),
    precision: u32,
) {
    // SAFETY: the caller's promise. The last vector steps back, to end with the row.
    unsafe {
        if len < V::BYTES {
            for at in 0..len {
                let weight =
                    |[high, low]: &Pair, i: usize| 256 * i64::from(high[i]) + i64::from(low[i]);
                let pair = |(rows, pair): (&[*const u8; 2], &Pair)| {
                    (0..2).map(|i| i64::from(rows[i].add(at).read()) * weight(pair, i)).sum::<i64>()
                };
                let sum = rows.iter().zip(weights).map(pair).sum::<i64>() + (128 << precision);
                dst.add(at).write((sum >> (precision + 8)).clamp(0, 255) as u8);
            }
            return;
        }
        enter!(V, {
            let (zero, count) = (V::splat([0; 2]), rows.len().min(weights.len()));
            for next in (0..len).step_by(V::BYTES) {
                let (at, mut i) = (next.min(len - V::BYTES), 0);
                let mut sums = Sums::<V, 4, SPLIT>::new(precision);
                while i < count {
                    let [low, high] =
                        V::load(rows[i][0].add(at)).zip(V::load(rows[i][1].add(at)), 1);
                    let ([a, b], [c, d]) = (low.zip(zero, 1), high.zip(zero, 1));
                    sums.add([a, b, c, d], &weights[i]);
                    i = opaque(i + 1);
                }
                let low = sums.whole(0, precision).pack32(sums.whole(1, precision));
                let high = sums.whole(2, precision).pack32(sums.whole(3, precision));
                low.pack16(high).store(dst.add(at));
            }
        })
    }
}

/// A checked pass along some rows.
#[derive(Clone, Copy)]
struct Across<'a> {
    /// Its rows have a pixel for each of `pairs`.
    dst: Checked,
    src: Checked,
    pixels: Pixels,
    pairs: &'a Pairs,
    /// At most [`STRIP`].
    strip: usize,
    most: usize,
    /// It has `N` vectors for each of [`STRIP`] pixels' sums, and then for each of `most + 8` pairs.
    room: *mut u8,
}

/// Each method needs a CPU with the instruction set, and pixels of `N` bytes.
impl Across<'_> {
    unsafe fn run<V: Integers, const N: usize, const SPLIT: bool>(self) {
        let (taps, precision) = (&self.pairs.taps, self.pairs.precision);
        let (count, size, mask) = (taps.bounds.len(), N * V::BYTES, self.mask::<N>());
        let widened = self.room.wrapping_add(STRIP * size);
        // SAFETY: the caller's promise. A pixel's pairs are kept among the `most` that there is room for.
        unsafe {
            for top in (0..self.dst.count).step_by(4 * V::LANES) {
                for first in (0..count).step_by(self.strip) {
                    let strip = first..count.min(first + self.strip);
                    let (reach, origin) = (taps.reach(strip.clone()), taps.bounds[0][0] as usize);
                    let end = reach.end.min(reach.start + 2 * self.most);
                    self.widen::<V, N>(top, reach.start - origin..end - origin, mask, widened);
                    let (bounds, width) = (&taps.bounds[strip.clone()], taps.width);
                    let weights = &taps.weights[first * width..][..bounds.len() * width];
                    let (last, mut out) = (self.most - width, self.room);
                    enter!(V, {
                        for (bounds, weights) in bounds.iter().zip(weights.chunks_exact(width)) {
                            let pair = (bounds[0] as usize).wrapping_sub(reach.start) / 2;
                            let (mut at, mut i) = (widened.add(pair.min(last) * size), 0);
                            let mut sums = Sums::<V, N, SPLIT>::new(precision);
                            while i < weights.len() {
                                sums.add(at.cast::<[V; N]>().read_unaligned(), &weights[i]);
                                (at, i) = (at.add(size), opaque(i + 1));
                            }
                            for c in 0..N {
                                sums.whole(c, precision).store(out.add(c * V::BYTES));
                            }
                            out = out.add(size);
                        }
                    });
                    self.narrow::<V>(top, N * strip.start..N * strip.end);
                }
            }
        }
    }

    /// The pixels that one load widens.
    const fn loaded(channels: usize) -> usize {
        4 * (4 / channels)
    }

    /// Gives each four bytes of a load one channel of four pixels, in the order 0, 2, 1, 3. The even bytes
    /// are then the first pair, and the odd ones the second.
    fn mask<const N: usize>(&self) -> [u8; LANE] {
        let loaded = Pixels { count: Self::loaded(N), ..self.pixels };
        std::array::from_fn(|i| match (4 * (i / 4 / N) + [0, 2, 1, 3][i % 4], i / 4 % N) {
            (pixel, c) if pixel < loaded.count => {
                (loaded.start(pixel) as usize + loaded.channel(c)) as u8
            }
            _ => Shuffle::NOTHING,
        })
    }

    /// `out` has room for the pairs of `pixels`, and eight more.
    #[inline(always)]
    unsafe fn widen<V: Integers, const N: usize>(
        self,
        top: usize,
        pixels: Range<usize>,
        mask: [u8; LANE],
        out: *mut u8,
    ) {
        let rows: [*const u8; BLOCK] = std::array::from_fn(|i| self.src.row(top + i).cast_const());
        let (loaded, len) = (Self::loaded(N), self.src.len as isize);
        let step = (loaded * N) as isize * if self.pixels.is_mirrored { -1 } else { 1 };
        let turns = pixels.len().div_ceil(loaded);
        let at = self.pixels.start(pixels.start).min(self.pixels.start(pixels.start + loaded - 1));
        let below = self.src.pitch.wrapping_mul(4 * V::LANES as isize);
        // SAFETY: the caller's promise. A load that would leave its row is of a copy instead.
        unsafe {
            enter!(V, {
                let (mask, even) = (V::broadcast(&mask), V::splat([255; 2]));
                let (mut at, mut out) = (at, out);
                macro_rules! widen {
                    (|$row:ident| $at:expr) => {{
                        let all = transposed::<V, 4>(
                            #[inline(always)]
                            |i| {
                                V::load_lanes(|lane| {
                                    let $row = 4 * lane + i;
                                    $at
                                })
                                .shuffle(mask)
                            },
                        );
                        for (i, four) in all[..4 / N * N].iter().enumerate() {
                            let to = out.add((i / N * 2 * N + i % N) * V::BYTES);
                            four.and(even).store(to);
                            four.shift_right16(8).store(to.add(N * V::BYTES));
                        }
                    }};
                }
                for turn in 0..turns {
                    if at >= 0 && at + LANE as isize <= len {
                        widen!(|row| rows[row].wrapping_offset(at));
                        // The next block's rows are short runs that the hardware would find too late.
                        let next =
                            rows[turn % (4 * V::LANES)].wrapping_offset(at.wrapping_add(below));
                        prefetch::<2>(next);
                        prefetch::<2>(next.wrapping_add(LINE));
                    } else {
                        let copies = clipped(&rows, at, len);
                        widen!(|row| copies[row].as_ptr());
                    }
                    (at, out) = (at + step, out.add(Self::loaded(N) / 2 * N * V::BYTES));
                }
            })
        }
    }

    /// Writes the sums that are in the room to these `bytes` of the rows.
    unsafe fn narrow<V: Integers>(self, top: usize, bytes: Range<usize>) {
        /// Transposes the 4 by 4 bytes of a lane.
        const BY_ROWS: [u8; LANE] = [0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15];
        let (len, mut short) = (bytes.len(), [[0_u8; LANE]; BLOCK]);
        let rows: [_; BLOCK] =
            std::array::from_fn(|i| self.dst.row(top + i).wrapping_add(bytes.start));
        let to = if len < LANE { short.each_mut().map(|row| row.as_mut_ptr()) } else { rows };
        // SAFETY: the caller's promise. The last lane steps back, to end with the strip. Rows past the last
        // are that row again, and since the source's are too, they get the same bytes.
        unsafe {
            enter!(V, {
                for next in (0..len).step_by(LANE) {
                    let at = next.min(len.saturating_sub(LANE));
                    let all = transposed::<V, 4>(
                        #[inline(always)]
                        |i| {
                            let sums = self.room.add((at + 4 * i) * V::BYTES);
                            let [a, b, c, d] = sums.cast::<[V; 4]>().read_unaligned();
                            a.pack32(b).pack16(c.pack32(d)).shuffle(V::broadcast(&BY_ROWS))
                        },
                    );
                    for (i, vector) in all.iter().enumerate() {
                        vector.store_lanes(|lane| to[4 * lane + i].wrapping_add(at));
                    }
                }
            });
            for i in (0..4 * V::LANES).filter(|_| len < LANE) {
                rows[i].copy_from_nonoverlapping(to[i], len);
            }
        }
    }
}

/// The lane at `at` of each row, with zeros where that is outside its `len` bytes.
///
/// # Safety
///
/// Those bytes are valid.
#[cold]
#[inline(never)]
unsafe fn clipped(rows: &[*const u8; BLOCK], at: isize, len: isize) -> [[u8; LANE]; BLOCK] {
    let (inside, mut copies) = (at.max(0)..len.min(at + LANE as isize), [[0; LANE]; BLOCK]);
    for (copy, row) in copies.iter_mut().zip(rows).filter(|_| !inside.is_empty()) {
        let to = &mut copy[(inside.start - at) as usize..][..inside.len()];
        // SAFETY: the caller's promise.
        unsafe { row.offset(inside.start).copy_to_nonoverlapping(to.as_mut_ptr(), to.len()) }
    }
    copies
}
