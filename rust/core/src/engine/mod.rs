//! Runs copies: picks a strategy, and deals the tiles to threads.

mod plans;
#[cfg(test)]
mod tests;
mod threads;
mod worker;

use std::{
    cell::Cell,
    ops::RangeInclusive,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use smallvec::SmallVec;

use plans::Plan;
pub use threads::{num_threads, set_num_threads};
use worker::Worker;

use crate::{
    dtype::DType,
    error::{Result, bail},
    layout::{Layout, Order},
    plan::{self, Axis, Effort, Pass},
    raw::{
        Span,
        blocking::{self, Stop},
        kernel::{Background, Cursor, Isa, Measured, Runner},
        pool,
    },
    reserve,
};

/// A plain copy of at most this many bytes is done by one thread, and in one piece if it is new.
const ONE_TILE: usize = 128 << 10;

/// Plans are remembered for sources of this many bytes. Smaller ones take as long to look up as to
/// plan, and the tiles of larger ones depend on their address.
const REMEMBERED: RangeInclusive<usize> = 512..=plan::FAR;

/// From this many bytes, read and written, a thorough plan repays itself in one run.
const THOROUGH_FROM: usize = 4 << 20;

/// The bytes, read and written, that make one more thread worth waking.
const PER_THREAD: usize = 192 << 10;

/// From this many bytes, read and written, the output would not stay in the cache anyway.
const STREAM_FROM: usize = 44 << 20;

/// The most tiles that a thread copies before it looks whether the copy is still wanted.
const MAX_BATCH: usize = 256;

/// Elements in memory, already broadcast to the destination's shape.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub span: Span<'a>,
    pub layout: &'a Layout,
    pub dtype: &'a DType,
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
    blocking::with_stack(|| copy_here(operands))
}

// Its frame is large, and must not be entered before the stack has been looked at.
#[inline(never)]
fn copy_here(operands: &[Operand]) -> Result<()> {
    let (dst, src) = (&operands[0], &operands[1]);
    let (isa, bytes) = (Isa::chosen()?, dst.layout.nbytes());
    if bytes == 0 {
        return Ok(());
    }
    let is_plain = operands.len() == 2 && dst.dtype == src.dtype;
    // Whole rows move several times faster than items do, so more of them repay tiles and threads.
    let is_easy = is_plain && bytes > 256 && moves_rows(dst.layout, src.layout);
    let ease = if is_easy { 3 } else { 1 };
    let is_small = is_plain && bytes <= ease * ONE_TILE;
    let traffic = bytes.saturating_add(src.layout.nbytes());
    let streams = traffic >= STREAM_FROM;
    let remembers = REMEMBERED.contains(&src.layout.nbytes()) && !streams && !(is_small && is_easy);
    if remembers || !is_small {
        prepare_thread()?;
    }
    let known = if remembers { plans::recall(operands, isa) } else { None };
    if is_small && known.is_none() {
        copy_small(dst, src, isa);
        return Ok(());
    }
    let threads =
        if is_small { 1 } else { (traffic / (ease * PER_THREAD)).clamp(1, num_threads()?) };
    let effort = if traffic < THOROUGH_FROM { Effort::Quick } else { Effort::Thorough };
    let plan = known.unwrap_or_else(|| Plan::new(operands, isa, streams, effort).into());
    copy_tiled(&plan, operands, isa, threads)
}

/// Sets up what a thread keeps between copies, while a failure can still be an error.
#[inline]
fn prepare_thread() -> Result<()> {
    thread_local!(static IS_PREPARED: Cell<bool> = const { Cell::new(false) });
    if !IS_PREPARED.get() {
        reserve::require_for_thread()?;
        let _ = (plans::RECENT.try_with(|_| ()), worker::SCRATCH.try_with(|_| ()));
        IS_PREPARED.set(true);
    }
    Ok(())
}

/// Whether both sides hold long runs along the last axis.
fn moves_rows(dst: &Layout, src: &Layout) -> bool {
    let packed = |layout: &Layout| layout.strides().last() == Some(&(layout.itemsize() as isize));
    packed(dst) && packed(src) && (src.is_contiguous(Order::C) || dst.shape().last() >= Some(&256))
}

#[inline]
fn cursor<'a>(operand: &Operand<'a>) -> Cursor<'a> {
    (operand.span.within(operand.layout.span()), operand.layout.offset() as isize)
}

#[inline]
fn copy_small(dst: &Operand, src: &Operand, isa: Isa) {
    let axes = dst.layout.axes().zip(src.layout.strides());
    let axes = axes.map(|((len, dst), &src)| Axis { len, strides: [dst, src] });
    let bytes = Axis { len: dst.layout.itemsize(), strides: [1, 1] };
    let ends = [dst, src].map(cursor);
    let run = |pass: &Pass| {
        Runner::new(isa).run(&Measured::new(pass), ends, None, &mut Background::default())
    };
    if dst.layout.is_contiguous(Order::C) && src.layout.is_contiguous(Order::C) {
        return run(&plan::run(dst.layout.nbytes()));
    }
    if let (&[rows, columns], &[a, b], &[c, d], 1) =
        (dst.layout.shape(), dst.layout.strides(), src.layout.strides(), dst.layout.block_size())
        && let Some(pass) = &plan::tiny(
            bytes.len,
            [Axis { len: rows, strides: [a, c] }, Axis { len: columns, strides: [b, d] }],
        )
    {
        return run(pass);
    }
    let axes = [bytes].into_iter().chain(axes.rev());
    plan::permute(axes, [0, 0], isa.caps(), Effort::Quick).iter().for_each(run);
}

fn copy_tiled(plan: &Plan, operands: &[Operand], isa: Isa, threads: usize) -> Result<()> {
    if let Some((steps, origin)) = plan.direct() {
        let ends = [0, 1]
            .map(|i| (cursor(&operands[i]), origin[i]))
            .map(|((span, at), by)| (span, at + by));
        let mut runner = Runner::new(isa);
        steps
            .iter()
            .for_each(|step| runner.run(&step.pass, ends, None, &mut Background::default()));
        return Ok(());
    }
    let cursors: SmallVec<[_; 4]> = operands.iter().map(cursor).collect();
    let tiles = plan.job.tiles();
    let worker = || Worker::new(plan, &cursors, isa);
    let ran = match threads.min(tiles) {
        1 if tiles <= MAX_BATCH => worker().is_some_and(|mut worker| {
            worker.run(0..tiles, tiles);
            worker.flush();
            true
        }),
        threads => deal(tiles, threads, worker)?,
    };
    if !ran {
        bail!(OutOfMemory, "cannot allocate {} bytes of scratch for a copy", plan::SCRATCH_BYTES);
    }
    Ok(())
}

/// A counter in a cache line of its own.
#[repr(align(64))]
struct Alone(AtomicUsize);

/// Each thread starts on a share of its own, which its cache may still hold from the last copy,
/// and then helps with the others' shares. Returns whether any thread could get a worker.
fn deal<'a>(
    tiles: usize,
    threads: usize,
    worker: impl Fn() -> Option<Worker<'a>> + Sync,
) -> Result<bool> {
    let share = tiles.div_ceil(threads);
    let (batch, stop) = (share.div_ceil(16).min(MAX_BATCH), Stop::current());
    let taken: SmallVec<[_; 8]> = (0..threads).map(|_| Alone(AtomicUsize::new(0))).collect();
    let arrived = AtomicUsize::new(0);
    pool::run(threads - 1, &|| {
        let Some(mut worker) = worker() else { return };
        let first = arrived.fetch_add(1, Relaxed);
        for owner in (first..first + threads).map(|i| i % threads) {
            let end = tiles.min((owner + 1) * share);
            while let start = owner * share + taken[owner].0.fetch_add(batch, Relaxed)
                && start < end
                && !stop.as_ref().is_some_and(Stop::is_set)
            {
                worker.run(start..end.min(start + batch), end);
            }
        }
        worker.flush();
    });
    blocking::check_stop().map(|()| arrived.into_inner() > 0)
}
