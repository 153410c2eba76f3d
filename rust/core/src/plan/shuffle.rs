//! Plans byte shuffles, for copies that repeat one small pattern.
//!
//! Splitting, merging, reversing and dropping a few channels, mirrors, steps and byte swaps are all
//! this one kernel; only its masks differ.
//!
//! With lanes of 4 bytes for brevity, BGRA to RGB repeats every four pixels:
//!
//! ```text
//! loads    B0 G0 R0 A0   B1 G1 R1 A1   B2 G2 R2 A2   B3 G3 R3 A3
//! stores   R0 G0 B0 R1   G1 B1 R2 G2   B2 R3 G3 B3
//! ```
//!
//! The first store is load 0 under the mask `[2, 1, 0, NOTHING]`, or'ed with load 1 under
//! `[NOTHING, NOTHING, NOTHING, 2]`. It needs nothing from the other loads: they are outside its
//! *band*, and the kernel skips them.

use std::ops::Range;

use smallvec::SmallVec;

use super::{
    Axes, Axis, Caps, Effort, LANE, LINE, Walk, spread,
    tuning::{UNITS_PER_MASK_BYTE, costs},
};
use crate::overlap::gcd;

/// Loads some lanes, and stores some that are pieced together from their bytes.
#[derive(Clone, Debug)]
pub(crate) struct Shuffle {
    /// The lanes in a vector, which each take one place.
    pub lanes: usize,
    /// Source offsets: one to six, or eight.
    pub loads: Loads,
    /// Destination offsets: one to four.
    pub stores: SmallVec<[isize; MAX_STORES]>,
    /// For each store, for each load: the loaded byte that each stored byte takes, or `NOTHING`.
    pub masks: SmallVec<[[u8; LANE]; 16]>,
    /// Each store takes bytes only from its [`band`](Self::band) of loads with this slack.
    pub slack: usize,
}

/// Larger patterns do not fit the registers, and are left to a weave.
const MAX_LOADS: usize = 8;
const MAX_STORES: usize = 4;

type Loads = SmallVec<[isize; MAX_LOADS]>;

impl Shuffle {
    /// Selects zero on both x86 and Arm.
    pub const NOTHING: u8 = 0x80;
    /// The slack at which every store may take from every load.
    pub const DENSE: usize = 16;

    /// A store's share of the loads, and `slack` more on each side. Where bytes move only a short
    /// way, as within pixels, the other pairs can be skipped.
    #[inline(always)]
    pub const fn band(store: usize, [loads, stores]: [usize; 2], slack: usize) -> Range<usize> {
        (store * loads / stores).saturating_sub(slack)
            ..((store + 1) * loads).div_ceil(stores) + slack
    }

    /// Whether the stores follow on from each other, and from those of the place before.
    #[inline]
    pub fn is_run(&self, walk: &Walk) -> bool {
        walk.step.dst == (self.stores.len() * LANE) as isize
            && self.stores.windows(2).all(|pair| pair[1] - pair[0] == LANE as isize)
    }

    pub(super) fn cost(&self, walk: &Walk) -> usize {
        let (loads, stores) = (self.loads.len(), self.stores.len());
        let masks: usize = (0..stores)
            .map(|store| Self::band(store, [loads, stores], self.slack))
            .map(|band| band.end.min(loads) - band.start)
            .sum();
        let joined = walk.step.dst == LANE as isize || self.is_run(walk);
        let one = costs::shuffle(self.lanes, loads, masks, stores, joined);
        walk.starts.len() * (costs::SHUFFLE_TRACK + (walk.count / self.lanes + 1) * one)
    }
}

/// A lane of the destination: its offset, and the source offset of each of its bytes.
type Store<'a> = (isize, &'a [isize]);

pub(super) fn plan(
    size: usize,
    axes: &[Axis],
    origin: [isize; 2],
    caps: Caps,
    effort: Effort,
) -> Option<(Shuffle, Walk)> {
    let affordable = axes.iter().map(|axis| axis.len).product::<usize>() / UNITS_PER_MASK_BYTE;
    let most =
        (MAX_STORES * LANE).min(if effort == Effort::Hasty { affordable } else { usize::MAX });
    // Whole lanes are stored, so the pattern must repeat along a gapless run of the destination.
    let (mut period, mut found) = (size, SmallVec::<[_; 2]>::new());
    for (i, track) in axes.iter().enumerate() {
        if track.strides[0] != period as isize || period > most {
            break;
        }
        // Take enough of the track to fill whole lanes of the destination and one of the source.
        let src_stride = track.strides[1].unsigned_abs();
        let mut take = LANE / gcd(LANE as u64, period as u64) as usize;
        while src_stride > 0 && take * src_stride < LANE {
            take *= 2;
        }
        // If that is too much for the registers, lanes overlap a little.
        let take = take.min(MAX_STORES * LANE / period);
        // Going across many of the source's cache lines is a transpose's job.
        if src_stride <= LINE || period >= LANE || track.len <= 2 * take {
            found.extend(along(size, axes, (i, take.min(track.len)), origin, caps, most));
        }
        period *= track.len;
    }
    found.into_iter().min_by_key(|(shuffle, walk)| shuffle.cost(walk))
}

/// The shuffle whose pattern is the axes before axis `i`, and `take` indices of that.
fn along(
    size: usize,
    axes: &[Axis],
    (i, take): (usize, usize),
    origin: [isize; 2],
    caps: Caps,
    most: usize,
) -> Option<(Shuffle, Walk)> {
    let track = axes[i];
    let run = Some(take * track.strides[0] as usize).filter(|run| (LANE..=most).contains(run))?;
    // Outer axes that are interleaved with the track in the source use the same loads.
    let near = 1..track.strides[1].unsigned_abs().min(LANE);
    let (mut sharing, mut outer, mut bytes) =
        (Axes::<2>::new(), Axes::new(), run.next_multiple_of(LANE));
    for &axis in &axes[i + 1..] {
        if near.contains(&axis.strides[1].unsigned_abs()) && bytes * axis.len <= most {
            bytes *= axis.len;
            sharing.push(axis);
        } else {
            outer.push(axis);
        }
    }
    let inner = axes[..i].iter().map(|axis| (axis.len, axis.strides[1]));
    let within = [(size, 1)].into_iter().chain(inner).chain([(take, track.strides[1])]);
    let sources: SmallVec<[isize; 64]> =
        spread(0, within.chain(sharing.iter().map(|axis| (axis.len, axis.strides[1]))));
    let runs: SmallVec<[isize; MAX_STORES]> =
        spread(0, sharing.iter().map(|a| (a.len, a.strides[0])));
    let mut stores: SmallVec<[Store; MAX_STORES]> = SmallVec::new();
    for at in (0..run).step_by(LANE).map(|at| at.min(run - LANE)) {
        let lanes = runs.iter().zip(sources.chunks(run));
        stores.extend(lanes.map(|(start, sources)| (start + at as isize, &sources[at..][..LANE])));
    }
    // Loads stay between bytes that the pattern needs, and so inside the source's span.
    let (low, high) = (*sources.iter().min()?, *sources.iter().max()?);
    let top = Some(high + 1 - LANE as isize).filter(|&top| top >= low)?;

    let walk = if take == track.len {
        Walk::over(origin.into(), &outer)
    } else {
        Walk::new(origin.into(), track, take, &outer)
    };
    Some((piece_together(&stores, top, caps.lanes)?, walk))
}

/// The fewest loads, none starting above `top`, that hold every byte of `stores`.
fn cover(stores: &[Store], top: isize) -> Option<Loads> {
    let (mut loads, mut from) = (Loads::new(), isize::MIN);
    loop {
        let lowest = |bytes: &[isize]| {
            bytes.iter().fold(isize::MAX, |low, &at| if at >= from { low.min(at) } else { low })
        };
        match stores.iter().map(|(_, bytes)| lowest(bytes)).min()? {
            isize::MAX => break,
            _ if loads.len() == MAX_LOADS => return None,
            next => {
                loads.push(next.min(top));
                from = next.min(top) + LANE as isize;
            }
        }
    }
    // A mirror reads backwards. Reversing its loads keeps each store's loads within its band.
    if stores[0].1[0] > stores[stores.len() - 1].1[0] {
        loads.reverse();
    }
    Some(loads)
}

/// The shuffle that makes `stores`.
fn piece_together(stores: &[Store], top: isize, lanes: usize) -> Option<Shuffle> {
    let mut loads = cover(stores, top)?;
    // There is no kernel for seven loads.
    if loads.len() == MAX_LOADS - 1 {
        loads.push(loads[loads.len() - 1]);
    }
    // A byte that two loads hold is taken from both, which `or` does not mind.
    let mask = |bytes: &[isize], load: isize| {
        std::array::from_fn(|i| match (bytes[i] - load) as usize {
            index @ ..LANE => index as u8,
            _ => Shuffle::NOTHING,
        })
    };
    let masks: SmallVec<[[u8; LANE]; 16]> =
        stores.iter().flat_map(|(_, bytes)| loads.iter().map(|&at| mask(bytes, at))).collect();
    let fits = |&slack: &usize| {
        masks.chunks(loads.len()).enumerate().all(|(store, masks)| {
            let band = Shuffle::band(store, [loads.len(), stores.len()], slack);
            let held = &masks[band.start..band.end.min(loads.len())];
            (0..LANE).all(|byte| held.iter().any(|mask| mask[byte] != Shuffle::NOTHING))
        })
    };
    let slack = (0..2).find(fits).unwrap_or(Shuffle::DENSE);
    let stores = stores.iter().map(|&(at, _)| at).collect();
    Some(Shuffle { lanes, loads, stores, masks, slack })
}
