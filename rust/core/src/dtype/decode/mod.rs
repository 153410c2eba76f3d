//! What the bytes of each block type mean.
//!
//! Every GGML type is, for each *group* of 16 elements, `scale * code + bias` with codes that fit a
//! signed byte. So a format only unpacks its bits into those, and one kernel does the arithmetic for
//! all of them. The results have ggml's bits: wherever it multiplies in another order, or fuses the
//! addition, the products are exact.
//!
//! These functions are plain Rust over small arrays, inlined into each instruction set's kernel.

mod books;
pub(crate) mod codebook;
pub(crate) mod floats;
pub(crate) mod simple;
pub(crate) mod superblock;

pub(crate) const GROUP: usize = 16;

/// The elements that are unpacked at a time, which are whole blocks of any type.
pub(crate) const RUN: usize = 256;

pub(crate) type Codes = [u8; GROUP];

/// Where a format puts its groups, in order.
pub(crate) trait Sink {
    /// The codes are signed bytes.
    fn affine(&mut self, codes: Codes, scale: f32, bias: f32);

    /// The same for eight codes and eight more, each as a little-endian word.
    fn words(&mut self, codes: [u64; 2], scale: f32, bias: f32);

    /// `table[i]` for each of `indices`, which are below 16.
    fn look_up(&self, table: &Codes, indices: Codes) -> Codes;

    /// Adding -0.0 changes nothing, not even the sign of a zero.
    #[inline(always)]
    fn scaled(&mut self, codes: Codes, scale: f32) {
        self.affine(codes, scale, -0.0);
    }

    #[inline(always)]
    fn scaled_words(&mut self, codes: [u64; 2], scale: f32) {
        self.words(codes, scale, -0.0);
    }
}

#[inline(always)]
fn bytes<const N: usize>(block: &[u8], at: usize) -> [u8; N] {
    *block[at..].first_chunk().expect("it lies in the block")
}

#[inline(always)]
fn u16_at(block: &[u8], at: usize) -> u16 {
    u16::from_le_bytes(bytes(block, at))
}

#[inline(always)]
fn u32_at(block: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(bytes(block, at))
}

#[inline(always)]
fn half(bits: u16) -> f32 {
    // The `half` crate's conversion would take a third of a small block's time.
    let (sign, rest) = (u32::from(bits & 0x8000) << 16, u32::from(bits & 0x7fff));
    let magnitude = match rest {
        ..0x0400 => (rest as f32 / (1 << 24) as f32).to_bits(),
        0x0400..0x7c00 => (rest << 13) + ((127 - 15) << 23),
        _ => rest << 13 | f32::INFINITY.to_bits(),
    };
    f32::from_bits(sign | magnitude)
}

#[inline(always)]
fn half_at(block: &[u8], at: usize) -> f32 {
    half(u16_at(block, at))
}

#[inline(always)]
fn each(code: impl Fn(usize) -> u8) -> Codes {
    let mut codes = [0; GROUP];
    for (i, slot) in codes.iter_mut().enumerate() {
        *slot = code(i);
    }
    codes
}

/// Bits `shift..shift + width` of each of the 16 bytes from `at`.
#[inline(always)]
fn field(block: &[u8], at: usize, shift: usize, width: usize) -> Codes {
    let all: Codes = bytes(block, at);
    each(|i| all[i] >> shift & ((1 << width) - 1))
}

#[inline(always)]
fn less(codes: Codes, by: u8) -> Codes {
    each(|i| codes[i].wrapping_sub(by))
}

/// `low`, with `high` above its `width` bits.
#[inline(always)]
fn joined(low: Codes, high: Codes, width: usize) -> Codes {
    each(|i| low[i] | high[i] << width)
}

/// Eight codes and eight more, each as a little-endian word.
#[inline(always)]
fn of_words(words: [u64; 2]) -> Codes {
    bytemuck::cast(words.map(u64::to_le_bytes))
}

/// A word with a 1 in each byte. Where a type's codes come eight at a time, from a table, they are
/// worked on in such words: moving them to a vector would cost more than it saves.
const ONES: u64 = u64::MAX / 255;

/// A byte of zero or one for each bit, the lowest first.
const fn spread(byte: u8) -> u64 {
    let (mut word, mut i) = (0, 0);
    while i < 8 {
        word |= (byte as u64 >> i & 1) << (8 * i);
        i += 1;
    }
    word
}

/// The same, looked up.
#[inline(always)]
fn bits(byte: u8) -> u64 {
    static SPREAD: [u64; 256] = {
        let (mut table, mut i) = ([0; 256], 0);
        while i < 256 {
            table[i] = spread(i as u8);
            i += 1;
        }
        table
    };
    SPREAD[usize::from(byte)]
}
