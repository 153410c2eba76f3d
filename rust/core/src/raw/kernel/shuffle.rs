//! The byte shuffle. Each lane of a vector handles one place of the walk.

use super::{Background, Places, background::TURN, vector::Vector};
use crate::plan::{LANE, Shuffle, Walk};

/// # Safety
///
/// A checked pass of this kernel.
pub(super) unsafe fn run<V: Vector>(
    places: Places,
    shuffle: &Shuffle,
    background: &mut Background,
) {
    // The test is constant, so that no copies are compiled for instruction sets that lack it.
    if const { !V::CAPS.shuffles } {
        unreachable!("a shuffle was planned without the instruction");
    }
    macro_rules! by_counts {
        ($($loads:literal)*) => {
            match (shuffle.loads.len(), shuffle.stores.len()) {
                $(
                    ($loads, 1) => lines::<V, $loads, 1>(places, shuffle, background),
                    ($loads, 2) => lines::<V, $loads, 2>(places, shuffle, background),
                    ($loads, 3) => lines::<V, $loads, 3>(places, shuffle, background),
                    ($loads, 4) => lines::<V, $loads, 4>(places, shuffle, background),
                )*
                counts => unreachable!("no shuffle has {counts:?} loads and stores"),
            }
        };
    }
    // SAFETY: the same contract.
    unsafe { by_counts!(1 2 3 4 6 8 12 16) }
}

/// The tables of a [`Shuffle`], in a form that the compiler can keep in registers.
struct Pattern<V, const LOADS: usize, const STORES: usize> {
    loads: [isize; LOADS],
    stores: [isize; STORES],
    masks: [[V; LOADS]; STORES],
}

impl<V: Vector, const LOADS: usize, const STORES: usize> Pattern<V, LOADS, STORES> {
    #[inline(always)]
    unsafe fn new(shuffle: &Shuffle) -> Self {
        // SAFETY: the caller has the instruction set, and a mask is one lane.
        let mut masks = [[unsafe { V::load_lanes(|_| shuffle.masks[0].as_ptr()) }; LOADS]; STORES];
        for (mask, bytes) in masks.as_flattened_mut().iter_mut().zip(&shuffle.masks) {
            // SAFETY: as above.
            *mask = unsafe { V::load_lanes(|_| bytes.as_ptr()) };
        }
        let loads = std::array::from_fn(|i| shuffle.loads[i]);
        Self { loads, stores: std::array::from_fn(|i| shuffle.stores[i]), masks }
    }

    /// Handles the place `at(lane)` in each lane.
    #[inline(always)]
    unsafe fn apply(&self, at: impl Fn(usize) -> (*mut u8, *const u8)) {
        // SAFETY: at every place, a lane is valid at each load's and each store's offset.
        unsafe {
            let mut results = [self.masks[0][0]; STORES];
            for (i, &load) in self.loads.iter().enumerate() {
                let bytes = V::load_lanes(|lane| at(lane).1.wrapping_offset(load));
                for (result, masks) in results.iter_mut().zip(&self.masks) {
                    let part = bytes.shuffle(masks[i]);
                    *result = if i == 0 { part } else { result.or(part) };
                }
            }
            for (result, &store) in results.iter().zip(&self.stores) {
                result.store_lanes(|lane| at(lane).0.wrapping_offset(store));
            }
        }
    }
}

unsafe fn lines<V: Vector, const LOADS: usize, const STORES: usize>(
    places: Places,
    shuffle: &Shuffle,
    background: &mut Background,
) {
    let &Walk { count, step, last, .. } = places.walk;
    let bytes = V::BYTES * STORES;
    let burst = if background.is_idle() { usize::MAX } else { TURN.div_ceil(bytes) };
    // SAFETY: a checked pass, and every lane is given a place of the walk.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                let pattern = Pattern::<V, LOADS, STORES>::new(shuffle);
                for &start in places.walk.starts.as_slice() {
                    let (mut at, mut left) = (start, count);
                    while left >= V::LANES {
                        let rounds = burst.min(left / V::LANES);
                        for _ in 0..rounds {
                            pattern.apply(|lane| places.at(at + step.times(lane)));
                            at = at + step.times(V::LANES);
                        }
                        left -= rounds * V::LANES;
                        background.advance::<V>(rounds * bytes);
                    }
                    // Spare lanes repeat the last place.
                    pattern.apply(|lane| {
                        places.at(if lane < left { at + step.times(lane) } else { start + last })
                    });
                    background.advance::<V>((left + 1) * STORES * LANE);
                }
            },
        )
    }
}
