//! Packs elements for a file, a few megabytes at a time.

use super::{Elements, Route, backend};
use crate::{
    dtype::{Casting, DType, Scalar},
    engine::{self, Operand},
    error::Result,
    layout::{Dims, Layout, Order},
    lease::{self, Mode, Pace},
    plan::{LINE, Side},
    raw::{Span, blocking},
    reserve,
};

/// The bytes that are packed at a time.
const CHUNK: usize = 4 << 20;

/// The bytes that a chunk reads of the source in one piece, if it has such runs.
const SOURCE_RUN: usize = 2 * LINE;

/// A run of a source's elements, in C order.
#[derive(Clone, Copy)]
pub(crate) struct Packed<'a> {
    pub bytes: &'a [u8],
    /// Where they start among all of its bytes.
    pub at: usize,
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
    sources.iter().try_for_each(|(src, _)| src.memory.settle())?;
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
        Route::Device => {
            let shape = chunk_shape(src, dtype, Dims::from_elem(1, src.layout.ndim()));
            chunks(src, dtype, &shape)?.try_for_each(|(part, place)| {
                let (part, staged) =
                    (src.with(part.clone()), src.with(part).room_on_heap(Order::C)?);
                super::copy_leased(&staged, &part)?;
                let moved = &mut |run: Packed| sink(Packed { at: place.offset() + run.at, ..run });
                pack_chunks(&staged, dtype, buffer, moved)
            })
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

/// A chunk's shape: at least `least`, and then all of the inner axes that fit, and part of the next.
fn chunk_shape(src: &Elements, dtype: &DType, mut least: Dims<usize>) -> Dims<usize> {
    let widest = dtype.itemsize().max(src.dtype.scalar().map_or(1, Scalar::size));
    let mut room = (CHUNK / widest).max(1) * dtype.block_size() / least.iter().product::<usize>();
    for (len, &whole) in least.iter_mut().zip(src.layout.shape()).rev() {
        let grown = (room * *len).clamp(*len, whole);
        (*len, room) = (grown, room * *len / grown);
    }
    least
}

/// The least box that reads runs of the source. Of a long, narrow matrix that is transposed, a chunk of
/// one row would read every cache line for a single item of each.
fn source_run(src: &Layout) -> Dims<usize> {
    let mut lens = Dims::from_elem(1, src.ndim());
    for axis in Side::new(src.itemsize(), src.shape(), src.strides()).order {
        let stride = src.strides()[axis].unsigned_abs();
        let room = SOURCE_RUN / stride.max(lens.iter().product::<usize>() * src.itemsize());
        lens[axis] = if src.block_size() == 1 { room.clamp(1, src.shape()[axis]) } else { 1 };
    }
    lens
}

/// Each chunk of `shape`: in the source, and in the packed elements.
fn chunks(
    src: &Elements,
    dtype: &DType,
    shape: &[usize],
) -> Result<impl Iterator<Item = (Layout, Layout)> + use<>> {
    Ok(src.layout.tiles(shape)?.zip(dtype.layout(src.layout.shape(), None, 0)?.tiles(shape)?))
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
    let shape = chunk_shape(src, dtype, source_run(&src.layout));
    // The packed elements have a chunk's axes in one run as far as the first that is cut.
    let cut = shape.iter().zip(src.layout.shape()).rposition(|(len, whole)| len < whole);
    let mut run = shape.clone();
    run[..cut.unwrap_or(0)].fill(1);
    chunks(src, dtype, &shape)?.try_for_each(|(part, place)| {
        blocking::check_stop()?;
        let src = Operand { layout: &part, ..src.operand() };
        let bytes = packed(src, dtype, buffer)?;
        let overflowed = narrows && has_overflowed(src, dtype, bytes)?;
        narrows &= !overflowed;
        let runs = place.tiles(&run)?;
        let mut pieces = bytes.chunks(bytes.len() / runs.len()).zip(runs);
        pieces.try_for_each(|(bytes, run)| sink(Packed { bytes, at: run.offset(), overflowed }))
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
