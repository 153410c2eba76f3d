//! Memories on their way to another process: whole segments, and blocks of arenas.

use super::{Handle, Held, Memory, MemoryKind, Storage, Store, segment, segments};
use crate::{
    error::{Result, error},
    memory::control::Ref,
};

impl Memory {
    /// Its hold on an arena, if it is a block of one.
    #[inline]
    pub(crate) fn held(&self) -> Option<&Held> {
        if let Storage::Block(block) = &self.0.storage { Some(&block.1) } else { None }
    }

    /// The whole segment: its arena's memory if it is a block, and otherwise itself.
    fn root(&self) -> &Self {
        self.held().map_or(self, |held| &held.store.root)
    }

    /// A token for shared memory, or for a file that is not mapped copy-on-write.
    pub fn handle(&self) -> Result<Handle> {
        let mut handle = self.root().segment_handle()?;
        handle.block = self.held().map_or(0, |held| held.block.packed());
        Ok(handle)
    }

    /// Whether [`handle`](Self::handle) applies to it.
    pub fn has_handle(&self) -> bool {
        segments::attachable(self.root()).is_some_and(|mapping| {
            self.kind() == MemoryKind::Shared || segment::can_send(&mapping.file)
        })
    }

    /// A handle that stays good until it is first attached, even if this memory is dropped.
    pub(crate) fn send(&self) -> Result<Handle> {
        let mut handle = self.handle()?;
        handle.ticket = segments::issue(segments::publish(self.root())?)?;
        if let Some(held) = self.held() {
            held.store.attach_to(handle.ticket, Some(held.block));
        }
        Ok(handle)
    }

    /// Maps the memory that `handle` names. A process maps it once, however often it attaches.
    pub fn attach(handle: &Handle) -> Result<Self> {
        Self::attach_for_now(handle).inspect(|memory| memory.acknowledge(handle))
    }

    /// The same, but its sender goes on holding it until it is [acknowledged](Self::acknowledge).
    pub(crate) fn attach_for_now(handle: &Handle) -> Result<Self> {
        let segment = Self::attach_segment(handle)?;
        if handle.block == 0 {
            return Ok(segment);
        }
        let reused =
            || error!(Closed, "every holder of the arena's block let go, and it has been reused");
        Store::receive(segment, Ref::unpacked(handle.block))?.ok_or_else(reused)
    }

    pub(crate) fn acknowledge(&self, handle: &Handle) {
        // A spare, or a lost memory, is of another segment.
        if let Some(segment) = segments::publish(self.root()).ok().filter(|it| it.id == handle.id())
        {
            segment.ledger.tear_up(handle.ticket);
        } else {
            handle.decline();
        }
    }
}
