//! Packs elements for a file, a few megabytes at a time.

use super::{Elements, Route, backend};
use crate::{
    dtype::DType,
    engine::{self, Operand},
    error::Result,
    layout::Dims,
    lease::{self, Mode, Pace},
    raw::{Span, blocking},
    reserve,
};

/// The bytes that are packed at a time.
const CHUNK: usize = 4 << 20;

type Sink<'a> = dyn FnMut(&[u8]) -> Result<()> + Send + 'a;

/// Hands `sink` each source's number and its elements, in C order and as its `dtype`. All show one
/// moment.
pub(crate) fn stream(
    sources: &[(&Elements, DType)],
    sink: &mut (dyn FnMut(usize, &[u8]) -> Result<()> + Send),
) -> Result<()> {
    let group = |remote: bool| {
        let belongs = move |src| (Route::of(src, &[]) == Route::Backend) == remote;
        sources.iter().enumerate().filter(move |(_, (src, _))| belongs(src))
    };
    let [local, remote] = [false, true]
        .map(|remote| Vec::from_iter(group(remote).map(|(_, (src, _))| src.request(Mode::Read))));
    let mut buffer = Vec::new();
    let mut pack_all = |remote: bool| {
        group(remote).try_for_each(|(i, (src, dtype))| {
            pack(src, dtype, &mut buffer, &mut |bytes| sink(i, bytes))
        })
    };
    // A sink may be as slow as a disk, so even a few chunks are a long operation.
    let nbytes = local.iter().fold(0_usize, |sum, one| sum.saturating_add(one.layout.nbytes()));
    let pace = if nbytes > CHUNK { Pace::Long } else { Pace::Slow };
    if remote.is_empty() {
        return lease::briefly(&local, pace, || pack_all(false));
    }
    // Every transfer takes a backend's lease, then its pin, then the host's lease. So no pin is
    // taken here until the host's leases have ended.
    let both = || lease::briefly(&local, pace, || pack_all(false)).and_then(|()| pack_all(true));
    lease::transferring(|| lease::briefly(&remote, Pace::OnThisThread, both))
}

/// Streams elements that the caller has leased.
fn pack(src: &Elements, dtype: &DType, buffer: &mut Vec<u8>, sink: &mut Sink) -> Result<()> {
    match Route::of(src, &[]) {
        _ if src.layout.is_empty() => Ok(()),
        Route::Host => pack_chunks(src, dtype, buffer, sink),
        #[cfg(feature = "cuda")]
        Route::Device => {
            let staged = src.room_on_heap(crate::layout::Order::C)?;
            super::copy_leased(&staged, src)
                .and_then(|()| pack_chunks(&staged, dtype, buffer, sink))
        }
        Route::Backend => {
            let (host, pin) = backend::pinned_apart(src, Mode::Read)?;
            let work = || pack_chunks(&host, dtype, buffer, sink);
            lease::briefly(&[host.request(Mode::Read)], Pace::Quick, work)?;
            drop(host);
            pin.end()
        }
    }
}

fn pack_chunks(src: &Elements, dtype: &DType, buffer: &mut Vec<u8>, sink: &mut Sink) -> Result<()> {
    // A chunk has all of the inner axes that fit, and part of the next.
    let mut chunk = Dims::from_slice(src.layout.shape());
    let mut room = (CHUNK / dtype.itemsize()).max(1) * dtype.block_size();
    for len in chunk.iter_mut().rev() {
        *len = room.min(*len).max(1);
        room /= *len;
    }
    src.layout.tiles(&chunk)?.try_for_each(|part| {
        blocking::check_stop()?;
        let layout = &dtype.layout(part.shape(), None, 0)?;
        if buffer.len() < layout.nbytes() {
            reserve::require(layout.nbytes(), "a buffer")?;
            *buffer = vec![0; layout.nbytes()];
        }
        let bytes = &mut buffer[..layout.nbytes()];
        let dst = Operand { span: Span::of_mut(bytes), layout, dtype };
        engine::copy(&[dst, Operand { layout: &part, ..src.operand() }])?;
        sink(bytes)
    })
}
