//! Asks the disk for just the pages that a sparse read of a file needs.
//!
//! Left to page faults, each miss would wait for the disk by itself, and read far around itself too:
//! 2,000 rows of 256 bytes can read half a gigabyte.

use std::sync::atomic::Ordering::Relaxed;

use super::{Memory, Storage, mapping::Mapping};
use crate::{
    error::Result,
    layout::{Dims, Layout},
    raw::{
        blocking,
        sys::{self, cache},
    },
};

/// Bytes. A smaller span is read in one go anyway.
const LEAST_SPAN: usize = 256 << 10;

/// How many of the runs are looked up in the page cache.
const SAMPLES: usize = 6;

/// After a sample that was all cached, this many runs are read with no look-up, to spread its cost.
const TRUSTED_RUNS: usize = 16 << 10;

impl Memory {
    /// Prepares for `layout` to be read, or if there are `picks`, those positions of that axis of it.
    #[inline]
    pub(crate) fn read_ahead(
        &self,
        layout: &Layout,
        picks: Option<(usize, &[usize])>,
    ) -> Result<()> {
        match &self.0.storage {
            Storage::File(mapping) if layout.span().len() >= LEAST_SPAN => {
                read_ahead(mapping, layout, picks)
            }
            _ => Ok(()),
        }
    }
}

fn read_ahead(mapping: &Mapping, layout: &Layout, picks: Option<(usize, &[usize])>) -> Result<()> {
    let (page, span) = (sys::page_size(), layout.span());
    let row = picks.map_or_else(|| layout.clone(), |(axis, _)| layout.narrow(axis, 0..1));
    let mut outer: Dims<_> = row
        .axes()
        .map(|(len, by)| (len, by.unsigned_abs()))
        .filter(|&(len, by)| len > 1 && by > 0)
        .collect();
    outer.sort_unstable_by_key(|&(_, stride)| stride);
    // A gap of less than a page holds no page of its own.
    let mut run = layout.itemsize();
    while let Some(&(len, stride)) = outer.first().filter(|&&(_, stride)| stride < run + page) {
        run += (len - 1) * stride;
        outer.remove(0);
    }
    let (each, first) = (outer.iter().map(|&(len, _)| len).product::<usize>(), row.span().start);
    let count = each.saturating_mul(picks.map_or(1, |(_, positions)| positions.len()));
    let needed = count.saturating_mul(run.next_multiple_of(page));
    let trust = mapping.trust.load(Relaxed);
    if count == 0 || needed > span.len() / 2 {
        return Ok(());
    } else if count < trust {
        mapping.trust.store(trust - count, Relaxed);
        return Ok(());
    }

    let start_of = |number: usize| {
        let moved = match picks {
            Some((axis, positions)) => {
                Some(positions[number / each]).filter(|&at| at < layout.shape()[axis])? as isize
                    * layout.strides()[axis]
            }
            None => 0,
        };
        let step = |(at, rest): (usize, usize), &(len, stride): &(usize, usize)| {
            (at + rest % len * stride, rest / len)
        };
        Some(outer.iter().fold((first.wrapping_add_signed(moved), number % each), step).0)
    };
    let Ok(file) = mapping.file.get() else { return Ok(()) };
    let is_cached = |at: usize| cache::is_cached(file, at, mapping.region.as_ptr().addr() + at);
    if (0..count).step_by(count.div_ceil(SAMPLES)).filter_map(start_of).all(is_cached) {
        mapping.trust.store(TRUSTED_RUNS, Relaxed);
        return Ok(());
    }
    // Reading ahead more than fits in memory would evict the first pages before they are used.
    let room = sys::available_bytes().map_or(usize::MAX, |free| free as usize / 2);
    let count = count.min(room / run.next_multiple_of(page));
    for batch in (0..count).step_by(4096) {
        let starts = (batch..count.min(batch + 4096)).filter_map(&start_of);
        blocking::detached(|| starts.for_each(|at| cache::request(file, at..at + run)));
        blocking::poll()?;
    }
    Ok(())
}
