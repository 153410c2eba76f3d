//! Decodes any selection of an encoded array.
//!
//! A codec need only write some rows of neighbouring columns, with all of their channels. Where the output
//! takes them like that, they go straight there. Otherwise they go to scratch, from which a planned copy
//! picks, transposes, repeats and casts.

use super::{codes, colour, wanted::Wanted};
use crate::{
    dtype::{DType, Scalar, decode::RUN},
    engine::{
        Codec, Encoding, Operand, Remember, Target,
        driver::{Chunks, Needs, Path, Producer, Task, Threads, drive},
        room::Room,
    },
    error::Result,
    layout::{Dims, Layout, Selected},
    plan::{
        Caching, Side,
        tuning::{CODES_AT_ONCE, DIRECT_CHUNK, FAR_COLUMNS, NEAR_CHUNK},
    },
    raw::kernel::{Band, Isa, Runner},
};

/// Lists the codecs.
impl Codec {
    /// The type that it writes, for an output of `wanted`.
    fn writes(&self, wanted: &DType) -> DType {
        match self {
            Self::Colour(_) => DType::of::<u8>(),
            _ if matches!(wanted.scalar(), Some(Scalar::F16 | Scalar::Bf16))
                && !wanted.is_swapped() =>
            {
                wanted.clone()
            }
            _ => DType::of::<f32>(),
        }
    }

    fn write(&self, parts: &dyn Encoding, wanted: Wanted, runner: &mut Runner) -> Result<()> {
        match self {
            Self::Colour(own) => colour::write(own, parts, wanted, runner),
            Self::Codes(own) => codes::write(own, parts, wanted, runner),
            Self::Blocks => {
                let (blocks, Wanted { columns, dst, dtype, .. }) = (parts.part(0), wanted);
                let layout = &blocks.layout.reshaped(&[blocks.layout.size()])?.narrow(0, columns);
                let to = &dtype.layout(layout.shape(), None, dst.first.1 as usize)?;
                Target::from(Operand::new(dst.first.0, to, &dtype))
                    .write(Operand { layout, ..blocks }, Remember::Piece(Caching::OnDemand))
            }
        }
    }
}

struct Decoding<'a>(Operand<'a>, &'a dyn Encoding);

#[inline(never)]
pub(in crate::engine) fn decode(
    src: Operand,
    encoding: &dyn Encoding,
    target: Target,
    threads: Threads,
) -> Result<()> {
    let decoding = Decoding(src, encoding);
    // Another producer may ask for one row at a time, which is quicker done than cut into chunks.
    if let Threads::One(_) = threads
        && !src.layout.is_empty()
        && let Some(wanted) = decoding.as_it_is(&decoding.selection(src.layout), &target)
    {
        return encoding.scheme().codec.write(encoding, wanted, &mut Runner::new(Isa::chosen()?));
    }
    drive(&decoding, target, threads)
}

/// A flat array may have too few axes for them, and has no use for them.
fn inner(all: &[Selected]) -> [Selected; 3] {
    all.last_chunk().copied().unwrap_or([ONLY; 3])
}

const ONLY: Selected = Selected { start: 0, step: 1, len: 1, axis: None };

impl Producer for Decoding<'_> {
    fn can_write(&self, _: &Target) -> bool {
        true
    }

    fn needs<'a>(&'a self, target: &Target<'a>) -> Needs<'a> {
        let (sample, all) = (self.0, self.selection(self.0.layout));
        let ([_, columns, channels], size) = (inner(&all), self.written(target).itemsize());
        let widest =
            size * self.channels() / channels.len * columns.step.unsigned_abs().min(FAR_COLUMNS);
        let room = match self.1.scheme().codec {
            _ if self.as_it_is(&all, target).is_some() => DIRECT_CHUNK,
            Codec::Codes(_) => CODES_AT_ONCE * size,
            _ => 2 * NEAR_CHUNK,
        };
        let chunks = Chunks::Grown { source: Side::of(sample.layout), block: 1, widest, room };
        // Decoding costs about as much as reading the values would.
        let read = sample.layout.size().saturating_mul(widest);
        Needs { sample, chunks, read, pieces: 0, path: Path::Direct }
    }

    fn write(&self, task: &mut Task, target: Target) -> Result<()> {
        let layout = &self.0.layout.cut(&task.chunk.starts, &task.chunk.lens);
        let room = task.state.get_or_default();
        self.write_box(layout, target, (room, task.runner, task.caching))
    }
}

impl Decoding<'_> {
    #[inline]
    fn selection(&self, layout: &Layout) -> Dims<Selected> {
        self.1.scheme().space.selection(layout)
    }

    #[inline]
    fn channels(&self) -> usize {
        *self.1.scheme().space.shape().last().expect("a space has channels")
    }

    #[inline]
    fn written(&self, target: &Target) -> DType {
        let wanted = if target.factors.is_none() { target.dst.dtype } else { &DType::of::<f32>() };
        self.1.scheme().codec.writes(wanted)
    }

    /// What to ask of the codec, if that is all it takes to fill `target`.
    #[inline]
    fn as_it_is<'a>(&self, all: &[Selected], target: &Target<'a>) -> Option<Wanted<'a>> {
        let ([rows, columns, channels], dst) = (inner(all), target.dst);
        let (size, pixel) = (dst.layout.itemsize(), channels.len * dst.layout.itemsize());
        let stride = |of: Selected| of.axis.map(|axis| dst.layout.strides()[axis]);
        let is_dense = stride(channels).is_none_or(|stride| stride == size as isize)
            && stride(columns).is_none_or(|stride| stride == pixel as isize && columns.step == 1);
        let is_whole = channels.len == self.channels()
            && rows.len * columns.len * channels.len == dst.layout.size();
        (is_dense
            && is_whole
            && !self.1.scheme().is_flat
            && target.takes_plainly(&self.written(target)))
        .then(|| {
            let (pitch, len) = (stride(rows).unwrap_or(0), columns.len * pixel);
            let dst = Band { first: dst.cursor(), pitch, count: rows.len, len };
            Wanted {
                has_reversed_channels: channels.step < 0,
                ..self.wanted(all, dst, target.dst.dtype)
            }
        })
    }

    #[inline]
    fn wanted<'a>(&self, all: &[Selected], dst: Band<'a>, dtype: &DType) -> Wanted<'a> {
        let ([rows, columns, _], outer) = (inner(all), all[..all.len().saturating_sub(3)].iter());
        let layer = outer
            .zip(self.1.scheme().space.shape())
            .fold(0, |layer, (own, len)| layer * len + own.start);
        let (columns, dtype) = (columns.hull(), dtype.clone());
        Wanted {
            layer,
            rows,
            columns,
            has_reversed_channels: false,
            dst,
            dtype,
            non_temporal: false,
        }
    }

    fn write_box(
        &self,
        layout: &Layout,
        target: Target,
        (room, runner, caching): (&mut Room, &mut Runner, Caching),
    ) -> Result<()> {
        let (all, codec) = (self.selection(layout), &self.1.scheme().codec);
        if let Some(wanted) = self.as_it_is(&all, &target) {
            let non_temporal = caching == Caching::NonTemporal && runner.caps().non_temporal;
            return codec.write(self.1, Wanted { non_temporal, ..wanted }, runner);
        }
        // How far apart neighbours would be in scratch, in items, on each axis of the space.
        let (space, dtype, [rows, columns, _]) =
            (self.1.scheme().space.shape(), &self.written(&target), inner(&all));
        let (size, last) = (dtype.itemsize(), all.len() - 1);
        let (wanted, steps, first);
        let far = if self.1.scheme().is_flat {
            steps = Dims::from_iter(
                (0..=last).map(|i| space[i + 1..].iter().product::<usize>() as isize),
            );
            let place = |of: fn(&Selected) -> usize| {
                all.iter().zip(&steps).map(|(own, &step)| of(own) * step as usize).sum::<usize>()
            };
            let total = space.iter().product();
            let hull = place(|own| own.hull().start) / RUN * RUN
                ..(place(|own| own.hull().end - 1) + 1).next_multiple_of(RUN).min(total);
            (first, wanted) = (place(|own| own.start) - hull.start, (ONLY, hull));
            all.iter()
                .find_map(|own| own.axis)
                .filter(|_| wanted.1.len() > 4 * (layout.size() + RUN))
        } else {
            let (hull, channels) = (columns.hull(), self.channels());
            steps = Dims::from_iter(
                (0..=last).map(|i| if i + 1 == last { channels as isize } else { 1 }),
            );
            (first, wanted) =
                ((columns.start - hull.start) * channels + all[last].start, (rows, hull));
            let outer = all[..last - 2].iter().find_map(|outer| outer.axis);
            outer.or(columns.axis.filter(|_| columns.step.unsigned_abs() > FAR_COLUMNS))
        };
        if let Some(axis) = far {
            return (0..layout.shape()[axis]).try_for_each(|i| {
                let one = |all: &Layout| all.narrow(axis, i..i + 1);
                target.derived(
                    |all| Ok(one(all)),
                    |target| self.write_box(&one(layout), target, (room, runner, caching)),
                )
            });
        }
        let dst = room.band(wanted.0.len, wanted.1.len() * self.channels() * size)?;
        let mut strides = Dims::from_elem(0, layout.ndim());
        for (own, step) in all.iter().zip(steps) {
            own.axis.into_iter().for_each(|axis| strides[axis] = own.step * step * size as isize);
        }
        let whole = self.wanted(&all, dst, dtype);
        let layer = if self.1.scheme().is_flat { 0 } else { whole.layer };
        wanted.0.axis.into_iter().for_each(|axis| strides[axis] = dst.pitch);
        codec.write(
            self.1,
            Wanted { layer, rows: wanted.0, columns: wanted.1, ..whole },
            runner,
        )?;
        let layout = &Layout::new(layout.shape(), size, &strides, first * size)?;
        target.write(Operand::new(dst.first.0, layout, dtype), Remember::Piece(caching))
    }
}
