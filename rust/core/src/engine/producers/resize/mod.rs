//! Resizes images into their boxes of an output of shape (images, rows, columns, channels).
//!
//! A chunk is some rows of one image. A thread gets neighbouring chunks in turn, and keeps the rows that
//! they share. There is a file for each kind of arithmetic, and all read their image through `source`.

mod filtered;
mod floats;
mod recent;
mod sampled;
mod source;

use std::ops::Range;

use filtered::Filtered;
use floats::Floats;
use sampled::Sampled;
use source::Source;

use super::Members;
use crate::{
    dtype::Scalar,
    engine::{
        Operand, Remember, Target,
        driver::{Chunks, Needs, Path, Producer, Task, Threads, drive},
        num_threads,
        room::{Room, as_image},
    },
    error::Result,
    layout::{Dims, Layout},
    plan::{
        Caching,
        resample::{Method, Placement, Resampling, Scaling},
        tuning::{CHUNKS_PER_THREAD, RESIZED_CHUNK, RING},
    },
    raw::{
        blocking::Stop,
        kernel::{BLOCK, Band, Runner},
    },
};

pub(crate) struct Resizing<'a> {
    /// Each has rows, columns and channels. Those from `first` on are resized, one for each box.
    pub images: &'a dyn Members,
    pub first: usize,
    pub boxes: &'a [Placement],
    pub resampling: Resampling,
    /// An item for each channel, of the type that the images are resized in.
    pub fill: Operand<'a>,
}

struct Resizer<'a>(Resizing<'a>, Option<Stop>);

/// What a thread keeps from one chunk to the next.
#[derive(Default)]
struct State {
    /// With the image, the column and the channel that its chunks start at.
    way: Option<([usize; 3], Way)>,
    rooms: [Room; 3],
    /// A row of the fill, and the channel that its pixels start with.
    fill: (Room, Option<usize>),
}

enum Way {
    Unchanged(Range<usize>),
    Sampled(Sampled),
    Filtered(Filtered),
    Floats(Floats),
}

/// Some wanted rows of one image, and the means to write them.
struct Work<'a> {
    source: Source<'a>,
    /// They count from the first that is wanted.
    rows: Range<usize>,
    dst: Band<'a>,
    rooms: &'a mut [Room; 3],
    runner: &'a mut Runner,
}

impl Resizing<'_> {
    pub fn run(self, target: Target) -> Result<()> {
        drive(&Resizer(self, Stop::current()), target, Threads::Any)
    }

    fn image(&self, number: usize) -> Operand<'_> {
        self.images.get(self.first + number)
    }

    fn is_of_bytes(&self) -> bool {
        self.fill.dtype.scalar() == Some(Scalar::U8)
    }

    /// The channels that are resized together: as many as a kernel takes, and as divide the whole.
    fn together(&self, output: &Layout) -> usize {
        let is_planar = |layout: &Layout| {
            layout.strides()[layout.ndim() - 2].unsigned_abs() == layout.itemsize()
        };
        let most = match self.resampling.method {
            _ if self.resampling.is_sampled()
                && is_planar(output)
                && is_planar(self.image(0).layout) =>
            {
                1
            }
            // The longest row then has under 2^32 bytes.
            Method::Nearest => 2048 / self.fill.dtype.itemsize(),
            _ if self.is_of_bytes() => 4,
            _ => 16,
        };
        let channels = output.shape()[3];
        (1..=most.min(channels)).rfind(|&some| channels.is_multiple_of(some)).unwrap_or(1)
    }

    fn way(&self, axes: [Scaling; 2], source: &Source, runner: &Runner) -> Result<Way> {
        let (resampling, is_of_bytes) = (self.resampling, self.is_of_bytes());
        Ok(if !axes.iter().any(Scaling::changes) {
            Way::Unchanged(axes[1].wanted.clone())
        } else if resampling.method == Method::Nearest || resampling.is_sampled() && is_of_bytes {
            Way::Sampled(Sampled::new(resampling, &axes, source, runner.caps())?)
        } else if is_of_bytes {
            Way::Filtered(Filtered::new(resampling, &axes)?)
        } else {
            Way::Floats(Floats::new(resampling, &axes)?)
        })
    }
}

impl Producer for Resizer<'_> {
    /// Even a tiny output may be of a huge image, or of several.
    fn can_write(&self, _: &Target) -> bool {
        false
    }

    fn needs<'a>(&'a self, target: &Target<'a>) -> Needs<'a> {
        let (Self(job, _), layout) = (self, target.dst.layout);
        let &[count, height, width, _] = layout.shape() else { unreachable!("it has four axes") };
        let (channels, size) = (job.together(layout), job.fill.dtype.itemsize());
        let (mut read, mut deepest) = (0_usize, 1.0_f64);
        for (number, place) in job.boxes.iter().enumerate() {
            let image = job.image(number).layout;
            let [rows, columns] = [image.shape()[0], image.shape()[1]];
            read = read.saturating_add(image.nbytes());
            // The pixels that are kept for each column of the output.
            let wider = (columns as f64 / place.width as f64).max(1.0);
            deepest =
                deepest.max(job.resampling.most_taps(rows, place.height) as f64 * wider.min(8.0));
        }
        let columns = ((RING as f64 / deepest) as usize / (channels * size)).max(BLOCK).min(width);
        let shares = CHUNKS_PER_THREAD * num_threads().unwrap_or(1);
        let rows = (RESIZED_CHUNK / (columns * channels * size)).min(count * height / shares);
        let rows =
            height.div_ceil(height.div_ceil(rows.max(1))).next_multiple_of(BLOCK).min(height);

        let dense = [(2, width, channels * size), (3, channels, size)];
        let is_dense =
            dense.iter().all(|&(i, len, step)| len == 1 || layout.strides()[i] == step as isize);
        let path = match is_dense && target.takes_plainly(job.fill.dtype) {
            true => Path::Direct,
            false => Path::Scratch(job.fill.dtype, Dims::from_slice(&[3, 2, 1, 0])),
        };
        let [lens, order] =
            [[1, rows, columns, channels], [1, 2, 3, 0]].map(|it| Dims::from_slice(&it));
        // A byte takes a few times as long as in a copy.
        let pieces = read.saturating_add(layout.size()) / 16;
        Needs { sample: job.image(0), chunks: Chunks::Fixed { lens, order }, read, pieces, path }
    }

    fn write(&self, task: &mut Task, Target { dst, .. }: Target) -> Result<()> {
        let (Self(job, stop), chunk) = (self, task.chunk);
        let State { way, rooms, fill } = task.state.get_or_default();
        let [number, top, left, channel] = [0, 1, 2, 3].map(|axis| chunk.starts[axis]);
        let [height, width, channels] = [1, 2, 3].map(|axis| chunk.lens[axis]);
        let (place, dtype, pixel) = (job.boxes[number], dst.dtype, channels * dst.dtype.itemsize());
        let whole = Band {
            first: dst.cursor(),
            pitch: dst.layout.strides()[1],
            count: height,
            len: width * pixel,
        };

        let [rows, columns] = place.within([top..top + height, left..left + width]);
        let in_chunk = |own: &Range<usize>, start: isize, corner: usize| match rows.is_empty()
            || columns.is_empty()
        {
            true => 0..0,
            false => {
                own.start.wrapping_add_signed(start) - corner
                    ..own.end.wrapping_add_signed(start) - corner
            }
        };
        let (down, across) =
            (in_chunk(&rows, place.top, top), in_chunk(&columns, place.left, left));
        if (down.len(), across.len()) != (height, width) {
            let row = fill.0.band(1, task.lens[2] * pixel)?;
            if fill.1.replace(channel) != Some(channel) {
                let layout = &job.fill.layout.narrow(0, channel..channel + channels);
                let item = Operand { layout, ..job.fill };
                as_image(row, [task.lens[2], channels], dtype, |row| {
                    Target::from(row).fill(item, PIECE)
                })?;
            }
            for i in 0..height {
                let shown = if down.contains(&i) { across.clone() } else { 0..0 };
                for gap in [0..shown.start * pixel, shown.end * pixel..whole.len] {
                    let to = whole.rows(i..i + 1).bytes(gap);
                    task.runner.copy_run([to.first, row.first], to.len, false);
                }
            }
        }
        if down.is_empty() {
            return Ok(());
        }

        let image = job.image(number);
        let source =
            Source { image, channels: channel..channel + channels, dtype, stop: stop.as_ref() };
        let [wanted, _] = place.within([0..task.shape[1], 0..0]);
        let way = match way {
            Some((key, way)) if *key == [number, left, channel] => way,
            _ => {
                let scaling = |i: usize, wanted| Scaling {
                    from: image.layout.shape()[i],
                    to: place.axes()[i].1,
                    wanted,
                };
                let new = job.way(
                    [scaling(0, wanted.clone()), scaling(1, columns)],
                    &source,
                    task.runner,
                )?;
                &mut way.insert(([number, left, channel], new)).1
            }
        };
        let dst = whole.rows(down).bytes(across.start * pixel..across.end * pixel);
        let own = rows.start - wanted.start..rows.end - wanted.start;
        let work = Work { source, rows: own, dst, rooms, runner: task.runner };
        match way {
            Way::Unchanged(columns) => work.source.copy([rows, columns.clone()], dst),
            Way::Sampled(way) => way.write(work),
            Way::Filtered(way) => way.write(work),
            Way::Floats(way) => way.write(work),
        }
    }
}

/// How a copy to or from scratch is made.
const PIECE: Remember = Remember::Piece(Caching::OnDemand);
