//! The codec of frames. The kernel reads the usual formats where they lie. Any other samples are first
//! copied to rows that it can read.

use super::wanted::Wanted;
use crate::{
    dtype::DType,
    engine::{Encoding, Operand, Remember, Target, room::Room},
    error::Result,
    layout::Layout,
    plan::{
        Caching,
        colour::{Colour, Component},
    },
    raw::{
        Span,
        kernel::{Colours, Runner, Runs},
    },
};

/// A component's samples.
#[derive(Clone, Copy)]
struct Samples<'a> {
    span: Span<'a>,
    first: isize,
    /// Down and across.
    strides: [isize; 2],
    shared: [usize; 2],
}

impl<'a> Samples<'a> {
    #[inline]
    fn of(
        Component { plane, channel, columns, shared }: Component,
        parts: &'a dyn Encoding,
    ) -> Self {
        let plane = parts.part(plane);
        let ((span, first), strides) = (plane.cursor(), plane.layout.strides());
        let first = first
            + columns[0] as isize * strides[1]
            + channel as isize * strides.get(2).unwrap_or(&0);
        Self { span, first, strides: [strides[0], columns[1] as isize * strides[1]], shared }
    }

    /// The position of a pixel's sample.
    #[inline(always)]
    fn at(&self, pixel: [usize; 2]) -> isize {
        let part =
            |i: usize| (pixel[i] >> self.shared[i].trailing_zeros()) as isize * self.strides[i];
        self.first + part(0) + part(1)
    }
}

/// How the kernel can read them, and what its runs are.
#[inline]
fn as_runs<'a>(
    colour: &Colour,
    [y, u, v]: [Samples<'a>; 3],
    size: isize,
) -> Option<(Runs, [Samples<'a>; 3])> {
    let planes = colour.components.map(|component| component.plane);
    let (v_first, y_first) = (v.first < u.first, y.first < u.first.min(v.first));
    let (chroma, apart) = (if v_first { v } else { u }, (u.first - v.first).abs());
    match ([y, u, v].map(|it| it.strides[1] / size), u.shared[1]) {
        _ if [y, u, v].iter().any(|it| it.strides[1] % size != 0) => None,
        ([1, 1, 1], 1) => Some((Runs::Full, [y, u, v])),
        ([1, 1, 1], 2) => Some((Runs::Halved, [y, u, v])),
        ([1, 2, 2], 2) if planes[1] == planes[2] && apart == size => {
            Some((Runs::Paired { v_first }, [y, chroma, chroma]))
        }
        ([2, 4, 4], 2) if planes == [0; 3] && size == 1 && (y.first - chroma.first).abs() == 1 => {
            Some((Runs::Packed { y_first, v_first }, [if y_first { y } else { chroma }; 3]))
        }
        _ => None,
    }
}

pub(super) fn write(
    colour: &Colour,
    parts: &dyn Encoding,
    wanted: Wanted,
    runner: &mut Runner,
) -> Result<()> {
    let Wanted { rows, columns, has_reversed_channels, dst, .. } = wanted;
    let (all, dtype) = (colour.components.map(|it| Samples::of(it, parts)), parts.part(0).dtype);
    let (size, left) = (dtype.itemsize(), columns.start & !1);
    let pixels = [columns.start - left, columns.end - left];
    let (headroom, gains) = ((size > 1).then_some(colour.headroom), colour.gains);
    let how = |runs| Colours { runs, headroom, gains, is_reversed: has_reversed_channels };
    let out = |i: usize| dst.rows(i..i + 1).first;

    if let Some((runs, all)) =
        as_runs(colour, all, size as isize).filter(|_| size <= 2 && !dtype.is_swapped())
    {
        for i in 0..rows.len {
            runner.colour(
                &how(runs),
                out(i),
                all.map(|it| (it.span, it.at([rows.at(i), left]))),
                pixels,
            );
        }
        return Ok(());
    }
    // Of 32 bits, the top 16 are plenty.
    let to = &if size > 1 { DType::of::<u16>() } else { DType::of::<u8>() };
    let from = &if dtype.is_swapped() { to.byte_swapped() } else { to.clone() };
    let (top, size) = (if dtype.is_swapped() { 0 } else { size - to.itemsize() }, to.itemsize());
    let (mut room, runs) =
        (Room::default(), if all[1].shared[1] > 1 { Runs::Halved } else { Runs::Full });
    let room = room.band(3, (pixels[1] + 4) * size)?;
    for i in 0..rows.len {
        let mut cursors = [room.first; 3];
        for (run, (it, cursor)) in all.iter().zip(&mut cursors).enumerate() {
            // A sample that four pixels share is written twice, once for each pair.
            let (shared, times) = (it.shared[1], it.shared[1].div_ceil(2));
            let shape = [(columns.end - 1) / shared + 1 - left / shared, times];
            let offset = it.at([rows.at(i), left]) as usize + top;
            let (src, start) = (
                Layout::new(&shape, size, &[it.strides[1], 0], offset)?,
                run * room.pitch as usize,
            );
            Target::from(Operand::new(room.first.0, &to.layout(&shape, None, start)?, to))
                .write(Operand::new(it.span, &src, from), Remember::Piece(Caching::OnDemand))?;
            cursor.1 = (start + left / 2 % times * size) as isize;
        }
        runner.colour(&how(runs), out(i), cursors, pixels);
    }
    Ok(())
}
