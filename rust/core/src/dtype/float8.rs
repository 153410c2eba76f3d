//! The one-byte floats, to and from `f32`, rounding to nearest even as ml_dtypes does.
//!
//! A `match` on the format for each number would keep the loop around it from vectorising.

use super::Scalar;

/// How a format spends its highest codes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(u32)]
enum Specials {
    /// The top exponent holds infinity and NaNs.
    #[default]
    Ieee,
    /// No infinity; all ones is NaN.
    Finite,
    /// No infinity; what would be negative zero is NaN.
    FiniteUnsignedZero,
    /// A bare exponent: no sign and no zero; all ones is NaN.
    PowerOfTwo,
}

/// The CUDA kernels take it as an argument.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Float8 {
    mantissa: u32,
    bias: u32,
    specials: Specials,
}

const F32_INFINITY: u32 = 0x7f80_0000;

impl Float8 {
    pub const fn of(scalar: Scalar) -> Option<Self> {
        let (mantissa, bias, specials) = match scalar {
            Scalar::F8E3M4 => (4, 3, Specials::Ieee),
            Scalar::F8E4M3 => (3, 7, Specials::Ieee),
            Scalar::F8E5M2 => (2, 15, Specials::Ieee),
            Scalar::F8E4M3Fn => (3, 7, Specials::Finite),
            Scalar::F8E4M3B11Fnuz => (3, 11, Specials::FiniteUnsignedZero),
            Scalar::F8E4M3Fnuz => (3, 8, Specials::FiniteUnsignedZero),
            Scalar::F8E5M2Fnuz => (2, 16, Specials::FiniteUnsignedZero),
            Scalar::F8E8M0Fnu => (0, 127, Specials::PowerOfTwo),
            _ => return None,
        };
        Some(Self { mantissa, bias, specials })
    }

    /// The lowest code, sign apart, that is not a finite number.
    #[inline(always)]
    fn overflow(self) -> u32 {
        match self.specials {
            Specials::Ieee => 0x7f >> self.mantissa << self.mantissa,
            Specials::Finite => 0x7f,
            Specials::FiniteUnsignedZero => 0x80,
            Specials::PowerOfTwo => 0xff,
        }
    }

    /// The float whose last mantissa bit weighs as much as this format's smallest subnormal.
    #[inline(always)]
    fn subnormal_magic(self) -> f32 {
        f32::from_bits((127 + 24 - self.bias - self.mantissa) << 23)
    }

    #[inline(always)]
    pub fn decode(self, byte: u8) -> f32 {
        let (sign, code) = (u32::from(byte & 0x80) << 24, u32::from(byte & 0x7f));
        if self.specials == Specials::PowerOfTwo {
            let power = f32::from_bits((u32::from(byte) << 23).max(1 << 22));
            return if byte == 0xff { f32::NAN } else { power };
        }
        let is_infinite = (self.specials == Specials::Ieee) & (code == self.overflow());
        let is_lone_nan = (self.specials == Specials::FiniteUnsignedZero) & (byte == 0x80);
        let magnitude = if is_infinite {
            f32::INFINITY
        } else if is_lone_nan | (code >= self.overflow()) {
            f32::NAN
        } else if code >> self.mantissa == 0 {
            f32::from_bits(self.subnormal_magic().to_bits() + code) - self.subnormal_magic()
        } else {
            f32::from_bits((code << (23 - self.mantissa)) + ((127 - self.bias) << 23))
        };
        f32::from_bits(sign | magnitude.to_bits())
    }

    /// Whether the byte stands for an infinity or a NaN.
    #[inline(always)]
    pub fn is_special(self, byte: u8) -> bool {
        let overflow = self.overflow() as u8;
        match self.specials {
            Specials::Ieee | Specials::Finite => byte & 0x7f >= overflow,
            _ => byte == overflow,
        }
    }

    #[inline(always)]
    pub fn encode(self, value: f32) -> u8 {
        let (sign, bits) = (value.to_bits() >> 24 & 0x80, value.abs().to_bits());
        if self.specials == Specials::PowerOfTwo {
            // The lowest code is 2^-127, which f32 holds as a subnormal; ties go up.
            let code = if bits < 3 << 21 { 0 } else { (bits + (1 << 22)) >> 23 };
            return if value > 0.0 { code.min(0xff) as u8 } else { 0xff };
        }
        let dropped = 23 - self.mantissa;
        let code = if bits < (128 - self.bias) << 23 {
            // The addition itself rounds.
            (value.abs() + self.subnormal_magic()).to_bits() - self.subnormal_magic().to_bits()
        } else {
            let shift = ((127 - self.bias) << 23) - (1 << (dropped - 1)) + 1;
            (bits - shift + (bits >> dropped & 1)) >> dropped
        };
        let quiet = u32::from(self.specials == Specials::Ieee) << (self.mantissa - 1);
        let code = code.min(self.overflow()) | if bits > F32_INFINITY { quiet } else { 0 };
        let is_unsigned = (self.specials == Specials::FiniteUnsignedZero) & (code == 0);
        (if is_unsigned { 0 } else { sign | code }) as u8
    }
}
