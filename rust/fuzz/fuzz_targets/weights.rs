//! Any tensors in any scheme are refused, or are a weight whose slices decode as the whole does.
//! The sizes that parts have come from two lengths, so that they often agree.

#![no_main]

use strideview::{DType, Encoded, Index, Order, View};

const FAMILIES: [&str; 8] =
    ["fp8", "int8", "mxfp4", "nvfp4", "gptq", "gptq_v2", "awq", "compressed-tensors"];
const PARTS: [&str; 13] = [
    "weight",
    "weight_packed",
    "blocks",
    "qweight",
    "scales",
    "qzeros",
    "g_idx",
    "weight_scale",
    "weight_scale_2",
    "weight_global_scale",
    "weight_zero_point",
    "weight_shape",
    "weight_g_idx",
];
const TYPES: [&str; 8] =
    ["uint8", "int8", "int32", "int64", "float16", "float32", "float8_e4m3fn", "float8_e5m2"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[family, bits, tall, wide, rows, columns, top, left, ref rest @ ..] = input else {
        return;
    };
    let [family, bits, tall, wide, rows, columns, top, left] =
        [family, bits % 9, tall, wide, rows, columns, top, left].map(usize::from);
    let len = |pick: u8| {
        let (len, group) = if pick & 1 == 0 { (rows, tall) } else { (columns, wide) };
        [len, len.div_ceil(group.max(1)), (len * bits).div_ceil(32), (len * bits).div_ceil(8)]
            [usize::from(pick >> 1 & 3)]
    };
    let part = |&[name, kind, shape, seed]: &[u8; 4]| {
        let dtype: DType = TYPES[usize::from(kind) % TYPES.len()].parse().unwrap();
        let shape = &[2, len(shape >> 3), len(shape)][usize::from(shape >> 6)..];
        let count = shape.iter().product::<usize>() * dtype.itemsize();
        let bytes = Vec::from_iter((0..count).map(|i| (i as u8).wrapping_mul(seed)));
        let view = View::from_vec(bytes, &[count]).unwrap().reinterpret(dtype).unwrap();
        let shape = Vec::from_iter(shape.iter().map(|&len| len as isize));
        (PARTS[usize::from(name) % PARTS.len()].to_owned(), view.reshape(&shape).unwrap())
    };
    let parts = Vec::from_iter(rest.as_chunks().0.iter().take(5).map(part));
    let scheme = format!("{} {bits}-bit by {tall}x{wide}", FAMILIES[family % FAMILIES.len()]);
    let Ok(weight) = Encoded::parse(&scheme, DType::of::<f32>(), &parts) else { return };
    let from = |start: usize| Index::from(start as isize..);
    let corner = [Index::Ellipsis, from(top), from(left)];
    for dtype in ["float32", "bfloat16"].map(|name| name.parse::<DType>().unwrap()) {
        let values = |view: View| {
            let all = view.copy_as(DType::of::<f32>(), Order::C).unwrap().to_vec::<f32>().unwrap();
            Vec::from_iter(
                all.into_iter().map(|value| (!value.is_nan()).then_some(value.to_bits())),
            )
        };
        let whole = weight.copy_as(dtype.clone(), Order::C).unwrap();
        let part = weight.index(&corner).unwrap().copy_as(dtype, Order::C).unwrap();
        assert!(values(part) == values(whole.index(&corner).unwrap()));
    }
});
