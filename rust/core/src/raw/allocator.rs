//! An allocator with memory set aside for when the system's refuses. `reserve` says why.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::UnsafeCell,
    mem::MaybeUninit,
    sync::atomic::{
        AtomicU64,
        Ordering::{AcqRel, Relaxed, Release},
    },
};

use crate::error::reserve::{DRAWN, LARGEST};

/// `WORDS * 64` cells of `CELL` bytes. An allocation takes neighbouring cells of one word.
#[repr(C, align(64))]
struct Cells<const CELL: usize, const WORDS: usize> {
    bytes: UnsafeCell<MaybeUninit<[[[u8; CELL]; 64]; WORDS]>>,
    /// A bit for each cell that is in use.
    taken: [AtomicU64; WORDS],
}

// SAFETY: a cell is reached only by the allocation that set its bit.
unsafe impl<const CELL: usize, const WORDS: usize> Sync for Cells<CELL, WORDS> {}

impl<const CELL: usize, const WORDS: usize> Cells<CELL, WORDS> {
    const fn new() -> Self {
        let taken = [const { AtomicU64::new(0) }; WORDS];
        Self { bytes: UnsafeCell::new(MaybeUninit::uninit()), taken }
    }

    /// As many low bits as `size` bytes need cells.
    fn bits(size: usize) -> u64 {
        u64::MAX >> (64 - size.div_ceil(CELL))
    }

    fn take(&self, layout: Layout) -> Option<*mut u8> {
        if layout.size() > 64 * CELL || layout.align() > 64 {
            return None;
        }
        let bits = Self::bits(layout.size());
        let claim = |word: &AtomicU64, shift: &u32| {
            let free = |taken| (taken & bits << shift == 0).then_some(taken | bits << shift);
            word.fetch_update(AcqRel, Relaxed, free).is_ok()
        };
        self.taken.iter().enumerate().find_map(|(i, word)| {
            let shift = (0..=bits.leading_zeros()).find(|shift| claim(word, shift))?;
            Some(self.bytes.get().cast::<u8>().wrapping_add((64 * i + shift as usize) * CELL))
        })
    }

    /// The number of the cell at this address, if it is one.
    #[inline]
    fn cell(&self, at: *mut u8) -> Option<usize> {
        Some(at.addr().wrapping_sub(self.bytes.get().addr()) / CELL).filter(|&n| n < 64 * WORDS)
    }

    #[cold]
    fn give_back(&self, cell: usize, size: usize) {
        self.taken[cell / 64].fetch_and(!(Self::bits(size) << (cell % 64)), Release);
    }
}

// Untouched, they take addresses but no memory. The large cells hold the tables of any one plan.
static SMALL: Cells<128, 64> = Cells::new();
static LARGE: Cells<{ LARGEST / 64 }, 2> = Cells::new();

/// The system's allocator, with a reserve of 2.5 MiB for when that refuses.
pub struct WithReserve;

#[cold]
fn draw(layout: Layout) -> *mut u8 {
    let drawn = SMALL.take(layout).or_else(|| LARGE.take(layout));
    DRAWN.fetch_or(drawn.is_some(), Relaxed);
    drawn.unwrap_or_default()
}

// SAFETY: every block is the system's, or cells that are large and aligned enough and that nothing
// else has until they are given back. A block's address tells which.
unsafe impl GlobalAlloc for WithReserve {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the same contract.
        let block = unsafe { System.alloc(layout) };
        if block.is_null() { draw(layout) } else { block }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the same contract; a drawn block has room for the zeros.
        unsafe {
            let mut block = System.alloc_zeroed(layout);
            if block.is_null() {
                block = draw(layout);
                block.write_bytes(0, if block.is_null() { 0 } else { layout.size() });
            }
            block
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match (SMALL.cell(block), LARGE.cell(block)) {
            (Some(cell), _) => SMALL.give_back(cell, layout.size()),
            (_, Some(cell)) => LARGE.give_back(cell, layout.size()),
            // SAFETY: the same contract, and the block is the system's.
            _ => unsafe { System.dealloc(block, layout) },
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the same contract, which makes the new layout valid. A failed `realloc` leaves
        // the old block as it was.
        unsafe {
            if SMALL.cell(block).or(LARGE.cell(block)).is_none() {
                let grown = System.realloc(block, layout, size);
                if !grown.is_null() {
                    return grown;
                }
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_are_disjoint_run_out_and_come_back() {
        let (cells, mut rng) = (Cells::<64, 3>::new(), fastrand::Rng::with_seed(1));
        let (mut live, mut refused) = (Vec::<(usize, usize)>::new(), 0);
        for _ in 0..3000 {
            let size = rng.usize(1..=1500);
            let Some(block) = cells.take(Layout::array::<u8>(size).unwrap()) else {
                let (cell, size) = live.swap_remove(rng.usize(..live.len()));
                cells.give_back(cell, size);
                refused += 1;
                continue;
            };
            let start = 64 * cells.cell(block).unwrap();
            assert!(start + size <= 3 * 64 * 64);
            assert!(
                live.iter().all(|&(at, len)| 64 * at + len <= start || start + size <= 64 * at)
            );
            live.push((start / 64, size));
        }
        live.into_iter().for_each(|(cell, size)| cells.give_back(cell, size));
        assert!(refused > 0 && cells.taken.iter().all(|word| word.load(Relaxed) == 0));
    }
}
