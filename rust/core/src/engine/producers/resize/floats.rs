//! The resize of floats and of `u16`, in `f32` with no rounding between the passes.
//!
//! A planned copy casts and transposes a block of rows, so that the pass across is one down the columns too.

use std::rc::Rc;

use super::{PIECE, Work, recent, source::Latest};
use crate::{
    dtype::{DType, Scalar},
    engine::{Operand, Target, room::as_image},
    error::Result,
    layout::Layout,
    plan::resample::{Resampling, Scaling, Taps},
    raw::kernel::{Band, FLOATS, Ring},
};

const SIZE: usize = size_of::<f32>();

pub(super) struct Floats {
    taps: [Rc<Taps<f32>>; 2],
    latest: Latest,
}

impl Floats {
    pub fn new(resampling: Resampling, [down, across]: &[Scaling; 2]) -> Result<Self> {
        let taps = |axis: &Scaling| {
            recent::table((resampling, axis.clone(), false, None), || Taps::new(resampling, axis))
        };
        Ok(Self { taps: [taps(down)?, taps(across)?], latest: Latest::default() })
    }

    pub fn write(&mut self, Work { source, rows, dst, rooms, runner }: Work) -> Result<()> {
        let (Self { taps: [down, across], latest }, floats) = (self, &DType::of::<f32>());
        let (width, channels) = (across.bounds.len(), source.channels.len());
        let (columns, len) =
            (across.reach(0..width), (width * channels).next_multiple_of(FLOATS) * SIZE);
        let [for_turned, for_ring, for_sums] = rooms;
        // A row of this is one column of a block: each channel's floats, for all of the block's rows.
        let (count, column) = (columns.len() + width, channels * FLOATS * SIZE);
        let turned = Band {
            first: (for_turned.span(count * column)?, 0),
            pitch: column as isize,
            count,
            len: column,
        };
        let (before, after) = (turned.rows(width..count), turned.rows(0..width));
        let upright = |band: Band, rows: usize| {
            let strides = [SIZE as isize, band.pitch, (FLOATS * SIZE) as isize];
            Layout::new(&[rows, band.count, channels], SIZE, &strides, band.first.1 as usize)
        };
        let (ring, mut done) = (Latest::band(for_ring, down.width, FLOATS, len)?, rows.start);
        let (sums, rounds) =
            (for_sums.band(rows.len(), len)?, source.dtype.scalar() == Some(Scalar::U16));
        while done < rows.end {
            let (ring, end) =
                latest.advance((ring, FLOATS), down, done..rows.end, |rows, to| {
                    let ([from, filtered], span) =
                        ([upright(before, to.count)?, upright(after, to.count)?], turned.first.0);
                    source.part([rows, columns.clone()], |src| {
                        Target::from(Operand::new(span, &from, floats)).write(src, PIECE)
                    })?;
                    let ring = Ring { band: before, origin: columns.start, mask: usize::MAX };
                    runner.weigh(after, ring, (across, 0), false);
                    as_image(to, [width, channels], floats, |to| {
                        Target::from(to).write(Operand::new(span, &filtered, floats), PIECE)
                    })
                })?;
            runner.weigh(
                sums.rows(done - rows.start..end - rows.start),
                ring,
                (down, done),
                rounds,
            );
            done = end;
        }
        as_image(sums, [width, channels], floats, |sums| {
            as_image(dst, [width, channels], source.dtype, |dst| {
                Target::from(dst).write(sums, PIECE)
            })
        })
    }
}
