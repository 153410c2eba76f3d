//! Views of a backend's memory, as host views: for one operation, or as a window.

use std::{sync::Arc, time::Duration};

use super::View;
use crate::{
    error::Result,
    lease::{self, Mode, Pace, Scope, Terms},
    memory::{Memory, Pin},
    raw::blocking,
};

impl View {
    /// Begins an access to `self`'s span, and returns the same elements in the pin.
    fn pinned(&self, mode: Mode) -> Result<(Self, Pin)> {
        let span = self.layout.span();
        let pin = self.memory.pin(span.clone(), mode)?;
        Ok((self.moved_to(pin.host().clone(), span.start), pin))
    }

    /// The same for a caller that has a short lease on `self`. The pin is then known by its
    /// addresses, so that a lease on it does not wait for that one.
    pub(super) fn pinned_apart(&self, mode: Mode) -> Result<(Self, Pin)> {
        let (mut host, pin) = self.pinned(mode)?;
        host.memory = host.memory.part(0..host.memory.nbytes(), true);
        Ok((host, pin))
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
                let (host, pin) = view.pinned_apart(mode(i))?;
                if i > 0
                    && (views[0].may_change(view) || (requests.len() > 1 && !view.memory.lends()))
                {
                    let read = [host.request(&host.layout, Mode::Read)];
                    hosts[i] = lease::briefly(&read, Pace::Quick, || host.set_aside())?;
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
        Scope::transferring(|| lease::briefly(&requests, Pace::OnThisThread, transfer))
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
        // A lease that can end under a slice must lend none.
        let is_revocable = outer.may_be_revoked();
        if is_revocable {
            host.memory.export();
        }
        let open = |parent, counts| {
            let (timeout, revocable) = (Some(Duration::ZERO), outer.revocable);
            let terms = Terms { timeout, revocable, counts };
            Scope::open(host.memory.keeper(), parent, (host.layout.clone(), mode), terms)
        };
        // The host memory can be reached past this window, by `View::memory` or by the backend,
        // so it needs a lease of its own. `outer` is one if both are the same place, and a copy
        // that lends no slices can do without.
        let is_same = host.memory.place().domain == self.memory.place().domain;
        let needs_guard = !is_same && (self.memory.lends() || !is_revocable);
        let guard = needs_guard.then(|| open(None, false)).transpose()?;
        let scope = open(Some(outer), false)?;
        scope.finish_with(Box::new(move || {
            drop(guard);
            finish()
        }));
        let view =
            if *leased == self.layout { host } else { self.moved_to(host.memory, leased.offset()) };
        Ok(Self { writable: mode == Mode::Write, scope: Some(scope), ..view })
    }
}
