//! Types whose elements are stored in fixed-size blocks.

/// One quantised or packed type.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Block {
    pub name: &'static str,
    /// Elements in a block.
    pub elements: usize,
    /// Bytes in a block.
    pub bytes: usize,
    /// Its number in GGUF files.
    pub ggml: Option<u32>,
}

const fn ggml(name: &'static str, id: u32, elements: usize, bytes: usize) -> Block {
    Block { name, elements, bytes, ggml: Some(id) }
}

const fn packed(name: &'static str, elements: usize, bytes: usize) -> Block {
    Block { name, elements, bytes, ggml: None }
}

pub(crate) static BLOCKS: &[Block] = &[
    packed("float4_e2m1fn_x2", 2, 1),
    packed("float6_e2m3fn_x4", 4, 3),
    packed("float6_e3m2fn_x4", 4, 3),
    ggml("q4_0", 2, 32, 18),
    ggml("q4_1", 3, 32, 20),
    ggml("q5_0", 6, 32, 22),
    ggml("q5_1", 7, 32, 24),
    ggml("q8_0", 8, 32, 34),
    // 36 as in ggml's C header; the gguf Python package says 40.
    ggml("q8_1", 9, 32, 36),
    ggml("q2_k", 10, 256, 84),
    ggml("q3_k", 11, 256, 110),
    ggml("q4_k", 12, 256, 144),
    ggml("q5_k", 13, 256, 176),
    ggml("q6_k", 14, 256, 210),
    ggml("q8_k", 15, 256, 292),
    ggml("iq2_xxs", 16, 256, 66),
    ggml("iq2_xs", 17, 256, 74),
    ggml("iq3_xxs", 18, 256, 98),
    ggml("iq1_s", 19, 256, 50),
    ggml("iq4_nl", 20, 32, 18),
    ggml("iq3_s", 21, 256, 110),
    ggml("iq2_s", 22, 256, 82),
    ggml("iq4_xs", 23, 256, 136),
    ggml("iq1_m", 29, 256, 56),
    ggml("tq1_0", 34, 256, 54),
    ggml("tq2_0", 35, 256, 66),
    ggml("mxfp4", 39, 32, 17),
    ggml("nvfp4", 40, 64, 36),
    ggml("q1_0", 41, 128, 18),
    ggml("q2_0", 42, 64, 18),
];
