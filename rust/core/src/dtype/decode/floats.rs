//! Packed floats of 4 and 6 bits, the lowest bits first. They have a negative zero, which no code
//! times a scale can give, so they are looked up whole.

/// The value of each pattern of a sign, an exponent and that many bits of fraction. None is infinite.
const fn values<const N: usize>(fraction_bits: u32) -> [f32; N] {
    let bias = (1 << (N.ilog2() - 2 - fraction_bits)) - 1;
    let (mut table, mut code) = ([0.0; N], 0);
    while code < N / 2 {
        let (exponent, fraction) = (code >> fraction_bits, code % (1 << fraction_bits));
        let units = if exponent == 0 {
            2 * fraction
        } else {
            (fraction + (1 << fraction_bits)) << exponent
        };
        table[code] = units as f32 / (1 << (bias + fraction_bits)) as f32;
        table[code + N / 2] = -table[code];
        code += 1;
    }
    table
}

#[inline(always)]
pub fn float4_e2m1fn_x2([byte]: [u8; 1]) -> [f32; 2] {
    static PAIRS: [[f32; 2]; 256] = {
        let (one, mut table, mut i) = (values::<16>(1), [[0.0; 2]; 256], 0);
        while i < 256 {
            table[i] = [one[i % 16], one[i / 16]];
            i += 1;
        }
        table
    };
    PAIRS[usize::from(byte)]
}

/// The values of every two patterns of 6 bits.
const fn pairs(fraction_bits: u32) -> [[f32; 2]; 4096] {
    let (one, mut table, mut i) = (values::<64>(fraction_bits), [[0.0; 2]; 4096], 0);
    while i < 4096 {
        table[i] = [one[i % 64], one[i / 64]];
        i += 1;
    }
    table
}

#[inline(always)]
fn four(pairs: &[[f32; 2]; 4096], [low, middle, high]: [u8; 3]) -> [f32; 4] {
    let word = u32::from_le_bytes([low, middle, high, 0]) as usize;
    bytemuck::cast([pairs[word % 4096], pairs[word / 4096]])
}

#[inline(always)]
pub fn float6_e2m3fn_x4(block: [u8; 3]) -> [f32; 4] {
    static PAIRS: [[f32; 2]; 4096] = pairs(3);
    four(&PAIRS, block)
}

#[inline(always)]
pub fn float6_e3m2fn_x4(block: [u8; 3]) -> [f32; 4] {
    static PAIRS: [[f32; 2]; 4096] = pairs(2);
    four(&PAIRS, block)
}
