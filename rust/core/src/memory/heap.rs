//! Plain host memory: this library's own, and what others lend.

use std::{ops::Range, sync::Arc};

use bytemuck::Pod;

use super::{Inner, Memory, Site, Storage, exported};
use crate::{error::Result, raw::Region};

/// Keeps alive the host memory that a part is cut from.
struct Whole(Memory);

impl AsRef<Region> for Whole {
    fn as_ref(&self) -> &Region {
        let Site::Host(region) = self.0.site() else { unreachable!("only host memory has parts") };
        region
    }
}

impl Memory {
    /// `nbytes` zeroed bytes, aligned to at least 64.
    pub fn heap(nbytes: usize) -> Result<Self> {
        Region::zeroed(nbytes).map(Self::owned)
    }

    /// Takes over a vector's items without copying them.
    pub fn from_vec<T: Pod + Send + Sync>(items: Vec<T>) -> Self {
        Self::owned(Region::from_vec(items))
    }

    pub(crate) fn owned(region: Region) -> Self {
        Inner::new(Storage::Heap(region)).into()
    }

    #[inline]
    pub(crate) fn foreign(region: Region) -> Self {
        Inner::foreign(region).into()
    }

    /// Some of this host memory, as a memory of its own that its addresses identify.
    pub(crate) fn part(&self, bytes: Range<usize>, writable: bool) -> Self {
        let mut inner = Inner::foreign(Region::part(&Arc::new(Whole(self.clone())), bytes));
        inner.writable &= writable && self.is_writable();
        inner.into()
    }

    /// Gives back the vector that [`from_vec`](Self::from_vec) took, if nothing else refers to it.
    pub(crate) fn take_vec<T: 'static>(&mut self) -> Option<Vec<T>> {
        let inner = Arc::get_mut(&mut self.0)?;
        let Storage::Heap(region) = &mut inner.storage else { return None };
        region.take_vec().inspect(|_| inner.len = 0)
    }
}

impl Inner {
    #[inline]
    pub(super) fn foreign(region: Region) -> Self {
        let mut inner = Self::new(Storage::Foreign(region));
        inner.export = exported::State::foreign();
        inner
    }
}
