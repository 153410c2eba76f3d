//! Plans byte shuffles, for copies that repeat one small pattern along an axis.
//!
//! Splitting, merging, reversing and dropping channels, mirrors, steps and byte swaps are all this
//! one kernel; only its masks differ.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Axes, Axis, Caps, Kernel, LANE, Offsets, Pass, Walk, spread};
use crate::overlap::gcd;

/// Loads a few lanes, and stores a few that are pieced together from their bytes.
#[derive(Clone, Debug)]
pub(crate) struct Shuffle {
    /// Source offsets; their number is one of [`Self::LOADS`].
    pub loads: SmallVec<[isize; 16]>,
    /// Destination offsets, at most [`Self::MAX_STORES`].
    pub stores: SmallVec<[isize; 4]>,
    /// For each store, for each load: the loaded byte that each stored byte takes, or `NOTHING`.
    pub masks: SmallVec<[[u8; LANE]; 16]>,
    /// Each store takes bytes only from its [`band`](Self::band) of loads with this slack.
    pub slack: usize,
}

impl Shuffle {
    pub const LOADS: [usize; 8] = [1, 2, 3, 4, 6, 8, 12, 16];
    pub const MAX_STORES: usize = 4;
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
}

/// The most bytes in one repeat of a pattern.
const MAX_GROUP: usize = 16 * LANE;

/// A lane of the destination: its offset, and the source offset of each of its bytes.
type Store<'a> = (isize, &'a [isize]);

pub(super) fn plan(
    size: usize,
    axes: &[Axis],
    origin: [isize; 2],
    caps: Caps,
) -> Option<Vec<Pass>> {
    // Whole lanes are stored, so the pattern must repeat along a gapless run of the destination.
    let mut period = size;
    for (i, line) in axes.iter().enumerate() {
        if line.strides[0] != period as isize || period > LANE * 2 {
            break;
        }
        if period * line.len >= LANE
            && let Some(passes) = along(size, axes, i, origin, caps)
        {
            return Some(passes);
        }
        period *= line.len;
    }
    None
}

fn along(
    size: usize,
    axes: &[Axis],
    i: usize,
    origin: [isize; 2],
    caps: Caps,
) -> Option<Vec<Pass>> {
    let line = axes[i];
    let (period, hop) = (line.strides[0] as usize, line.strides[1].unsigned_abs());
    // Take enough of the line to fill whole lanes of the destination and one of the source.
    let mut take = LANE / gcd(LANE as u64, period as u64) as usize;
    while hop > 0 && take * hop < LANE {
        take *= 2;
    }
    let take = take.min(line.len);
    let run = take * period;
    // Outer axes that are interleaved with the line in the source use the same loads.
    let (mut joined, mut outer, mut bytes) = (Axes::<2>::new(), Axes::new(), run);
    for &axis in &axes[i + 1..] {
        let near = (1..LANE.min(hop)).contains(&axis.strides[1].unsigned_abs());
        if near && bytes * axis.len <= MAX_GROUP {
            bytes *= axis.len;
            joined.push(axis);
        } else {
            outer.push(axis);
        }
    }
    // Working out a byte's masks costs about as much as moving this many items one by one.
    if bytes > MAX_GROUP || axes.iter().map(|axis| axis.len).product::<usize>() < 96 * bytes.max(24)
    {
        return None;
    }
    let inner = axes[..i].iter().map(|axis| (axis.len, axis.strides[1]));
    let within = [(size, 1)].into_iter().chain(inner).chain([(take, line.strides[1])]);
    let sources: SmallVec<[isize; 64]> =
        spread(0, within.chain(joined.iter().map(|axis| (axis.len, axis.strides[1]))));
    let runs: SmallVec<[isize; 16]> = spread(0, joined.iter().map(|a| (a.len, a.strides[0])));
    let mut stores: SmallVec<[Store; 16]> = SmallVec::new();
    for (&start, sources) in runs.iter().zip(sources.chunks(run)) {
        let lanes = (0..run).step_by(LANE).map(|at| at.min(run - LANE));
        stores.extend(lanes.map(|at| (start + at as isize, &sources[at..at + LANE])));
    }
    // Loads stay between bytes that the group needs, and so inside the source's span.
    let (low, high) = (*sources.iter().min()?, *sources.iter().max()?);
    let top = Some(high + 1 - LANE as isize).filter(|&top| top >= low)?;

    // Stores either share their loads, or each takes only the few that it needs.
    let shared = cover(&stores, top).map(|loads| {
        let chunks =
            stores.chunks(stores.len().div_ceil(stores.len().div_ceil(Shuffle::MAX_STORES)));
        chunks.map(|stores| (loads.clone(), stores)).collect::<SmallVec<[_; 4]>>()
    });
    let cost = |rounds: &[(SmallVec<[isize; 16]>, &[Store])]| -> usize {
        let one = |loads, stores| 2 * loads * stores / caps.lanes + loads + stores + 2;
        rounds.iter().map(|(loads, stores)| one(loads.len(), stores.len())).sum()
    };
    let rounds = match shared {
        Some(shared) if shared[0].0.len() <= 4 => shared,
        _ => {
            let apart = stores.chunks(1).map(|store| Some((cover(store, top)?, store)));
            // Each further pass also has to find its bytes in the cache again.
            [shared, apart.collect()]
                .into_iter()
                .flatten()
                .min_by_key(|rounds| cost(rounds) + 10 * rounds.len())?
        }
    };
    // In the same units, about a third of a cycle, moving one item costs four or seven. Each line
    // costs a start, and ends with a group that it may not need.
    let groups = line.len.div_ceil(take);
    let per_item = if size.is_power_of_two() { 4 } else { 7 };
    if cost(&rounds) * (groups + 1) + 20 * rounds.len() >= bytes / size / take * line.len * per_item
    {
        return None;
    }
    let walk = Walk::new(Offsets::from(origin), line, take, &outer);
    let pass = |(loads, stores)| Pass { kernel: shuffle(loads, stores), walk: walk.clone() };
    Some(rounds.into_iter().map(pass).collect())
}

/// The fewest loads, none starting above `top`, that hold every byte of `stores`.
fn cover(stores: &[Store], top: isize) -> Option<SmallVec<[isize; 16]>> {
    let mut loads: SmallVec<[isize; 16]> = SmallVec::new();
    let mut from = isize::MIN;
    loop {
        let lowest = |bytes: &[isize]| {
            bytes.iter().fold(isize::MAX, |low, &at| if at >= from { low.min(at) } else { low })
        };
        match stores.iter().map(|(_, bytes)| lowest(bytes)).min()? {
            isize::MAX => break,
            _ if loads.len() == loads.inline_size() => return None,
            next => {
                loads.push(next.min(top));
                from = next.min(top) + LANE as isize;
            }
        }
    }
    let padded = Shuffle::LOADS.into_iter().find(|&n| n >= loads.len())?;
    loads.resize(padded, loads[loads.len() - 1]);
    Some(loads)
}

fn shuffle(mut loads: SmallVec<[isize; 16]>, stores: &[Store]) -> Kernel {
    // A byte that two loads hold is taken from both, which `or` does not mind.
    let mask = |bytes: &[isize], load: isize| {
        std::array::from_fn(|i| match (bytes[i] - load) as usize {
            index @ ..LANE => index as u8,
            _ => Shuffle::NOTHING,
        })
    };
    // A mirror's stores line up with its loads backwards.
    if stores[0].1[0] > stores[stores.len() - 1].1[0] {
        loads.reverse();
    }
    let masks = stores.iter().flat_map(|(_, bytes)| loads.iter().map(|&load| mask(bytes, load)));
    let (masks, counts): (SmallVec<[[u8; LANE]; 16]>, _) =
        (masks.collect(), [loads.len(), stores.len()]);
    let fits = |&slack: &usize| {
        (0..stores.len()).all(|j| {
            let band = Shuffle::band(j, counts, slack);
            let held = &masks[j * loads.len()..][band.start..band.end.min(loads.len())];
            held.iter()
                .fold([Shuffle::NOTHING; LANE], |all, mask| {
                    std::array::from_fn(|i| all[i] & mask[i])
                })
                .iter()
                .all(|byte| byte & Shuffle::NOTHING == 0)
        })
    };
    let slack = (0..2).find(fits).unwrap_or(Shuffle::DENSE);
    let stores = stores.iter().map(|&(at, _)| at).collect();
    Kernel::Shuffle(Box::new(Shuffle { loads, stores, masks, slack }))
}
