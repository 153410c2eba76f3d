//! Every kernel, at every instruction set and strategy, against a copy made one item at a time.

use std::collections::HashSet;

use fastrand::Rng;

use super::{
    Operand, Operation,
    planned::{copy_tiled, copy_untiled},
    plans::Plan,
};
use crate::{
    DType, Layout, Order, Scalar,
    plan::{Caching, Effort, Kernel},
    raw::{Span, kernel::Isa},
};

/// Bytes that no copy may touch, before and after the elements.
const GUARD: usize = 80;

fn shape(rng: &mut Rng, most: usize) -> Vec<usize> {
    let mut left = most;
    let mut shape = Vec::new();
    for _ in 0..rng.usize(..=5) {
        let len = match rng.u8(..4) {
            0 => rng.usize(1..=4),
            1 => rng.usize(2..=9),
            2 => rng.usize(8..=70),
            _ => rng.usize(30..=700),
        };
        shape.push(len.min(left));
        left = (left / len).max(1);
    }
    rng.shuffle(&mut shape);
    shape
}

/// A permuted, stepped, padded, flipped and misaligned layout; a source may also repeat.
fn layout(rng: &mut Rng, shape: &[usize], itemsize: usize, source: bool) -> Layout {
    let mut order: Vec<_> = (0..shape.len()).collect();
    rng.shuffle(&mut order);
    let (mut strides, mut stride) = (vec![0; shape.len()], itemsize);
    for axis in order {
        match rng.u8(..14) {
            0 => stride *= 2,
            1 => stride += itemsize,
            2 => stride += rng.usize(1..9),
            4 | 5 if (32..2048).contains(&stride) => stride = 2048,
            3 if source => continue,
            _ => {}
        }
        strides[axis] = if rng.u8(..6) == 0 { -(stride as isize) } else { stride as isize };
        stride *= shape[axis];
    }
    let layout = Layout::from_strides(shape, itemsize, &strides).unwrap();
    layout.shifted(GUARD + rng.usize(..64)).unwrap()
}

fn offsets(layout: &Layout) -> Vec<usize> {
    layout.axes().fold(vec![layout.offset()], |outer, (len, stride)| {
        let along = |at: usize| (0..len as isize).map(move |i| at.wrapping_add_signed(i * stride));
        outer.into_iter().flat_map(along).collect()
    })
}

fn random_bytes(rng: &mut Rng, layout: &Layout) -> Vec<u8> {
    let mut bytes = vec![0; layout.span().end + GUARD];
    rng.fill(&mut bytes);
    bytes
}

/// Runs one copy in every way, and checks every byte of the destination, gaps and guards too.
fn check(
    rng: &mut Rng,
    (layout, dtype): (&Layout, &DType),
    sources: &[(&Layout, &DType, &[u8])],
    item: impl Fn(&[&[u8]]) -> Vec<u8>,
    kernels: &mut HashSet<String>,
) {
    let before = random_bytes(rng, layout);
    let mut expected = before.clone();
    let from: Vec<_> = sources.iter().map(|source| offsets(source.0)).collect();
    for (i, at) in offsets(layout).into_iter().enumerate() {
        let items = sources.iter().zip(&from).map(|(s, at)| &s.2[at[i]..][..s.0.itemsize()]);
        expected[at..][..layout.itemsize()].copy_from_slice(&item(&items.collect::<Vec<_>>()));
    }
    for isa in Isa::available() {
        let all = [Caching::OnDemand, Caching::Prefetched, Caching::NonTemporal];
        let threaded = (3, all[rng.usize(..3)]);
        let ways =
            all.map(|caching| (1, caching)).into_iter().chain([threaded]).map(Some).chain([None]);
        for way in ways {
            let mut actual = before.clone();
            let dst = Operand::new(Span::of_mut(&mut actual), layout, dtype);
            let read = |&(layout, dtype, bytes)| Operand::new(Span::of(bytes), layout, dtype);
            let (src, factors) = (read(&sources[0]), Vec::from_iter(sources[1..].iter().map(read)));
            let operation = Operation { dst, src, factors: factors.try_into().ok() };
            match way {
                Some((threads, caching)) => {
                    let effort = if threads == 1 { Effort::Thorough } else { Effort::Hasty };
                    let plan = Plan::new(&operation, isa, caching, effort);
                    copy_tiled(&plan, &operation, isa, threads).unwrap();
                    note_kernels(&plan, isa, kernels);
                }
                None if sources.len() == 1 && dtype == sources[0].1 => {
                    copy_untiled(&dst, &src, isa)
                }
                None => continue,
            }
            assert!(
                actual == expected,
                "{isa:?} {way:?}: {layout:?} of {dtype} from {:?} of {}",
                sources[0].0,
                sources[0].1
            );
        }
    }
}

fn note_kernels(Plan { job, .. }: &Plan, isa: Isa, kernels: &mut HashSet<String>) {
    let steps = job.program(job.tile(0)).steps;
    if steps
        .iter()
        .skip(1)
        .any(|step| matches!(step.pass.kernel, Kernel::Transpose(_)) && step.src != steps[0].src)
    {
        kernels.insert(format!("{} detour", isa.name()));
    }
    for step in steps {
        let kernel = match step.pass.kernel {
            Kernel::Move(_) => "move".into(),
            Kernel::Gather { .. } => "gather".into(),
            Kernel::NonTemporal(..) => "non-temporal".into(),
            Kernel::Repeat { .. } => "repeat".into(),
            Kernel::Transpose(matrix) if matrix.tall => format!("tall {}", matrix.size),
            Kernel::Transpose(matrix) => format!("transpose {}", matrix.size),
            Kernel::Weave(weave) => format!("weave {}", weave.form.cells),
            Kernel::Braid(braid) if braid.masks[0].count_ones() < braid.spans()[0] as u32 => {
                "braid with gaps".into()
            }
            Kernel::Braid(braid) => format!("braid {}", braid.rounds.len()),
            Kernel::Shuffle(shuffle)
                if shuffle.slack < 2 && shuffle.loads.len() > 2 && shuffle.stores.len() > 1 =>
            {
                "banded".into()
            }
            Kernel::Shuffle(shuffle) => format!("shuffle {}", shuffle.stores.len()),
            Kernel::Convert(row) => format!("convert {:?}", row.factors),
        };
        kernels.insert(format!("{} {kernel}", isa.name()));
    }
}

fn assert_ran(kernels: &HashSet<String>, wanted: impl Fn(Isa) -> Vec<&'static str>) {
    for isa in Isa::available() {
        let mut missed = wanted(isa);
        missed.retain(|kernel| !kernels.contains(&format!("{} {kernel}", isa.name())));
        assert!(missed.is_empty(), "no case reached {missed:?} on {isa:?}");
    }
}

#[test]
fn moves_match_a_naive_copy_and_leave_gaps_alone() {
    let (mut rng, mut kernels) = (Rng::with_seed(1), HashSet::new());
    for case in 0..5000 {
        let size =
            rng.choice([1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 10, 12, 16, 24, 100]).unwrap();
        let shape = shape(&mut rng, if case % 16 == 0 { 400_000 / size } else { 6000 });
        let dtype = DType::opaque("item", size).unwrap();
        // Some kernels store whole lanes, and so want a destination without gaps.
        let dst = match case % 3 {
            0 => Layout::contiguous(&shape, size, Order::C).unwrap().shifted(GUARD).unwrap(),
            _ => layout(&mut rng, &shape, size, false),
        };
        let src = layout(&mut rng, &shape, size, true);
        let bytes = random_bytes(&mut rng, &src);
        check(&mut rng, (&dst, &dtype), &[(&src, &dtype, &bytes)], |x| x[0].to_vec(), &mut kernels);
    }
    assert_ran(&kernels, |isa| {
        let mut all = vec![
            "move",
            "gather",
            "repeat",
            "transpose 1",
            "transpose 2",
            "transpose 4",
            "transpose 8",
        ];
        all.extend(["transpose 6", "transpose 12", "tall 1", "tall 2", "detour"]);
        all.extend(isa.caps().non_temporal.then_some("non-temporal"));
        all.extend((isa.caps().lanes > 1).then_some("transpose 16"));
        if isa.caps().braids {
            // Braids take over much of the others' work.
            all.retain(|kernel| !["transpose 6", "transpose 12", "transpose 16"].contains(kernel));
            all.extend(["braid 1", "braid 2", "braid 3", "braid 4", "braid with gaps"]);
        } else if isa.caps().shuffles {
            all.extend([
                "transpose 3",
                "banded",
                "weave 1",
                "weave 2",
                "weave 4",
                "weave 8",
                "weave 16",
                "shuffle 1",
                "shuffle 2",
                "shuffle 3",
                "shuffle 4",
            ]);
        }
        all
    });
}

/// The types of the cast tests. NumPy checks the rounding of every pair; these check the plumbing.
const SCALARS: [Scalar; 7] =
    [Scalar::U8, Scalar::I16, Scalar::I64, Scalar::F16, Scalar::Bf16, Scalar::F32, Scalar::F64];

fn encode(dtype: &DType, value: f64) -> Vec<u8> {
    let mut bytes = match dtype.scalar().unwrap() {
        Scalar::U8 => vec![value as u8],
        Scalar::I16 => (value as i16).to_ne_bytes().into(),
        Scalar::I64 => (value as i64).to_ne_bytes().into(),
        Scalar::F16 => half::f16::from_f64(value).to_ne_bytes().into(),
        Scalar::Bf16 => half::bf16::from_f64(value).to_ne_bytes().into(),
        Scalar::F32 => (value as f32).to_ne_bytes().into(),
        _ => value.to_ne_bytes().into(),
    };
    if dtype.is_swapped() {
        bytes.reverse();
    }
    bytes
}

#[test]
fn casts_and_scaling_match_a_naive_copy_and_leave_gaps_alone() {
    let (mut rng, mut kernels) = (Rng::with_seed(2), HashSet::new());
    for case in 0..1200 {
        let (scaled, shape) =
            (case % 2 == 1, shape(&mut rng, if case % 16 < 2 { 100_000 } else { 3000 }));
        let mut pick = |from: usize| {
            let dtype = DType::from(SCALARS[rng.usize(from..SCALARS.len())]);
            if rng.u8(..6) == 0 { dtype.byte_swapped() } else { dtype }
        };
        let to = pick(if scaled { 3 } else { 0 });
        let types: Vec<_> = (0..if scaled { 3 } else { 1 }).map(|_| pick(0)).collect();
        // Numbers below 16, and `x * scale + bias` of them, are exact in every type.
        let codes: Vec<Vec<_>> =
            types.iter().map(|t| (0..16).map(|x| encode(t, x.into())).collect()).collect();
        let mut owned = Vec::new();
        for (i, dtype) in types.iter().enumerate() {
            let own: Vec<_> =
                shape.iter().map(|&len| if i > 0 && rng.u8(..3) > 0 { 1 } else { len }).collect();
            let layout = layout(&mut rng, &own, dtype.itemsize(), true);
            let mut bytes = random_bytes(&mut rng, &layout);
            for at in offsets(&layout) {
                bytes[at..][..dtype.itemsize()].copy_from_slice(&codes[i][rng.usize(..16)]);
            }
            owned.push((layout.broadcast_to(&shape).unwrap(), dtype, bytes));
        }
        let sources: Vec<_> =
            owned.iter().map(|(layout, dtype, bytes)| (layout, *dtype, &bytes[..])).collect();
        let item = |items: &[&[u8]]| {
            let x = |i: usize| codes[i].iter().position(|code| code == items[i]).unwrap() as f64;
            encode(&to, if scaled { x(0) * x(1) + x(2) } else { x(0) })
        };
        let dst = layout(&mut rng, &shape, to.itemsize(), false);
        check(&mut rng, (&dst, &to), &sources, item, &mut kernels);
    }
    assert_ran(&kernels, |_| {
        vec!["convert None", "convert Some(PerRow)", "convert Some(PerElement)"]
    });
}

#[test]
fn rows_that_share_cache_sets_are_written_from_scratch() {
    let (mut rng, dtype) = (Rng::with_seed(5), DType::from(Scalar::U8));
    for (pitch, step, stages) in [(4096, 1, true), (4096, 2, true), (4096 + 64, 1, false)] {
        let dst = Layout::from_strides(&[40, 3000], 1, &[pitch, 1]).unwrap();
        let src = Layout::from_strides(&[40, 3000], 1, &[step, 40 * step]).unwrap();
        let bytes = random_bytes(&mut rng, &src);
        let (sources, mut kernels) = ([(&src, &dtype, &bytes[..])], HashSet::new());
        check(&mut rng, (&dst, &dtype), &sources, |x| x[0].to_vec(), &mut kernels);
        let moved = |isa: &Isa| kernels.contains(&format!("{} move", isa.name()));
        assert!(step > 1 || Isa::available().iter().all(|isa| moved(isa) == stages), "{kernels:?}");
    }
}
