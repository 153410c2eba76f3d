//! Every way to cover a box, not only the cheapest, against a copy made one byte at a time.

use std::collections::HashSet;

use fastrand::Rng;

use super::{Blocks, Window};
use crate::{
    plan::{Axis, Kernel, LANE, Offsets, choose::fold, spread},
    raw::{
        Span,
        kernel::{Background, Isa, Measured, Runner},
    },
};

/// Axes that count bytes: a destination with few gaps, and a source with steps, flips and repeats.
fn random_box(rng: &mut Rng) -> Vec<Axis> {
    let size = rng.choice([1, 1, 1, 2, 2, 3, 4, 5, 8, 12]).unwrap();
    let mut axes = vec![Axis { len: size, strides: [1, 1] }];
    let mut stride = size;
    while stride < 400 {
        let len = if rng.bool() { rng.usize(2..=5) } else { rng.usize(2..=40) };
        stride += usize::from(rng.u8(..10) == 0);
        axes.push(Axis { len, strides: [stride as isize, 0] });
        stride *= len;
    }
    rng.shuffle(&mut axes[1..]);
    let mut stride = size as isize;
    for axis in &mut axes[1..] {
        let step = rng.choice([1, 1, 1, 1, 1, 1, -1, -1, 2, 0]).unwrap();
        axis.strides[1] = stride * step;
        stride *= if step == 0 { 1 } else { axis.len as isize * step.abs() };
    }
    axes
}

fn bytes(axes: &[Axis], origin: [isize; 2]) -> Vec<Offsets> {
    spread::<_, [_; 0]>(origin.into(), axes.iter().map(|a| (a.len, a.strides.into()))).into_vec()
}

fn copy(dst: &mut [u8], src: &[u8], bytes: &[Offsets]) {
    bytes.iter().for_each(|at| dst[at.dst as usize] = src[at.src as usize]);
}

#[test]
fn every_covering_stays_in_its_box_and_leaves_no_junk() {
    for isa in Isa::available().into_iter().filter(|isa| isa.caps().shuffles) {
        let (mut rng, mut seen) = (Rng::with_seed(3), HashSet::new());
        for _ in 0..2000 {
            let whole = random_box(&mut rng);
            let origin = [0, -bytes(&whole, [0, 0]).iter().map(|at| at.src).min().unwrap()];
            let all = bytes(&whole, origin);
            // The buffers end with the box, so that a pass that reaches further panics.
            let mut src = vec![0; all.iter().map(|at| at.src as usize + 1).max().unwrap()];
            rng.fill(&mut src);
            let before = vec![0xa5; all.iter().map(|at| at.dst as usize + 1).max().unwrap()];
            let mut expected = before.clone();
            copy(&mut expected, &src, &all);

            let (size, axes, origin) = fold(whole.iter().copied(), origin);
            if size > LANE {
                continue;
            }
            let windows = [0, 1].map(|side| Window::all(size, &axes, side));
            for blocks in Blocks::all(size, &axes, &windows, isa.caps()) {
                let ((pass, rim), mut actual) = (blocks.build(origin), before.clone());
                let ends = [(Span::of_mut(&mut actual), 0), (Span::of(&src), 0)];
                Runner::new(isa).run(&Measured::new(&pass), ends, None, &mut Background::default());
                if let Some((axes, origin)) = rim {
                    copy(&mut actual, &src, &bytes(&axes, origin));
                }
                assert!(actual == expected, "{whole:?} by {:?}", pass.kernel);
                let Kernel::Weave(weave) = pass.kernel else { unreachable!() };
                let (round, joined) = (weave.round, weave.round.joined(pass.walk.step));
                seen.insert((round.cells, round.shuffles.contains(&true), joined as u8));
            }
        }
        // Five sizes, with shuffles and without, joined in three ways; a few cannot occur.
        assert!(seen.len() >= 25, "only {seen:?} ran");
    }
}
