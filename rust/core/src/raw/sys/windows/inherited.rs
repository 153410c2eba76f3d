//! Anonymous pages. With no fork, there is no child to share them with.

use std::{io, ptr::NonNull};

use memmap2::{MmapOptions, MmapRaw};

/// The first of `len` zeroed bytes, which are valid while their owner lives.
pub(crate) fn map_inherited(len: usize) -> io::Result<(NonNull<u8>, MmapRaw)> {
    let map = MmapRaw::from(MmapOptions::new().len(len).map_anon()?);
    Ok((NonNull::new(map.as_mut_ptr()).expect("a mapping is not at address 0"), map))
}
