//! Types whose codes are looked up: one from each 4 bits, or four or eight from an index into a book.

use super::{
    Codes, ONES, Sink, bits,
    books::{IQ1, IQ2_S, IQ2_XS, IQ2_XXS, IQ3_S, IQ3_XXS, IQ4},
    bytes, field, half, half_at, of_words, spread, u16_at, u32_at,
};

/// Twice the values of float4_e2m1fn, in which ggml has no negative zero.
const FP4: Codes =
    bytemuck::must_cast([0_i8, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]);

/// The 32 elements of 16 bytes at `at`.
#[inline(always)]
fn nibbles(block: &[u8], at: usize, table: &Codes, scale: f32, sink: &mut impl Sink) {
    for shift in [0, 4] {
        sink.scaled(sink.look_up(table, field(block, at, shift, 4)), scale);
    }
}

/// d, 4-bit indices.
#[inline(always)]
pub fn iq4_nl(block: &[u8; 18], sink: &mut impl Sink) {
    nibbles(block, 2, &IQ4, half_at(block, 0), sink);
}

/// d, the top two bits of eight scales, their low four, 4-bit indices.
#[inline(always)]
pub fn iq4_xs(block: &[u8; 136], sink: &mut impl Sink) {
    let (d, high, low) = (half_at(block, 0), u32::from(u16_at(block, 2)), u32_at(block, 4));
    for pair in 0..8 {
        let scale = (low >> (4 * pair) & 15 | (high >> (2 * pair) & 3) << 4) as i32 - 32;
        nibbles(block, 8 + 16 * pair, &IQ4, d * scale as f32, sink);
    }
}

/// An exponent with a bias of 127, 4-bit floats.
#[inline(always)]
pub fn mxfp4(block: &[u8; 17], sink: &mut impl Sink) {
    // Half of the power of two, which for the lowest two is subnormal.
    let exponent = u32::from(block[0]);
    let halved = if exponent < 2 { 1 << (21 + exponent) } else { (exponent - 1) << 23 };
    nibbles(block, 1, &FP4, f32::from_bits(halved), sink);
}

/// Four scales as float8_e4m3fn with no sign, whose NaN is zero, and 8 bytes of 4-bit floats for each.
#[inline(always)]
pub fn nvfp4(block: &[u8; 36], sink: &mut impl Sink) {
    for (group, &scale) in block[..4].iter().enumerate() {
        let halved = match u32::from(scale & 0x7f) {
            _ if scale == 0x7f => 0.0,
            small @ ..8 => small as f32 / 1024.0,
            normal => f32::from_bits((normal << 20) + ((127 - 8) << 23)),
        };
        let word = u64::from_le_bytes(bytes(block, 4 + 8 * group));
        let indices = of_words([word, word >> 4].map(|word| word & 0x0f0f_0f0f_0f0f_0f0f));
        sink.scaled(sink.look_up(&FP4, indices), halved);
    }
}

/// Negates the codes that have a 1 in `signs`. None is zero, so nothing carries into the next.
#[inline(always)]
fn signed(codes: [u64; 2], signs: [u64; 2]) -> [u64; 2] {
    [0, 1].map(|i| (codes[i] ^ (signs[i] * 255)).wrapping_add(signs[i]))
}

/// Two sets of seven signs, each with an eighth that makes the negatives even.
#[inline(always)]
fn even_signs(sevens: [u32; 2]) -> [u64; 2] {
    static EVEN: [u64; 128] = {
        let (mut table, mut i) = ([0; 128], 0_u8);
        while i < 128 {
            table[i as usize] = spread(i | (i.count_ones() as u8) << 7);
            i += 1;
        }
        table
    };
    sevens.map(|seven| EVEN[seven as usize & 127])
}

/// The signs of one of two groups, from a word of four sets of seven and then their scale.
#[inline(always)]
fn signs_in(word: u32, group: usize) -> [u64; 2] {
    even_signs([0, 7].map(|shift| word >> (group % 2 * 14 + shift)))
}

/// One of the 4-bit scales from `at`.
#[inline(always)]
fn nibble(block: &[u8], at: usize, number: usize) -> f32 {
    f32::from(block[at + number / 2] >> (number % 2 * 4) & 15)
}

/// Unrolled four times, which makes the shifts within a group constants.
macro_rules! each_group {
    (|$group:ident| $body:expr) => {
        for four in 0..4 {
            each_group!($group in [4 * four, 4 * four + 1, 4 * four + 2, 4 * four + 3] $body);
        }
    };
    ($group:ident in [$($number:expr),*] $body:expr) => {
        $({ let $group: usize = $number; $body })*
    };
}

/// d, and for each two groups four indices and a word of signs and scale.
#[inline(always)]
pub fn iq2_xxs(block: &[u8; 66], sink: &mut impl Sink) {
    each_group!(|group| {
        let (at, d) = (2 + group / 2 * 8, half_at(block, 0));
        let (word, indices) = (u32_at(block, at + 4), bytes(block, at + group % 2 * 2));
        let codes = indices.map(|index| IQ2_XXS[usize::from(index)]);
        sink.scaled_words(
            signed(codes, signs_in(word, group)),
            d * (0.5 + (word >> 28) as f32) * 0.25,
        );
    });
}

/// d, 32 words of a 9-bit index and seven signs, 16 scales.
#[inline(always)]
pub fn iq2_xs(block: &[u8; 74], sink: &mut impl Sink) {
    each_group!(|group| {
        let words = [2, 4].map(|at| u32::from(u16_at(block, at + 4 * group)));
        let codes = words.map(|word| IQ2_XS[word as usize & 511]);
        let scale = half_at(block, 0) * (0.5 + nibble(block, 66, group)) * 0.25;
        sink.scaled_words(signed(codes, even_signs(words.map(|word| word >> 9))), scale);
    });
}

/// d, the low bytes of 32 indices, 256 signs, the indices' top two bits, 16 scales.
#[inline(always)]
pub fn iq2_s(block: &[u8; 82], sink: &mut impl Sink) {
    each_group!(|group| {
        let index = |n: usize| {
            usize::from(block[2 + n]) | usize::from(block[66 + n / 4] >> (n % 4 * 2) & 3) << 8
        };
        let codes = [0, 1].map(|i| IQ2_S[index(2 * group + i)]);
        let scale = half_at(block, 0) * (0.5 + nibble(block, 74, group)) * 0.25;
        sink.scaled_words(signed(codes, bytes(block, 34 + 2 * group).map(bits)), scale);
    });
}

/// Four entries of four codes.
#[inline(always)]
fn of_quads(entry: impl Fn(usize) -> u64) -> [u64; 2] {
    [0, 2].map(|i| entry(i) | entry(i + 1) << 32)
}

/// d, 64 indices, and for each two groups a word of signs and scale.
#[inline(always)]
pub fn iq3_xxs(block: &[u8; 98], sink: &mut impl Sink) {
    each_group!(|group| {
        let (word, d) = (u32_at(block, 66 + group / 2 * 4), half_at(block, 0));
        let codes = of_quads(|i| IQ3_XXS[usize::from(block[2 + 4 * group + i])]);
        sink.scaled_words(
            signed(codes, signs_in(word, group)),
            d * (0.5 + (word >> 28) as f32) * 0.5,
        );
    });
}

/// d, the low bytes of 64 indices, their ninth bits, 256 signs, 8 scales.
#[inline(always)]
pub fn iq3_s(block: &[u8; 110], sink: &mut impl Sink) {
    each_group!(|group| {
        let ninths = usize::from(block[66 + group / 2] >> (group % 2 * 4));
        let codes =
            of_quads(|i| IQ3_S[usize::from(block[2 + 4 * group + i]) | (ninths >> i & 1) << 8]);
        let scale = half_at(block, 0) * (1.0 + 2.0 * nibble(block, 106, group / 2));
        sink.scaled_words(signed(codes, bytes(block, 74 + 2 * group).map(bits)), scale);
    });
}

/// Two entries of -1, 0 or 1, each moved by an eighth: down where its flag is set. The codes count
/// eighths.
#[inline(always)]
fn shifted(indices: [usize; 2], down: [bool; 2]) -> [u64; 2] {
    // With its top bit flipped, no byte is near enough to either end to carry.
    const TOPS: u64 = 128 * ONES;
    [0, 1].map(|i| ((IQ1[indices[i]] ^ TOPS) + ONES - u64::from(down[i]) * 2 * ONES) ^ TOPS)
}

/// d, the low bytes of 32 indices, and for each two groups a word: the top three bits of four
/// indices, a 3-bit scale and a flag.
#[inline(always)]
pub fn iq1_s(block: &[u8; 50], sink: &mut impl Sink) {
    each_group!(|group| {
        let word = usize::from(u16_at(block, 34 + group / 2 * 2));
        let index = |n: usize| usize::from(block[2 + n]) | (word >> (n % 4 * 3) & 7) << 8;
        let codes = shifted([2 * group, 2 * group + 1].map(index), [word >> 15 == 1; 2]);
        sink.scaled_words(codes, half_at(block, 0) * (2 * (word >> 12 & 7) + 1) as f32 * 0.125);
    });
}

/// The low bytes of 32 indices, four bits for each that are its top three and its flag, and four
/// words that each have four 3-bit scales and then a quarter of d.
#[inline(always)]
pub fn iq1_m(block: &[u8; 56], sink: &mut impl Sink) {
    let words = [48, 50, 52, 54].map(|at| u16_at(block, at));
    let d = half(words.iter().rev().fold(0, |d, word| d << 4 | word >> 12));
    each_group!(|group| {
        let tops = [0, 4].map(|shift| usize::from(block[32 + group] >> shift));
        let indices = [0, 1].map(|i| usize::from(block[2 * group + i]) | (tops[i] & 7) << 8);
        let scale = 2 * (words[group / 4] >> (group % 4 * 3) & 7) + 1;
        sink.scaled_words(
            shifted(indices, tops.map(|top| top & 8 != 0)),
            d * f32::from(scale) * 0.125,
        );
    });
}
