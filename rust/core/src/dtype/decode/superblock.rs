//! The K types: 256 elements, whose groups have small integer scales that `d` multiplies, and
//! perhaps minima that `m` does.

use super::{Codes, Sink, bytes, each, field, half_at, joined, less, simple::two_bits, u32_at};

/// 16 bytes that each have a 4-bit scale and a minimum, 2-bit codes, d, m.
#[inline(always)]
pub fn q2_k(block: &[u8; 84], sink: &mut impl Sink) {
    let (d, m) = (half_at(block, 80), half_at(block, 82));
    for (group, &both) in block[..16].iter().enumerate() {
        sink.affine(
            two_bits(block, 16, group),
            d * f32::from(both & 15),
            -(m * f32::from(both >> 4)),
        );
    }
}

/// A group's top bits, from 32 bytes at `at` that have one bit for each pair of groups.
#[inline(always)]
fn top_bits(block: &[u8], at: usize, group: usize) -> Codes {
    field(block, at + group % 2 * 16, group / 2, 1)
}

/// Top bits, 2-bit codes, 6-bit scales as 8 bytes of low halves and 4 of high quarters, d.
#[inline(always)]
pub fn q3_k(block: &[u8; 110], sink: &mut impl Sink) {
    let d = half_at(block, 108);
    let scales = each(|i| {
        block[96 + i % 8] >> (i / 8 * 4) & 15 | (block[104 + i % 4] >> (i / 4 * 2) & 3) << 4
    });
    for (group, &scale) in scales.iter().enumerate() {
        let codes = joined(two_bits(block, 32, group), top_bits(block, 0, group), 2);
        sink.scaled(less(codes, 4), d * f32::from(scale as i8 - 32));
    }
}

/// After d and m, 12 bytes hold eight 6-bit scales and minima: the first four of each in a byte of
/// their own, whose spare bits top up the half bytes of the others. Gives each pair of groups' factors.
#[inline(always)]
fn factors(block: &[u8]) -> [[f32; 8]; 2] {
    let halves = u32_at(block, 12);
    let six_bits = |whole: u32, low: u32| -> [u8; 8] {
        bytemuck::cast(
            [whole & 0x3f3f_3f3f, low & 0x0f0f_0f0f | whole >> 2 & 0x3030_3030]
                .map(u32::to_le_bytes),
        )
    };
    let (d, m) = (half_at(block, 0), half_at(block, 2));
    [
        six_bits(u32_at(block, 4), halves).map(|scale| d * f32::from(scale)),
        six_bits(u32_at(block, 8), halves >> 4).map(|least| -(m * f32::from(least))),
    ]
}

/// A group of the 256 codes that are four runs of 32 bytes from `at`.
#[inline(always)]
fn four_bits(block: &[u8], at: usize, group: usize) -> Codes {
    field(block, at + group / 4 * 32 + group % 2 * 16, group / 2 % 2 * 4, 4)
}

/// Factors, 4-bit codes.
#[inline(always)]
pub fn q4_k(block: &[u8; 144], sink: &mut impl Sink) {
    let [scales, biases] = factors(block);
    for group in 0..16 {
        sink.affine(four_bits(block, 16, group), scales[group / 2], biases[group / 2]);
    }
}

/// Factors, top bits, 4-bit codes.
#[inline(always)]
pub fn q5_k(block: &[u8; 176], sink: &mut impl Sink) {
    let [scales, biases] = factors(block);
    for group in 0..16 {
        let codes = joined(four_bits(block, 48, group), top_bits(block, 16, group), 4);
        sink.affine(codes, scales[group / 2], biases[group / 2]);
    }
}

/// Two runs of 64 bytes of the low four bits, the top two, 16 signed scales, d.
#[inline(always)]
pub fn q6_k(block: &[u8; 210], sink: &mut impl Sink) {
    let d = half_at(block, 208);
    for group in 0..16 {
        let low = field(block, group / 8 * 64 + group % 4 * 16, group / 4 % 2 * 4, 4);
        let codes = less(joined(low, two_bits(block, 128, group), 4), 32);
        sink.scaled(codes, d * f32::from(block[192 + group] as i8));
    }
}

/// d as float32, 256 codes, and sums that only dot products use.
#[inline(always)]
pub fn q8_k(block: &[u8; 292], sink: &mut impl Sink) {
    for group in 0..16 {
        sink.scaled(bytes(block, 4 + 16 * group), f32::from_bits(u32_at(block, 0)));
    }
}
