//! Casts and scales contiguous rows. The loops are plain Rust, which the compiler vectorises.
//!
//! A row of uint8 `[0, 51, 255]`, with the scale `1 / 255` and the bias `-0.5`, is widened to `f32`,
//! multiplied, added to, and narrowed to the destination's type: `[-0.5, -0.3, 0.5]`. All of that
//! happens in registers.

use std::ops::{Add, Mul};

use super::{
    Background, Places,
    element::{Bfloat, Half, Misfit, Number, Odd, Truth},
    vector::{Portable, Vector},
};
use crate::{
    dtype::{Scalar, float8::Float8},
    plan::{Convert, Factors, LINE, tuning::TURN},
    raw::Faults,
};

/// Evaluates `$body` with `$T` as the [`Number`] of a scalar that is not a one-byte float.
macro_rules! with_number {
    ($scalar:expr, $T:ident => $body:expr) => {
        with_number!(@ $scalar, $T, $body, Bool Truth, U8 u8, U16 u16, U32 u32, U64 u64, I8 i8,
            I16 i16, I32 i32, I64 i64, F16 Half, Bf16 Bfloat, F32 f32, F64 f64,
            C64 [f32; 2], C128 [f64; 2])
    };
    (@ $scalar:expr, $T:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $scalar {
            $(Scalar::$variant => { type $T = $type; $body })*
            other => unreachable!("{other:?} converts only to and from F32"),
        }
    };
}

/// [`Rows::run`], with a closure that is inlined.
macro_rules! each_part {
    ($rows:expr, $($closure:tt)*) => {
        $rows.run::<V>(#[inline(always)] move $($closure)*)
    };
}

/// The fault of this conversion, if any, that only the CPU's flags show.
pub(super) fn flagged<V: Vector>(row: &Convert) -> Option<Faults> {
    use Scalar::*;
    match (row.from, row.to) {
        _ if row.factors.is_some() => Some(Faults::OVERFLOW),
        (F64 | C128, F32 | C64) | (_, F16) => Some(Faults::OVERFLOW),
        (F16 | Bf16 | F32 | F64, U8 | I8 | U16 | I16 | I32) if V::TRUNCATES => {
            Some(Faults::INVALID)
        }
        _ => None,
    }
}

/// # Safety
///
/// A checked pass of this kernel, whose `factors` are valid if it has any.
pub(super) unsafe fn run<V: Vector>(
    places: Places,
    row: &Convert,
    factors: Option<[*const u8; 2]>,
    background: &mut Background,
) {
    use Scalar::*;
    let &Convert { from, to, .. } = row;
    let rows = Rows { places, row, background };
    // SAFETY: the same contract; every type below has the size of the scalar that selects it.
    unsafe {
        if let Some(kind) = row.factors {
            let scale = match (from, to) {
                (F64, F64) => scale::<V, f64, f64, f64>,
                (_, F32) => scale_from::<V, f32>(from),
                (_, F16) => scale_from::<V, Half>(from),
                (_, Bf16) => scale_from::<V, Bfloat>(from),
                _ => unreachable!("no kernel scales {from:?} into {to:?}"),
            };
            return scale(rows, kind, factors.expect("a scaling pass has factors"));
        }
        match (from, to, Float8::of(from), Float8::of(to)) {
            (_, F32, Some(format), _) => each_part!(rows, |dst, src, count, _| {
                map::<_, f32, f32>(dst, src, 0..count, |_, x| format.decode(x))
            }),
            (F32, _, _, Some(format)) => {
                each_part!(rows, |dst, src, count, _| encode_row(format, dst, src, count))
            }
            (F32, F16, ..) => each_part!(rows, |dst, src, count, _| {
                map::<f32, _, Half>(dst, src, V::narrow_halves(dst, src, count)..count, same)
            }),
            (F32, Bf16, ..) => each_part!(rows, |dst, src, count, _| {
                map::<f32, _, Bfloat>(dst, src, V::narrow_bfloats(dst, src, count)..count, same)
            }),
            (F16, F32, ..) => each_part!(rows, |dst, src, count, _| {
                map::<Half, _, f32>(dst, src, V::widen_halves(dst, src, count)..count, same)
            }),
            _ => {
                assert!(to == F32 || !row.to_odd);
                // With one lane, plain Rust already compiles to the best that the CPU can do.
                let row: unsafe fn(*mut u8, *const u8, usize) = if row.to_odd {
                    with_number!(from, S => cast_row::<Portable, S, Odd>)
                } else if const { V::LANES == 1 } {
                    with_number!(from, S => with_number!(to, D => cast_row::<Portable, S, D>))
                } else {
                    with_number!(from, S => with_number!(to, D => cast_row::<V, S, D>))
                };
                each_part!(rows, |dst, src, count, _| row(dst, src, count));
            }
        }
    }
}

#[inline(always)]
fn cast<S: Number, D: Number>(_index: usize, x: S) -> D {
    D::narrow(x.widen())
}

#[inline(always)]
fn same<S>(_index: usize, x: S) -> S {
    x
}

struct Rows<'a, 'b> {
    places: Places<'a>,
    row: &'a Convert,
    background: &'a mut Background<'b>,
}

impl Rows<'_, '_> {
    /// Gives `part` each row in parts, between turns of the background: the pointers, the number of
    /// elements, and the row's number with the part's place in it.
    #[inline(always)]
    unsafe fn run<V: Vector>(self, part: impl Fn(*mut u8, *const u8, usize, (usize, usize))) {
        let Self { places, row: &Convert { from, to, count, .. }, background } = self;
        let (from, to, mut number) = (from.size(), to.size(), 0);
        let most = if background.is_idle() { usize::MAX } else { TURN / to };
        // SAFETY: the caller has the instruction set, and will fence.
        unsafe {
            enter!(V, {
                each_place!(places, |dst, src| {
                    let mut at = 0;
                    while at < count {
                        // Split on cache lines, so that non-temporal stores meet few partial lines.
                        let skew = ((dst.addr() + at * to) % LINE) >> to.ilog2();
                        // Split off a long row's unaligned head, so that no later store straddles a line.
                        let has_head = skew > 0 && (count - at) * to >= 2 * TURN;
                        let len = (if has_head { LINE / to } else { most } - skew).min(count - at);
                        part(
                            dst.wrapping_add(at * to),
                            src.wrapping_add(at * from),
                            len,
                            (number, at),
                        );
                        background.advance::<V>(len * to);
                        at += len;
                    }
                    number += 1;
                })
            })
        }
    }
}

/// Computes a value from each element in `range`, and casts it to `D`.
///
/// # Safety
///
/// Those elements are valid at both pointers.
#[inline(always)]
unsafe fn map<S: Number, F: Number, D: Number>(
    dst: *mut u8,
    src: *const u8,
    range: std::ops::Range<usize>,
    mut compute: impl FnMut(usize, S) -> F,
) {
    let mut lost = Misfit::default();
    for i in range {
        // SAFETY: the caller's promise, and any bytes are a valid `Number`.
        unsafe {
            let wide = compute(i, src.cast::<S>().add(i).read_unaligned()).widen();
            // Skip the range check from `float16` to a half float: every value fits.
            if const { !matches!((F::HALF, D::HALF), (Some(Scalar::F16), Some(_))) } {
                lost.add(D::misfit(wide));
            }
            dst.cast::<D>().add(i).write_unaligned(D::narrow(wide))
        }
    }
    lost.note(D::FAULT);
}

unsafe fn cast_row<V: Vector, S: Number, D: Number>(dst: *mut u8, src: *const u8, count: usize) {
    // SAFETY: the caller has the instruction set, and `count` valid elements on each side.
    unsafe {
        enter!(V, {
            let truncates = const { V::TRUNCATES && S::IS_BINARY_FLOAT };
            let is_half = const { V::HAS_HALVES && matches!(D::HALF, Some(Scalar::F16)) };
            let is_float = S::IS_BINARY_FLOAT || S::HALF.is_some();
            if is_half && (S::IS_BINARY_FLOAT || size_of::<S>() > 8) {
                narrowed::<V, S, Odd, D>(dst, src, count, false, cast)
            } else if is_half {
                narrowed::<V, S, f32, D>(dst, src, count, false, cast)
            } else if V::TRUNCATES && is_float && D::FAULT == Faults::INVALID && !D::TRUNCATES_WIDE
            {
                truncate_narrow_row::<V, S, D>(dst, src, count)
            } else if !(truncates && D::TRUNCATES_WIDE && truncate_row::<S, D>(dst, src, count)) {
                map::<S, S, D>(dst, src, 0..count, same)
            }
        })
    }
}

/// Casts `f32`s to a one-byte float. It then looks for overflows among the results, which are fewer bytes.
///
/// # Safety
///
/// `count` elements are valid at both pointers.
#[inline(always)]
unsafe fn encode_row(format: Float8, dst: *mut u8, src: *const u8, count: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        map::<f32, u8, u8>(dst, src, 0..count, |_, x| format.encode(x));
        let is_special = |i| format.is_special(dst.add(i).read());
        let is_lost = |i| is_special(i) && src.cast::<f32>().add(i).read_unaligned().is_finite();
        if (0..count).fold(0, |any, i| any | u8::from(is_special(i))) != 0
            && (0..count).any(is_lost)
        {
            Faults::OVERFLOW.note();
        }
    }
}

/// Truncates floats by way of 32-bit integers, with the instruction that flags what does not fit.
///
/// # Safety
///
/// The CPU has the instruction set, and `count` elements are valid at both pointers.
#[inline(always)]
unsafe fn truncate_narrow_row<V: Vector, S: Number, D: Number>(
    dst: *mut u8,
    src: *const u8,
    count: usize,
) {
    const GROUP: usize = 32;
    let size = size_of::<S>();
    // SAFETY: the caller's promise; each group is among the `count`.
    unsafe {
        for first in (0..count / GROUP).map(|group| group * GROUP) {
            let mut whole = [[0; 8]; GROUP / 8];
            for (i, eight) in whole.iter_mut().enumerate() {
                let (from, mut floats) = (src.add((first + 8 * i) * size), [0_f32; 8]);
                let wide = floats.as_mut_ptr().cast();
                match S::HALF {
                    Some(Scalar::F16) => _ = V::widen_halves(wide, from, 8),
                    Some(_) => map::<S, S, f32>(wide, from, 0..8, same),
                    None => {}
                }
                *eight = V::truncated(if size == 2 { wide } else { from }, size == 8);
            }
            map::<i32, i32, D>(
                dst.cast::<D>().add(first).cast(),
                whole.as_ptr().cast(),
                0..GROUP,
                same,
            );
        }
        map::<S, S, D>(dst, src, count / GROUP * GROUP..count, same)
    }
}

/// Truncates floats by way of 64-bit integers, for which AVX2 has no instruction. Returns whether
/// all were small enough for the result to be right.
///
/// # Safety
///
/// `count` elements are valid at both pointers.
#[inline(always)]
unsafe fn truncate_row<S: Number, D: Number>(dst: *mut u8, src: *const u8, count: usize) -> bool {
    /// Added to a whole number of up to 51 bits, it leaves that in the sum's last bits.
    const SHIFTER: f64 = (3_u64 << 51) as f64;
    let mut strays = 0;
    for i in 0..count {
        // SAFETY: the caller's promise, and any bytes are a valid `Number`.
        unsafe {
            let bits = (cast::<S, f64>(i, src.cast::<S>().add(i).read_unaligned()).trunc()
                + SHIFTER)
                .to_bits();
            // Any other number changes the exponent.
            strays |= bits ^ SHIFTER.to_bits();
            dst.cast::<D>()
                .add(i)
                .write_unaligned(cast(i, bits.wrapping_sub(SHIFTER.to_bits()) as i64));
        }
    }
    strays >> 52 == 0
}

fn scale_from<V: Vector, D: Number>(from: Scalar) -> unsafe fn(Rows, Factors, [*const u8; 2]) {
    match from {
        Scalar::U8 => scale::<V, u8, f32, D>,
        Scalar::I8 => scale::<V, i8, f32, D>,
        Scalar::U16 => scale::<V, u16, f32, D>,
        Scalar::I16 => scale::<V, i16, f32, D>,
        Scalar::Bf16 => scale::<V, Bfloat, f32, D>,
        Scalar::F32 => scale::<V, f32, f32, D>,
        _ => unreachable!("no kernel scales {from:?} as F32"),
    }
}

/// Multiplies and adds as `F`s, with a rounding each, as NumPy's `x * scale + bias` does.
unsafe fn scale<V: Vector, S: Number, F: Number + Mul<Output = F> + Add<Output = F>, D: Number>(
    rows: Rows,
    kind: Factors,
    factors: [*const u8; 2],
) {
    let [scale, bias] = factors.map(<*const u8>::cast::<F>);
    let &Convert { count: whole, non_temporal, .. } = rows.row;
    // SAFETY: a checked pass, with one factor for each row or for each element, in walk order.
    unsafe {
        match kind {
            Factors::PerRow => each_part!(rows, |dst, src, count, (row, _)| {
                let (a, b) = (scale.add(row).read_unaligned(), bias.add(row).read_unaligned());
                narrowed::<V, S, F, D>(dst, src, count, non_temporal, |i, x| {
                    cast::<S, F>(i, x) * a + b
                });
            }),
            Factors::PerElement => each_part!(rows, |dst, src, count, (row, at)| {
                let (a, b) = (scale.add(row * whole + at), bias.add(row * whole + at));
                narrowed::<V, S, F, D>(dst, src, count, non_temporal, |i, x| {
                    cast::<S, F>(i, x) * a.add(i).read_unaligned() + b.add(i).read_unaligned()
                });
            }),
        }
    }
}

/// Like [`map`], casting each result to `D`, by the hardware's instruction if it has one. If it
/// is `non_temporal`, a fence follows.
#[inline(always)]
unsafe fn narrowed<V: Vector, S: Number, F: Number, D: Number>(
    dst: *mut u8,
    src: *const u8,
    count: usize,
    non_temporal: bool,
    compute: impl Fn(usize, S) -> F,
) {
    const GROUP: usize = 16;
    const { assert!(!V::HAS_HALVES || V::BYTES == 2 * GROUP) };
    let by_groups = D::HALF.is_some() && V::HAS_HALVES;
    let non_temporal = non_temporal && by_groups && dst.addr().is_multiple_of(2);
    let mut done =
        if non_temporal { count.min(dst.addr().wrapping_neg() % V::BYTES / 2) } else { 0 };
    // SAFETY: the caller has the instruction set, and `count` valid elements on each side. Halves
    // are computed as `f32`s; `GROUP` of them fill a vector, and non-temporal stores start on an aligned one.
    unsafe {
        map::<S, F, D>(dst, src, 0..done, &compute);
        while by_groups && done + GROUP <= count {
            let items = src.cast::<S>().add(done).cast::<[S; GROUP]>().read_unaligned();
            let mut group = [compute(done, items[0]); GROUP];
            for i in 1..GROUP {
                group[i] = compute(done + i, items[i]);
            }
            let mut halves = [0_u8; 2 * GROUP];
            if D::HALF == Some(Scalar::F16) {
                V::narrow_halves(halves.as_mut_ptr(), group.as_ptr().cast(), GROUP);
            } else if V::narrow_bfloats(halves.as_mut_ptr(), group.as_ptr().cast(), GROUP) == 0 {
                break;
            }
            let (halves, at) = (V::load(halves.as_ptr()), dst.add(2 * done));
            if non_temporal {
                halves.store_non_temporal(at)
            } else {
                halves.store(at)
            }
            done += GROUP;
        }
        map::<S, F, D>(dst, src, done..count, &compute);
    }
}
