//! Decodes any selection of an encoded array.
//!
//! A codec need only write some rows of neighbouring columns, with all of their channels. Where the output
//! takes them like that, they go straight there. Otherwise they go to scratch, from which a planned copy
//! picks, transposes, repeats and casts.

use std::ops::Range;

use super::colour;
use crate::{
    dtype::DType,
    engine::{
        Codec, Encoding, Operand, Remember, Target,
        driver::{Chunks, Needs, Path, Producer, Task, Threads, drive},
        room::Room,
    },
    error::Result,
    layout::{Dims, Layout, Selected},
    plan::{
        Caching, Side,
        tuning::{DIRECT_CHUNK, FAR_COLUMNS, NEAR_CHUNK},
    },
    raw::kernel::{Band, Isa, Runner},
};

/// What a codec is asked for, and where it goes.
pub(super) struct Wanted<'a> {
    pub rows: Selected,
    pub columns: Range<usize>,
    pub has_reversed_channels: bool,
    pub dst: Band<'a>,
}

/// Lists the codecs.
impl Codec {
    /// The type that it writes, for an output of `wanted`.
    fn writes(&self, _wanted: &DType) -> DType {
        match self {
            Self::Colour(_) => DType::of::<u8>(),
        }
    }

    fn write(&self, parts: &dyn Encoding, wanted: Wanted, runner: &mut Runner) -> Result<()> {
        match self {
            Self::Colour(own) => colour::write(own, parts, wanted, runner),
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
        && let Some(wanted) = decoding.as_it_is(&decoding.selection(src.layout), &target)
    {
        return encoding.scheme().codec.write(encoding, wanted, &mut Runner::new(Isa::chosen()?));
    }
    drive(&decoding, target, threads)
}

fn inner(all: &[Selected]) -> [Selected; 3] {
    *all.last_chunk().expect("a space has rows, columns and channels")
}

impl Producer for Decoding<'_> {
    fn can_write(&self, _: &Target) -> bool {
        true
    }

    fn needs<'a>(&'a self, target: &Target<'a>) -> Needs<'a> {
        let (sample, all) = (self.0, self.selection(self.0.layout));
        let ([_, columns, channels], size) = (inner(&all), self.written(target).itemsize());
        let widest =
            size * self.channels() / channels.len * columns.step.unsigned_abs().min(FAR_COLUMNS);
        let room =
            if self.as_it_is(&all, target).is_some() { DIRECT_CHUNK } else { 2 * NEAR_CHUNK };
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
        (is_dense && is_whole && target.takes_plainly(&self.written(target))).then(|| {
            let (pitch, len) = (stride(rows).unwrap_or(0), columns.len * pixel);
            let dst = Band { first: dst.cursor(), pitch, count: rows.len, len };
            Wanted { rows, columns: columns.hull(), has_reversed_channels: channels.step < 0, dst }
        })
    }

    fn write_box(
        &self,
        layout: &Layout,
        target: Target,
        (room, runner, caching): (&mut Room, &mut Runner, Caching),
    ) -> Result<()> {
        let (all, codec) = (self.selection(layout), &self.1.scheme().codec);
        if let Some(wanted) = self.as_it_is(&all, &target) {
            return codec.write(self.1, wanted, runner);
        }
        let [rows, columns, channels] = inner(&all);
        let far = columns.axis.filter(|_| columns.step.unsigned_abs() > FAR_COLUMNS);
        if let Some(axis) = all[..all.len() - 3].iter().find_map(|outer| outer.axis).or(far) {
            return (0..layout.shape()[axis]).try_for_each(|i| {
                let one = |all: &Layout| all.narrow(axis, i..i + 1);
                target.derived(
                    |all| Ok(one(all)),
                    |target| self.write_box(&one(layout), target, (room, runner, caching)),
                )
            });
        }
        let (dtype, hull) = (&self.written(&target), columns.hull());
        let (size, pixel) = (dtype.itemsize(), dtype.itemsize() * self.channels());
        let dst = room.band(rows.len, hull.len() * pixel)?;
        let mut strides = Dims::from_elem(0, layout.ndim());
        let steps = [dst.pitch, columns.step * pixel as isize, channels.step * size as isize];
        for (selected, stride) in [rows, columns, channels].into_iter().zip(steps) {
            selected.axis.into_iter().for_each(|axis| strides[axis] = stride);
        }
        let offset = (columns.start - hull.start) * pixel + channels.start * size;
        codec.write(
            self.1,
            Wanted { rows, columns: hull, has_reversed_channels: false, dst },
            runner,
        )?;
        let layout = &Layout::new(layout.shape(), size, &strides, offset)?;
        target.write(Operand::new(dst.first.0, layout, dtype), Remember::Piece(caching))
    }
}
