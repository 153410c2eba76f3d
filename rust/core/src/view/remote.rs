//! Views of a backend's memory, as host views: for one operation, or as a window.

use std::sync::Arc;

use super::View;
use crate::{
    blocking,
    error::Result,
    lease::{self, Mode, Scope},
    memory::{Memory, Pin},
};

impl View {
    /// Begins an access to `self`'s span, and returns the same elements in the pin.
    fn pinned(&self, mode: Mode) -> Result<(Self, Pin)> {
        let span = self.layout.span();
        let pin = self.memory.pin(span.clone(), mode)?;
        Ok((self.moved_to(pin.host().clone(), span.start), pin))
    }

    /// The same layout in a memory that has this one's bytes from `start` on.
    fn moved_to(&self, memory: Memory, start: usize) -> Self {
        let writable = self.writable && memory.is_writable();
        Self {
            memory,
            dtype: self.dtype.clone(),
            layout: self.layout.counted_from(start),
            writable,
            scope: None,
        }
    }

    /// Runs `work` with host views in place of those on a backend's memory. Only the first of
    /// `views` may be written.
    pub(crate) fn on_host<T: Send>(
        views: &[&Self],
        first: Mode,
        work: impl FnOnce(&[Self]) -> Result<T> + Send,
    ) -> Result<T> {
        if first == Mode::Write {
            views[0].check_writable()?;
        }
        let mode = |i: usize| if i == 0 { first } else { Mode::Read };
        let remote = || views.iter().enumerate().filter(|(_, view)| view.memory.has_backend());
        let requests: Vec<_> =
            remote().map(|(i, view)| view.request(&view.layout, mode(i))).collect();
        let transfer = || {
            let (mut pins, mut hosts) =
                (Vec::new(), Vec::from_iter(views.iter().copied().cloned()));
            // Sources come first, so that each can be set aside before another pin is taken.
            for (i, view) in remote().rev() {
                if view.layout.is_empty() {
                    hosts[i] = view.moved_to(Memory::heap(0)?, view.layout.offset());
                    continue;
                }
                let (mut host, pin) = view.pinned(mode(i))?;
                // These leases stand for the pin's bytes, which must not ask for the same again.
                host.memory = host.memory.part(0..host.memory.nbytes(), true);
                if i > 0
                    && (views[0].may_change(view) || (requests.len() > 1 && !view.memory.lends()))
                {
                    hosts[i] = host.set_aside()?;
                    drop(host);
                    pin.end()?;
                } else {
                    hosts[i] = host;
                    pins.push(pin);
                }
            }
            let result = work(&hosts);
            drop(hosts);
            let ended = pins.into_iter().try_for_each(Pin::end);
            result.and_then(|result| ended.map(|()| result))
        };
        Scope::transferring(|| lease::briefly(&requests, true, transfer))
    }

    /// The CPU's window on a leased view of a backend's memory: a pin, or a copy to write back.
    pub(super) fn hosted(self, outer: &Arc<Scope>) -> Result<Self> {
        let (mode, leased) = (outer.mode, &outer.layout);
        // A run with its gaps is brought over whole, so that `byte_view` can show it.
        let whole = if *leased == self.layout {
            self.clone()
        } else {
            self.byte_view(Some(leased.nbytes()))?
        };
        let (host, finish): (Self, Box<dyn FnOnce() -> Result<()> + Send>) = if self.memory.lends()
        {
            let (host, pin) = blocking::detached(|| whole.pinned(mode))?;
            // It holds the lease, as the other does.
            let held = whole.clone();
            (host, Box::new(move || (blocking::detached(|| pin.end()), held).0))
        } else {
            let (staged, whole) = (whole.copy(crate::Order::C)?, whole.clone());
            (
                staged.clone(),
                Box::new(
                    move || if mode == Mode::Write { whole.copy_from(&staged) } else { Ok(()) },
                ),
            )
        };
        if outer.revocable {
            host.memory.export();
        }
        let scope = Scope::open(
            &host.memory,
            Some(outer),
            (host.layout.clone(), mode),
            None,
            outer.revocable,
        )?;
        scope.finish_with(finish);
        let view =
            if *leased == self.layout { host } else { self.moved_to(host.memory, leased.offset()) };
        Ok(Self { writable: mode == Mode::Write, scope: Some(scope), ..view })
    }
}
