//! The byte shuffle. Each lane of a vector handles one place of the walk.
//!
//! Each store is the `or` of some loads, each shuffled by a mask. To keep every other byte, with
//! lanes of 4 bytes for brevity:
//!
//! ```text
//! loads      a b c d    e f g h
//! masks      0 2 . .    . . 0 2
//! shuffled   a c 0 0    0 0 e g    or'ed, and stored: a c e g
//! ```
//!
//! The numbers of loads and stores are constants, so that all masks stay in registers.

use super::{
    Background, Lanes, Places,
    vector::{Vector, prefetch},
};
use crate::plan::{LANE, LINE, Shuffle};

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
    const DENSE: usize = Shuffle::DENSE;
    macro_rules! by_counts {
        ($slack:expr, $($loads:literal)*) => {
            match (shuffle.loads.len(), shuffle.stores.len()) {
                $(
                    ($loads, 1) => tracks::<V, $loads, 1, DENSE>(places, shuffle, background),
                    ($loads, 2) => tracks::<V, $loads, 2, { $slack }>(places, shuffle, background),
                    ($loads, 3) => tracks::<V, $loads, 3, { $slack }>(places, shuffle, background),
                    ($loads, 4) => tracks::<V, $loads, 4, { $slack }>(places, shuffle, background),
                )*
                counts => unreachable!("no shuffle has {counts:?} loads and stores"),
            }
        };
    }
    // SAFETY: the same contract.
    unsafe {
        match (shuffle.slack, shuffle.loads.len()) {
            (0, 3..) => by_counts!(0, 3 4 5 6 8),
            (1, 3..) => by_counts!(1, 3 4 5 6 8),
            _ => by_counts!(DENSE, 1 2 3 4 5 6 8),
        }
    }
}

/// The tables of a [`Shuffle`], in a form that the compiler can keep in registers.
struct Tables<V, const LOADS: usize, const STORES: usize> {
    loads: [isize; LOADS],
    stores: [isize; STORES],
    masks: [[V; LOADS]; STORES],
}

impl<V: Vector, const LOADS: usize, const STORES: usize> Tables<V, LOADS, STORES> {
    #[inline(always)]
    unsafe fn new(shuffle: &Shuffle) -> Self {
        // SAFETY: the caller has the instruction set.
        let mut masks = [[unsafe { V::broadcast(&shuffle.masks[0]) }; LOADS]; STORES];
        for (mask, bytes) in masks.as_flattened_mut().iter_mut().zip(&shuffle.masks) {
            // SAFETY: as above.
            *mask = unsafe { V::broadcast(bytes) };
        }
        let loads = std::array::from_fn(|i| shuffle.loads[i]);
        Self { loads, stores: std::array::from_fn(|i| shuffle.stores[i]), masks }
    }

    /// The stores' contents, given a way to load the vector at an offset.
    #[inline(always)]
    unsafe fn results<const SLACK: usize>(&self, load: impl Fn(isize) -> V) -> [V; STORES] {
        let mut results = [self.masks[0][0]; STORES];
        for (i, &offset) in self.loads.iter().enumerate() {
            let bytes = load(offset);
            for (j, result) in results.iter_mut().enumerate() {
                let band = Shuffle::band(j, [LOADS, STORES], SLACK);
                if band.contains(&i) {
                    // SAFETY: the caller has the instruction set.
                    unsafe {
                        let part = bytes.shuffle(self.masks[j][i]);
                        *result = if i == band.start { part } else { result.or(part) };
                    }
                }
            }
        }
        results
    }

    /// As [`results`](Self::results), for a place in each lane.
    #[inline(always)]
    unsafe fn gathered<const SLACK: usize>(&self, at: Lanes) -> [V; STORES] {
        // SAFETY: at every place, a lane is valid at each load's offset.
        unsafe {
            self.results::<SLACK>(
                #[inline(always)]
                |offset| V::peek_lanes(|lane| at[lane].1, offset),
            )
        }
    }

    /// Handles a place in each lane.
    #[inline(always)]
    unsafe fn apply<const SLACK: usize>(&self, at: Lanes) {
        // SAFETY: at every place, a lane is valid at each load's and each store's offset.
        unsafe {
            for (result, &store) in self.gathered::<SLACK>(at).iter().zip(&self.stores) {
                result.store_lanes(|lane| at[lane].0.wrapping_offset(store));
            }
        }
    }
}

unsafe fn tracks<V: Vector, const LOADS: usize, const STORES: usize, const SLACK: usize>(
    places: Places,
    shuffle: &Shuffle,
    background: &mut Background,
) {
    let (step, is_run) = (places.walk.step, shuffle.is_run(places.walk));
    // A strided source outruns the hardware prefetcher, so prefetch the next track.
    let ahead = match places.walk.starts[..] {
        [first, second, ..] => second.src - first.src,
        _ => 64 * step.src,
    };
    // SAFETY: a checked pass, and every lane is given a place of the walk. A joined load or store
    // covers exactly the bytes that the lanes' own would.
    unsafe {
        enter!(V, {
            let tables = Tables::<V, LOADS, STORES>::new(shuffle);
            let prefetches = if LOADS >= 2 * STORES { LOADS * V::BYTES / LINE } else { 0 };
            // Lanes that follow on from each other are joined.
            places.by_lanes::<V>(
                STORES * V::BYTES,
                background,
                #[inline(always)]
                |burst| {
                    if LOADS == STORES && is_run && step.src == LANE as isize {
                        each_place!(burst, V, |[(dst, src), _]| {
                            let results = tables.results::<SLACK>(
                                #[inline(always)]
                                |at| V::peek(src, at),
                            );
                            V::store_run(results, dst.wrapping_offset(tables.stores[0]));
                        })
                    } else if is_run {
                        each_place!(burst, V, |at @ [(dst, src), _]| {
                            V::store_run(
                                tables.gathered::<SLACK>(at),
                                dst.wrapping_offset(tables.stores[0]),
                            );
                            let next = src.wrapping_offset(ahead);
                            (0..prefetches)
                                .for_each(|i| prefetch::<2>(next.wrapping_add(i * LINE)));
                        })
                    } else if step.dst == LANE as isize {
                        each_place!(burst, V, |at @ [(dst, _), _]| {
                            for (result, &store) in
                                tables.gathered::<SLACK>(at).iter().zip(&tables.stores)
                            {
                                result.store(dst.wrapping_offset(store));
                            }
                        })
                    } else {
                        each_place!(burst, V, |at| tables.apply::<SLACK>(at))
                    }
                },
                #[inline(always)]
                |at| tables.apply::<SLACK>(at),
            )
        })
    }
}
