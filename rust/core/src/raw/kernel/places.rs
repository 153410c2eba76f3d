//! A walk, placed in memory.

use crate::plan::{Offsets, Walk};

/// The destination and the source of each lane of a vector.
pub(super) type Lanes = [(*mut u8, *const u8); 2];

/// The pointers that the walk's offsets count from.
#[derive(Clone, Copy)]
pub(super) struct Places<'a> {
    pub dst: *mut u8,
    pub src: *const u8,
    pub walk: &'a Walk,
}

impl Places<'_> {
    #[inline(always)]
    pub fn at(&self, offsets: Offsets) -> (*mut u8, *const u8) {
        (self.dst.wrapping_offset(offsets.dst), self.src.wrapping_offset(offsets.src))
    }

    #[inline(always)]
    pub fn for_each(&self, mut kernel: impl FnMut(*mut u8, *const u8)) {
        let &Walk { count, step, last, .. } = self.walk;
        for &start in self.walk.starts.as_slice() {
            let mut at = start;
            for i in 0..=count {
                let (dst, src) = self.at(if i < count { at } else { start + last });
                kernel(dst, src);
                at = at + step;
            }
        }
    }
}
