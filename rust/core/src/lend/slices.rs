//! The slices that a window lends.

use std::ptr::slice_from_raw_parts_mut;

use crate::{
    dtype::Element,
    error::{Result, bail},
    layout::Order,
    view::Window,
};

impl Window {
    /// The elements as one slice. They must be `T`s, aligned and C-contiguous, in heap memory
    /// whose address was never exported; each failing has an error kind of its own.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.check_private()?;
        // SAFETY: nothing outside the leases can reach private memory.
        unsafe { self.as_slice_unchecked() }
    }

    /// Like [`as_slice`](Self::as_slice), for a window mapped to write.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        self.check_private()?;
        // SAFETY: as for `as_slice`.
        unsafe { self.as_mut_slice_unchecked() }
    }

    /// The runs along the last axis, in C order. Only that axis need be contiguous, as in a tile.
    pub fn rows<T: Element>(&self) -> Result<impl Iterator<Item = &[T]>> {
        self.check_private()?;
        // SAFETY: the rows are valid and leased (see `runs`), and the memory is private.
        Ok(self.runs::<T>(1, false)?.map(|row| unsafe { &*row }))
    }

    /// Like [`rows`](Self::rows), for a window mapped to write.
    pub fn rows_mut<T: Element>(&mut self) -> Result<impl Iterator<Item = &mut [T]>> {
        self.check_private()?;
        // SAFETY: as for `rows`. A writable view's rows are disjoint, and each is given once.
        Ok(self.runs::<T>(1, true)?.map(|row| unsafe { &mut *row }))
    }

    /// [`as_slice`](Self::as_slice) for any memory.
    ///
    /// # Safety
    ///
    /// While the slice lives, nothing that ignores the leases writes these bytes: no holder of a
    /// raw pointer, no other process.
    pub unsafe fn as_slice_unchecked<T: Element>(&self) -> Result<&[T]> {
        // SAFETY: the run is valid and leased (see `runs`); the caller rules out other writers.
        Ok(self.runs::<T>(usize::MAX, false)?.next().map_or(&[], |all| unsafe { &*all }))
    }

    /// [`as_mut_slice`](Self::as_mut_slice) for any memory.
    ///
    /// # Safety
    ///
    /// While the slice lives, nothing that ignores the leases reads or writes these bytes.
    pub unsafe fn as_mut_slice_unchecked<T: Element>(&mut self) -> Result<&mut [T]> {
        // SAFETY: as above; the lease is exclusive, and `&mut self` ends this window's other loans.
        Ok(self.runs::<T>(usize::MAX, true)?.next().map_or(&mut [], |all| unsafe { &mut *all }))
    }

    pub(super) fn check_private(&self) -> Result<()> {
        if !self.is_closed() && !self.view.memory().is_private() {
            bail!(
                Foreign,
                "code outside the leases could be writing this {} memory. Copy with to_vec, or \
                 use as_slice_unchecked.",
                self.view.memory().kind()
            );
        }
        Ok(())
    }

    /// Fails unless the items are aligned `T`s, that may be written if `write`.
    pub(super) fn check_items<T: Element>(&self, write: bool) -> Result<()> {
        let (view, layout) = (&self.view, self.view.layout());
        view.check_type::<T>()?;
        if write && view.is_readonly() {
            bail!(ReadOnly, "the window on {layout} was mapped to read");
        }
        if !view.is_aligned() {
            bail!(Misaligned, "{layout} is not aligned for {}. Copy with to_vec.", view.dtype());
        }
        Ok(())
    }

    /// The runs that the last `axes` axes form; none if the window is closed.
    ///
    /// Each is in bounds, aligned, and made of valid `T`s. The lease covers them for as long as
    /// `self` is borrowed: only `&mut self` ends it, and no view shares its scope.
    fn runs<T: Element>(&self, axes: usize, write: bool) -> Result<impl Iterator<Item = *mut [T]>> {
        let (view, layout) = (&self.view, self.view.layout());
        self.check_items::<T>(write)?;
        let outer = vec![1; layout.ndim().saturating_sub(axes)];
        let mut runs = layout.tiles(&outer)?.peekable();
        if runs.peek().is_some_and(|run| !run.is_contiguous(Order::C)) {
            bail!(NeedsCopy, "{layout} is not contiguous. Use rows, or copy with to_vec.");
        }
        let (span, lends) = (view.memory().span(), !self.is_closed() && !layout.is_empty());
        Ok(runs.take_while(move |_| lends).map(move |run| {
            let start = span.pointer(run.offset() as isize, &(0..run.nbytes() as i128), write);
            slice_from_raw_parts_mut(start.cast(), run.size())
        }))
    }
}
