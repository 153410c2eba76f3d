//! Every way to cover a box, not only the cheapest: by a model of the kernel on any CPU, and by the
//! kernel where there is one.

use std::collections::HashSet;

use fastrand::Rng;

use super::{Braid, Covering, patches};
use crate::{
    plan::{Kernel, LINE, Pass, Walk, choose::fold, samples::Sample},
    raw::kernel::Isa,
};

/// What [`Braid`] says that it does, a byte at a time. A byte that was never loaded is `None`.
fn model(sample: &Sample, braid: &Braid, walk: &Walk) -> Vec<u8> {
    let (loads, stores, mut dst) = (braid.loads.len(), braid.stores.len(), sample.before.clone());
    let holds = |side: usize, byte: usize| braid.masks[side] >> byte & 1 == 1;
    let read = (0..LINE as isize).filter(|&byte| holds(1, byte as usize));
    let read: Vec<_> = read.flat_map(|byte| braid.loads.iter().map(move |at| at + byte)).collect();
    // Each place does the same, so the rounds are run once, on source offsets.
    let mut vectors = vec![[None; LINE]; Braid::vectors(loads, stores)];
    for (vector, load) in vectors.iter_mut().zip(&braid.loads) {
        *vector = std::array::from_fn(|byte| holds(1, byte).then_some(load + byte as isize));
    }
    for (round, indices) in braid.rounds.iter().enumerate() {
        let (distance, before) = (Braid::distance(loads, stores, round), vectors.clone());
        for (i, vector) in vectors.iter_mut().enumerate() {
            let pair = [i & !distance, i | distance];
            *vector = indices[usize::from(i == pair[1])].map(usize::from).map(|index| {
                let from = pair[index / LINE];
                before[..Braid::live(loads, stores, round)].get(from)?[index % LINE]
            });
        }
    }
    // Gaps are not leased, so every byte that is loaded must be one that is stored.
    let stored =
        vectors[..stores].iter().flat_map(|v| (0..LINE).filter(|&b| holds(0, b)).map(|b| v[b]));
    let stored: HashSet<_> = stored.flatten().collect();
    assert!(read.iter().all(|at| stored.contains(at)), "{:?} by {braid:?}", sample.axes);
    for &start in &walk.starts {
        for at in (0..walk.count).map(|i| walk.step.times(i)).chain([walk.last]) {
            let at = start + at;
            for (vector, store) in vectors.iter().zip(&braid.stores) {
                for byte in (0..LINE).filter(|&byte| holds(0, byte)) {
                    dst[(at.dst + store) as usize + byte] =
                        sample.src[(at.src + vector[byte].expect("it was loaded")) as usize];
                }
            }
        }
    }
    dst
}

#[test]
fn every_covering_stays_in_its_box_and_skips_its_gaps() {
    let isa = Isa::available().into_iter().find(|isa| isa.caps().braids);
    if isa.is_none() {
        println!("this CPU cannot run a braid, so only the model does");
    }
    let (mut rng, mut seen) = (Rng::with_seed(4), HashSet::new());
    for _ in 0..250 {
        let sample = Sample::new(&mut rng, &[1, 1, 1, 1, 2, 2, 3, 4, 5, 8, 12, 20, 50], 300);
        let (size, axes, origin) = fold(sample.axes.iter().copied(), sample.origin);
        if size >= LINE || axes.is_empty() {
            continue;
        }
        let [stored, loaded] = patches(size, &axes);
        let pairs = stored.iter().flat_map(|dst| loaded.iter().map(move |src| [dst, src]));
        for covering in pairs.filter_map(|pair| Covering::new(size, &axes, pair)) {
            let pass = Pass::from(covering.build(origin));
            let Kernel::Braid(braid) = &pass.kernel else { unreachable!() };
            let results = [model(&sample, braid, &pass.walk)];
            for actual in results.into_iter().chain(isa.map(|isa| sample.run(&pass, isa))) {
                assert!(actual == sample.expected, "{:?} by {braid:?}", sample.axes);
            }
            seen.insert((braid.loads.len(), braid.stores.len()));
        }
    }
    // Each pair of counts is its own kernel, apart from the four that are large on both sides.
    assert_eq!(seen.len(), Braid::COUNTS.len().pow(2) - 4);
}
