//! Every way to cover a box, not only the cheapest, against a copy made one byte at a time.

use std::collections::HashSet;

use fastrand::Rng;

use super::{Blocks, windows};
use crate::{
    plan::{
        Kernel, LANE,
        choose::fold,
        samples::{Sample, copy},
    },
    raw::kernel::Isa,
};

#[test]
fn every_covering_stays_in_its_box_and_leaves_no_junk() {
    for isa in Isa::available().into_iter().filter(|isa| isa.caps().shuffles) {
        let (mut rng, mut seen) = (Rng::with_seed(3), HashSet::new());
        for _ in 0..2000 {
            let sample = Sample::new(&mut rng, &[1, 1, 1, 2, 2, 3, 4, 5, 8, 12], 400);
            let (size, axes, origin) = fold(sample.axes.iter().copied(), sample.origin);
            if size > LANE {
                continue;
            }
            let windows = windows(size, &axes);
            for blocks in Blocks::all(size, &axes, &windows, isa.caps()) {
                let (pass, rim) = blocks.build(origin);
                let mut actual = sample.run(&pass, isa);
                if let Some((axes, origin)) = rim {
                    copy(&mut actual, &sample.src, &axes, origin);
                }
                assert!(actual == sample.expected, "{:?} by {:?}", sample.axes, pass.kernel);
                let Kernel::Weave(weave) = pass.kernel else { unreachable!() };
                let (round, joined) = (weave.round, weave.round.joined(pass.walk.step));
                seen.insert((round.cells, round.shuffles.contains(&true), joined as u8));
            }
        }
        // Five sizes, with shuffles and without, joined in three ways; a few cannot occur.
        assert!(seen.len() >= 25, "only {seen:?} ran");
    }
}
