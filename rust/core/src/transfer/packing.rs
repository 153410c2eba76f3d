//! Packs elements for a file, a few megabytes at a time.

use super::{Elements, Route, backend};
use crate::{
    dtype::{Casting, DType, Scalar},
    engine::{self, Operand},
    error::{Result, bail, reserve},
    layout::{Dims, Layout, Order},
    lease::{self, Mode, Pace},
    plan::{LINE, Side},
    raw::{Faults, Span, blocking},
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
}

/// A tensor, and what it is stored as.
pub(crate) struct Entry<'a> {
    pub name: &'a str,
    pub elements: &'a Elements,
    pub dtype: DType,
    pub nbytes: usize,
}

type Sink<'a> = dyn FnMut(Packed) -> Result<()> + Send + 'a;

/// Hands `sink` each entry's number and its elements, as its `dtype`. All show one moment. If it
/// `calls_back`, `sink` runs the user's code, and so stays on this thread. An entry's runs come
/// `in_order`, or else in whichever is quickest.
pub(crate) fn pack(
    entries: &[Entry],
    calls_back: bool,
    in_order: bool,
    sink: &mut (dyn FnMut(usize, Packed) -> Result<()> + Send),
) -> Result<()> {
    let group = |remote: bool| {
        let belongs = move |src| (Route::of([src]) == Route::Backend) == remote;
        entries.iter().enumerate().filter(move |(_, entry)| belongs(entry.elements))
    };
    let [local, remote] = [false, true]
        .map(|remote| Vec::from_iter(group(remote).flat_map(|(_, entry)| entry.elements.reads())));
    entries.iter().try_for_each(|entry| entry.elements.settle())?;
    let mut buffer = Vec::new();
    let mut pack_all = |remote: bool| {
        group(remote).try_for_each(|(i, entry)| {
            let packer = Packer { entry, buffer: &mut buffer, in_order, zeros: Zeros::Before };
            packer.pack(&mut |bytes| sink(i, bytes))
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

/// Whether a tensor's values have all been zeros so far.
#[derive(PartialEq)]
enum Zeros {
    /// They were before the cast, too.
    Before,
    /// Only after it.
    After,
    No,
}

/// Packs one entry, which the caller has leased, and fails if the cast loses its values.
struct Packer<'a> {
    entry: &'a Entry<'a>,
    buffer: &'a mut Vec<u8>,
    in_order: bool,
    zeros: Zeros,
}

impl Packer<'_> {
    fn pack(mut self, sink: &mut Sink) -> Result<()> {
        let src = self.entry.elements;
        match Route::of([src]) {
            _ if src.layout.is_empty() => {}
            Route::Host => self.pack_chunks(src, sink)?,
            #[cfg(feature = "cuda")]
            Route::Device => {
                let dtype = &self.entry.dtype;
                let shape = chunk_shape(src, dtype, Dims::from_elem(1, src.layout.ndim()));
                for (part, place) in chunks(src, dtype, &shape)? {
                    let (part, staged) =
                        (src.with(part.clone()), src.with(part).room_on_heap(Order::C)?);
                    super::copy_leased(&staged, &part)?;
                    let moved = |run: Packed| sink(Packed { at: place.offset() + run.at, ..run });
                    self.pack_chunks(&staged, &mut { moved })?;
                }
            }
            Route::Backend => {
                let (host, pin) = backend::pinned_apart(src, Mode::Read)?;
                let work = || self.pack_chunks(&host, sink);
                lease::briefly(&[host.request(Mode::Read)], Pace::Quick, work)?;
                drop(host);
                pin.end()?;
            }
        }
        match self.zeros {
            Zeros::After => self.refuse("all of its values would be zero"),
            _ => Ok(()),
        }
    }

    fn refuse(&self, why: &str) -> Result<()> {
        let Entry { name, dtype, .. } = self.entry;
        bail!(Overflow + KeepTensor, "cannot cast tensor '{name}' to {dtype}: {why}")
    }

    fn pack_chunks(&mut self, src: &Elements, sink: &mut Sink) -> Result<()> {
        let dtype = &self.entry.dtype;
        let narrows = Casting::Safe.check(&src.dtype, dtype).is_err();
        let least = match self.in_order {
            true => Dims::from_elem(1, src.layout.ndim()),
            false => source_run(&src.layout),
        };
        let shape = chunk_shape(src, dtype, least);
        // The packed elements have a chunk's axes in one run as far as the first that is cut.
        let cut = shape.iter().zip(src.layout.shape()).rposition(|(len, whole)| len < whole);
        let mut run = shape.clone();
        run[..cut.unwrap_or(0)].fill(1);
        for (part, place) in chunks(src, dtype, &shape)? {
            blocking::check_stop()?;
            let src = Operand { layout: &part, ..src.operand() };
            Faults::take();
            let bytes = packed(src, dtype, self.buffer)?;
            if Faults::take().has(Faults::OVERFLOW) {
                return self.refuse("it has finite values that would be infinite or NaN");
            }
            if narrows && self.zeros != Zeros::No && !are_zeros(bytes, dtype) {
                self.zeros = Zeros::No;
            } else if narrows && self.zeros == Zeros::Before && !is_all_zero(src)? {
                self.zeros = Zeros::After;
            }
            let runs = place.tiles(&run)?;
            let mut pieces = bytes.chunks(bytes.len() / runs.len()).zip(runs);
            pieces.try_for_each(|(bytes, run)| sink(Packed { bytes, at: run.offset() }))?;
        }
        Ok(())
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
    for axis in Side::of(src).order {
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
    engine::copy_with_holes(Operand::new(Span::of_mut(bytes), layout, dtype), src).map(|()| &*bytes)
}

fn is_all_zero(src: Operand) -> Result<bool> {
    let wide = if src.dtype.scalar() == Some(Scalar::F64) { Scalar::F64 } else { Scalar::F32 };
    let wide = DType::from(wide).little_endian();
    Ok(are_zeros(packed(src, &wide, &mut Vec::new())?, &wide))
}

/// Whether some little-endian floats are all zeros, of either sign.
fn are_zeros(bytes: &[u8], dtype: &DType) -> bool {
    let is_last = |i: usize| (i + 1).is_multiple_of(dtype.itemsize());
    let unsigned: [u8; LINE] = std::array::from_fn(|i| if is_last(i) { 0x7f } else { 0xff });
    let bits = |line: &[u8]| line.iter().zip(&unsigned).fold(0, |all, (a, b)| all | a & b);
    bytes.chunks(LINE).all(|line| bits(line) == 0)
}
