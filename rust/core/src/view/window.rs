//! Taking and ending leases. The slices that a window lends are formed in `lend`.

use std::time::Duration;

use super::View;
use crate::{
    error::Result,
    lease::{Conflict, Mode, Scope, Terms},
    transfer::{self, Elements},
};

/// A lease on a view's bytes, which lends them as slices. Dropping it ends the lease.
///
/// A slice borrows its window, so it cannot outlive the lease:
///
/// ```compile_fail,E0502
/// # use strideview::{Mode, View};
/// let mut window = View::from_vec(vec![1_u8, 2], &[2]).unwrap().map(Mode::Read).unwrap();
/// let items = window.as_slice::<u8>().unwrap();
/// window.unmap().unwrap();
/// assert_eq!(items, [1, 2]);
/// ```
///
/// ```compile_fail,E0505
/// # use strideview::{Mode, View};
/// let mut window = View::from_vec(vec![1_u8, 2], &[2]).unwrap().map(Mode::Write).unwrap();
/// let items = window.as_mut_slice::<u8>().unwrap();
/// window.into_view().fill(0_u8).unwrap();
/// items[0] = 3;
/// ```
///
/// One window lends one mutable slice at a time:
///
/// ```compile_fail,E0499
/// # use strideview::{Mode, View};
/// let mut window = View::from_vec(vec![1_u8, 2], &[2]).unwrap().map(Mode::Write).unwrap();
/// let first = window.as_mut_slice::<u8>().unwrap();
/// let second = window.as_mut_slice::<u8>().unwrap();
/// first[0] = second[1];
/// ```
///
/// And only as types for which any bytes are valid:
///
/// ```compile_fail,E0277
/// # use strideview::{Mode, View};
/// let window = View::from_vec(vec![1_u8, 2], &[2]).unwrap().map(Mode::Read).unwrap();
/// window.as_slice::<bool>();
/// ```
#[derive(Debug)]
pub struct Window {
    /// It has a scope, which no other view shares.
    pub(crate) view: View,
}

impl Window {
    /// Ends the lease. From then on the window lends empty slices.
    ///
    /// A window on a backend's memory is written back first. If that fails, the lease still ends;
    /// dropping the window does the same, but cannot say so.
    pub fn unmap(&mut self) -> Result<()> {
        self.view.scope().map_or(Ok(()), Scope::unmap)
    }

    /// Whether the lease has ended, or belongs to the process that this one was forked from.
    pub fn is_closed(&self) -> bool {
        self.view.scope().is_none_or(|scope| scope.is_closed())
    }

    /// Gives up slices for a view inside the lease, which lasts until the view and all derived
    /// from it are dropped. Such views can be copied, and mapped no more strongly than this.
    pub fn into_view(self) -> View {
        self.view
    }
}

impl View {
    /// Leases this view's elements, or fails at once with the windows in the way.
    pub fn map(&self, mode: Mode) -> Result<Window> {
        self.map_timeout(mode, Some(Duration::ZERO))
    }

    /// Like [`map`](Self::map), waiting up to `timeout`, or for ever, for those windows to end.
    pub fn map_timeout(&self, mode: Mode, timeout: Option<Duration>) -> Result<Window> {
        Ok(Window { view: self.leased(mode, None, timeout, false)?.for_host()? })
    }

    /// The windows that would refuse [`map`](Self::map) now.
    pub fn conflicts(&self, mode: Mode) -> Result<Vec<Conflict>> {
        self.elements.request(mode).conflicts()
    }

    /// A view that has just been [`leased`](Self::leased), where the CPU can reach it.
    #[inline]
    pub(crate) fn for_host(self) -> Result<Self> {
        match self.elements.scope.as_ref().filter(|_| !self.memory().is_host_visible()) {
            Some(outer) => Ok(Self { elements: transfer::hosted(&self.elements, outer)?, ..self }),
            None => self.memory().settle().map(|()| self),
        }
    }

    /// This view inside a new lease: on its elements, or on the run `byte_view(nbytes)`.
    #[inline]
    pub(crate) fn leased(
        &self,
        mode: Mode,
        nbytes: Option<usize>,
        timeout: Option<Duration>,
        revocable: bool,
    ) -> Result<Self> {
        if mode == Mode::Write {
            self.check_writable()?;
        }
        // The run takes in the whole span, so that every element is inside the lease.
        let leased = match nbytes {
            Some(nbytes) => self.byte_run(Some(nbytes.max(self.layout().span().len())))?,
            None => self.layout().clone(),
        };
        let terms = Terms { timeout, revocable, counts: true };
        let outer = self.elements.scope.as_ref();
        let scope = Some(Scope::open(self.memory().keeper(), outer, (leased, mode), terms)?);
        let (memory, dtype, layout) =
            (self.memory().clone(), self.dtype().clone(), self.layout().clone());
        Ok(Self {
            elements: Elements { memory, dtype, layout, scope },
            writable: mode == Mode::Write,
        })
    }
}
