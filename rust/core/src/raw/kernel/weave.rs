//! The small transpose between two shuffles. Each lane of a vector handles one place of the walk.
//!
//! With `N = 2` cells, and lanes of 4 bytes for brevity, two planes merge like this:
//!
//! ```text
//! load        a0 a1|a2 a3    b0 b1|b2 b3    the first shuffle has nothing to do
//! transpose   a0 a1|b0 b1    a2 a3|b2 b3
//! shuffle     a0 b0 a1 b1    a2 b2 a3 b3
//! ```
//!
//! `plan::weave` explains cells and junk, and works out the masks.

use super::{Background, Lanes, Places, transpose::transposed, vector::Vector};
use crate::plan::{Joined, Weave};

/// # Safety
///
/// A checked pass of this kernel.
pub(super) unsafe fn run<V: Vector>(places: Places, weave: &Weave, background: &mut Background) {
    // The test is constant, so that no copies are compiled for instruction sets that lack it.
    if const { !V::CAPS.shuffles } {
        unreachable!("a weave was planned without the instruction");
    }
    macro_rules! by_cells {
        ($($cells:literal)*) => {
            match (weave.form.cells, weave.form.shuffles) {
                $(
                    ($cells, [false, false]) => tracks::<V, $cells, false>(places, weave, background),
                    ($cells, _) => tracks::<V, $cells, true>(places, weave, background),
                )*
                (cells, _) => unreachable!("no weave has {cells} cells"),
            }
        };
    }
    // SAFETY: the same contract.
    unsafe { by_cells!(1 2 4 8 16) }
}

/// The tables of a [`Weave`], in a form that the compiler can keep in registers.
struct Tables<V, const N: usize, const MASKED: bool> {
    /// Spare loads repeat the first.
    loads: [isize; N],
    stores: [isize; N],
    /// How many of `stores` there are.
    count: usize,
    masks: [V; 2],
}

impl<V: Vector, const N: usize, const MASKED: bool> Tables<V, N, MASKED> {
    /// Handles one place in each lane.
    ///
    /// # Safety
    ///
    /// The CPU has the instruction set, and `at` are places of a checked pass. Unless `joined` is
    /// `Neither`, it is the pass's own and they are neighbours.
    #[inline(always)]
    unsafe fn apply(&self, at: Lanes, joined: Joined) {
        // SAFETY: at every place, a lane is valid at each load's and each store's offset. A joined
        // vector covers exactly the bytes that its lanes would.
        unsafe {
            let vectors = transposed::<V, N>(
                #[inline(always)]
                |i| {
                    let src = |lane: usize| at[lane].1;
                    match joined {
                        Joined::Loads => V::peek(src(0), self.loads[i]),
                        _ if MASKED => V::peek_lanes(src, self.loads[i]).shuffle(self.masks[0]),
                        _ => V::peek_lanes(src, self.loads[i]),
                    }
                },
            );
            // One place after the other, so that the second overwrites the first's junk.
            let lanes = if joined == Joined::Stores { 1 } else { V::LANES };
            for (lane, (dst, _)) in at[..lanes].iter().enumerate() {
                for (i, vector) in vectors.iter().enumerate() {
                    if i > 0 && joined != Joined::Loads && i >= self.count {
                        break;
                    }
                    let dst = dst.wrapping_offset(self.stores[i]);
                    match joined {
                        Joined::Stores => vector.store(dst),
                        _ if MASKED && N > 1 => vector.shuffle(self.masks[1]).lane(lane).store(dst),
                        _ => vector.lane(lane).store(dst),
                    }
                }
            }
        }
    }
}

unsafe fn tracks<V: Vector, const N: usize, const MASKED: bool>(
    places: Places,
    weave: &Weave,
    background: &mut Background,
) {
    let table = |offsets: &[isize]| std::array::from_fn(|i| *offsets.get(i).unwrap_or(&offsets[0]));
    let joined = weave.form.joined(places.walk.step);
    // SAFETY: a checked pass, and every lane is given a place of the walk.
    unsafe {
        enter!(V, {
            let tables = Tables::<V, N, MASKED> {
                loads: table(&weave.loads),
                stores: table(&weave.stores),
                count: weave.stores.len(),
                masks: [V::broadcast(&weave.masks[0]), V::broadcast(&weave.masks[1])],
            };
            places.by_lanes::<V>(
                V::BYTES * tables.count,
                background,
                #[inline(always)]
                |burst| match joined {
                    Joined::Stores => each_place!(burst, V, |at| tables.apply(at, Joined::Stores)),
                    Joined::Loads => each_place!(burst, V, |at| tables.apply(at, Joined::Loads)),
                    Joined::Neither => {
                        each_place!(burst, V, |at| tables.apply(at, Joined::Neither))
                    }
                },
                #[inline(always)]
                |at| tables.apply(at, Joined::Neither),
            )
        })
    }
}
