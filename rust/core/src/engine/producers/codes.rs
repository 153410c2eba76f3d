//! The codec of quantised weights. Planned copies bring it a box of codes and its factors, however they lie,
//! so GPTQ's words are transposed while they are still packed.

use std::ops::Range;

use bytemuck::Pod;

use super::wanted::Wanted;
use crate::{
    dtype::{DType, Scalar},
    engine::{
        Encoding, Operand, Remember, Target,
        room::{Room, as_image},
    },
    error::{Result, bail},
    plan::{
        Caching, LANE, LINE,
        codes::{Codes, Matrices, Numbers, Packing, Rescale, WHOLE, Zero},
        tuning::CODES_AT_ONCE,
    },
    raw::{
        Span,
        kernel::{Across, Band, Runner, Scaled, UNPACKED},
    },
};

type Rectangle = [Range<usize>; 2];

/// One layer's parts, and the buffers that its boxes pass through.
struct Reader<'a> {
    own: &'a Codes,
    parts: &'a dyn Encoding,
    layer: usize,
    packed: Vec<u8>,
    bytes: Vec<[u8; UNPACKED]>,
    scales: Vec<f32>,
    zeros: Vec<f32>,
    ragged: Room,
}

pub(super) fn write(
    own: &Codes,
    parts: &dyn Encoding,
    wanted: Wanted,
    runner: &mut Runner,
) -> Result<()> {
    let Wanted { layer, rows, columns, dst, dtype, non_temporal, .. } = wanted;
    let (packed, bytes, scales, zeros, ragged) = Default::default();
    let mut reader = Reader { own, parts, layer, packed, bytes, scales, zeros, ragged };
    let (to, size) = (dtype.scalar().expect("codes are decoded to floats"), dtype.itemsize());
    // Enough rows that codes which lie transposed are read in whole cache lines.
    let least = if own.packing == Packing::EvenThenOdd { 2 * LINE } else { LANE };
    let together =
        if rows.step == 1 { (CODES_AT_ONCE / columns.len()).max(least).min(rows.len) } else { 1 };
    let wide = (CODES_AT_ONCE / together).next_multiple_of(WHOLE);
    for first in (0..rows.len).step_by(together) {
        let (band, top) = (dst.rows(first..rows.len.min(first + together)), rows.at(first));
        for left in (columns.start / WHOLE * WHOLE..columns.end).step_by(wide) {
            let own = left.max(columns.start)..columns.end.min(left + wide);
            let band =
                band.bytes((own.start - columns.start) * size..(own.end - columns.start) * size);
            reader.write(
                [top..top + band.count, left..own.end],
                (band, to),
                non_temporal,
                runner,
            )?;
        }
    }
    Ok(())
}

/// Copies a box of one layer to rows of `pitch` items of `dtype`.
fn fetch<T: Pod>(
    (parts, layer): (&dyn Encoding, usize),
    (from, [rows, columns]): (&Matrices, Rectangle),
    (into, dtype, pitch): (&mut Vec<T>, &DType, usize),
) -> Result<()> {
    let (size, shape) = (dtype.itemsize(), [1, rows.len(), columns.len()]);
    into.resize(
        into.len().max((rows.len() * pitch * size).next_multiple_of(UNPACKED * 8) / size_of::<T>()),
        T::zeroed(),
    );
    let to = &dtype.layout(&shape, Some(&[0, (pitch * size) as isize, size as isize]), 0)?;
    let layout = &from
        .layout
        .cut(&[layer.min(from.layout.shape()[0] - 1), rows.start, columns.start], &shape);
    Target::from(Operand::new(Span::of_mut(bytemuck::cast_slice_mut(into)), to, dtype)).write(
        Operand::new(parts.part(from.part).span, layout, &from.dtype),
        Remember::Piece(Caching::OnDemand),
    )
}

impl Reader<'_> {
    /// A box of a matrix as `T`, which is `scalar`.
    fn read<T: Pod>(&self, from: &Matrices, part: Rectangle, scalar: Scalar) -> Result<Vec<T>> {
        let (mut all, pitch) = (Vec::new(), part[1].len());
        fetch((self.parts, self.layer), (from, part), (&mut all, &scalar.into(), pitch))
            .map(|()| all)
    }

    /// Puts the scales and the zero points of a box of groups in rows of `pitch`.
    fn read_factors(&mut self, groups: Rectangle, pitch: usize) -> Result<()> {
        let (own, source, floats) = (self.own, (self.parts, self.layer), &DType::of::<f32>());
        let ([rows, columns], count) = (groups.clone(), groups[0].len() * pitch);
        fetch(source, (&own.scales, groups.clone()), (&mut self.scales, floats, pitch))?;
        match &own.rescale {
            Rescale::Nothing => {}
            Rescale::Multiply(by) | Rescale::Divide(by) => {
                let (by, scales) = (
                    self.read::<f32>(by, [0..1, 0..1], Scalar::F32)?[0],
                    &mut self.scales[..count],
                );
                match own.rescale {
                    Rescale::Divide(_) => scales.iter_mut().for_each(|scale| *scale /= by),
                    _ => scales.iter_mut().for_each(|scale| *scale *= by),
                }
            }
            &Rescale::Nested { ref table, ref scales, block, offset } => {
                let place = |row: usize, column: usize| row * own.scales.layout.shape()[2] + column;
                let blocks = place(rows.start, columns.start) / block
                    ..place(rows.end - 1, columns.end - 1) / block + 1;
                let table = self.read::<f32>(table, [0..1, 0..256], Scalar::F32)?;
                let outer = self.read::<f32>(scales, [0..1, blocks.clone()], Scalar::F32)?;
                for (row, all) in rows.clone().zip(self.scales.chunks_mut(pitch)) {
                    let (mut at, mut rest) = (place(row, columns.start), &mut all[..columns.len()]);
                    while let Some(some) = rest
                        .split_off_mut(..(block - at % block).min(rest.len()))
                        .filter(|it| !it.is_empty())
                    {
                        let outer = outer[at / block - blocks.start];
                        some.iter_mut()
                            .for_each(|code| *code = table[*code as u8 as usize] * outer + offset);
                        at += some.len();
                    }
                }
            }
        }
        match &own.zero {
            &Zero::Constant(zero) => {
                self.zeros.resize(self.zeros.len().max(count), zero + self.shift())
            }
            Zero::Plain(zeros, offset) => {
                fetch(source, (zeros, groups), (&mut self.zeros, floats, pitch))?;
                let offset = offset + self.shift();
                self.zeros[..count].iter_mut().for_each(|zero| *zero += offset);
            }
            Zero::Packed(words, offset) => {
                let (origin, offset) = (rows.start / WHOLE * WHOLE, offset + self.shift());
                let (down, len) =
                    (origin * own.bits / 32..(rows.end * own.bits).div_ceil(32), columns.len());
                let all = self.read::<u32>(words, [down, columns], Scalar::U32)?;
                self.zeros.resize(self.zeros.len().max(count), 0.0);
                for (row, zeros) in rows.zip(self.zeros.chunks_mut(pitch)) {
                    let bit = own.packing.place(row - origin) * own.bits;
                    // A code may end in the next word.
                    let [first, last] =
                        [bit, bit + own.bits - 1].map(|bit| &all[bit / 32 * len..][..len]);
                    for (zero, (&first, &last)) in zeros.iter_mut().zip(first.iter().zip(last)) {
                        let code = first >> (bit % 32) | last << 1 << (31 - bit % 32);
                        *zero = f32::from((code & ((1 << own.bits) - 1)) as u8) + offset;
                    }
                }
            }
        }
        Ok(())
    }

    /// Gives each code of a box a byte, in rows of `pitch`. Returns whether they were bytes, which stay in `packed`.
    fn read_codes(
        &mut self,
        [rows, columns]: Rectangle,
        pitch: usize,
        runner: &mut Runner,
    ) -> Result<bool> {
        let (own, source) = (self.own, (self.parts, self.layer));
        let unit = &own.packed.dtype.little_endian();
        let are_bytes = matches!(own.numbers, Numbers::Signed | Numbers::Float8(_));
        if !are_bytes {
            self.bytes.resize((rows.len() * pitch).div_ceil(UNPACKED), [0; UNPACKED]);
        }
        let stored = own.stored([rows.clone(), columns]);
        if own.packing == Packing::EvenThenOdd {
            let top = stored[0].start;
            fetch(source, (&own.packed, stored), (&mut self.packed, unit, pitch))?;
            for (row, codes) in rows.zip(self.bytes.as_flattened_mut().chunks_mut(pitch)) {
                let nibble = own.packing.place(row);
                let (both, shift) = (&self.packed[(nibble / 2 - top) * pitch..], nibble % 2 * 4);
                codes.iter_mut().zip(both).for_each(|(code, both)| *code = both >> shift & 15);
            }
            return Ok(false);
        }
        let into = (&mut self.packed, unit, pitch * own.bits / 8 / unit.itemsize());
        fetch(source, (&own.packed, stored), into)?;
        if !are_bytes {
            runner.unpack(&mut self.bytes, &self.packed, own.bits, own.packing);
        }
        Ok(are_bytes)
    }

    /// What unpacking adds to a code.
    fn shift(&self) -> f32 {
        if self.own.bits == 8 && self.own.numbers == Numbers::Unsigned { -128.0 } else { 0.0 }
    }

    /// Writes the last columns of a box, as many as `dst` has. The box starts at a multiple of [`WHOLE`].
    fn write(
        &mut self,
        [rows, columns]: Rectangle,
        (dst, to): (Band, Scalar),
        non_temporal: bool,
        runner: &mut Runner,
    ) -> Result<()> {
        let (own, padded) = (self.own, columns.len().next_multiple_of(WHOLE));
        let are_as_stored = self.read_codes([rows.clone(), columns.clone()], padded, runner)?;
        let [tall, wide] = own.group;
        let down = rows.start / tall..(rows.end - 1) / tall + 1;
        let mut across = columns.start / wide..(columns.end - 1) / wide + 1;
        let is_grouped = own.order.is_none() && (wide.is_multiple_of(LANE) || across.len() == 1);
        if own.order.is_some() {
            across = 0..own.scales.layout.shape()[2];
        }
        let width = across.len();
        self.read_factors([down, across.clone()], width)?;
        let mut groups;
        let across = if is_grouped && width == 1 {
            Across::Runs { len: padded, before: 0 }
        } else if is_grouped {
            Across::Runs { len: wide / LANE, before: columns.start % wide / LANE }
        } else {
            groups = match &own.order {
                Some(order) => self.read::<u32>(order, [0..1, columns.clone()], Scalar::U32)?,
                None => Vec::from_iter(columns.clone().map(|at| (at / wide - across.start) as u32)),
            };
            groups.truncate(columns.len());
            if let Some(group) = groups.iter().find(|&&group| group as usize >= width) {
                bail!(
                    Format,
                    "a weight's g_idx has {}, but there are {width} groups",
                    group.cast_signed()
                );
            }
            groups.resize(padded, 0);
            Across::Listed(groups.as_chunks().0)
        };

        let src = Scaled {
            numbers: if own.numbers == Numbers::Unsigned { Numbers::Signed } else { own.numbers },
            are_nibbles: own.bits <= 4,
            codes: if are_as_stored { &self.packed[..] } else { self.bytes.as_flattened() }
                .as_chunks()
                .0,
            pitch: padded / LANE,
            scales: &self.scales,
            zeros: &self.zeros,
            width,
            down: [tall, rows.start % tall],
            across,
        };
        let (size, whole) = (to.size(), columns.len().next_multiple_of(LANE));
        if dst.len == whole * size {
            runner.scale_codes((dst, to), &src, non_temporal);
            return Ok(());
        }
        // The kernel writes whole sixteens. What it makes of the codes beyond the ends is dropped, and so
        // must not count as an overflow: those are left for the cast from `f32` to find.
        let floats = self.ragged.band(dst.count, whole * size_of::<f32>())?;
        runner.scale_codes((floats, Scalar::F32), &src, false);
        let (len, from) = (dst.len / size, &DType::of::<f32>());
        let floats = floats.bytes((columns.len() - len) * from.itemsize()..floats.len);
        as_image(floats, [len, 1], from, |floats| {
            as_image(dst, [len, 1], &to.into(), |dst| {
                Target::from(dst).write(floats, Remember::Piece(Caching::OnDemand))
            })
        })
    }
}
