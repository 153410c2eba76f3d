//! Nearest, and OpenCV's bilinear on bytes. Only the rows that are sampled are read, or decoded.

use std::{ops::Range, rc::Rc};

use super::{Work, filtered::TURNED_BLOCK, recent, source::Source};
use crate::{
    error::Result,
    plan::{
        Caps,
        resample::{Method, Neighbours, Pixels, Resampling, Samples, Scaling},
    },
    raw::kernel::{BLOCK, Band, Blended, Blending, Sampler},
};

pub(super) struct Sampled {
    down: Rc<Vec<Neighbours>>,
    across: Rc<Sampler>,
    /// The source's columns that are read.
    columns: Range<usize>,
    /// How many rows to copy at a time, where they cannot be read in place. With 0, only those needed.
    block: usize,
    ties_to_even: bool,
    /// The rows whose copies are in scratch, and the two whose sums across are.
    copied: Range<usize>,
    summed: [Option<u32>; 2],
}

fn in_place<'a>(source: &Source<'a>, columns: &Range<usize>) -> Option<(Band<'a>, Pixels)> {
    source.in_place(columns).filter(|(band, _)| band.len >= Samples::LOAD)
}

impl Sampled {
    pub fn new(
        resampling: Resampling,
        axes: &[Scaling; 2],
        source: &Source,
        caps: Caps,
    ) -> Result<Self> {
        let neighbours = |i: usize| {
            recent::table((resampling, axes[i].clone(), i == 1, None), || {
                Ok(Neighbours::of(resampling, &axes[i], i == 1))
            })
        };
        let (down, all) = (neighbours(0)?, neighbours(1)?);
        let columns = all[0].at[0] as usize..all[all.len() - 1].at[1] as usize + 1;
        let pixels = in_place(source, &columns).map_or(source.copied(columns.len()), |it| it.1);
        let across = recent::table((resampling, axes[1].clone(), true, Some(pixels)), || {
            Samples::new(&all, pixels, resampling.method != Method::Nearest, caps).map(Sampler::new)
        })?;
        let taps = 1 + usize::from(resampling.method != Method::Nearest);
        let block = match axes[0].from.div_ceil(axes[0].to) {
            ..=BLOCK if source.is_turned() => TURNED_BLOCK,
            step if step <= taps => BLOCK,
            _ => 0,
        };
        // OpenCV halves an image by another routine, whose ties round up only for 1, 3 or 4 channels.
        let ties_to_even = axes.iter().all(|axis| axis.from == 2 * axis.to)
            && !matches!(source.image.layout.shape()[2], 1 | 3 | 4);
        Ok(Self { down, across, columns, block, ties_to_even, copied: 0..0, summed: [None; 2] })
    }

    pub fn write(&mut self, Work { source, rows, dst, rooms, runner }: Work) -> Result<()> {
        let Self { down, across, columns, block, ties_to_even, copied, summed } = self;
        let ([for_copies, first, second], image) =
            (rooms, in_place(&source, columns).map(|it| it.0));
        let len = (columns.len() * source.copied(1).size()).max(Samples::LOAD);
        let copies = for_copies.band((*block).max(2), image.map_or(len, |_| 0))?;
        // The source's rows from `at` on, of which `count` are needed.
        let mut read = |at: usize, count: usize| -> Result<Band> {
            if let Some(image) = image {
                return Ok(image.rows(at..at + count));
            }
            if at < copied.start || at + count > copied.end {
                *copied = at..(at + count.max(*block)).min(source.image.layout.shape()[0]);
                source.copy([copied.clone(), columns.clone()], copies.rows(0..copied.len()))?;
            }
            Ok(copies.rows(at - copied.start..at - copied.start + count))
        };
        let (rooms, mut previous) =
            ([first.span(across.room())?, second.span(across.room())?], None);
        for (i, &Neighbours { mut at, mut weights }) in down[rows.clone()].iter().enumerate() {
            let to = dst.rows(i..i + 1);
            if across.room() == 0 {
                match previous.replace(at[0]) == Some(at[0]) {
                    true => runner.copy_run([to.first, dst.rows(i - 1..i).first], to.len, false),
                    false => runner.nearest(across, to, read(at[0] as usize, 1)?),
                }
                continue;
            }
            let later = down.get(rows.start + i + 4).map_or(0, |later| later.at[0] - at[0]);
            let ahead = image.map_or(0, |image| image.pitch.wrapping_mul(later as isize));
            // Each row goes to the room that may already have it.
            if summed[1] == Some(at[0]) || summed[0] == Some(at[1]) {
                at.reverse();
                weights.reverse();
            }
            let new = [0, 1].map(|k| {
                Some(at[k] as usize).filter(|_| weights[k] != 0 && summed[k] != Some(at[k]))
            });
            let needed = new.iter().flatten().min().zip(new.iter().flatten().max());
            let band = needed
                .map(|(&low, &high)| read(low, high + 1 - low).map(|band| (band, low)))
                .transpose()?;
            let both = [0, 1].map(|k| {
                let row =
                    new[k].zip(band).map(|(at, (band, low))| band.rows(at - low..at - low + 1));
                summed[k] = row.map_or(summed[k], |_| Some(at[k]));
                Blended { row, room: rooms[k], weight: weights[k] }
            });
            runner.blend(across, to, both, Blending { ahead, ties_to_even: *ties_to_even });
        }
        Ok(())
    }
}
