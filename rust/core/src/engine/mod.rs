//! Runs copies: picks a strategy, and deals the tiles to threads.

#[cfg(test)]
mod tests;
mod threads;
mod worker;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use smallvec::SmallVec;

pub use threads::{num_threads, set_num_threads};
use worker::Worker;

use crate::{
    dtype::DType,
    error::{Result, bail},
    layout::{Layout, Order},
    plan::{self, Axis, Job, Pass},
    raw::{
        Span,
        kernel::{Background, Isa, Measured, Runner},
        pool,
    },
};

/// A copy of at most this many bytes is one tile, and skips the machinery for cutting it.
const ONE_TILE: usize = 128 << 10;

/// The bytes, read and written, that make one more thread worth waking.
const PER_THREAD: usize = 192 << 10;

/// From this many bytes, read and written, the output would not stay in the cache anyway.
const STREAM_FROM: usize = 44 << 20;

/// Elements in memory, already broadcast to the destination's shape.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub span: Span<'a>,
    pub layout: &'a Layout,
    pub dtype: &'a DType,
}

/// The choices that change a copy's speed but not its result.
#[derive(Clone, Copy, Debug)]
struct Strategy {
    isa: Isa,
    threads: usize,
    streams: bool,
}

/// The name of the instruction set that copies use: the best that the CPU has and
/// `STRIDEVIEW_SIMD` allows. It is an error if that variable names none.
pub fn instruction_set() -> Result<&'static str> {
    Ok(Isa::chosen()?.name())
}

/// Copies operand 1 to operand 0, casting it, and scaling it by operands 2 and 3 if they are
/// there. The destination shares no byte with the others or itself.
#[inline]
pub(crate) fn copy(operands: &[Operand]) -> Result<()> {
    let (dst, src) = (&operands[0], &operands[1]);
    let (isa, bytes) = (Isa::chosen()?, dst.layout.nbytes());
    if bytes == 0 {
        return Ok(());
    }
    let is_plain = operands.len() == 2 && dst.dtype == src.dtype;
    // Whole rows move several times faster than items do, so more of them repay tiles and threads.
    let ease =
        if is_plain && bytes > ONE_TILE && moves_rows(dst.layout, src.layout) { 3 } else { 1 };
    if is_plain && bytes <= ease * ONE_TILE {
        copy_small(dst, src, isa);
        return Ok(());
    }
    let traffic = bytes.saturating_add(src.layout.nbytes());
    let threads = (traffic / (ease * PER_THREAD)).clamp(1, num_threads()?);
    copy_tiled(operands, Strategy { isa, threads, streams: traffic >= STREAM_FROM })
}

/// Whether both sides hold long runs along the last axis.
fn moves_rows(dst: &Layout, src: &Layout) -> bool {
    let packed = |layout: &Layout| layout.strides().last() == Some(&(layout.itemsize() as isize));
    packed(dst) && packed(src) && (src.is_contiguous(Order::C) || dst.shape().last() >= Some(&256))
}

#[inline]
fn cursor<'a>(operand: &Operand<'a>) -> Span<'a> {
    operand.span.within(operand.layout.span())
}

#[inline]
fn copy_small(dst: &Operand, src: &Operand, isa: Isa) {
    let axes = dst.layout.axes().zip(src.layout.strides());
    let axes = axes.map(|((len, dst), &src)| Axis { len, strides: [dst, src] });
    let bytes = Axis { len: dst.layout.itemsize(), strides: [1, 1] };
    let ends = [dst, src].map(|end| (cursor(end), end.layout.offset() as isize));
    let run = |pass: &Pass| {
        Runner::new(isa).run(&Measured::new(pass), ends, None, &mut Background::default())
    };
    if let (&[rows, columns], &[a, b], &[c, d], 1) =
        (dst.layout.shape(), dst.layout.strides(), src.layout.strides(), dst.layout.block_size())
        && let Some(pass) = &plan::tiny(
            bytes.len,
            [Axis { len: rows, strides: [a, c] }, Axis { len: columns, strides: [b, d] }],
        )
    {
        return run(pass);
    }
    plan::permute([bytes].into_iter().chain(axes.rev()), [0, 0], isa.caps(), |pass| run(&pass));
}

fn copy_tiled(operands: &[Operand], Strategy { isa, threads, streams }: Strategy) -> Result<()> {
    let spans: SmallVec<[_; 4]> = operands.iter().map(cursor).collect();
    let planned: SmallVec<[_; 4]> =
        operands.iter().map(|o| plan::Operand { layout: o.layout, dtype: o.dtype }).collect();
    let job = Job::new(&planned, [0, 1].map(|i| spans[i].address()), isa.caps(), streams);
    let tiles = job.tiles();
    // Each thread starts on a share of its own, which its cache may still hold from the last
    // copy, and then helps with the others' shares.
    let threads = threads.min(tiles);
    let share = tiles.div_ceil(threads);
    let batch = if threads == 1 { tiles } else { share.div_ceil(16) };
    let taken: SmallVec<[_; 8]> = (0..threads).map(|_| AtomicUsize::new(0)).collect();
    let arrived = AtomicUsize::new(0);
    pool::run(threads - 1, &|| {
        // A thread that cannot get scratch leaves the work to the others.
        let Some(mut worker) = Worker::new(&job, &spans, isa) else { return };
        let first = arrived.fetch_add(1, Relaxed);
        for owner in (first..first + threads).map(|i| i % threads) {
            let end = tiles.min((owner + 1) * share);
            while let start = owner * share + taken[owner].fetch_add(batch, Relaxed)
                && start < end
            {
                worker.run(start..end.min(start + batch), end);
            }
        }
        worker.flush();
    });
    if arrived.into_inner() == 0 {
        bail!(OutOfMemory, "cannot allocate {} bytes of scratch for a copy", plan::SCRATCH_BYTES);
    }
    Ok(())
}
