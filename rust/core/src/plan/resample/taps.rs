//! The taps of the antialiased filters, as Pillow and PyTorch compute and round them.
//!
//! Output pixel `i` is centred at `(i + 0.5) * from / to`. Where the image shrinks, the filter is
//! widened by as much. Taps outside the image are dropped, and the rest scaled to sum to 1.

use std::{f64::consts::PI, ops::Range};

use super::{Like, Method, Resampling, Scaling, table};
use crate::error::Result;

/// Bits after the point in Pillow's weights, and the most in PyTorch's.
const PRECISION: u32 = 22;

impl Method {
    pub(super) fn radius(self) -> f64 {
        match self {
            Self::Nearest | Self::Box => 0.5,
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    /// The operations are in Pillow's order, since a last bit can decide how a weight rounds.
    #[inline(always)]
    fn weight(self, x: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (x * PI).sin() / (x * PI) };
        match (self, x.abs()) {
            (Self::Nearest | Self::Box, _) => f64::from(x > -0.5 && x <= 0.5),
            (Self::Bilinear, x) => (1.0 - x).max(0.0),
            (Self::Bicubic, x @ ..1.0) => (1.5 * x - 2.5) * x * x + 1.0,
            (Self::Bicubic, x @ ..2.0) => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
            (Self::Lanczos, _) if (-3.0..3.0).contains(&x) => sinc(x) * sinc(x / 3.0),
            _ => 0.0,
        }
    }
}

/// The weights of each wanted pixel of one axis.
pub(crate) struct Taps<W> {
    /// Each pixel's first source pixel, and the one after its last. Neither ever goes down.
    pub bounds: Vec<[u32; 2]>,
    /// The entries that each pixel has, of which the last may be zeros.
    pub width: usize,
    pub weights: Vec<W>,
}

impl<W: bytemuck::Zeroable> Taps<W> {
    fn zeros(bounds: Vec<[u32; 2]>, width: usize) -> Result<Self> {
        Ok(Self { weights: table(bounds.len() * width)?, bounds, width })
    }
}

impl<W> Taps<W> {
    #[inline(always)]
    pub fn of(&self, pixel: usize) -> &[W] {
        &self.weights[pixel * self.width..][..self.width]
    }

    /// The source pixels that these read.
    #[inline(always)]
    pub fn reach(&self, pixels: Range<usize>) -> Range<usize> {
        self.bounds[pixels.start][0] as usize..self.bounds[pixels.end - 1][1] as usize
    }
}

/// Writes the weights of pixel `i` to the start of `weights`, and returns its bounds.
#[inline(always)]
fn weigh(method: Method, axis: &Scaling, i: usize, weights: &mut [f64]) -> [u32; 2] {
    let scale = axis.from as f64 / axis.to as f64;
    let (centre, widened) = ((i as i32 as f64 + 0.5) * scale, scale.max(1.0));
    let (radius, narrow) = (method.radius() * widened, 1.0 / widened);
    let first = ((centre - radius + 0.5) as i32).max(0);
    let end = ((centre + radius + 0.5) as i32).min(axis.from as i32);
    let (own, mut sum) = (&mut weights[..(end - first) as usize], 0.0);
    for (at, weight) in (first..).zip(own.iter_mut()) {
        *weight = method.weight((f64::from(at) - centre + 0.5) * narrow);
        sum += *weight;
    }
    own.iter_mut().filter(|_| sum != 0.0).for_each(|weight| *weight /= sum);
    [first as u32, end as u32]
}

impl Taps<f64> {
    fn exact(resampling: Resampling, axis: &Scaling) -> Result<Self> {
        let width = resampling.most_taps(axis.from, axis.to);
        let mut taps = Self::zeros(table(axis.wanted.len())?, width)?;
        let rows = taps.bounds.iter_mut().zip(taps.weights.chunks_exact_mut(width));
        for (i, (bounds, weights)) in axis.wanted.clone().zip(rows) {
            *bounds = if !axis.changes() {
                weights[0] = 1.0;
                [i as u32, i as u32 + 1]
            } else if resampling.is_sampled() {
                let ([first, last], part) = super::samples::between(axis, i);
                let part = if first == last { 0.0 } else { part };
                weights.copy_from_slice(&[1.0 - part, part].map(f64::from));
                [first, last + 1]
            } else {
                // The usual methods get loops of their own.
                match resampling.method {
                    Method::Bilinear => weigh(Method::Bilinear, axis, i, weights),
                    Method::Bicubic => weigh(Method::Bicubic, axis, i, weights),
                    other => weigh(other, axis, i, weights),
                }
            };
        }
        Ok(taps)
    }
}

impl Taps<f32> {
    pub fn new(resampling: Resampling, axis: &Scaling) -> Result<Self> {
        let exact = Taps::exact(resampling, axis)?;
        let mut taps = Self::zeros(exact.bounds, exact.width)?;
        taps.weights.iter_mut().zip(exact.weights).for_each(|(to, from)| *to = from as f32);
        Ok(taps)
    }
}

/// Weights for bytes, as the pairs of 16 bits that a vector multiplies and adds in one instruction.
///
/// An entry is a pair, and then its low bytes. Pillow's weights need 23 bits, so each is split into
/// `256 * high + low`. PyTorch's fit as they are.
pub(crate) struct Pairs {
    pub taps: Taps<[[i16; 2]; 2]>,
    pub is_split: bool,
    /// Bits after the point, in the high parts.
    pub precision: u32,
}

impl Pairs {
    /// Each pixel's taps start at a multiple of `align`, after a zero if need be.
    pub fn new(resampling: Resampling, axis: &Scaling, align: u32) -> Result<Self> {
        let (exact, is_split) = (Taps::exact(resampling, axis)?, resampling.like == Like::Pillow);
        let bits = if is_split { PRECISION } else { torch_precision(resampling, axis, &exact) };
        let lead = |first: u32| first & (align - 1);
        let longest = exact.bounds.iter().map(|&[first, end]| end - first + lead(first)).max();
        let width = longest.unwrap_or(0).div_ceil(2) as usize;
        let mut taps = Taps::<[[i16; 2]; 2]>::zeros(exact.bounds, width)?;
        let rows =
            taps.weights.chunks_exact_mut(width).zip(exact.weights.chunks_exact(exact.width));
        for ([first, end], (pairs, weights)) in taps.bounds.iter_mut().zip(rows) {
            for (at, &weight) in (lead(*first) as usize..).zip(&weights[..(*end - *first) as usize])
            {
                let whole = (weight * f64::from(1 << bits) + 0.5_f64.copysign(weight)) as i32;
                let [high, low] = &mut pairs[at / 2];
                (high[at % 2], low[at % 2]) = match is_split {
                    // A signed low byte is never larger than the weight, so its sums cannot overflow.
                    true => (((whole + 128) >> 8) as i16, (whole as i8).into()),
                    false => (whole as i16, 0),
                };
            }
            *first -= lead(*first);
        }
        Ok(Self { taps, is_split, precision: if is_split { bits - 8 } else { bits } })
    }
}

/// The most bits that keep the axis's largest weight in an `i16`, even if that one is cut off.
fn torch_precision(resampling: Resampling, axis: &Scaling, wanted: &Taps<f64>) -> u32 {
    let largest = |weights: &[f64]| weights.iter().fold(0.0, |a, &b| if b > a { b } else { a });
    let (mut most, mut weights) = (largest(&wanted.weights), wanted.of(0).to_vec());
    for i in (0..axis.wanted.start).chain(axis.wanted.end..axis.to) {
        let [first, end] = weigh(resampling.method, axis, i, &mut weights);
        most = most.max(largest(&weights[..(end - first) as usize]));
    }
    (0..PRECISION).find(|bits| 0.5 + most * f64::from(2 << bits) >= 32768.0).unwrap_or(PRECISION)
}
