//! A copy in many parts under one set of leases: the boxes of a relayout.

use super::{Elements, Route, copy_leased, set_aside};
use crate::{
    engine::{self, Operand},
    error::Result,
    layout::Layout,
    lease::{self, Mode, Pace},
    memory::Memory,
    raw::blocking,
};

/// With more boxes than this, one wider lease a side is cheaper than one a box.
const MAX_LEASES: usize = 128;

/// For each pair, copies its second layout in `src` to its first in `dst`, and zeroes `zero`.
///
/// The layouts select from the two sides, which are no backend's. `covers` gives a layout that takes
/// in all of each side's.
pub(crate) fn copy_boxes(
    [dst, src]: [&Elements; 2],
    pairs: &[[Layout; 2]],
    zero: &[Layout],
    covers: impl FnOnce() -> [Layout; 2],
) -> Result<()> {
    let (writes, reads): (Vec<_>, Vec<_>) = if 2 * pairs.len() + zero.len() > MAX_LEASES {
        let [to, from] = covers();
        (vec![dst.with(to)], vec![src.with(from)])
    } else {
        let writes = pairs.iter().map(|[to, _]| to).chain(zero).map(|to| dst.with(to.clone()));
        (writes.collect(), pairs.iter().map(|[_, from]| src.with(from.clone())).collect())
    };
    dst.memory.settle().and_then(|()| src.memory.settle())?;
    let mut requests: Vec<_> = writes.iter().map(|part| part.request(Mode::Write)).collect();
    requests.extend(reads.iter().map(|part| part.request(Mode::Read)));
    let pace = match Route::of([dst, src]) == Route::Host {
        true => Pace::of(writes.iter().map(|part| part.layout.nbytes()).sum()),
        false => Pace::OnThisThread,
    };
    lease::briefly(&requests, pace, || {
        let overlaps = dst.may_change(src)
            && writes.iter().any(|write| reads.iter().any(|read| write.may_change(read)));
        let aside =
            pairs.iter().filter(|_| overlaps).map(|[_, from]| set_aside(&src.with(from.clone())));
        let aside = aside.collect::<Result<Vec<_>>>()?;
        for (i, [to, from]) in pairs.iter().enumerate() {
            let (src, from) = aside.get(i).map_or((src, from), |aside| (aside, &aside.layout));
            blocking::check_stop()?;
            copy_box((dst, to), (src, from))?;
        }
        zero.iter().try_for_each(|to| {
            let (memory, layout) =
                (Memory::heap(dst.dtype.itemsize())?, dst.dtype.layout(&[], None, 0)?);
            let zeros = Elements::new(memory, dst.dtype.clone(), layout.broadcast_to(to.shape())?);
            copy_box((dst, to), (&zeros, &zeros.layout))
        })
    })
}

fn copy_box((dst, to): (&Elements, &Layout), (src, from): (&Elements, &Layout)) -> Result<()> {
    // On the host, there is no need to count references for each box.
    if Route::of([dst, src]) == Route::Host {
        return engine::copy(
            Operand { layout: to, ..dst.operand() },
            Operand { layout: from, ..src.operand() },
        );
    }
    copy_leased(&dst.with(to.clone()), &src.with(from.clone()))
}
