//! The byte shuffle. Each lane of a vector handles one place of the walk.

use super::{
    Background, Lanes, Places,
    background::TURN,
    vector::{Vector, opaque, prefetch},
};
use crate::plan::{LANE, LINE, Shuffle, Walk};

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
                    ($loads, 1) => lines::<V, $loads, 1, DENSE>(places, shuffle, background),
                    ($loads, 2) => lines::<V, $loads, 2, { $slack }>(places, shuffle, background),
                    ($loads, 3) => lines::<V, $loads, 3, { $slack }>(places, shuffle, background),
                    ($loads, 4) => lines::<V, $loads, 4, { $slack }>(places, shuffle, background),
                )*
                counts => unreachable!("no shuffle has {counts:?} loads and stores"),
            }
        };
    }
    macro_rules! by_width {
        ($($width:literal)*) => {
            match shuffle.width {
                $($width => rounds::<V, $width>(places, shuffle, background),)*
                width => unreachable!("no shuffle has {width} loads in a round"),
            }
        };
    }
    // SAFETY: the same contract.
    unsafe {
        match (shuffle.slack, shuffle.width) {
            (Some(0), 3..) => by_counts!(0, 3 4 5 6 8),
            (Some(1), 3..) => by_counts!(1, 3 4 5 6 8),
            (Some(_), _) => by_counts!(DENSE, 1 2 3 4 5 6 8),
            (None, _) => by_width!(1 2 3 4 5 6 8 10 13 16),
        }
    }
}

/// Runs a pattern that is too large for the registers, reading its tables as it goes.
unsafe fn rounds<V: Vector, const WIDTH: usize>(
    places: Places,
    shuffle: &Shuffle,
    background: &mut Background,
) {
    let (loads, masks) =
        (shuffle.loads.as_chunks::<WIDTH>().0, shuffle.masks.as_chunks::<WIDTH>().0);
    let (stores, sharing) = (shuffle.stores.as_slice(), shuffle.stores.len() / loads.len());
    // SAFETY: a checked pass, so at every place a lane is valid at each load's and each store's
    // offset.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                places.by_lanes::<V>(
                    #[inline(always)]
                    |at| {
                        if sharing == 1 {
                            for ((loads, masks), &offset) in loads.iter().zip(masks).zip(stores) {
                                piece::<V, WIDTH>(&load(at, loads), masks, at, offset);
                            }
                        } else {
                            let mut stores = masks.iter().zip(stores);
                            for loads in loads {
                                let bytes = load(at, loads);
                                for (masks, &offset) in stores.by_ref().take(sharing) {
                                    piece::<V, WIDTH>(&bytes, masks, at, offset);
                                }
                            }
                        }
                        background.advance::<V>(stores.len() * V::BYTES);
                    },
                )
            },
        )
    }
}

/// # Safety
///
/// The CPU has the instruction set, and a lane is valid at each of `loads` from each source.
#[inline(always)]
unsafe fn load<V: Vector, const WIDTH: usize>(at: Lanes, loads: &[isize; WIDTH]) -> [V; WIDTH] {
    // SAFETY: the caller's promise.
    unsafe {
        let mut bytes = [V::load_lanes(|lane| at[lane].1.wrapping_offset(loads[0])); WIDTH];
        for i in 1..WIDTH {
            bytes[i] = V::load_lanes(|lane| at[lane].1.wrapping_offset(loads[i]));
        }
        bytes
    }
}

/// Pieces together one store from `bytes`.
///
/// # Safety
///
/// The CPU has the instruction set, and a lane is valid at `offset` from each destination.
#[inline(always)]
unsafe fn piece<V: Vector, const WIDTH: usize>(
    bytes: &[V; WIDTH],
    masks: &[[u8; LANE]; WIDTH],
    at: Lanes,
    offset: isize,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let mut result = bytes[0].shuffle(V::broadcast(&masks[0]));
        for i in 1..WIDTH {
            result = result.or(bytes[i].shuffle(V::broadcast(&masks[i])));
        }
        result.store_lanes(|lane| at[lane].0.wrapping_offset(offset));
    }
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
        // SAFETY: the caller has the instruction set.
        let mut masks = [[unsafe { V::broadcast(&shuffle.masks[0]) }; LOADS]; STORES];
        for (mask, bytes) in masks.as_flattened_mut().iter_mut().zip(&shuffle.masks) {
            // SAFETY: as above.
            *mask = unsafe { V::broadcast(bytes) };
        }
        let loads = std::array::from_fn(|i| shuffle.loads[i]);
        Self { loads, stores: std::array::from_fn(|i| shuffle.stores[i]), masks }
    }

    /// The stores' contents, with each lane handling the source at `at(lane)`.
    #[inline(always)]
    unsafe fn results<const SLACK: usize>(&self, at: impl Fn(usize) -> *const u8) -> [V; STORES] {
        let mut results = [self.masks[0][0]; STORES];
        for (i, &load) in self.loads.iter().enumerate() {
            // SAFETY: at every place, a lane is valid at each load's offset.
            unsafe {
                let bytes = V::load_lanes(|lane| at(lane).wrapping_offset(load));
                for (j, result) in results.iter_mut().enumerate() {
                    let band = Shuffle::band(j, [LOADS, STORES], SLACK);
                    if band.contains(&i) {
                        let part = bytes.shuffle(self.masks[j][i]);
                        *result = if i == band.start { part } else { result.or(part) };
                    }
                }
            }
        }
        results
    }

    /// Handles the place `at(lane)` in each lane.
    #[inline(always)]
    unsafe fn apply<const SLACK: usize>(&self, at: impl Fn(usize) -> (*mut u8, *const u8)) {
        // SAFETY: at every place, a lane is valid at each load's and each store's offset.
        unsafe {
            for (result, &store) in
                self.results::<SLACK>(|lane| at(lane).1).iter().zip(&self.stores)
            {
                result.store_lanes(|lane| at(lane).0.wrapping_offset(store));
            }
        }
    }
}

unsafe fn lines<V: Vector, const LOADS: usize, const STORES: usize, const SLACK: usize>(
    places: Places,
    shuffle: &Shuffle,
    background: &mut Background,
) {
    let &Walk { count, step, last, .. } = places.walk;
    let is_run = step.dst == (STORES * LANE) as isize
        && shuffle.stores.windows(2).all(|pair| pair[1] - pair[0] == LANE as isize);
    // A source with steps is read faster than the hardware finds the next line of the walk.
    let ahead = match places.walk.starts[..] {
        [first, second, ..] => second.src - first.src,
        _ => 64 * step.src,
    };
    let bytes = V::BYTES * STORES;
    let burst = if background.is_idle() { usize::MAX } else { TURN.div_ceil(bytes) };
    // SAFETY: a checked pass, and every lane is given a place of the walk. Joined stores cover
    // exactly the bytes that the lanes' own would.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                let pattern = Pattern::<V, LOADS, STORES>::new(shuffle);
                let fetches = if LOADS >= 2 * STORES { LOADS * V::BYTES / LINE } else { 0 };
                for &start in places.walk.starts.as_slice() {
                    let (mut at, mut left) = (start, count);
                    while left >= V::LANES {
                        let rounds = burst.min(left / V::LANES);
                        // Stores that follow on from each other, or from the last place's, are
                        // joined.
                        macro_rules! each_round {
                            (|$dst:ident, $results:ident| $store:expr) => {
                                for _ in 0..rounds {
                                    // Left to itself, the optimiser keeps a pointer for every load.
                                    let src = |lane| {
                                        places.src.wrapping_add(opaque(
                                            (at + step.times(lane)).src as usize,
                                        ))
                                    };
                                    let sources = [src(0), src(V::LANES - 1)];
                                    let ($dst, $results) = (
                                        places.at(at).0,
                                        pattern.results::<SLACK>(|lane| sources[lane]),
                                    );
                                    $store;
                                    at = at + step.times(V::LANES);
                                }
                            };
                        }
                        if is_run {
                            each_round!(|dst, results| {
                                V::store_run(results, dst.wrapping_offset(pattern.stores[0]));
                                let next = places.src.wrapping_offset(at.src + ahead);
                                (0..fetches).for_each(|i| prefetch(next.wrapping_add(i * LINE)));
                            });
                        } else if step.dst == LANE as isize {
                            each_round!(|dst, results| for (result, &store) in
                                results.iter().zip(&pattern.stores)
                            {
                                result.store(dst.wrapping_offset(store));
                            });
                        } else {
                            for _ in 0..rounds {
                                pattern.apply::<SLACK>(|lane| places.at(at + step.times(lane)));
                                at = at + step.times(V::LANES);
                            }
                        }
                        left -= rounds * V::LANES;
                        background.advance::<V>(rounds * bytes);
                    }
                    // Spare lanes repeat the last place.
                    pattern.apply::<SLACK>(|lane| {
                        places.at(if lane < left { at + step.times(lane) } else { start + last })
                    });
                    background.advance::<V>((left + 1) * STORES * LANE);
                }
            },
        )
    }
}
