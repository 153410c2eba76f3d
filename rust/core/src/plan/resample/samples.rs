//! Tables for the methods that read one or two pixels on an axis: nearest, and OpenCV's bilinear.
//!
//! Those pixels may be far apart, so a row is gathered by loads of eight bytes. One load has all that a
//! *group* of up to four output bytes needs: for RGB, a pixel and its neighbour. A shuffle then picks them.
//! Where they are near enough, AVX-512 instead loads a whole vector for a group of up to sixteen, and permutes it.

use super::{Like, Method, Resampling, Scaling, table};
use crate::{
    error::{Result, bail, reserve},
    plan::{Caps, LANE, LINE, Shuffle},
};

/// A weight of 1 in OpenCV's fixed point.
const ONE: i16 = 1 << 11;

/// The source pixels of one output pixel, and their weights.
#[derive(Clone, Copy)]
pub(crate) struct Neighbours {
    pub at: [u32; 2],
    pub weights: [i16; 2],
}

/// The two pixels that OpenCV blends, and the second one's part.
#[inline]
pub(super) fn between(axis: &Scaling, i: usize) -> ([u32; 2], f32) {
    let scale = 1.0 / (axis.to as f64 / axis.from as f64);
    let position = ((i as i32 as f64 + 0.5) * scale - 0.5) as f32;
    let first = position as i32 - i32::from(position < 0.0);
    ([first, first + 1].map(|at| at.clamp(0, axis.from as i32 - 1) as u32), position - first as f32)
}

impl Neighbours {
    /// Those of each wanted pixel. Beyond an end of a row OpenCV takes one pixel whole, but beyond an
    /// end of a column it blends a pixel with itself, which rounds twice.
    pub fn of(Resampling { method, like }: Resampling, axis: &Scaling, is_row: bool) -> Vec<Self> {
        let (from, to, wanted) = (axis.from as f64, axis.to as f64, axis.wanted.clone());
        let one =
            |at: f64| Self { at: [(at as u32).min(axis.from as u32 - 1); 2], weights: [ONE, 0] };
        match (method, like) {
            (Method::Nearest, Like::Pillow) => {
                // Pillow adds up its steps, and their rounding decides ties.
                let sums = std::iter::successors(Some(from / to * 0.5), |at| Some(at + from / to));
                sums.take(wanted.end).skip(wanted.start).map(one).collect()
            }
            (Method::Nearest, Like::Torch) => {
                wanted.map(|i| one(f64::from(i as f32 * (from as f32 / to as f32)))).collect()
            }
            (Method::Nearest, _) => wanted.map(|i| one(i as f64 * (1.0 / (to / from)))).collect(),
            _ => Vec::from_iter(wanted.map(|i| {
                let (at, part) = between(axis, i);
                let part = if is_row && at[0] == at[1] { 0.0 } else { part };
                // Adding 2^23 rounds to even, and leaves the integer in the low bits.
                let fixed = |part: f32| (part * f32::from(ONE) + 8_388_608.0).to_bits() as i16;
                Self { at, weights: [1.0 - part, part].map(fixed) }
            })),
        }
    }
}

/// How the pixels of a row lie. They have no gaps, but may run backwards, as may their channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pixels {
    pub count: usize,
    pub channels: usize,
    pub itemsize: usize,
    pub is_mirrored: bool,
    pub has_reversed_channels: bool,
}

impl Pixels {
    /// The bytes of one.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.channels * self.itemsize
    }

    /// Where a pixel starts, from the row's lowest byte. It may be beyond either end.
    #[inline(always)]
    pub fn start(&self, pixel: usize) -> isize {
        let place = if self.is_mirrored { self.count.wrapping_sub(pixel + 1) } else { pixel };
        place as isize * self.size() as isize
    }

    /// Where a channel starts in its pixel.
    #[inline(always)]
    pub fn channel(&self, channel: usize) -> usize {
        self.itemsize
            * if self.has_reversed_channels { self.channels - 1 - channel } else { channel }
    }
}

/// How a row is gathered. A *step* makes one vector of neighbouring bytes. It is four loads for each lane, or
/// four in all if they are permuted.
pub(crate) struct Samples {
    pub lanes: usize,
    pub is_permuted: bool,
    /// The bytes of an output row, and of a group.
    pub len: usize,
    pub group: usize,
    /// Where each load is in the source's row.
    pub offsets: Vec<u32>,
    /// Four vectors for each step: one for each lane's first load, one for its second, and so on. A lane
    /// has two loads at a time. They put each pair of bytes in words, or else each byte in its place.
    /// Permuted loads have a vector each if they are blended. Otherwise a step's four share one.
    pub masks: Vec<[u8; LANE]>,
    /// As many, unless nothing is blended.
    pub weights: Vec<[[i16; 2]; 4]>,
}

impl Samples {
    /// The bytes of a load that is shuffled. A row that is shorter must be padded.
    pub const LOAD: usize = 8;

    /// `row` starts with the first of the neighbours. A pixel that is blended has at most four bytes.
    pub fn new(all: &[Neighbours], row: Pixels, blends: bool, caps: Caps) -> Result<Self> {
        if u32::try_from(row.count * row.size()).is_err() {
            bail!(Layout, "cannot resize rows of over 4 GiB, of items of {} bytes", row.itemsize);
        }
        reserve::require(4 * row.size(), "a pixel")?;
        let (origin, len) = (all[0].at[0], all.len() * row.size());
        let byte = |i: usize| (row.channel(i / row.itemsize) + i % row.itemsize) as u32;
        let bytes = Vec::from_iter((0..row.size()).map(byte));
        let mut sources = table::<Byte>(len + LANE)?;
        for (pixel, own) in all.iter().zip(sources.chunks_exact_mut(bytes.len())) {
            let starts = pixel.at.map(|at| row.start((at - origin) as usize) as u32);
            for (source, byte) in own.iter_mut().zip(&bytes) {
                *source = (starts.map(|start| start + byte), pixel.weights);
            }
        }
        // The last group may be short.
        let end = sources[len - 1];
        sources[len..].fill(end);
        if let Some(last) = (row.count * row.size()).checked_sub(LINE).filter(|_| caps.braids) {
            // Smaller groups would be slower than shuffles.
            for group in (LANE / 2..=LANE).rev() {
                let groups = sources[..len.next_multiple_of(group)].chunks(group);
                if let Some(offsets) = groups.map(|it| start(it, LINE, last as u32)).collect() {
                    return Self::permuted(&sources[..len], group, offsets, blends);
                }
            }
        }
        let (last, lanes) =
            ((row.count * row.size()).saturating_sub(Self::LOAD) as u32, caps.lanes);
        let fills = [Self::fill::<4>, Self::fill::<3>, Self::fill::<2>, Self::fill::<1>];
        for (group, fill) in (1..=4).rev().zip(fills) {
            let sources = &sources[..len.next_multiple_of(group)];
            // Most sizes that are too large show it at once, before any table is made.
            if !sources.chunks(group).take(4).all(|group| start(group, Self::LOAD, last).is_some())
            {
                continue;
            }
            let loads = len.div_ceil(group).next_multiple_of(4 * lanes);
            let (offsets, mut masks) = (table(loads)?, table(loads)?);
            masks.fill([Shuffle::NOTHING; LANE]);
            let weights = table(if blends { loads } else { 0 })?;
            let mut samples =
                Self { lanes, is_permuted: false, len, group, offsets, masks, weights };
            if fill(&mut samples, sources, last) {
                return Ok(samples);
            }
        }
        unreachable!("a load has any one byte and its neighbour")
    }

    fn permuted(
        sources: &[Byte],
        group: usize,
        mut offsets: Vec<u32>,
        blends: bool,
    ) -> Result<Self> {
        offsets.resize(offsets.len().next_multiple_of(4), 0);
        let entries = if blends { 4 * offsets.len() } else { offsets.len() };
        let (mut masks, mut weights): (Vec<[u8; LANE]>, _) =
            (table(entries)?, table(if blends { entries } else { 0 })?);
        for (load, (own, first)) in sources.chunks(group).zip(&offsets).enumerate() {
            let masks = masks.as_flattened_mut();
            if blends {
                let masks = masks[load * LINE..].as_chunks_mut().0;
                let weights = weights[4 * load..].as_flattened_mut();
                for ((mask, weights), &([a, b], parts)) in masks.iter_mut().zip(weights).zip(own) {
                    (*mask, *weights) = ([(a - first) as u8, 0, (b - first) as u8, 0], parts);
                }
            } else {
                for (mask, ([at, _], _)) in
                    masks[load / 4 * LINE + load % 4 * group..].iter_mut().zip(own)
                {
                    *mask = (at - first) as u8;
                }
            }
        }
        Ok(Self {
            lanes: LINE / LANE,
            is_permuted: true,
            len: sources.len(),
            group,
            offsets,
            masks,
            weights,
        })
    }

    /// The bytes of a load, and the loads in a step.
    #[inline(always)]
    pub fn loads(&self) -> (usize, usize) {
        if self.is_permuted { (LINE, 4) } else { (Self::LOAD, 4 * self.lanes) }
    }

    /// Returns whether every group fits a load.
    fn fill<const GROUP: usize>(&mut self, sources: &[Byte], last: u32) -> bool {
        for (load, group) in sources.as_chunks::<GROUP>().0.iter().enumerate() {
            let Some(first) = start(group, Self::LOAD, last) else { return false };
            let (quarter, lane) = (load % 4, (load / 4) & (self.lanes - 1));
            let entry = (load & !(4 * self.lanes - 1)) + quarter * self.lanes + lane;
            let in_lane = |at: u32| (at - first) as u8 + (quarter % 2 * Self::LOAD) as u8;
            let mask = &mut self.masks[entry];
            if let Some(own) = self.weights.get_mut(entry) {
                for (i, &([a, b], weights)) in group.iter().enumerate() {
                    (mask[4 * i], mask[4 * i + 2], own[i]) = (in_lane(a), in_lane(b), weights);
                }
            } else {
                mask[quarter * GROUP..][..GROUP]
                    .copy_from_slice(&group.map(|([at, _], _)| in_lane(at)));
            }
            self.offsets[load] = first;
        }
        true
    }
}

/// Where an output byte's two sources are in their row, and their weights.
type Byte = ([u32; 2], [i16; 2]);

/// Where a load of `size` bytes starts that has all of a group's sources, if one does. None starts after `last`.
#[inline(always)]
fn start(group: &[Byte], size: usize, last: u32) -> Option<u32> {
    let all = || group.iter().flat_map(|byte| byte.0);
    let first = all().fold(last, u32::min);
    (all().fold(0, u32::max) - first < size as u32).then_some(first)
}
