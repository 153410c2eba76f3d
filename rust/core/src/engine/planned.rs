//! Runs a strided copy: chooses its threads and its plan, and deals the tiles.

use smallvec::SmallVec;

use super::{
    Operand, Operation, Remember, deal, explain,
    plans::{self, Plan},
    threads, trials,
    worker::{self, Worker},
};
use crate::{
    error::{Result, bail},
    layout::{Layout, Order},
    plan::{self, Axis, Caching, Effort, LANE, Pass, tuning},
    raw::{
        blocking,
        kernel::{Background, Isa, Measured, Runner, items},
    },
};

#[inline(always)]
pub(super) fn run(operation: &Operation, remember: Remember) -> Result<()> {
    let (Operation { dst, src, factors }, isa) = (operation, Isa::chosen()?);
    let few =
        if remember == Remember::AtOnce { tuning::FEW_BORROWED_ITEMS } else { tuning::FEW_ITEMS };
    if factors.is_none()
        && dst.layout.size() <= few
        && dst.dtype.is(src.dtype)
        && dst.layout.itemsize() <= LANE
        && !(has_rows(dst.layout) && has_rows(src.layout))
    {
        items::copy((dst.span, dst.layout), (src.span, src.layout));
        return Ok(());
    }
    blocking::with_stack(|| copy_planned(operation, isa, remember))
}

// Not inlined: its stack frame is large, so `with_stack` must check for room first.
#[inline(never)]
fn copy_planned(operation: &Operation, isa: Isa, remember: Remember) -> Result<()> {
    let Operation { dst, src, factors } = operation;
    let (written, read) = (dst.layout.nbytes(), src.layout.nbytes());
    if written == 0 {
        return Ok(());
    }
    let is_plain = factors.is_none() && dst.dtype == src.dtype;
    let is_easy = is_plain && written > tuning::EASY_ROW && moves_long_rows(dst.layout, src.layout);
    let ease = if is_easy { tuning::EASE_OF_ROWS } else { 1 };
    let is_small = is_plain && written <= ease * tuning::ONE_THREAD;
    let traffic = written.saturating_add(read);
    let remembers = match remember {
        Remember::WhenRepaid => read >= tuning::REMEMBER_FROM && !(is_small && is_easy),
        Remember::AtOnce => !(is_small && is_one_run(dst.layout, src.layout)),
        Remember::Piece(_) => true,
    };
    if remembers || !is_small {
        worker::prepare_thread()?;
    }
    let is_alone = is_small || matches!(remember, Remember::Piece(_));
    let threads = if is_alone { 1 } else { threads::worth(traffic / ease)? };
    let run = |caching| {
        let thorough = || Plan::new(operation, isa, caching, Effort::Thorough);
        let known =
            remembers.then(|| plans::recall(operation, caching, remember, thorough)).flatten();
        if is_small && known.is_none() {
            copy_untiled(dst, src, isa);
            return Ok(());
        }
        let effort = if traffic < tuning::THOROUGH_FROM { Effort::Hasty } else { Effort::Thorough };
        let plan = known.unwrap_or_else(|| Plan::new(operation, isa, caching, effort).into());
        if explain::is_wanted() && plan.is_first_use() {
            explain::print(operation, isa, threads.min(plan.job.tiles()), &plan.job);
        }
        copy_tiled(&plan, operation, isa, threads)
    };
    let guess = || {
        let is_scattered =
            || Plan::new(operation, isa, Caching::OnDemand, Effort::Hasty).job.is_scattered;
        trials::guess(traffic, is_scattered)
    };
    match remember {
        Remember::Piece(caching) => run(caching),
        // No timing trials: they make new plans, and `AtOnce` promises no later allocation.
        Remember::AtOnce => run(guess()),
        Remember::WhenRepaid => {
            trials::quickest(traffic, || (plans::geometry(operation), threads), guess, run)
        }
    }
}

/// Whether the items along the last axis follow each other.
#[inline]
fn has_rows(layout: &Layout) -> bool {
    layout.strides().last() == Some(&(layout.itemsize() as isize))
}

fn moves_long_rows(dst: &Layout, src: &Layout) -> bool {
    let is_long = || src.is_contiguous(Order::C) || dst.shape().last() >= Some(&tuning::EASY_ROW);
    has_rows(dst) && has_rows(src) && is_long()
}

#[inline]
fn is_one_run(dst: &Layout, src: &Layout) -> bool {
    dst.is_contiguous(Order::C) && src.is_contiguous(Order::C)
}

/// A small, plain copy, by passes that are planned in haste and not kept.
#[inline]
pub(super) fn copy_untiled(dst: &Operand, src: &Operand, isa: Isa) {
    let ends = [dst, src].map(Operand::cursor);
    let run = |pass: &Pass| {
        Runner::new(isa).run(&Measured::new(pass), ends, None, &mut Background::default())
    };
    if is_one_run(dst.layout, src.layout) {
        return run(&plan::run(dst.layout.nbytes()));
    }
    let axes = dst.layout.axes().zip(src.layout.strides());
    let axes = axes.map(|((len, dst), &src)| Axis { len, strides: [dst, src] });
    let bytes = Axis { len: dst.layout.itemsize(), strides: [1, 1] };
    let passes =
        plan::permute([bytes].into_iter().chain(axes.rev()), [0, 0], isa.caps(), Effort::Hasty);
    if explain::is_wanted() {
        explain::print_untiled(&Operation::copy(*dst, *src), isa, &passes);
    }
    passes.iter().for_each(run);
}

pub(super) fn copy_tiled(
    plan: &Plan,
    operation: &Operation,
    isa: Isa,
    threads: usize,
) -> Result<()> {
    if let Some((steps, origin)) = plan.direct() {
        let [dst, src] = [operation.dst.cursor(), operation.src.cursor()];
        let ends = [(dst.0, dst.1 + origin[0]), (src.0, src.1 + origin[1])];
        let mut runner = Runner::new(isa);
        steps
            .iter()
            .for_each(|step| runner.run(&step.pass, ends, None, &mut Background::default()));
        return Ok(());
    }
    let cursors: SmallVec<[_; 4]> = operation.operands().map(Operand::cursor).collect();
    let tiles = plan.job.tiles();
    let worker = || Worker::new(plan, &cursors, isa);
    let ran = match threads.min(tiles) {
        1 if tiles <= tuning::MAX_CLAIM => worker().is_some_and(|mut worker| {
            worker.run(0..tiles, tiles);
            worker.flush();
            true
        }),
        threads => deal::deal(tiles, threads, |claims| {
            if let Some(mut worker) = worker() {
                claims.for_each(|(numbers, horizon)| worker.run(numbers, horizon));
                worker.flush();
            }
        })?,
    };
    if !ran {
        bail!(OutOfMemory, "cannot allocate {} bytes of scratch for a copy", plan::SCRATCH_BYTES);
    }
    Ok(())
}
