//! Random boxes for the planners' tests, with the result of a copy made one byte at a time.

use fastrand::Rng;

use super::{Axis, Offsets, Pass, spread};
use crate::raw::{
    Span,
    kernel::{Background, Isa, Measured, Runner},
};

/// The buffers end with the box, so that a pass that reaches further panics.
pub(super) struct Sample {
    /// They count bytes.
    pub axes: Vec<Axis>,
    pub origin: [isize; 2],
    pub src: Vec<u8>,
    pub before: Vec<u8>,
    pub expected: Vec<u8>,
}

impl Sample {
    /// A destination of at least `least` bytes with a few gaps, and a source with steps, flips and
    /// repeats.
    pub fn new(rng: &mut Rng, sizes: &[usize], least: usize) -> Self {
        let size = *rng.choice(sizes).unwrap();
        let mut axes = vec![Axis { len: size, strides: [1, 1] }];
        let mut stride = size;
        while stride < least {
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
        let origin = [0, -bytes(&axes, [0, 0]).iter().map(|at| at.src).min().unwrap()];
        let all = bytes(&axes, origin);
        let mut src = vec![0; all.iter().map(|at| at.src as usize + 1).max().unwrap()];
        rng.fill(&mut src);
        let before = vec![0xa5; all.iter().map(|at| at.dst as usize + 1).max().unwrap()];
        let mut expected = before.clone();
        copy(&mut expected, &src, &axes, origin);
        Self { axes, origin, src, before, expected }
    }

    /// The destination after the pass.
    pub fn run(&self, pass: &Pass, isa: Isa) -> Vec<u8> {
        let mut dst = self.before.clone();
        let ends = [(Span::of_mut(&mut dst), 0), (Span::of(&self.src), 0)];
        Runner::new(isa).run(&Measured::new(pass), ends, None, &mut Background::default());
        dst
    }
}

fn bytes(axes: &[Axis], origin: [isize; 2]) -> Vec<Offsets> {
    spread::<_, [_; 0]>(origin.into(), axes.iter().map(|a| (a.len, a.strides.into()))).into_vec()
}

pub(super) fn copy(dst: &mut [u8], src: &[u8], axes: &[Axis], origin: [isize; 2]) {
    bytes(axes, origin).iter().for_each(|at| dst[at.dst as usize] = src[at.src as usize]);
}
