//! Facts about the machine and this thread.

use std::{io, ops::Range, ptr, time::Duration};

use windows_sys::Win32::{
    Security::Cryptography::{BCRYPT_USE_SYSTEM_PREFERRED_RNG, BCryptGenRandom},
    System::{
        Performance::{QueryPerformanceCounter, QueryPerformanceFrequency},
        SystemInformation::{
            CacheInstruction, GetLogicalProcessorInformation, GlobalMemoryStatusEx, MEMORYSTATUSEX,
            RelationCache, SYSTEM_LOGICAL_PROCESSOR_INFORMATION,
        },
        Threading::GetCurrentThreadStackLimits,
    },
};

use super::call::check;

/// It is the same on x86-64 and on Arm. A mapping starts on a multiple of 64 KiB, which `memmap2` sees to.
#[inline]
pub(crate) fn page_size() -> usize {
    4096
}

/// The less of the memory that is free and what may still be committed.
pub(crate) fn available_bytes() -> Option<u64> {
    let mut status =
        MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the structure has the length that it states.
    check(unsafe { GlobalMemoryStatusEx(&mut status) }).ok()?;
    Some(status.ullAvailPhys.min(status.ullAvailPageFile))
}

/// The size of the first-level data cache.
pub(crate) fn cache_bytes() -> Option<usize> {
    type Entry = SYSTEM_LOGICAL_PROCESSOR_INFORMATION;
    let mut len = 0;
    // SAFETY: with a length of zero, it only says what length it needs.
    unsafe { GetLogicalProcessorInformation(ptr::null_mut(), &mut len) };
    let mut all = vec![Entry::default(); (len as usize).div_ceil(size_of::<Entry>())];
    // SAFETY: the list has at least `len` bytes.
    check(unsafe { GetLogicalProcessorInformation(all.as_mut_ptr(), &mut len) }).ok()?;
    let caches = all.iter().filter(|entry| entry.Relationship == RelationCache);
    // SAFETY: the relationship says which member of the union it is.
    let mut caches = caches.map(|entry| unsafe { entry.Anonymous.Cache });
    let found = caches.find(|cache| cache.Level == 1 && cache.Type != CacheInstruction);
    found.map(|cache| cache.Size as usize)
}

/// The addresses of this thread's stack.
pub(crate) fn stack_bounds() -> Option<Range<usize>> {
    let (mut low, mut high) = (0, 0);
    // SAFETY: the pointers are to locals.
    unsafe { GetCurrentThreadStackLimits(&mut low, &mut high) };
    Some(low..high)
}

/// A clock that all processes share, and that never goes back.
pub(crate) fn now() -> Duration {
    let (mut ticks, mut rate) = (0, 0);
    // SAFETY: the pointers are to locals.
    unsafe {
        QueryPerformanceCounter(&mut ticks);
        QueryPerformanceFrequency(&mut rate);
    }
    let (ticks, rate) = (ticks as u64, rate.max(1) as u64);
    Duration::new(ticks / rate, (ticks % rate * 1_000_000_000 / rate) as u32)
}

pub(crate) fn random_id() -> io::Result<u128> {
    let (mut id, source) = ([0; 16], BCRYPT_USE_SYSTEM_PREFERRED_RNG);
    // SAFETY: it fills the buffer, whose length it is given.
    match unsafe { BCryptGenRandom(ptr::null_mut(), id.as_mut_ptr(), id.len() as u32, source) } {
        0 => Ok(u128::from_le_bytes(id)),
        status => Err(io::Error::other(format!("BCryptGenRandom gave status {status:#x}"))),
    }
}
