//! Brings a backend's elements to the host: for one operation, or as a window.

use std::{sync::Arc, time::Duration};

use super::{Elements, Route, copy, host};
use crate::{
    dtype::DType,
    error::Result,
    layout::Order,
    lease::{self, Finish, Mode, Pace, Scope, Terms},
    memory::{Memory, Pin},
    raw::blocking,
};

/// Pins the span of `remote`, and returns the same elements in the pin.
fn pinned(remote: &Elements, mode: Mode) -> Result<(Elements, Pin)> {
    let span = remote.layout.span();
    let pin = remote.memory.pin(span.clone(), mode)?;
    Ok((moved(remote, pin.host().clone(), span.start), pin))
}

/// The same for a caller that has a short lease on `remote`. The pin is then known by its
/// addresses, so that a lease on it does not wait for that one.
pub(super) fn pinned_apart(remote: &Elements, mode: Mode) -> Result<(Elements, Pin)> {
    let (mut host, pin) = pinned(remote, mode)?;
    host.memory = host.memory.part(0..host.memory.nbytes(), true);
    Ok((host, pin))
}

/// The same layout in a memory that has the bytes of `remote`'s from `start` on.
fn moved(remote: &Elements, memory: Memory, start: usize) -> Elements {
    Elements::new(memory, remote.dtype.clone(), remote.layout.counted_from(start))
}

/// Runs `work` with host elements in place of those that are a backend's. Only the first of `all`
/// may be written.
pub(crate) fn on_host<T: Send>(
    all: &[&Elements],
    first: Mode,
    work: impl FnOnce(&[Elements]) -> Result<T> + Send,
) -> Result<T> {
    let mode = |i: usize| if i == 0 { first } else { Mode::Read };
    let remote =
        || all.iter().enumerate().filter(|(_, side)| Route::of([**side]) == Route::Backend);
    let requests: Vec<_> = remote().map(|(i, side)| side.request(mode(i))).collect();
    let transfer = || {
        let (mut pins, mut hosts) = (Vec::new(), Vec::from_iter(all.iter().copied().cloned()));
        // Sources come first, so that each can be set aside before another pin is taken.
        for (i, side) in remote().rev() {
            if side.layout.is_empty() {
                hosts[i] = moved(side, Memory::heap(0)?, side.layout.offset());
                continue;
            }
            let (host, pin) = pinned_apart(side, mode(i))?;
            if i > 0 && (all[0].may_change(side) || (requests.len() > 1 && !side.memory.lends())) {
                let read = [host.request(Mode::Read)];
                hosts[i] = lease::briefly(&read, Pace::Quick, || host::set_aside(&host))?;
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
    lease::transferring(|| lease::briefly(&requests, Pace::OnThisThread, transfer))
}

/// The CPU's window on elements that are not on the host: a pin, or a copy to write back. They lie
/// directly in the lease `outer`, which then ends with the new window.
pub(crate) fn hosted(remote: &Elements, outer: &Arc<Scope>) -> Result<Elements> {
    let (mode, leased) = (outer.mode, &outer.layout);
    // A run with its gaps is brought over whole, so that `byte_view` can show it.
    let is_run = *leased != remote.layout;
    let mut whole = remote.with(leased.clone());
    if is_run {
        whole.dtype = DType::of::<u8>();
    }
    let (host, finish): (_, Finish) = if remote.memory.lends() {
        let (host, pin) = blocking::detached(|| pinned(&whole, mode))?;
        // `whole` holds the lease until the pin has ended.
        (host, Box::new(move || (blocking::detached(|| pin.end()), whole).0))
    } else {
        let staged = whole.room_on_heap(Order::C)?;
        copy(&staged, &whole)?;
        let host = staged.clone();
        (host, Box::new(move || if mode == Mode::Write { copy(&whole, &staged) } else { Ok(()) }))
    };
    // A lease that can end under a slice must lend none.
    let is_revocable = outer.may_be_revoked();
    if is_revocable {
        host.memory.export();
    }
    let open = |parent| {
        let terms =
            Terms { timeout: Some(Duration::ZERO), revocable: outer.revocable, counts: false };
        Scope::open(host.memory.keeper(), parent, (host.layout.clone(), mode), terms)
    };
    // The host memory can be reached past this window, by `View::memory` or by the backend, so it
    // needs a lease of its own. `outer` is one if both are in one domain, and a copy that lends no
    // slices can do without.
    let needs_guard = !host.is_in_domain_of(remote) && (remote.memory.lends() || !is_revocable);
    let guard = needs_guard.then(|| open(None)).transpose()?;
    let scope = open(Some(outer))?;
    scope.finish_with(Box::new(move || {
        drop(guard);
        finish()
    }));
    let host = if is_run { moved(remote, host.memory, leased.offset()) } else { host };
    Ok(Elements { scope: Some(scope), ..host })
}
