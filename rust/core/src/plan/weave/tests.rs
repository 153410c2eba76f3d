//! Every way to cover a box, not only the cheapest, against a copy made one byte at a time.

use std::collections::HashSet;

use fastrand::Rng;

use super::{Covering, patches};
use crate::{
    plan::{
        Kernel, LANE, Pass,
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
            let patches = patches(size, &axes);
            for covering in Covering::all(size, &axes, &patches, isa.caps()) {
                let (pass, leftover) = covering.build(origin);
                let pass = Pass::from(pass);
                let mut actual = sample.run(&pass, isa);
                if let Some((axes, origin)) = leftover {
                    copy(&mut actual, &sample.src, &axes, origin);
                }
                assert!(actual == sample.expected, "{:?} by {:?}", sample.axes, pass.kernel);
                let Kernel::Weave(weave) = pass.kernel else { unreachable!() };
                let (form, joined) = (weave.form, weave.form.joined(pass.walk.step));
                seen.insert((form.cells, form.shuffles.contains(&true), joined as u8));
            }
        }
        // Five sizes, with shuffles and without, joined in three ways; a few cannot occur.
        assert!(seen.len() >= 25, "only {seen:?} ran");
    }
}
