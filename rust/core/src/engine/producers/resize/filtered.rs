//! The antialiased resize of bytes, in two passes with a rounding after each.
//!
//! Across first, blocks of the source are filtered into a ring, and the ring's rows are filtered down into
//! the output. Down first, a block of rows as wide as the source is made, and then filtered across. An axis
//! that keeps its length has no pass.

use std::{ops::Range, rc::Rc};

use super::{Work, recent, source::Latest};
use crate::{
    error::Result,
    plan::resample::{Pairs, Resampling, Scaling},
    raw::kernel::{BLOCK, Band, Ring, Runner, room_across},
};

/// The rows of a quarter turn that are copied at a time, so that each cache line is loaded about once.
pub(super) const TURNED_BLOCK: usize = 4 * BLOCK;

pub(super) struct Filtered {
    down: Option<Rc<Pairs>>,
    across: Option<Rc<Pairs>>,
    is_down_first: bool,
    /// The source's columns that are read, and with no pass down, the first of its rows.
    columns: Range<usize>,
    top: usize,
    latest: Latest,
}

impl Filtered {
    pub fn new(resampling: Resampling, axes: &[Scaling; 2]) -> Result<Self> {
        let pairs = |i: usize| {
            let (axis, is_across) = (&axes[i], i == 1);
            let make = || Pairs::new(resampling, axis, 1 + u32::from(is_across));
            axis.changes()
                .then(|| recent::table((resampling, axis.clone(), is_across, None), make))
                .transpose()
        };
        let (down, across, wanted) = (pairs(0)?, pairs(1)?, &axes[1].wanted);
        let columns = across.as_ref().map_or(wanted.clone(), |it| it.taps.reach(0..wanted.len()));
        let is_down_first = across.is_none() || resampling.is_vertical_first(axes);
        Ok(Self {
            down,
            across,
            is_down_first,
            columns,
            top: axes[0].wanted.start,
            latest: Latest::default(),
        })
    }

    pub fn write(&mut self, Work { source, rows, dst, rooms, runner }: Work) -> Result<()> {
        let Self { down, across, is_down_first, columns, top, latest } = self;
        let ([for_source, for_ring, for_kernel], copied) = (rooms, source.copied(columns.len()));
        // Only the pass across can put pixels in order.
        let in_place =
            source.in_place(columns).filter(|(_, pixels)| across.is_some() || *pixels == copied);
        let (pixels, len) = (in_place.map_or(copied, |it| it.1), copied.count * copied.size());
        let block = if in_place.is_none() && source.is_turned() { TURNED_BLOCK } else { BLOCK };
        let room =
            for_kernel.span(across.as_ref().map_or(0, |it| room_across(it, copied.size())))?;
        let filter_across = |runner: &mut Runner, dst: Band, src: Band| {
            let pairs = across.as_ref().expect("only then is there such a pass");
            runner.filter_across(dst, (src, pixels), pairs, room);
            source.check_stop()
        };
        let in_dst = |part: Range<usize>| dst.rows(part.start - rows.start..part.end - rows.start);
        let blocks = |of: usize| rows.clone().step_by(of).map(move |at| at..rows.end.min(at + of));

        if let Some(down) = down.as_ref().filter(|_| *is_down_first) {
            let ring = Latest::band(
                for_ring,
                in_place.map_or(2 * down.taps.width, |_| 0),
                block,
                in_place.map_or(len, |_| 0),
            )?;
            let between = for_source.band(BLOCK, across.as_ref().map_or(0, |_| len))?;
            return blocks(BLOCK).try_for_each(|part| {
                let to = if across.is_some() {
                    between.rows(0..part.len())
                } else {
                    in_dst(part.clone())
                };
                let mut done = part.start;
                while done < part.end {
                    let copy = |rows, band: Band| source.copy([rows, columns.clone()], band);
                    let (ring, end) = match in_place {
                        Some((band, _)) => (Ring { band, origin: 0, mask: usize::MAX }, part.end),
                        None => latest.advance((ring, block), &down.taps, done..part.end, copy)?,
                    };
                    runner.filter_down(
                        to.rows(done - part.start..end - part.start),
                        ring,
                        down,
                        done,
                    );
                    done = end;
                }
                if across.is_some() {
                    filter_across(runner, in_dst(part), to)
                } else {
                    source.check_stop()
                }
            });
        }

        let copies = for_source.band(block, in_place.map_or(len, |_| 0))?;
        let make = |runner: &mut Runner, rows: Range<usize>, to: Band| match in_place {
            Some((band, _)) => filter_across(runner, to, band.rows(rows)),
            None => {
                source.copy([rows, columns.clone()], copies.rows(0..to.count))?;
                filter_across(runner, to, copies.rows(0..to.count))
            }
        };
        let Some(down) = down else {
            return blocks(block).try_for_each(|part| {
                make(runner, *top + part.start..*top + part.end, in_dst(part))
            });
        };
        let (ring, mut done) =
            (Latest::band(for_ring, 2 * down.taps.width, block, dst.len)?, rows.start);
        while done < rows.end {
            let (ring, end) =
                latest.advance((ring, block), &down.taps, done..rows.end, |rows, to| {
                    make(runner, rows, to)
                })?;
            runner.filter_down(in_dst(done..end), ring, down, done);
            done = end;
        }
        Ok(())
    }
}
