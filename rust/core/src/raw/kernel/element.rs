//! Casts of one number, with NumPy's results, in a form that vectorises.

use crate::{dtype::Scalar, raw::Faults};

/// A number on its way from one type to another. Inlining leaves only the arm that is used.
#[derive(Clone, Copy)]
pub(super) enum Wide {
    Signed(i64),
    Unsigned(u64),
    Single(f32, f32),
    Double(f64, f64),
}

use Wide::*;

/// Not zero if values did not fit. It has a word for each width of float, so that a loop can gather it
/// in the lanes that it has.
#[derive(Clone, Copy, Default)]
pub(super) struct Misfit(u32, u64);

impl Misfit {
    #[inline(always)]
    pub fn add(&mut self, other: Self) {
        *self = Self(self.0 | other.0, self.1 | other.1);
    }

    #[inline(always)]
    pub fn note(self, fault: Faults) {
        if u64::from(self.0) | self.1 != 0 {
            fault.note();
        }
    }

    /// Whether `value` is finite, and at least the float that has the bits `lowest`.
    #[inline(always)]
    fn at_least(lowest: u32, value: f32) -> Self {
        Self(u32::from(value.abs().to_bits().wrapping_sub(lowest) < 0x7f80_0000 - lowest), 0)
    }
}

/// A scalar's bytes.
///
/// # Safety
///
/// Every bit pattern is a valid value.
pub(super) unsafe trait Number: Copy {
    /// Set for the two-byte floats, to which a vector may narrow.
    const HALF: Option<Scalar> = None;

    /// Set for `f32` and `f64`.
    const IS_BINARY_FLOAT: bool = false;

    /// Set for the integers to which a float is truncated as 64 bits.
    const TRUNCATES_WIDE: bool = false;

    /// What a [`misfit`](Self::misfit) is.
    const FAULT: Faults = Faults::OVERFLOW;

    fn widen(self) -> Wide;
    fn narrow(wide: Wide) -> Self;

    /// Whether `narrow` loses the value, in a way that the CPU's overflow flag does not show.
    #[inline(always)]
    fn misfit(_wide: Wide) -> Misfit {
        Misfit::default()
    }
}

/// The value if its integer part is in range, and otherwise the lowest integer.
macro_rules! in_range {
    ($value:expr, $float:ty => $int:ty) => {{
        let lowest = <$int>::MIN as $float;
        if $value.abs() < -lowest { $value } else { lowest }
    }};
}

/// Truncates as x86 does, and so as NumPy does there: NaN and overflow give the lowest integer.
macro_rules! truncate {
    ($value:expr, $float:ty => $int:ty) => {{
        let value = in_range!($value, $float => $int);
        // SAFETY: the value is finite and its integer part is in range.
        unsafe { value.to_int_unchecked::<$int>() }
    }};
}

macro_rules! number {
    ($type:ty, $this:ident => $widen:expr, $wide:ident => $narrow:expr $(, $more:item)*) => {
        // SAFETY: it is made of integers or floats alone.
        unsafe impl Number for $type {
            $($more)*

            #[inline(always)]
            fn widen(self) -> Wide {
                let $this = self;
                $widen
            }

            #[inline(always)]
            fn narrow($wide: Wide) -> Self {
                $narrow
            }
        }
    };
}

macro_rules! integers {
    ($($type:ty: $variant:ident via $via:ty),*) => {$(
        number!($type, x => $variant(x.into()), wide => match wide {
            Signed(x) => x as _,
            Unsigned(x) => x as _,
            Single(x, _) => truncate!(x, f32 => $via) as _,
            Double(x, _) => truncate!(x, f64 => $via) as _,
        }, const TRUNCATES_WIDE: bool = size_of::<$via>() == 8;,
        const FAULT: Faults = Faults::INVALID;,
        #[inline(always)]
        fn misfit(wide: Wide) -> Misfit {
            match wide {
                Single(x, _) => Misfit(in_range!(x, f32 => $via).to_bits() ^ x.to_bits(), 0),
                Double(x, _) => Misfit(0, in_range!(x, f64 => $via).to_bits() ^ x.to_bits()),
                _ => Misfit::default(),
            }
        });
    )*};
}

integers!(u8: Unsigned via i32, u16: Unsigned via i32, u32: Unsigned via i64);
integers!(i8: Signed via i32, i16: Signed via i32, i32: Signed via i32, i64: Signed via i64);

number!(u64, x => Unsigned(x), wide => match wide {
    Signed(x) => x as _,
    Unsigned(x) => x,
    _ => match f64::narrow(wide) {
        x if x >= 0.0 => x as _,
        x => i64::narrow(Double(x, 0.0)) as _,
    },
}, const TRUNCATES_WIDE: bool = true;, const FAULT: Faults = Faults::INVALID;,
#[inline(always)]
fn misfit(wide: Wide) -> Misfit {
    let range = i64::MIN as f64..u64::MAX as f64;
    Misfit(0, u64::from(matches!(wide, Single(..) | Double(..)) && !range.contains(&f64::narrow(wide))))
});

macro_rules! floats {
    ($($type:ty: $variant:ident),*) => {$(
        number!($type, x => $variant(x, 0.0), wide => <[$type; 2]>::narrow(wide)[0],
            const IS_BINARY_FLOAT: bool = true;);
        number!([$type; 2], x => $variant(x[0], x[1]), wide => match wide {
            Signed(x) => [x as _, 0.0],
            Unsigned(x) => [x as _, 0.0],
            Single(re, im) => [re as _, im as _],
            Double(re, im) => [re as _, im as _],
        });
    )*};
}

floats!(f32: Single, f64: Double);

/// Any byte but zero is true.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Truth(u8);

number!(Truth, x => Unsigned((x.0 != 0).into()), wide => Self(u8::from(match wide {
    Signed(x) => x != 0,
    Unsigned(x) => x != 0,
    Single(re, im) => (re != 0.0) | (im != 0.0),
    Double(re, im) => (re != 0.0) | (im != 0.0),
})));

/// The bits of the lowest `f32` that rounds to an infinite `bfloat16`.
pub(super) const BFLOAT_OVERFLOW: u32 = 0x7f7f_8000;

/// `bfloat16`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Bfloat(u16);

number!(Bfloat, x => Single(f32::from_bits(u32::from(x.0) << 16), 0.0), wide => {
    let Odd(value) = Odd::narrow(wide);
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    Self((if value.is_nan() { bits & 0x8000_0000 | 0x7fc0_0000 } else { rounded } >> 16) as u16)
}, const HALF: Option<Scalar> = Some(Scalar::Bf16);,
#[inline(always)]
fn misfit(wide: Wide) -> Misfit {
    match wide {
        Single(x, _) => Misfit::at_least(BFLOAT_OVERFLOW, x),
        Double(..) => Misfit::at_least(BFLOAT_OVERFLOW, Odd::narrow(wide).0),
        _ => Misfit::default(),
    }
});

/// `float16`. The `half` crate's conversions branch, and so do not vectorise.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Half(u16);

/// The difference between the exponent biases of `f32` and `f16`, in place.
const REBIAS: u32 = (127 - 15) << 23;

number!(Half, x => {
    let (sign, code) = (u32::from(x.0 & 0x8000) << 16, u32::from(x.0 & 0x7fff));
    let magnitude = match code {
        // The last bit of 0.5 weighs as much as the smallest subnormal.
        ..0x0400 => (f32::from_bits(0.5_f32.to_bits() + code) - 0.5).to_bits(),
        0x7c00.. => (code << 13) + 2 * REBIAS,
        _ => (code << 13) + REBIAS,
    };
    Single(f32::from_bits(sign | magnitude), 0.0)
}, wide => {
    let value = match wide {
        Double(..) => Odd::narrow(wide).0,
        // An integer that `f32` does not hold is too large anyway.
        _ => f32::narrow(wide),
    };
    let (sign, bits) = (value.to_bits() >> 16 & 0x8000, value.abs().to_bits());
    let code = match bits {
        ..0x3880_0000 => (value.abs() + 0.5).to_bits().wrapping_sub(0.5_f32.to_bits()),
        0x7f80_0001.. => 0x7e00 | bits >> 13 & 0x3ff,
        _ => ((bits.wrapping_sub(REBIAS) + 0xfff + (bits >> 13 & 1)) >> 13).min(0x7c00),
    };
    Self((sign | code) as u16)
}, const HALF: Option<Scalar> = Some(Scalar::F16);,
#[inline(always)]
fn misfit(wide: Wide) -> Misfit {
    let value = if let Double(..) = wide { Odd::narrow(wide).0 } else { f32::narrow(wide) };
    Misfit::at_least(65520_f32.to_bits(), value)
});

/// An `f32` on its way to a smaller float. An inexact one has an odd last bit, so that rounding it
/// again gives what rounding once would have.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Odd(f32);

number!(Odd, x => Single(x.0, 0.0), wide => {
    // Bits that `f64` has no room for matter only as to whether any is set.
    let sticky = |n: u64| {
        (if n >> 53 == 0 { n } else { (n | ((n & 0xfff) + 0xfff)) & !0xfff }) as f64
    };
    let exact = match wide {
        Single(x, _) => return Self(x),
        Double(x, _) => x,
        Unsigned(x) => sticky(x),
        Signed(x) => sticky(x.unsigned_abs()).copysign(x as f64),
    };
    let nearest = exact as f32;
    let truncated = nearest.to_bits() - u32::from(f64::from(nearest).abs() > exact.abs());
    Self(f32::from_bits(truncated | u32::from(f64::from(nearest) != exact)))
});
