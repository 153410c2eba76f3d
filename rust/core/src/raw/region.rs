//! Runs of host memory and their owners.

use std::{
    any::Any,
    fs::File,
    io,
    marker::PhantomData,
    mem::MaybeUninit,
    ops::Range,
    ptr::NonNull,
    sync::{Arc, atomic::AtomicU64},
};

use bytemuck::Pod;
use memmap2::{MmapOptions, MmapRaw};

use super::{
    heap::{self, Contents},
    sys,
};
use crate::error::{Error, Result, bail, error};

/// A pointer, a length, and whatever keeps them valid.
pub(crate) struct Region {
    /// Valid for reads of `len` bytes, and for writes if `writable`, until `owner` drops.
    ptr: NonNull<u8>,
    /// At most `isize::MAX`.
    len: usize,
    writable: bool,
    owner: Box<dyn Any + Send + Sync>,
}

// SAFETY: the owner is `Send + Sync`, and the bytes belong to no thread (see the module's rules).
unsafe impl Send for Region {}
// SAFETY: as for `Send`.
unsafe impl Sync for Region {}

/// The system's refusal of a mapping. "Cannot allocate memory" alone would mislead.
fn refusal(doing: std::fmt::Arguments, cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::OutOfMemory => {
            Error::os(format_args!("cannot {doing} within the {}", sys::mapping_limits()), cause)
        }
        _ => Error::os(format_args!("cannot {doing}"), cause),
    }
}

impl Region {
    /// # Safety
    ///
    /// As for `Memory::from_raw_parts`.
    pub unsafe fn new(
        ptr: *mut u8,
        len: usize,
        writable: bool,
        owner: impl Send + Sync + 'static,
    ) -> Self {
        let ptr = NonNull::new(ptr).unwrap_or(NonNull::<u128>::dangling().cast());
        Self { ptr, len, writable, owner: Box::new(owner) }
    }

    pub fn zeroed(len: usize) -> Result<Self> {
        Self::allocate(len, Contents::Zeros)
    }

    #[inline]
    pub fn allocate(len: usize, contents: Contents) -> Result<Self> {
        let (ptr, owner) = heap::allocate(len, contents)
            .ok_or_else(|| error!(OutOfMemory, "cannot allocate {len} bytes"))?;
        Ok(Self { ptr, len, writable: true, owner: Box::new(owner) })
    }

    /// Bytes that the caller writes in full before anything reads them.
    pub fn unwritten(len: usize) -> Result<Self> {
        Self::allocate(len, Contents::Overwritten)
    }

    /// Zeroed pages of its own, of which only those that are used ever become resident.
    pub fn sparse(len: usize) -> Result<Self> {
        let map = MmapOptions::new().len(len).map_anon();
        Self::mapped(map.map(MmapRaw::from), len, true)
    }

    /// Zeroed pages that a forked child shares with its parent.
    #[cfg(feature = "cuda")]
    pub fn inherited(len: usize) -> Result<Self> {
        let (ptr, owner) = sys::map_inherited(len)
            .map_err(|cause| refusal(format_args!("map {len} bytes"), cause))?;
        Ok(Self { ptr, len, writable: true, owner: Box::new(owner) })
    }

    fn mapped(map: io::Result<MmapRaw>, len: usize, writable: bool) -> Result<Self> {
        let map = map.map_err(|cause| refusal(format_args!("map {len} bytes"), cause))?;
        let ptr = NonNull::new(map.as_mut_ptr()).expect("a mapping is not at address 0");
        Ok(Self { ptr, len: map.len(), writable, owner: Box::new(map) })
    }

    pub fn from_vec<T: Pod + Send + Sync>(mut items: Vec<T>) -> Self {
        let len = size_of_val(items.as_slice());
        let ptr = NonNull::new(items.as_mut_ptr().cast()).expect("a Vec's pointer is not null");
        Self { ptr, len, writable: true, owner: Box::new(items) }
    }

    /// Takes back the vector that [`from_vec`](Self::from_vec) took, and is left empty.
    pub fn take_vec<T: 'static>(&mut self) -> Option<Vec<T>> {
        let items = std::mem::take(self.owner.downcast_mut()?);
        self.len = 0;
        Some(items)
    }

    /// Maps the first `len` bytes of `file`, always writably. Writes to a mapping that is not
    /// `shared` stay in this process, and no swap is set aside for them.
    pub fn map(file: &File, len: usize, shared: bool) -> Result<Self> {
        if len == 0 {
            return Self::zeroed(0);
        }
        let mut options = MmapOptions::new();
        let map = if shared {
            options.len(len).map_raw(file)
        } else {
            // SAFETY: the hazard is a reference into a file that changes, and `MmapRaw` forms none.
            unsafe { options.len(len).no_reserve_swap().map_copy(file) }.map(MmapRaw::from)
        };
        Self::mapped(map, len, true)
    }

    /// Maps `bytes` of a file that cannot shrink, shared. They start on a page. Those beyond its
    /// end must not be touched, so the caller lends only parts that it has checked.
    pub fn map_range(file: &File, bytes: Range<usize>) -> Result<Self> {
        let map = sys::shm::prepare_to_map(file, bytes.end).and_then(|()| {
            MmapOptions::new().offset(bytes.start as u64).len(bytes.len()).map_raw(file)
        });
        Self::mapped(map, bytes.len(), true)
    }

    /// Maps whole pages of a [`Self::map_range`] anew, from the same `offset` of the same file. Unless they
    /// are `shared`, what is written to them from then on stays in this process, and a fork copies it.
    pub fn remap(&self, bytes: Range<usize>, file: &File, offset: usize, shared: bool) -> bool {
        let (len, page) = (bytes.len(), sys::page_size());
        assert!(self.owner.is::<MmapRaw>() && (bytes.start | len).is_multiple_of(page));
        let start = self.span().pointer(bytes.start as isize, &(0..len as i128), true);
        // SAFETY: these are whole pages of this region's own mapping, into which no reference is formed.
        let map = |shared| unsafe { sys::remap(start, len, (file, offset), shared) }.is_ok();
        // Failing for lack of memory may leave a hole. Fill it with a shared mapping, which needs none.
        map(shared) || map(true) && shared
    }

    /// Maps the first `len` bytes of `file`, shared, for reading alone.
    pub fn map_read_only(file: &File, len: usize) -> Result<Self> {
        let map = MmapOptions::new().len(len).map_raw_read_only(file);
        Self::mapped(map, len, false)
    }

    /// Maps the first `len` bytes of `file` privately, for a view that only reads.
    ///
    /// The pages are writable, so that a consumer that ignores the read-only flag cannot crash, unless
    /// the system rations such pages.
    pub fn map_to_read(file: &File, len: usize) -> Result<Self> {
        if (len == 0 || !sys::rations_private_pages())
            && let Ok(region) = Self::map(file, len, false)
        {
            return Ok(region);
        }
        Self::map_read_only(file, len)
    }

    /// Maps `bytes` of `file` privately and writably, and keeps `token` for as long as it does.
    pub fn map_private(
        file: &File,
        bytes: Range<usize>,
        token: impl Send + Sync + 'static,
    ) -> Result<Self> {
        let mut options = MmapOptions::new();
        options.offset(bytes.start as u64).len(bytes.len()).no_reserve_swap();
        // SAFETY: the hazard is a reference into a file that changes, and `MmapRaw` forms none.
        let map = unsafe { options.map_copy(file) }.map(MmapRaw::from);
        let region = Self::mapped(map, bytes.len(), true)?;
        Ok(Self { owner: Box::new((region.owner, token)), ..region })
    }

    /// Writes the word at `at` in one step, for others who are reading it.
    pub fn store_word(&self, at: usize, word: u64) {
        let place = self.span().pointer(at as isize, &(0..8), true).cast::<u64>();
        assert!(place.is_aligned());
        // SAFETY: the word is this region's, and aligned. No other reference is formed to it.
        unsafe { AtomicU64::from_ptr(place) }.store(word, std::sync::atomic::Ordering::SeqCst);
    }

    /// Waits until a shared mapping's pages are on the disk.
    pub fn flush(&self) -> io::Result<()> {
        self.owner.downcast_ref().map_or(Ok(()), MmapRaw::flush)
    }

    /// Some of the region that `owner` has, and keeps for as long as it lives.
    pub fn part<T: AsRef<Self> + Send + Sync + 'static>(
        owner: &Arc<T>,
        bytes: Range<usize>,
    ) -> Self {
        let whole: &Self = T::as_ref(owner);
        let ptr = whole.span().pointer(bytes.start as isize, &(0..bytes.len() as i128), false);
        let ptr = NonNull::new(ptr).expect("it lies in a region");
        Self { ptr, len: bytes.len(), owner: Box::new(owner.clone()), ..*whole }
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.ptr.as_ptr()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_writable(&self) -> bool {
        self.writable
    }

    #[inline]
    pub fn span(&self) -> Span<'_> {
        Span {
            base: self.as_ptr(),
            start: 0,
            end: self.len,
            access: if self.writable { Access::Write } else { Access::Read },
            _life: PhantomData,
        }
    }
}

impl AsRef<Self> for Region {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// A shared mapping that every process treats as atomic words.
pub(crate) struct Words(Region);

impl Words {
    /// The file is a ledger, which never shrinks. `words` start on a page.
    pub fn map(file: &File, words: Range<usize>) -> Result<Self> {
        let status =
            file.metadata().map_err(|cause| Error::os("cannot map shared words", cause))?;
        if status.len() < 8 * words.end as u64 {
            bail!(Closed, "this shared memory is still being made, or is not what it is taken for");
        }
        Region::map_range(file, 8 * words.start..8 * words.end).map(Self)
    }
}

impl std::ops::Deref for Words {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the region is page-aligned, writable, and lives as long as `self`. Nothing else
        // in this process reaches it, and atomics tolerate other processes' writes.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len / 8) }
    }
}

/// The part of a region, or of a slice, that an operation may touch.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    /// Bytes `start..end` from here are valid for `'a`, in the way that `access` says.
    base: *mut u8,
    start: usize,
    end: usize,
    access: Access,
    _life: PhantomData<&'a [u8]>,
}

/// Word-sized, since a `bool` would leave padding in `Span`, and copying around that stalls the CPU.
#[derive(Clone, Copy, PartialEq)]
#[repr(usize)]
enum Access {
    Read,
    Write,
}

// SAFETY: the bytes belong to no thread (see the module's rules).
unsafe impl Send for Span<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Span<'_> {}

impl<'a> Span<'a> {
    /// # Safety
    ///
    /// The bytes lie in one allocation. Those that will be accessed are valid for `'a`, for writes
    /// too if `writable`, and nothing else writes them, nor reads them if `writable`.
    #[inline]
    pub unsafe fn new(base: *mut u8, len: usize, writable: bool) -> Self {
        let access = if writable { Access::Write } else { Access::Read };
        Self { base, start: 0, end: len, access, _life: PhantomData }
    }

    /// The position after its last byte.
    #[inline]
    pub fn len(&self) -> usize {
        self.end
    }

    #[inline]
    pub fn of(bytes: &'a [u8]) -> Self {
        let base = bytes.as_ptr().cast_mut();
        Self { base, start: 0, end: bytes.len(), access: Access::Read, _life: PhantomData }
    }

    #[inline]
    pub fn of_mut(bytes: &'a mut [u8]) -> Self {
        Self {
            base: bytes.as_mut_ptr(),
            start: 0,
            end: bytes.len(),
            access: Access::Write,
            _life: PhantomData,
        }
    }

    /// For bytes that are written before they are read.
    #[inline]
    pub fn of_unwritten(bytes: &'a mut [MaybeUninit<u8>]) -> Self {
        let base = bytes.as_mut_ptr().cast();
        Self { base, start: 0, end: bytes.len(), access: Access::Write, _life: PhantomData }
    }

    #[inline]
    pub fn is_writable(&self) -> bool {
        self.access == Access::Write
    }

    #[inline]
    pub fn read_only(self) -> Self {
        Self { access: Access::Read, ..self }
    }

    /// Leaves out everything but `range`. Positions still count from the same base.
    #[inline]
    pub fn within(self, range: Range<usize>) -> Self {
        Self { start: self.start.max(range.start), end: self.end.min(range.end), ..self }
    }

    /// The bytes from position `at` on, with positions that count from there.
    #[inline]
    pub fn rebased(self, at: usize) -> Self {
        let (start, end) = (self.start.saturating_sub(at), self.end.saturating_sub(at));
        Self { base: self.base.wrapping_add(at), start, end, ..self }
    }

    /// The pointer that positions count from.
    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.base
    }

    /// The same as a number.
    #[inline]
    pub fn address(&self) -> usize {
        self.base.addr()
    }

    /// A pointer to position `at`, from which the offsets in `reach` can be read, and written if
    /// `write`. Panics if they cannot.
    #[inline]
    pub fn pointer(&self, at: isize, reach: &Range<i128>, write: bool) -> *mut u8 {
        let (start, end) = (at as i128 + reach.start, at as i128 + reach.end);
        assert!(self.start as i128 <= start && end <= self.end as i128, "a copy left its span");
        assert!(self.access == Access::Write || !write, "a copy wrote to read-only memory");
        self.base.wrapping_offset(at)
    }

    /// Copies `bytes` to position `at`.
    #[inline]
    pub fn write(&self, at: usize, bytes: &[u8]) {
        let dst = self.pointer(at as isize, &(0..bytes.len() as i128), true);
        // SAFETY: `pointer` checked the destination, and `bytes` is a slice of that length.
        unsafe { dst.copy_from(bytes.as_ptr(), bytes.len()) }
    }

    /// Copies `len` bytes to position `at`, from position `from` of `src`. The two may overlap.
    #[inline(always)]
    pub fn move_from(&self, at: usize, src: Span, from: usize, len: usize) {
        let reach = 0..len as i128;
        let (dst, src) =
            (self.pointer(at as isize, &reach, true), src.pointer(from as isize, &reach, false));
        // SAFETY: `pointer` checked both runs.
        unsafe { dst.copy_from(src, len) }
    }

    /// Copies out the bytes at `at`.
    #[inline]
    pub fn read(&self, at: usize, into: &mut [u8]) {
        let src = self.pointer(at as isize, &(0..into.len() as i128), false);
        // SAFETY: `pointer` checked the source, and `into` is a slice of that length.
        unsafe { src.copy_to(into.as_mut_ptr(), into.len()) }
    }
}
