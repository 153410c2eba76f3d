//! Memory from a pointer, a length and an owner.

use crate::{memory::Memory, raw::Region};

impl Memory {
    /// Wraps `len` bytes at `ptr`, which stay valid until `owner` is dropped.
    ///
    /// # Safety
    ///
    /// Until `owner` is dropped, on any thread, the bytes must be initialised host memory that is
    /// valid for reads, and for writes if `writable`. No Rust reference may be used to write them
    /// in that time, nor to read them if `writable`. `len` is at most `isize::MAX`. `ptr` may be
    /// null only if `len` is 0.
    pub unsafe fn from_raw_parts(
        ptr: *mut u8,
        len: usize,
        writable: bool,
        owner: impl Send + Sync + 'static,
    ) -> Self {
        // SAFETY: the same contract.
        Self::foreign(unsafe { Region::new(ptr, len, writable, owner) })
    }

    /// Wraps `len` bytes at `address` on a CUDA device: that one, or else the one that has the
    /// address. They stay valid until `owner` is dropped.
    ///
    /// # Safety
    ///
    /// Until `owner` is dropped, on any thread, the bytes must be valid for reads in the device's
    /// primary context, and for writes if `writable`. `len` is at most `isize::MAX`.
    #[cfg(feature = "cuda")]
    pub unsafe fn from_cuda_parts(
        device: Option<usize>,
        address: u64,
        len: usize,
        writable: bool,
        owner: impl Send + Sync + 'static,
    ) -> crate::Result<Self> {
        // SAFETY: the same contract.
        unsafe { crate::raw::cuda::Region::new(device, address, len, writable, owner) }
            .map(Self::lent_on_device)
    }
}
