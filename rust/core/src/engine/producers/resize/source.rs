//! Reads bands of an image, whatever it is, and keeps those that a pass down the columns still needs.

use std::ops::Range;

use super::PIECE;
use crate::{
    dtype::DType,
    engine::{
        Operand, Target,
        room::{Room, as_image},
    },
    error::{Error, Result},
    plan::resample::{Pixels, Taps},
    raw::{
        blocking::Stop,
        kernel::{Band, Ring},
    },
};

/// Some channels of an image.
pub(super) struct Source<'a> {
    pub image: Operand<'a>,
    pub channels: Range<usize>,
    /// The type that it is resized in.
    pub dtype: &'a DType,
    pub stop: Option<&'a Stop>,
}

impl<'a> Source<'a> {
    /// A row of so many pixels, as [`copy`](Self::copy) writes it.
    pub fn copied(&self, count: usize) -> Pixels {
        let (channels, itemsize) = (self.channels.len(), self.dtype.itemsize());
        Pixels { count, channels, itemsize, is_mirrored: false, has_reversed_channels: false }
    }

    /// Every row of these columns, if a kernel can read them where they lie.
    pub fn in_place(&self, columns: &Range<usize>) -> Option<(Band<'a>, Pixels)> {
        let (Operand { layout, dtype, encoding, .. }, own) =
            (self.image, self.copied(columns.len()));
        let &[pitch, across, by_channel] = layout.strides() else { return None };
        let pixels =
            Pixels { is_mirrored: across < 0, has_reversed_channels: by_channel < 0, ..own };
        let is_dense = (own.count == 1 || across.unsigned_abs() == own.size())
            && (own.channels == 1 || by_channel.unsigned_abs() == own.itemsize);
        (is_dense && encoding.is_none() && dtype == self.dtype && !dtype.has_holes()).then(|| {
            let (span, corner) = self.image.cursor();
            let first = corner
                + columns.start as isize * across
                + self.channels.start as isize * by_channel;
            let lowest = first - pixels.start(0) - pixels.channel(0) as isize;
            (
                Band {
                    first: (span, lowest),
                    pitch,
                    count: layout.shape()[0],
                    len: own.count * own.size(),
                },
                pixels,
            )
        })
    }

    /// Calls `then` with a box of it. A huge image may have only one chunk, so this also answers Ctrl-C.
    #[inline]
    pub fn part<T>(
        &self,
        [rows, columns]: [Range<usize>; 2],
        then: impl FnOnce(Operand) -> Result<T>,
    ) -> Result<T> {
        self.check_stop()?;
        let starts = [rows.start, columns.start, self.channels.start];
        let layout =
            &self.image.layout.cut(&starts, &[rows.len(), columns.len(), self.channels.len()]);
        then(Operand { layout, ..self.image })
    }

    #[inline]
    pub fn check_stop(&self) -> Result<()> {
        if self.stop.is_some_and(Stop::is_set) { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// Copies, or decodes, a box of it to a band of as many rows.
    pub fn copy(&self, part: [Range<usize>; 2], dst: Band) -> Result<()> {
        let shape = [part[1].len(), self.channels.len()];
        self.part(part, |src| {
            as_image(dst, shape, self.dtype, |dst| Target::from(dst).write(src, PIECE))
        })
    }

    /// Whether its rows take turns in memory, as those of a quarter turn do.
    pub fn is_turned(&self) -> bool {
        let strides = self.image.layout.strides();
        strides[0].unsigned_abs() < strides[1].unsigned_abs()
    }
}

/// The latest rows that were made for a pass down the columns. They are made a block at a time.
#[derive(Default)]
pub(super) struct Latest {
    /// The one that went to the start of the ring, and those that are still there.
    origin: usize,
    held: Range<usize>,
}

impl Latest {
    /// Room for the taps of any one row, and a block more.
    pub fn band<'a>(
        room: &'a mut Room,
        most_taps: usize,
        block: usize,
        len: usize,
    ) -> Result<Band<'a>> {
        room.band((most_taps + block - 1).next_power_of_two().max(block), len)
    }

    /// Has `make` add blocks until the `band` holds all that output row `first` reads. Returns the ring, and
    /// the end of the `rows` that it can then make.
    pub fn advance<'a, W>(
        &mut self,
        (band, block): (Band<'a>, usize),
        taps: &Taps<W>,
        rows: Range<usize>,
        mut make: impl FnMut(Range<usize>, Band) -> Result<()>,
    ) -> Result<(Ring<'a>, usize)> {
        let (needed, mask) = (taps.reach(rows.start..rows.start + 1), band.count - 1);
        if !self.held.contains(&needed.start) && self.held.end != needed.start {
            *self = Self { origin: needed.start, held: needed.start..needed.start };
        }
        while self.held.end < needed.end {
            let (start, last) = (self.held.end, taps.reach(0..taps.bounds.len()).end);
            let (new, slot) = (start..last.min(start + block), (start - self.origin) & mask);
            make(new.clone(), band.rows(slot..slot + new.len()))?;
            self.held = self.held.start.max(new.end.saturating_sub(band.count))..new.end;
        }
        let ready =
            taps.bounds[rows.clone()].iter().take_while(|[_, end]| *end as usize <= self.held.end);
        Ok((Ring { band, origin: self.origin, mask }, rows.start + ready.count()))
    }
}
