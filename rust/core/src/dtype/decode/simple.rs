//! Types with one scale, or a few, and codes that are plain fields of bits.
//!
//! Each comment lists a block's fields in order. `d` is the scale and `m` the bias, as float16. Where
//! a byte has several codes, its low bits come first for a whole run of bytes, and then the next.

use super::{Codes, ONES, Sink, bits, bytes, each, field, half_at, less};

/// d, 16 bytes of 4-bit codes.
#[inline(always)]
pub fn q4_0(block: &[u8; 18], sink: &mut impl Sink) {
    for shift in [0, 4] {
        sink.scaled(less(field(block, 2, shift, 4), 8), half_at(block, 0));
    }
}

/// d, m, 16 bytes of 4-bit codes.
#[inline(always)]
pub fn q4_1(block: &[u8; 20], sink: &mut impl Sink) {
    for shift in [0, 4] {
        sink.affine(field(block, 4, shift, 4), half_at(block, 0), half_at(block, 2));
    }
}

/// From `at`: 32 fifth bits, and 16 bytes of the low four. `join` puts a word of each together.
#[inline(always)]
fn five_bits(block: &[u8], at: usize, group: usize, join: impl Fn(u64, u64) -> u64) -> [u64; 2] {
    [0, 1].map(
        #[inline(always)]
        |i| {
            let low = u64::from_le_bytes(bytes(block, at + 4 + 8 * i)) >> (4 * group) & (15 * ONES);
            join(low, bits(block[at + 2 * group + i]))
        },
    )
}

/// d, 5-bit codes.
#[inline(always)]
pub fn q5_0(block: &[u8; 22], sink: &mut impl Sink) {
    for group in 0..2 {
        // Less 16, a code with no fifth bit is negative.
        let codes = five_bits(block, 2, group, |low, fifth| low | ((fifth ^ ONES) * 0xf0));
        sink.scaled_words(codes, half_at(block, 0));
    }
}

/// d, m, 5-bit codes.
#[inline(always)]
pub fn q5_1(block: &[u8; 24], sink: &mut impl Sink) {
    for group in 0..2 {
        let codes = five_bits(block, 4, group, |low, fifth| low | fifth << 4);
        sink.words(codes, half_at(block, 0), half_at(block, 2));
    }
}

/// d, 32 codes.
#[inline(always)]
pub fn q8_0(block: &[u8; 34], sink: &mut impl Sink) {
    for at in [2, 18] {
        sink.scaled(bytes(block, at), half_at(block, 0));
    }
}

/// d, a sum that only dot products use, 32 codes.
#[inline(always)]
pub fn q8_1(block: &[u8; 36], sink: &mut impl Sink) {
    for at in [4, 20] {
        sink.scaled(bytes(block, at), half_at(block, 0));
    }
}

/// d, 128 bits that each mean d or -d.
#[inline(always)]
pub fn q1_0(block: &[u8; 18], sink: &mut impl Sink) {
    for group in 0..8 {
        let codes = bytes(block, 2 + 2 * group).map(|byte| ONES | (bits(!byte) * 0xfe));
        sink.scaled_words(codes, half_at(block, 0));
    }
}

/// d, 64 2-bit codes with the four of each byte in a row.
#[inline(always)]
pub fn q2_0(block: &[u8; 18], sink: &mut impl Sink) {
    for group in 0..4 {
        let spread = |byte: u8| (((u32::from(byte) * 0x1001) & 0x000f_000f) * 0x41) & 0x0303_0303;
        let codes = bytes::<4>(block, 2 + 4 * group).map(|byte| spread(byte).to_le_bytes());
        sink.scaled(less(bytemuck::cast(codes), 1), half_at(block, 0));
    }
}

/// Runs of 32, 16 and 4 bytes, and d. A byte is a fraction of 256 whose first five digits in base 3,
/// or four in the last run, are codes.
#[inline(always)]
pub fn tq1_0(block: &[u8; 54], sink: &mut impl Sink) {
    const POWERS: [u8; 5] = [1, 3, 9, 27, 81];
    // The first digit of `n / 256`, less one.
    let digit = |n: u8| u8::from(n >= 171).wrapping_sub(u8::from(n < 86));
    let d = half_at(block, 52);
    for group in 0..15 {
        let (at, power) = if group < 10 { (group % 2 * 16, group / 2) } else { (32, group - 10) };
        let all: Codes = bytes(block, at);
        sink.scaled(each(|i| digit(all[i].wrapping_mul(POWERS[power]))), d);
    }
    sink.scaled(each(|i| digit(block[48 + i % 4].wrapping_mul(POWERS[i / 4]))), d);
}

/// Two runs of 32 bytes of 2-bit codes, and d.
#[inline(always)]
pub fn tq2_0(block: &[u8; 66], sink: &mut impl Sink) {
    for group in 0..16 {
        sink.scaled(less(two_bits(block, 0, group), 1), half_at(block, 64));
    }
}

/// A group of the 256 codes that are two runs of 32 bytes from `at`.
#[inline(always)]
pub(super) fn two_bits(block: &[u8], at: usize, group: usize) -> Codes {
    field(block, at + group / 8 * 32 + group % 2 * 16, group % 8 / 2 * 2, 2)
}
