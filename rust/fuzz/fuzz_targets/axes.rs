//! Any text is an error, or a pattern that keeps the elements, or a map that prints back and whose
//! two directions agree.

#![no_main]

use strideview::{AxisMap, DType, Layout, NamedView, Order, View};

const WORDS: [&str; 32] = [
    "A",
    "B",
    "C",
    ",",
    "/",
    "%",
    "=",
    "#",
    "#{0}",
    "#{!}",
    "[",
    "]",
    "(",
    ")",
    "1",
    "2",
    "3",
    "4",
    "6",
    "12",
    "16",
    "4294967296",
    "4611686018427387904",
    "0",
    "->",
    "...",
    "A/2,",
    "A%2,",
    "[A,B]",
    "#24",
    "é",
    "{",
];

fn text(words: &[u8]) -> String {
    words.iter().map(|&word| WORDS[usize::from(word) % WORDS.len()]).collect::<Vec<_>>().join(" ")
}

libfuzzer_sys::fuzz_target!(|input: (Vec<u8>, Vec<u8>, [u8; 4], usize)| {
    let (first, second, [a, b, start, length], position) = input;
    let sizes = [("A", usize::from(a % 13)), ("B", usize::from(b % 13)), ("C", 1 << (a % 63))];
    let (first, second) = (text(&first), text(&second));
    let layout = Layout::contiguous(&[12, sizes[1].1], 1, Order::C).unwrap();
    if let Ok(moved) = first
        .parse()
        .and_then(|pattern| layout.rearrange(&pattern, &sizes[..usize::from(start % 3)]))
    {
        assert_eq!(moved.size(), layout.size());
    }
    let Ok(map) = AxisMap::new(&first, &sizes) else { return };
    assert_eq!(AxisMap::new(&map.to_string(), &sizes).unwrap(), map);
    let position = position % map.size().max(1);
    if let Ok(Some(index)) = map.index(position) {
        match map.position(&index) {
            Ok(earliest) => {
                assert!(earliest <= position && map.index(earliest).unwrap() == Some(index))
            }
            Err(error) => assert!(error.to_string().contains("boxes"), "{error}"),
        }
    }
    if map.size() < 5000 {
        let whole =
            NamedView::new(View::zeros(&[map.size()], DType::of::<u8>()).unwrap(), map).unwrap();
        let part = whole.tile(&second, (start % 4).into(), (length % 4).into()).unwrap_or(whole);
        part.copy_from(&part.read(None).unwrap(), false).unwrap();
        let _ = (part.view(), part.unpad().and_then(|part| part.pad(length.into())));
    }
});
