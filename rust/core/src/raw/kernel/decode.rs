//! Decodes rows of blocks to floats.
//!
//! A row goes 256 elements at a time. The block type's own code unpacks those into codes, scales and
//! biases, which stay in the first cache. One loop for each float type then turns them into values.

use std::marker::PhantomData;

use super::{
    Cursor, Runner,
    element::{Bfloat, Half, Misfit, Number, Wide},
    isa::with_vector,
    vector::{Vector, opaque, prefetch},
};
use crate::{
    dtype::{
        Block, Scalar,
        decode::{Codes, GROUP, RUN, Sink, codebook, floats, simple, superblock},
    },
    plan::{Axis, LANE, LINE},
    raw::{Faults, faults},
};

const GROUPS: usize = RUN / GROUP;

/// Pairs are the destination's, then the source's.
#[derive(Clone, Copy)]
pub(crate) struct Decode {
    pub from: &'static Block,
    /// `F32`, `F16` or `Bf16`.
    pub to: Scalar,
    /// The blocks in a row, whose values follow each other, and the stride between those blocks.
    pub blocks: (usize, isize),
    pub rows: Axis,
    pub non_temporal: bool,
}

#[repr(align(64))]
struct Unpacked {
    codes: [Codes; GROUPS],
    scales: [f32; GROUPS],
    biases: [f32; GROUPS],
    /// In place of those three, for packed floats.
    values: [[f32; GROUP]; GROUPS],
}

/// Fills an [`Unpacked`] from that many blocks, a stride apart.
type Unpack = unsafe fn(&mut Unpacked, *const u8, (usize, isize));

/// It exists only where the CPU has `V`'s instruction set.
struct Filling<'a, V>(&'a mut Unpacked, usize, PhantomData<V>);

impl<V: Vector> Sink for Filling<'_, V> {
    #[inline(always)]
    fn affine(&mut self, codes: Codes, scale: f32, bias: f32) {
        let (all, group) = (&mut *self.0, self.1 % GROUPS);
        (all.codes[group], all.scales[group], all.biases[group]) = (codes, scale, bias);
        self.1 += 1;
    }

    #[inline(always)]
    fn words(&mut self, codes: [u64; 2], scale: f32, bias: f32) {
        let (all, group) = (&mut *self.0, self.1 % GROUPS);
        for (half, word) in all.codes[group].as_chunks_mut().0.iter_mut().zip(codes) {
            *half = (opaque(word as usize) as u64).to_le_bytes();
        }
        (all.scales[group], all.biases[group]) = (scale, bias);
        self.1 += 1;
    }

    #[inline(always)]
    fn look_up(&self, table: &Codes, mut indices: Codes) -> Codes {
        // SAFETY: the CPU has the instruction set, and each array is one lane.
        unsafe {
            V::Lane::broadcast(table)
                .shuffle(V::Lane::broadcast(&indices))
                .store(indices.as_mut_ptr())
        };
        indices
    }
}

/// # Safety
///
/// The CPU has the instruction set, and `count` blocks of `N` bytes are valid.
#[inline(always)]
unsafe fn each_block<V: Vector, const N: usize>(
    src: *const u8,
    (count, stride): (usize, isize),
    mut unpack: impl FnMut(usize, [u8; N]),
) {
    // SAFETY: the caller's promise. Each is copied, since others may be writing it.
    unsafe {
        enter!(V, {
            for i in 0..count {
                unpack(i, src.wrapping_offset(i as isize * stride).cast::<[u8; N]>().read());
            }
        })
    }
}

/// How a type is unpacked, and whether to whole values. Panics if the table here gets a size wrong.
fn unpacker<V: Vector>(block: &Block) -> (Unpack, bool) {
    macro_rules! by_name {
        ($($module:ident { $($name:ident $bytes:literal),* })*, $($float:ident $size:literal),*) => {
            match (block.name, block.bytes) {
                // SAFETY: the caller of an `Unpack` promises the same, for blocks of this size.
                $($((stringify!($name), $bytes) => (|all, src, blocks| unsafe {
                    let mut sink = Filling::<V>(all, 0, PhantomData);
                    each_block::<V, $bytes>(src, blocks, #[inline(always)] move |_, block| $module::$name(&block, &mut sink))
                }, false),)*)*
                // SAFETY: as above.
                $((stringify!($float), $size) => (|all, src, blocks| unsafe {
                    let values = all.values.as_flattened_mut().as_chunks_mut().0;
                    each_block::<V, $size>(src, blocks, #[inline(always)] move |i, block| values[i % values.len()] = floats::$float(block))
                }, true),)*
                other => unreachable!("{other:?} has no decoder"),
            }
        };
    }
    by_name! {
        simple { q4_0 18, q4_1 20, q5_0 22, q5_1 24, q8_0 34, q8_1 36, q1_0 18, q2_0 18, tq1_0 54, tq2_0 66 }
        superblock { q2_k 84, q3_k 110, q4_k 144, q5_k 176, q6_k 210, q8_k 292 }
        codebook {
            iq4_nl 18, iq4_xs 136, mxfp4 17, nvfp4 36, iq2_xxs 66, iq2_xs 74, iq2_s 82, iq3_xxs 98,
            iq3_s 110, iq1_s 50, iq1_m 56
        },
        float4_e2m1fn_x2 1, float6_e2m3fn_x4 3, float6_e3m2fn_x4 3
    }
}

impl Runner {
    /// Decodes rows from the given origins. Panics if they would leave a span.
    pub fn decode(&mut self, decode: Decode, [dst, src]: [Cursor; 2]) {
        let Decode { from, to, blocks: (count, stride), rows, .. } = decode;
        if count == 0 || rows.len == 0 {
            return;
        }
        let far = |len: usize, stride: isize| (len - 1) as i128 * stride as i128;
        let [down, across] = [rows.strides.map(|by| far(rows.len, by)), [0, far(count, stride)]];
        let sizes = [count as i128 * (from.elements * to.size()) as i128, from.bytes as i128];
        let reach = |i: usize| {
            down[i].min(0) + across[i].min(0)..down[i].max(0) + across[i].max(0) + sizes[i]
        };
        let ends = (
            dst.0.pointer(dst.1, &reach(0), true),
            src.0.pointer(src.1, &reach(1), false).cast_const(),
        );
        self.needs_fence |= decode.non_temporal;
        // SAFETY: `Isa` proves the instruction set, `pointer` has checked every row, each type has
        // the size of the scalar that selects it, and `drop` fences the non-temporal stores.
        faults::watching(Faults::OVERFLOW, || unsafe {
            with_vector!(self.isa, V => match to {
                Scalar::F32 => run::<V, f32>(decode, ends),
                Scalar::F16 => run::<V, Half>(decode, ends),
                Scalar::Bf16 => run::<V, Bfloat>(decode, ends),
                _ => unreachable!("blocks are not decoded to {to:?}"),
            })
        })
    }
}

/// # Safety
///
/// The CPU has the instruction set, every row is valid, and a fence follows if it is non-temporal.
unsafe fn run<V: Vector, D: Number>(decode: Decode, (mut dst, mut src): (*mut u8, *const u8)) {
    let Decode { from, blocks: (count, stride), rows, non_temporal, .. } = decode;
    let ((unpack, is_whole), at_once) = (unpacker::<V>(from), RUN / from.elements);
    let lines = (at_once * from.bytes).div_ceil(LINE);
    let all = &mut Unpacked {
        codes: [[0; GROUP]; GROUPS],
        scales: [0.0; GROUPS],
        biases: [0.0; GROUPS],
        values: [[0.0; GROUP]; GROUPS],
    };
    // SAFETY: the caller's promise. Each step covers at most `at_once` blocks of one row, and their values.
    unsafe {
        enter!(V, {
            for _ in 0..rows.len {
                let non_temporal = non_temporal && dst.addr().is_multiple_of(LANE);
                for first in (0..count).step_by(at_once) {
                    let (blocks, at) =
                        (at_once.min(count - first), src.wrapping_offset(first as isize * stride));
                    (0..lines).for_each(|i| prefetch::<1>(at.wrapping_add((16 + i) * LINE)));
                    unpack(all, at, (blocks, stride));
                    let (out, len) =
                        (dst.add(first * from.elements * size_of::<D>()), blocks * from.elements);
                    match is_whole {
                        true => write::<V, D, true>(out, len, non_temporal, all),
                        false => write::<V, D, false>(out, len, non_temporal, all),
                    }
                }
                (dst, src) =
                    (dst.wrapping_offset(rows.strides[0]), src.wrapping_offset(rows.strides[1]));
            }
        })
    }
}

/// Writes `len` values, at most a run. If it is `non_temporal`, `dst` is aligned to a lane.
#[inline(always)]
unsafe fn write<V: Vector, D: Number, const IS_WHOLE: bool>(
    dst: *mut u8,
    len: usize,
    non_temporal: bool,
    all: &Unpacked,
) {
    let size = GROUP * size_of::<D>();
    // SAFETY: the caller has the instruction set and room for `len` values. A group fills whole lanes.
    unsafe {
        for group in 0..GROUPS.min(len / GROUP) {
            store::<V, D>(
                dst.add(group * size),
                narrowed::<V, D>(values::<V, IS_WHOLE>(all, group)),
                non_temporal,
            );
        }
        if let rest @ 1.. = len % GROUP {
            let narrow = narrowed::<V, D>(values::<V, IS_WHOLE>(all, len / GROUP));
            dst.add(len / GROUP * size).copy_from(narrow.as_ptr().cast(), rest * size_of::<D>());
        }
    }
}

#[inline(always)]
unsafe fn values<V: Vector, const IS_WHOLE: bool>(all: &Unpacked, i: usize) -> [f32; GROUP] {
    // SAFETY: the caller has the instruction set.
    unsafe {
        if IS_WHOLE {
            all.values[i]
        } else {
            V::affine(&all.codes[i], all.scales[i], all.biases[i])
        }
    }
}

/// Returns where the next group goes. If it is `non_temporal`, `at` is aligned to a lane.
#[inline(always)]
pub(super) unsafe fn store<V: Vector, D: Number>(
    at: *mut u8,
    group: [D; GROUP],
    non_temporal: bool,
) -> *mut u8 {
    // SAFETY: the caller has the instruction set and room for a group, which fills whole lanes.
    unsafe {
        if non_temporal {
            for lane in (0..size_of_val(&group) / LANE).map(|i| i * LANE) {
                V::Lane::load(group.as_ptr().cast::<u8>().add(lane))
                    .store_non_temporal(at.add(lane));
            }
        } else {
            at.cast::<[D; GROUP]>().write_unaligned(group);
        }
        at.add(size_of_val(&group))
    }
}

#[inline(always)]
pub(super) unsafe fn narrowed<V: Vector, D: Number>(values: [f32; GROUP]) -> [D; GROUP] {
    let mut narrow = [D::narrow(Wide::Single(0.0, 0.0)); GROUP];
    let (to, from) = (narrow.as_mut_ptr().cast(), values.as_ptr().cast());
    // SAFETY: the caller has the instruction set, and both arrays have a group.
    let done = unsafe {
        match D::HALF {
            Some(Scalar::F16) => V::narrow_halves(to, from, GROUP),
            Some(_) => V::narrow_bfloats(to, from, GROUP),
            None => 0,
        }
    };
    if done < GROUP {
        let mut lost = Misfit::default();
        for (slot, &value) in narrow.iter_mut().zip(&values) {
            *slot = D::narrow(Wide::Single(value, 0.0));
            lost.add(D::misfit(Wide::Single(value, 0.0)));
        }
        lost.note(D::FAULT);
    }
    narrow
}
