//! Turns a row of a frame's samples into RGB.
//!
//! A vector's pixels are split into the even ones and the odd, each in words of 16 bits. Where two
//! pixels share their chroma, its terms are so computed once, and added to both halves as they are.
//! Three shuffles, or permutes, for each vector of output put the halves and the colours back in order.

use super::{Cursor, Runner, integers::Integers, isa::with_vector, vector::WIDEST};
use crate::plan::{
    LANE, Shuffle,
    colour::{FRACTION, Gains},
};

/// How a row's samples lie, in up to three runs with no gaps.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Runs {
    /// Each component has a sample for every pixel.
    Full,
    /// The second and the third have one for every two.
    Halved,
    /// Luma, and then pairs of U and V for every two pixels.
    Paired { v_first: bool },
    /// One run of bytes, in which luma and chroma take turns.
    Packed { y_first: bool, v_first: bool },
}

#[derive(Clone, Copy)]
pub(crate) struct Colours {
    pub runs: Runs,
    /// If samples are little-endian words and not bytes, the unused bits above them.
    pub headroom: Option<u32>,
    pub gains: Gains,
    /// Whether the output is BGR.
    pub is_reversed: bool,
}

impl Colours {
    /// The bytes that so many pixels have in each run.
    #[inline(always)]
    fn bytes(&self, pixels: usize) -> [usize; 3] {
        let (size, pairs) = (1 + usize::from(self.headroom.is_some()), pixels.div_ceil(2));
        match self.runs {
            Runs::Full => [size * pixels; 3],
            Runs::Halved => [size * pixels, size * pairs, size * pairs],
            Runs::Paired { .. } => [size * pixels, 2 * size * pairs, 0],
            Runs::Packed { .. } => [4 * pairs, 0, 0],
        }
    }
}

/// For RGB and for BGR, each of three vectors of output, and each colour: the bytes to take from it.
static MASKS: [[[[u8; 2 * LANE]; 3]; 3]; 2] = {
    let (mut masks, mut i) = ([[[[Shuffle::NOTHING; 2 * LANE]; 3]; 3]; 2], 0);
    while i < 6 * LANE {
        let (sample, lane) = (i / 2, i % 2);
        let (pixel, at) = (sample / 3, lane * LANE + sample % LANE);
        masks[0][sample / LANE][sample % 3][at] = (pixel / 2 + pixel % 2 * 8) as u8;
        masks[1][sample / LANE][2 - sample % 3][at] = (pixel / 2 + pixel % 2 * 8) as u8;
        i += 1;
    }
    masks
};

/// For permutes, and each of three vectors of output: where each byte's pixel is in a colour's vector.
static PLACES: [[u8; WIDEST]; 3] = {
    let (mut places, mut i) = ([[0; WIDEST]; 3], 0);
    while i < 3 * WIDEST {
        let (lane, pixel) = (i / 3 / LANE, i / 3 % LANE);
        places[i / WIDEST][i % WIDEST] = (lane * LANE + pixel / 2 + pixel % 2 * 8) as u8;
        i += 1;
    }
    places
};

impl Runner {
    /// Writes pixels `skipped..end` of a row, counted from where the runs start. `skipped` is 0 or 1.
    /// Panics if they would leave a span.
    #[inline]
    pub fn colour(
        &mut self,
        how: &Colours,
        dst: Cursor,
        src: [Cursor; 3],
        [skipped, end]: [usize; 2],
    ) {
        assert!(skipped < 2 && skipped < end);
        let dst = dst.0.pointer(dst.1, &(0..3 * (end - skipped) as i128), true);
        let bytes = how.bytes(end);
        let src = [0, 1, 2]
            .map(|i| src[i].0.pointer(src[i].1, &(0..bytes[i] as i128), false).cast_const());
        let isa = self.isa.filling(end - skipped);
        // SAFETY: `Isa` proves the instruction set, and `pointer` has checked every run.
        unsafe {
            with_vector!(isa, widest V => row::<V>(how, dst.wrapping_sub(3 * skipped), src, skipped, end))
        }
    }
}

/// # Safety
///
/// The CPU has the instruction set. The runs have `end` pixels, and `dst` room for those from `skipped` on.
unsafe fn row<V: Integers>(
    how: &Colours,
    dst: *mut u8,
    src: [*const u8; 3],
    skipped: usize,
    end: usize,
) {
    let from = |pixel: usize| {
        let bytes = how.bytes(pixel);
        [0, 1, 2].map(|i| src[i].wrapping_add(bytes[i]))
    };
    // SAFETY: the caller's promise. Each call below starts at an even pixel, and stays before `end`.
    unsafe {
        // Less than a vector, or one whose first pixel is not to be written, goes by way of the stack.
        let partly = |first: usize, skipped: usize| {
            let (mut runs, mut rgb) = ([[0_u8; 2 * WIDEST]; 3], [0_u8; 3 * WIDEST]);
            let pixels = V::BYTES.min(end - first);
            for ((run, src), bytes) in runs.iter_mut().zip(from(first)).zip(how.bytes(pixels)) {
                src.copy_to_nonoverlapping(run.as_mut_ptr(), bytes);
            }
            vectors::<V>(how, rgb.as_mut_ptr(), runs.each_ref().map(|run| run.as_ptr()), V::BYTES);
            let to = dst.wrapping_add(3 * (first + skipped));
            to.copy_from_nonoverlapping(rgb[3 * skipped..].as_ptr(), 3 * (pixels - skipped));
        };
        let (mut done, even) = (0, end & !1);
        if skipped > 0 {
            partly(0, skipped);
            done = V::BYTES;
        }
        if done < even && even >= 2 * skipped + V::BYTES {
            let first = done.min(even - V::BYTES);
            vectors::<V>(how, dst.wrapping_add(3 * first), from(first), even - first);
            done = even;
        }
        if done < end {
            partly(done, 0);
        }
    }
}

/// The words at `at`, two vectors of them: the even ones, and the odd.
#[inline(always)]
unsafe fn unzipped<V: Integers>(at: *const u8) -> [V; 2] {
    // SAFETY: the caller has the instruction set, and two valid vectors.
    unsafe {
        let a = V::load_lanes(|lane| at.wrapping_add(2 * lane * LANE));
        let b = V::load_lanes(|lane| at.wrapping_add((2 * lane + 1) * LANE));
        let even = V::splat([1, 0]);
        [
            a.multiply_add16(even).pack32(b.multiply_add16(even)),
            a.shift_signed32(16).pack32(b.shift_signed32(16)),
        ]
    }
}

/// The even bytes and the odd, each at the top of a signed word.
#[inline(always)]
unsafe fn of_bytes<V: Integers>(bytes: V) -> [V; 2] {
    // SAFETY: the caller has the instruction set.
    unsafe {
        let signed = bytes.xor(V::splat([0x8080_u16 as i16; 2]));
        [signed.shift_left16(8), signed.and(V::splat([-256; 2]))]
    }
}

#[inline(always)]
unsafe fn of_words<V: Integers>(words: V, headroom: u32) -> V {
    // SAFETY: the caller has the instruction set.
    unsafe { words.shift_left16(headroom).xor(V::splat([i16::MIN; 2])) }
}

/// The even samples and the odd of as many as a vector has bytes, from `first` on.
#[inline(always)]
unsafe fn samples<V: Integers>(run: *const u8, first: usize, headroom: Option<u32>) -> [V; 2] {
    // SAFETY: the caller has the instruction set, and those samples.
    unsafe {
        let Some(headroom) = headroom else { return of_bytes(V::load(run.add(first))) };
        let [even, odd] = unzipped::<V>(run.add(2 * first));
        [of_words(even, headroom), of_words(odd, headroom)]
    }
}

/// Half as many samples, in order.
#[inline(always)]
unsafe fn halved<V: Integers>(run: *const u8, first: usize, headroom: Option<u32>) -> V {
    // SAFETY: the caller has the instruction set, and those samples.
    unsafe {
        if let Some(headroom) = headroom {
            return of_words(V::load(run.add(2 * first)), headroom);
        }
        let bytes = V::load_halves(|half| run.wrapping_add(first + half / 2 * 8));
        of_words(V::splat([0; 2]).zip(bytes, 1)[0], 0)
    }
}

/// Stores the pixels of a vector of each colour, in which each lane has its even pixels and then its odd ones.
///
/// # Safety
///
/// The CPU has the instruction set, and `at` has room for three vectors.
#[inline(always)]
unsafe fn store_pixels<V: Integers>(colours: [V; 3], is_reversed: bool, at: *mut u8) {
    const EVERY_THIRD: u64 = 0x9249_2492_4924_9249;
    let mut out = colours;
    // SAFETY: the caller's promise. A row of `PLACES` fills a vector that permutes, and one of `MASKS` any other.
    unsafe {
        if V::PERMUTES {
            for (i, places) in PLACES.iter().enumerate() {
                let bytes_of = |sample: usize| EVERY_THIRD << ((sample + 2 * i) % 3);
                let places = V::load(places.as_ptr());
                let out = colours[1].permute(places, u64::MAX, places);
                let out = colours[0].permute(places, bytes_of(2 * usize::from(is_reversed)), out);
                let out = colours[2].permute(places, bytes_of(2 * usize::from(!is_reversed)), out);
                out.store(at.add(i * WIDEST));
            }
            return;
        }
        for (out, masks) in out.iter_mut().zip(&MASKS[usize::from(is_reversed)]) {
            *out = colours[0].shuffle(V::load(masks[0].as_ptr()));
            *out = out.or(colours[1].shuffle(V::load(masks[1].as_ptr())));
            *out = out.or(colours[2].shuffle(V::load(masks[2].as_ptr())));
        }
        V::store_run(out, at);
    }
}

/// # Safety
///
/// The CPU has the instruction set. Every side has `count` pixels: an even number, and at least a vector.
unsafe fn vectors<V: Integers>(
    how: &Colours,
    dst: *mut u8,
    [y, u, v]: [*const u8; 3],
    count: usize,
) {
    let &Colours { runs, headroom, gains, is_reversed } = how;
    // SAFETY: the caller's promise. The last vector steps back, to end with the row.
    unsafe {
        enter!(V, {
            let (luma, offset) = (V::splat([gains.luma; 2]), V::splat([gains.offset; 2]));
            let mut chroma = [luma; 4];
            for (vector, gain) in chroma.iter_mut().zip(gains.chroma.unwrap_or_default()) {
                *vector = V::splat([gain; 2]);
            }
            // What U and V add to luma's term, for each colour.
            macro_rules! terms {
                ($u:expr, $v:expr) => {{
                    let green = $u.multiply_high16(chroma[1]).add16($v.multiply_high16(chroma[2]));
                    let (red, blue) =
                        ($v.multiply_high16(chroma[0]), $u.multiply_high16(chroma[3]));
                    [red.add16(offset), green.add16(offset), blue.add16(offset)]
                }};
            }
            macro_rules! each_vector {
                (|$at:ident| $lumas_and_terms:expr) => {
                    for next in (0..count).step_by(V::BYTES) {
                        let $at = next.min(count - V::BYTES);
                        let (lumas, terms): ([[V; 2]; 3], [[V; 3]; 2]) = $lumas_and_terms;
                        let mut colours = [luma; 3];
                        for c in 0..3 {
                            let even = lumas[c][0].multiply_high16(luma).add16(terms[0][c]);
                            let odd = lumas[c][1].multiply_high16(luma).add16(terms[1][c]);
                            colours[c] =
                                even.shift_signed16(FRACTION).pack16(odd.shift_signed16(FRACTION));
                        }
                        store_pixels(colours, is_reversed, dst.add(3 * $at));
                    }
                };
            }
            match runs {
                Runs::Full if gains.chroma.is_none() => each_vector!(|at| {
                    let (red, green) = (samples(y, at, headroom), samples(u, at, headroom));
                    ([red, green, samples(v, at, headroom)], [[offset; 3]; 2])
                }),
                Runs::Full => each_vector!(|at| {
                    let (u, v) = (samples::<V>(u, at, headroom), samples::<V>(v, at, headroom));
                    ([samples(y, at, headroom); 3], [terms!(u[0], v[0]), terms!(u[1], v[1])])
                }),
                Runs::Halved => each_vector!(|at| {
                    let (u, v) =
                        (halved::<V>(u, at / 2, headroom), halved::<V>(v, at / 2, headroom));
                    ([samples(y, at, headroom); 3], [terms!(u, v); 2])
                }),
                Runs::Paired { v_first } => each_vector!(|at| {
                    let [a, b] = samples::<V>(u, at, headroom);
                    let (u, v) = if v_first { (b, a) } else { (a, b) };
                    ([samples(y, at, headroom); 3], [terms!(u, v); 2])
                }),
                Runs::Packed { y_first, v_first } => each_vector!(|at| {
                    let [even, odd] = unzipped::<V>(y.add(2 * at));
                    let ([a, b], [c, d]) = (of_bytes(even), of_bytes(odd));
                    let (lumas, [a, b]) = if y_first { ([a, c], [b, d]) } else { ([b, d], [a, c]) };
                    let (u, v) = if v_first { (b, a) } else { (a, b) };
                    ([lumas; 3], [terms!(u, v); 2])
                }),
            }
        })
    }
}
