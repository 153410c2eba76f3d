//! Packs elements for a file, a few megabytes at a time.

use super::{Elements, Route, backend};
use crate::{
    dtype::{Casting, DType, Scalar},
    engine::{self, Operand},
    error::Result,
    layout::{Dims, Layout, Order},
    lease::{self, Mode, Pace},
    raw::{Span, blocking},
    reserve,
};

/// The bytes that are packed at a time.
const CHUNK: usize = 4 << 20;

/// Some of a source's elements, in C order.
#[derive(Clone, Copy)]
pub(crate) struct Packed<'a> {
    pub bytes: &'a [u8],
    /// Whether the cast made a finite value infinite or NaN.
    pub overflowed: bool,
}

type Sink<'a> = dyn FnMut(Packed) -> Result<()> + Send + 'a;

/// Hands `sink` each source's number and its elements, as its `dtype`. All show one moment. If it
/// `calls_back`, `sink` runs the user's code, and so stays on this thread.
pub(crate) fn stream(
    sources: &[(&Elements, DType)],
    calls_back: bool,
    sink: &mut (dyn FnMut(usize, Packed) -> Result<()> + Send),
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
    if remote.is_empty() && !calls_back {
        return lease::briefly(&local, pace, || pack_all(false));
    }
    // Every transfer takes a backend's lease, then its pin, then the host's lease. So no pin is
    // taken here until the host's leases have ended.
    let both = || {
        lease::briefly(&local, Pace::OnThisThread, || pack_all(false)).and_then(|()| pack_all(true))
    };
    lease::transferring(|| lease::briefly(&remote, Pace::OnThisThread, both))
}

/// Streams elements that the caller has leased.
fn pack(src: &Elements, dtype: &DType, buffer: &mut Vec<u8>, sink: &mut Sink) -> Result<()> {
    match Route::of(src, &[]) {
        _ if src.layout.is_empty() => Ok(()),
        Route::Host => pack_chunks(src, dtype, buffer, sink),
        #[cfg(feature = "cuda")]
        Route::Device => chunks(src, dtype)?.try_for_each(|part| {
            let (part, staged) = (src.with(part.clone()), src.with(part).room_on_heap(Order::C)?);
            super::copy_leased(&staged, &part)
                .and_then(|()| pack_chunks(&staged, dtype, buffer, sink))
        }),
        Route::Backend => {
            let (host, pin) = backend::pinned_apart(src, Mode::Read)?;
            let work = || pack_chunks(&host, dtype, buffer, sink);
            lease::briefly(&[host.request(Mode::Read)], Pace::Quick, work)?;
            drop(host);
            pin.end()
        }
    }
}

/// A chunk has all of the inner axes that fit, and part of the next.
fn chunks(src: &Elements, dtype: &DType) -> Result<impl Iterator<Item = Layout> + use<>> {
    let mut chunk = Dims::from_slice(src.layout.shape());
    let widest = dtype.itemsize().max(src.dtype.scalar().map_or(1, Scalar::size));
    let mut room = (CHUNK / widest).max(1) * dtype.block_size();
    for len in chunk.iter_mut().rev() {
        *len = room.min(*len).max(1);
        room /= *len;
    }
    src.layout.tiles(&chunk)
}

/// `src` as `dtype`, at the start of `buffer`.
fn packed<'a>(src: Operand, dtype: &DType, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
    let layout = &dtype.layout(src.layout.shape(), None, 0)?;
    if buffer.len() < layout.nbytes() {
        reserve::require(layout.nbytes(), "a buffer")?;
        *buffer = vec![0; layout.nbytes()];
    }
    let bytes = &mut buffer[..layout.nbytes()];
    engine::copy(&[Operand { span: Span::of_mut(bytes), layout, dtype }, src]).map(|()| &*bytes)
}

fn pack_chunks(src: &Elements, dtype: &DType, buffer: &mut Vec<u8>, sink: &mut Sink) -> Result<()> {
    let mut narrows = Casting::Safe.check(&src.dtype, dtype).is_err();
    chunks(src, dtype)?.try_for_each(|part| {
        blocking::check_stop()?;
        let src = Operand { layout: &part, ..src.operand() };
        let bytes = packed(src, dtype, buffer)?;
        let overflowed = narrows && has_overflowed(src, dtype, bytes)?;
        narrows &= !overflowed;
        sink(Packed { bytes, overflowed })
    })
}

/// A cast keeps what is not finite so. Any more such values in `bytes` than in `src` are overflows.
fn has_overflowed(src: Operand, dtype: &DType, bytes: &[u8]) -> Result<bool> {
    let after = not_finite(bytes, dtype)?;
    let wide = DType::from(if src.dtype.scalar() == Some(Scalar::F64) {
        Scalar::F64
    } else {
        Scalar::F32
    })
    .little_endian();
    Ok(after > 0 && after > not_finite(packed(src, &wide, &mut Vec::new())?, &wide)?)
}

/// How many of some little-endian floats are infinite or NaN.
fn not_finite(bytes: &[u8], dtype: &DType) -> Result<usize> {
    macro_rules! count {
        ($type:ty, $exponent:literal) => {{
            let is_odd = |item: &[u8; size_of::<$type>()]| <$type>::from_le_bytes(*item) & $exponent == $exponent;
            let items = bytes.as_chunks().0;
            // Nearly always there are none, which is several times quicker to find than their number.
            let any = items.iter().fold(false, |any, item| any | is_odd(item));
            if any { items.iter().filter(|item| is_odd(item)).count() } else { 0 }
        }};
    }
    Ok(match dtype.scalar() {
        Some(Scalar::F16) => count!(u16, 0x7c00),
        Some(Scalar::Bf16) => count!(u16, 0x7f80),
        Some(Scalar::F32) => count!(u32, 0x7f80_0000),
        Some(Scalar::F64) => count!(u64, 0x7ff0_0000_0000_0000),
        _ => {
            let (layout, wider) =
                (&Layout::bytes(0, bytes.len())?, DType::from(Scalar::Bf16).little_endian());
            not_finite(
                packed(Operand { span: Span::of(bytes), layout, dtype }, &wider, &mut Vec::new())?,
                &wider,
            )?
        }
    })
}
