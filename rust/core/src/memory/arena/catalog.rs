//! An arena's blocks by their room, as far as this process has read of them.
//!
//! With it a survey can look at a few blocks of one room, however many others the arena has ever needed.

use crate::{
    error::Result,
    memory::control::{Blocks, Idle, format::damaged},
    raw::sys,
};

/// Only a process that dies or stops as it makes a page of blocks leaves them unmade.
const MAX_UNMADE: usize = 1 << 14;

/// The blocks of one room.
#[derive(Default)]
pub(super) struct Class {
    /// In order. Of the blocks in one page, only the first.
    firsts: Vec<usize>,
    /// With the best to use last.
    pub idle: Vec<Idle>,
    /// The bytes allocated since the last survey.
    pub allocated: usize,
    /// How many blocks that survey found to be in use, beyond what the waiting messages account for.
    pub kept: usize,
    /// The steps that it was reckoned to take.
    pub cost: usize,
}

/// How many blocks of this room are made at a time.
pub(super) fn neighbours(room: usize) -> usize {
    (sys::page_size() / room).max(1)
}

pub(super) struct Catalog {
    /// By the logarithm of their room.
    pub classes: Vec<Class>,
    /// How many blocks have been read, and those among them that were still being made.
    read: usize,
    unmade: Vec<usize>,
}

impl Default for Catalog {
    fn default() -> Self {
        let classes = (0..=Blocks::END.ilog2()).map(|_| Class::default()).collect();
        Self { classes, read: 0, unmade: Vec::new() }
    }
}

impl Catalog {
    /// Lists a block if it starts a page. Returns how many blocks that covers.
    fn add(&mut self, blocks: Blocks, index: usize) -> usize {
        let Ok(room) = blocks.room(index) else {
            self.unmade.push(index);
            return 1;
        };
        if !room.start.is_multiple_of(sys::page_size()) {
            return 1;
        }
        let firsts = &mut self.classes[room.len().ilog2() as usize].firsts;
        firsts.insert(firsts.partition_point(|&other| other < index), index);
        neighbours(room.len())
    }

    /// The oldest blocks of a class, in order: `most` of them, or all that there are.
    pub fn oldest(&mut self, blocks: Blocks, class: usize, most: usize) -> Result<Vec<usize>> {
        let count = blocks.count();
        for index in std::mem::take(&mut self.unmade) {
            self.add(blocks, index);
        }
        while self.read < count {
            if self.unmade.len() > MAX_UNMADE {
                return Err(damaged("it counts blocks that were never made"));
            }
            self.read += self.add(blocks, self.read);
        }
        let page = |&first: &usize| first..count.min(first + neighbours(1 << class));
        Ok(self.classes[class].firsts.iter().flat_map(page).take(most).collect())
    }
}
