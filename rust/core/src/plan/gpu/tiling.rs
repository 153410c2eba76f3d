//! Shapes a device's tile, and lays it out in shared memory.

use super::{Digit, Digits, Tiling, WORD, alignment, cuts};
use crate::{
    layout::Dims,
    plan::{Axes, Axis},
};

/// The room in a block's shared memory: for the tile, for each side's runs, and for the items of
/// one run of the destination.
const TILE_BYTES: usize = 22 << 10;
const MAX_RUNS: usize = 256;
const MAX_RUN: usize = 1024;

/// The device reads and writes whole sectors of this many bytes.
const SECTOR: usize = 32;

/// The tile's length on each axis, and how to move it. `None` if runs are so short, or so sparse,
/// that a tile would not keep a block's threads busy. `widest_group` is the most of these items
/// that the kernel can store at once.
pub(super) fn plan(
    axes: &[Axis<3>],
    sizes: [usize; 2],
    addresses: [isize; 2],
    widest_group: usize,
) -> Option<(Dims<usize>, Tiling)> {
    [16 << 10, 8 << 10, 4 << 10, 2 << 10].into_iter().find_map(|bytes| {
        let lens = shape(axes, bytes / sizes[1]);
        let volume = lens.iter().product::<usize>();
        let tiling =
            (volume > MAX_RUNS).then(|| lay_out(axes, &lens, sizes, addresses, widest_group));
        Some((lens.clone(), tiling??))
    })
}

/// A tile's length along `axis`, near `most`: whole sectors, and little done twice at the end.
fn fit(axis: &Axis<3>, most: usize) -> usize {
    if most >= axis.len {
        return axis.len;
    }
    let finest = (axis.strides[0] | axis.strides[1]).trailing_zeros().min(SECTOR.ilog2());
    let unit = (SECTOR >> finest).min(1 << most.ilog2());
    let lens = (1..=most / unit).rev().map(|n| n * unit).take_while(|len| 2 * len > most);
    let waste = |len: &usize| (axis.len.next_multiple_of(*len) - axis.len).max(axis.len / 32);
    lens.min_by_key(waste).unwrap_or(1)
}

/// A tile of at most `items`, with about equally long runs on both sides.
fn shape(axes: &[Axis<3>], items: usize) -> Dims<usize> {
    let in_order: Dims<_> = (0..axes.len()).collect();
    let mut source_order = in_order.clone();
    source_order.retain(|i| axes[*i].strides[1] != 0);
    source_order.sort_by_key(|&i| axes[i].strides[1].unsigned_abs());
    let (mut lens, side) = (Dims::from_elem(1, axes.len()), items.isqrt().next_power_of_two());
    for (order, mut room) in [(&in_order, side), (&source_order, items / side)] {
        for &i in order {
            lens[i] = fit(&axes[i], room.max(1)).max(lens[i]);
            room = if lens[i] == axes[i].len { room / lens[i] } else { 0 };
        }
    }
    for i in in_order {
        let room = lens[i] * items / lens.iter().product::<usize>();
        lens[i] = fit(&axes[i], room.max(1)).max(lens[i]);
    }
    lens
}

/// The tile's own axes, of which the first so many make one run of the destination. An axis that
/// would make that run too long is cut in two.
fn parts(axes: &[Axis<3>], lens: &[usize], size: usize) -> (Axes<3>, usize) {
    let own = axes.iter().zip(lens).map(|(axis, &len)| Axis { len, ..*axis });
    let (mut parts, mut inner, mut run) = (own.collect::<Axes<3>>(), 0, 1);
    parts.retain(|part| part.len > 1);
    while let Some(&Axis { len, strides }) = parts.get(inner)
        && strides[0] == (run * size) as isize
    {
        let divisors = (1..=len.min(MAX_RUN / run)).filter(|n| len.is_multiple_of(*n));
        let piece = divisors.max_by_key(|n| (alignment([(run * n) as isize]), *n)).unwrap_or(1);
        if piece == 1 {
            break;
        } else if piece < len {
            parts[inner].len = piece;
            let strides = strides.map(|stride| stride * piece as isize);
            parts.insert(inner + 1, Axis { len: len / piece, strides });
        }
        (inner, run) = (inner + 1, run * piece);
    }
    (parts, inner)
}

fn digits(all: impl Iterator<Item = Digit>, most: usize) -> Option<Digits> {
    let mut digits = Digits { count: 1, ..Digits::default() };
    for digit in all {
        digits.count = Some(digits.count * digit.len.by).filter(|&count| count as usize <= most)?;
        digits.digits[digits.rank as usize] = digit;
        digits.rank += 1;
    }
    Some(digits)
}

fn lay_out(
    axes: &[Axis<3>],
    lens: &[usize],
    sizes: [usize; 2],
    addresses: [isize; 2],
    widest_group: usize,
) -> Option<Tiling> {
    let (parts, inner) = parts(axes, lens, sizes[0]);
    // A run of the source takes in gaps that are too small to save a sector.
    let mut order: Dims<_> = (0..parts.len()).collect();
    order.sort_by_key(|&i| parts[i].strides[1].unsigned_abs());
    let (mut run, mut first, mut outer) = (sizes[1], 0, Dims::new());
    for i in order {
        let Axis { len, strides: [_, stride, _] } = parts[i];
        if stride.unsigned_abs() < run + SECTOR {
            run += stride.unsigned_abs() * (len - 1);
            first += stride.min(0).unsigned_abs() * (len - 1);
        } else {
            outer.push(i);
        }
    }
    outer.sort_unstable();
    // How aligned with each other the runs of all the tiles are.
    let aligned = |side: usize, outer: &mut dyn Iterator<Item = usize>| {
        let starts = cuts(axes, lens).flat_map(|cut| {
            [cut.step, cut.last].map(|index| index as isize * cut.strides[side] as isize)
        });
        alignment(starts.chain(outer.map(|i| parts[i].strides[side])))
    };
    let width = aligned(1, &mut outer.iter().copied());
    let latest_start = WORD - width + (addresses[1] as usize).wrapping_sub(first) % width;
    let words = (latest_start + run).div_ceil(WORD);

    // Each run starts as far into a word as it does in the source. Runs that are aligned lie an odd
    // number of words apart, and one more after every eight, so that the threads of a warp find a
    // column in different banks.
    let digit = |part: &Axis<3>| {
        let [global, shared, factor] = part.strides.map(|stride| stride as i64);
        Digit { global, factor, shared: shared as i32, skew: 0, len: part.len.into() }
    };
    let mut placed: Dims<_> = parts.iter().map(digit).collect();
    let mut bytes = (words | 1) * WORD;
    for &i in &outer {
        let pitch = bytes + parts[i].strides[1].rem_euclid(WORD as isize) as usize;
        let skew = if pitch.is_multiple_of(WORD) { WORD } else { 0 };
        (placed[i].shared, placed[i].skew) = (pitch as i32, skew as i32);
        let last = parts[i].len - 1;
        bytes = (bytes + pitch * last + skew * (last / 8)).next_multiple_of(WORD);
    }
    if bytes + WORD > TILE_BYTES {
        return None;
    }
    let loads = outer.iter().map(|&i| Digit { global: parts[i].strides[1] as i64, ..placed[i] });
    let within = digits(placed[..inner].iter().copied(), MAX_RUN)?;

    // Four items a thread keep a warp's reads within few banks, unless they go down columns.
    let stored = aligned(0, &mut (inner..parts.len())) as isize;
    let stored = alignment([stored, addresses[0], within.count as isize * sizes[0] as isize]);
    let is_column = outer.first() == Some(&0) && parts[0].len >= 16;
    let (whole, count) = (stored / sizes[0], within.count as usize);
    let group = match widest_group {
        1 => 1,
        widest if whole >= widest && is_column => widest,
        // In a shorter run that is not aligned, too many groups would hang over the ends.
        _ if whole >= 4 || count >= 32 => 4,
        _ => 1,
    };
    Some(Tiling {
        loads: digits(loads, MAX_RUNS)?,
        stores: digits(placed[inner..].iter().copied(), MAX_RUNS)?,
        factors_vary: within.all().iter().any(|digit| digit.factor != 0).into(),
        within,
        run: run as u32,
        words: words.into(),
        shares: (if group > whole { count + 2 * group - 2 } else { count } / group).into(),
        first: first as u32,
        group: group as u32,
        is_ragged: (group > whole).into(),
        per_block: 1,
    })
}
