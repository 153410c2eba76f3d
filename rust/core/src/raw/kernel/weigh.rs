//! Weighted sums of rows of `f32`, which both passes of a resize of floats are.
//!
//! The loop is plain Rust, which the compiler vectorises. It multiplies and adds with a rounding each, in
//! the taps' order, so the bits are the same at every instruction set.

use super::{Band, Ring, Runner, isa::with_vector, vector::Vector};
use crate::plan::resample::Taps;

/// Rows have a multiple of this many floats.
pub(crate) const FLOATS: usize = 16;

impl Runner {
    /// Writes the rows of `dst` by the taps from `first` on. If it `rounds`, a cast that truncates then gives
    /// the nearest `u16`. Panics if it would leave a span.
    pub fn weigh(
        &mut self,
        dst: Band,
        ring: Ring,
        (taps, first): (&Taps<f32>, usize),
        rounds: bool,
    ) {
        let (dst, src) = (dst.checked(true), ring.band.checked(false));
        assert!(dst.len <= src.len);
        // SAFETY: `Isa` proves the instruction set, and each group lies in a row that has been checked.
        unsafe {
            with_vector!(self.isa, V => enter!(V, {
                for i in 0..dst.count {
                    let (reach, weights) = (taps.reach(first + i..first + i + 1), taps.of(first + i));
                    for group in 0..dst.len / size_of::<[f32; FLOATS]>() {
                        let mut sums = [0.0; FLOATS];
                        for (at, weight) in reach.clone().zip(weights) {
                            let row = src.row((at - ring.origin) & ring.mask).cast::<[f32; FLOATS]>();
                            for (sum, value) in sums.iter_mut().zip(row.add(group).read_unaligned()) {
                                *sum += value * weight;
                            }
                        }
                        if rounds {
                            sums.iter_mut().for_each(|sum| *sum = sum.clamp(0.0, 65535.0) + 0.5);
                        }
                        dst.row(i).cast::<[f32; FLOATS]>().add(group).write_unaligned(sums);
                    }
                }
            }))
        }
    }
}
