//! Runs copies: picks a strategy, and deals the tiles to threads.

pub(crate) mod batch;
mod deal;
mod explain;
mod operand;
mod plans;
#[cfg(test)]
mod tests;
mod threads;
mod trials;
mod worker;

use smallvec::SmallVec;

pub(crate) use operand::Operand;
use plans::{Plan, Remember};
pub use threads::{num_threads, set_num_threads};
use worker::Worker;

use crate::{
    error::{Result, bail},
    layout::{Layout, Order},
    plan::{self, Axis, Caching, Effort, LANE, Pass, tuning},
    raw::{
        blocking,
        kernel::{Background, Isa, Measured, Runner, items},
    },
};

/// The name of the instruction set that copies use: the best that the CPU has and
/// `STRIDEVIEW_SIMD` allows. It is an error if that variable names none.
pub fn instruction_set() -> Result<&'static str> {
    Ok(Isa::chosen()?.name())
}

/// Copies operand 1 to operand 0, casting it, and scaling it by operands 2 and 3 if they are
/// there. The destination shares no byte with the others or itself.
#[inline]
pub(crate) fn copy(operands: &[Operand]) -> Result<()> {
    copy_items(operands, Remember::WhenRepaid)
}

/// Like [`copy`], but a record's holes are not written: a hole may be another view's field.
#[inline]
pub(crate) fn copy_fields(operands: &[Operand]) -> Result<()> {
    by_fields(operands, Remember::WhenRepaid)
}

/// Like [`copy_fields`], and allocates nothing for a geometry that this thread has just copied.
#[inline]
pub(crate) fn copy_borrowed(operands: &[Operand]) -> Result<()> {
    by_fields(operands, Remember::AtOnce)
}

#[inline(always)]
fn by_fields(operands: &[Operand], remember: Remember) -> Result<()> {
    if operands[0].dtype.has_holes() {
        // Records nest, and each level takes a frame.
        blocking::with_stack(|| each_field(operands, remember))
    } else {
        copy_items(operands, remember)
    }
}

#[cold]
#[inline(never)]
fn each_field(operands: &[Operand], remember: Remember) -> Result<()> {
    let (dst, src) = (operands[0], operands[1]);
    dst.dtype.as_opaque().iter().flat_map(|record| &record.fields).try_for_each(|field| {
        let dtype = &field.dtype;
        let part = |of: Operand| of.layout.part(field.offset, &field.shape, dtype.itemsize());
        let (to, from) = (part(dst)?, part(src)?);
        by_fields(
            &[Operand { layout: &to, dtype, ..dst }, Operand { layout: &from, dtype, ..src }],
            remember,
        )
    })
}

#[inline(always)]
fn copy_items(operands: &[Operand], remember: Remember) -> Result<()> {
    let few =
        if remember == Remember::AtOnce { tuning::FEW_BORROWED_ITEMS } else { tuning::FEW_ITEMS };
    let isa = Isa::chosen()?;
    match operands {
        [dst, src]
            if dst.layout.size() <= few
                && dst.dtype.is(src.dtype)
                && dst.layout.itemsize() <= LANE
                && !(has_rows(dst.layout) && has_rows(src.layout)) =>
        {
            items::copy((dst.span, dst.layout), (src.span, src.layout));
            Ok(())
        }
        _ => blocking::with_stack(|| copy_planned(operands, isa, remember)),
    }
}

// Its frame is large, and must not be entered before the stack has been looked at.
#[inline(never)]
fn copy_planned(operands: &[Operand], isa: Isa, remember: Remember) -> Result<()> {
    let (dst, src) = (&operands[0], &operands[1]);
    let (written, read) = (dst.layout.nbytes(), src.layout.nbytes());
    if written == 0 {
        return Ok(());
    }
    let is_plain = operands.len() == 2 && dst.dtype == src.dtype;
    if !is_plain && src.layout.block_size() > 1 {
        return batch::decode(operands, isa, remember);
    }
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
        let thorough = || Plan::new(operands, isa, caching, Effort::Thorough);
        let known =
            remembers.then(|| plans::recall(operands, caching, remember, thorough)).flatten();
        if is_small && known.is_none() {
            copy_untiled(dst, src, isa);
            return Ok(());
        }
        let effort = if traffic < tuning::THOROUGH_FROM { Effort::Hasty } else { Effort::Thorough };
        let plan = known.unwrap_or_else(|| Plan::new(operands, isa, caching, effort).into());
        if explain::is_wanted() && plan.is_first_use() {
            explain::print(operands, isa, threads.min(plan.job.tiles()), &plan.job);
        }
        copy_tiled(&plan, operands, isa, threads)
    };
    let guess = || {
        let is_scattered =
            || Plan::new(operands, isa, Caching::OnDemand, Effort::Hasty).job.is_scattered;
        trials::guess(traffic, is_scattered)
    };
    match remember {
        Remember::Piece(caching) => run(caching),
        // A trial would make new plans.
        Remember::AtOnce => run(guess()),
        Remember::WhenRepaid => {
            trials::quickest(traffic, || (plans::geometry(operands), threads), guess, run)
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
fn copy_untiled(dst: &Operand, src: &Operand, isa: Isa) {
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
        explain::print_untiled(&[*dst, *src], isa, &passes);
    }
    passes.iter().for_each(run);
}

fn copy_tiled(plan: &Plan, operands: &[Operand], isa: Isa, threads: usize) -> Result<()> {
    if let Some((steps, origin)) = plan.direct() {
        let ends = [0, 1]
            .map(|i| (operands[i].cursor(), origin[i]))
            .map(|((span, at), by)| (span, at + by));
        let mut runner = Runner::new(isa);
        steps
            .iter()
            .for_each(|step| runner.run(&step.pass, ends, None, &mut Background::default()));
        return Ok(());
    }
    let cursors: SmallVec<[_; 4]> = operands.iter().map(Operand::cursor).collect();
    let tiles = plan.job.tiles();
    let worker = || Worker::new(plan, &cursors, isa);
    let ran = match threads.min(tiles) {
        1 if tiles <= tuning::MAX_HAND => worker().is_some_and(|mut worker| {
            worker.run(0..tiles, tiles);
            worker.flush();
            true
        }),
        threads => deal::deal(tiles, threads, |hands| {
            if let Some(mut worker) = worker() {
                hands.for_each(|(numbers, horizon)| worker.run(numbers, horizon));
                worker.flush();
            }
        })?,
    };
    if !ran {
        bail!(OutOfMemory, "cannot allocate {} bytes of scratch for a copy", plan::SCRATCH_BYTES);
    }
    Ok(())
}
