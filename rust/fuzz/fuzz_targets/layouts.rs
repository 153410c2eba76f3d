//! No chain of operations, with any numbers, overflows or leaves the memory.

#![no_main]

use strideview::{
    Batch, Border, Casting, DType, Index, Layout, Memory, Mode, Order, OutOfRange, Slice, View,
};

type Operation = (u8, [i8; 3]);

/// Mostly small numbers, and the ends of the range.
fn number(code: i8) -> isize {
    match code {
        ..-100 => isize::MIN >> (code as i32 + 128),
        101.. => isize::MAX >> (127 - code),
        _ => isize::from(code % 9),
    }
}

/// Batches of any view, with any axis and indices, succeed or fail without a panic.
fn batch(view: &View, first: &View, numbers @ [a, b, c]: [isize; 3]) {
    let (batch, lens) = (Batch::new().pad_with(0_u8), numbers.map(|n| n.unsigned_abs() % 9));
    let indices = View::from_vec(vec![b as i64, c as i64], &[2]).unwrap();
    let _ = (
        batch.stack([view, first], a),
        batch.concatenate([view, first], Some(a).filter(|_| b > 0)),
    );
    let mode = [OutOfRange::Raise, OutOfRange::Wrap, OutOfRange::Clip][lens[0] % 3];
    if let Ok(rows) = batch.take(view, &indices, a, mode) {
        let _ = view.put(&indices, a, &rows, Casting::No);
    }
    let border = [Border::Constant, Border::Edge, Border::Reflect, Border::Symmetric, Border::Wrap];
    let _ = batch.pad(view, &vec![[lens[1], lens[2]]; view.shape().len()], border[lens[0] % 5]);
}

libfuzzer_sys::fuzz_target!(|input: (Vec<[i8; 2]>, u8, Vec<Operation>)| {
    let (axes, offset, operations) = input;
    let (shape, strides): (Vec<_>, Vec<_>) =
        axes.iter().map(|&[len, by]| (number(len).unsigned_abs(), number(by))).unzip();
    let layout = Layout::new(&shape, 2, &strides, offset.into());
    let Ok(first) =
        layout.and_then(|layout| View::new(Memory::heap(400)?, DType::of::<i16>(), layout))
    else {
        return;
    };
    let mut view = first.clone();
    for (operation, codes) in operations {
        let numbers @ [a, b, c] = codes.map(number);
        let lens = numbers.map(isize::unsigned_abs);
        let next = match operation % 12 {
            0 => view.index(&[Slice { start: Some(a), stop: Some(b), step: c }.into()]),
            1 => view.index(&[Index::Ellipsis, a.into(), Index::NewAxis]),
            2 => view.moveaxis(&[a], &[b]),
            3 => view.flip(None),
            4 => view.diagonal(a, b, c),
            5 => view.reshape(&numbers[usize::from(operation) % 5 / 2..]),
            6 => view.broadcast_to(&[&lens[..1], view.shape()].concat()),
            7 => view.sliding_window(lens[0], b, lens[2]),
            8 => view.reinterpret(
                ["uint8", "int64", "q4_0", "float4_e2m1fn_x2"][lens[0] % 4].parse().unwrap(),
            ),
            9 => view
                .split(lens[0], b)
                .map(|mut parts| parts.nth(lens[2] % 4).unwrap_or(view.clone())),
            10 => view
                .tiles(&lens[1..])
                .map(|mut tiles| tiles.nth(lens[0] % 4).unwrap_or(view.clone())),
            _ => view.expand_dims(&[a]),
        };
        view = next.unwrap_or(view);
        if [&view, &first].iter().all(|v| v.shape().len() < 4 && v.shape().iter().all(|&n| n < 40))
        {
            batch(&view, &first, numbers);
        }
        let (span, whole) = (view.layout().span(), first.layout().span());
        assert!(span.is_empty() || (whole.start <= span.start && span.end <= whole.end));
    }
    if let Ok(shares) = view.shares_memory(&first, 1000) {
        assert_eq!(shares, !view.layout().is_empty());
    }
    if view.layout().nbytes() < 1 << 16 {
        let copy = view.map(Mode::Read).unwrap().into_view().copy(Order::C).unwrap();
        assert_eq!(view.copy_from(&copy).is_err(), view.is_readonly());
    }
});
