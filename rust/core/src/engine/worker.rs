//! One thread's part in a copy: its scratch, and the tile loop.

use std::{cell::Cell, ops::Range};

use super::{
    plans::{self, Plan},
    trials,
};
use crate::{
    error::{Result, reserve},
    plan::{Buffer, LINE, SCRATCH_BYTES, Tile, tuning::ALIASED},
    raw::{
        Region,
        kernel::{Background, Cursor, Isa, Runner},
    },
};

thread_local! {
    /// Kept between copies. Only the pages that have been used are resident.
    static SCRATCH: Cell<Option<Region>> = const { Cell::new(None) };
}

/// Creates the thread-locals now, while running out of memory can still be reported as an error.
#[inline]
pub(super) fn prepare_thread() -> Result<()> {
    thread_local!(static IS_PREPARED: Cell<bool> = const { Cell::new(false) });
    if !IS_PREPARED.get() {
        reserve::require_for_thread()?;
        trials::prepare_thread();
        let _ = (plans::RECENT.try_with(|_| ()), SCRATCH.try_with(|_| ()));
        IS_PREPARED.set(true);
    }
    Ok(())
}

pub(super) struct Worker<'a> {
    plan: &'a Plan,
    /// The first element of each operand.
    operands: &'a [Cursor<'a>],
    runner: Runner,
    scratch: Option<Region>,
    /// The tile whose intermediate results the scratch holds.
    previous: Option<Tile>,
    /// The tile whose non-temporal write is deferred, and the offset of its data in scratch.
    waiting: Option<(Tile, usize)>,
}

impl<'a> Worker<'a> {
    pub fn new(plan: &'a Plan, operands: &'a [Cursor<'a>], isa: Isa) -> Option<Self> {
        let kept = SCRATCH.try_with(Cell::take).ok().flatten();
        // If address space is too scarce for full scratch, map only what this copy needs.
        let least = || {
            let needs =
                (0..plan.job.tiles()).map(|number| plan.program(plan.job.tile(number)).scratch);
            // The second half of a double buffer lies beyond that.
            Region::sparse(2 * needs.max()? + ALIASED).ok()
        };
        let scratch = Some(kept.or_else(|| Region::sparse(SCRATCH_BYTES).ok()).or_else(least)?);
        let runner = Runner::new(isa);
        Some(Self { plan, operands, runner, scratch, previous: None, waiting: None })
    }

    /// Copies the tiles `numbers`. Each prefetches its successor, if that is below `horizon`.
    pub fn run(&mut self, numbers: Range<usize>, horizon: usize) {
        let mut next = Some(self.plan.job.tile(numbers.start));
        for number in numbers {
            let tile = next.expect("the horizon is past every number");
            next = (number + 1 < horizon).then(|| self.plan.job.tile(number + 1));
            self.copy(tile, next);
            self.previous = Some(tile);
        }
    }

    fn copy(&mut self, tile: Tile, next: Option<Tile>) {
        // Another program uses the scratch in another way.
        if self.waiting.is_some_and(|(other, _)| other.kind != tile.kind) {
            self.flush();
        }
        let (program, operands) = (self.plan.program(tile), self.operands);
        let scratch = self.scratch.as_ref().expect("taken only on drop").span();
        let steps =
            &program.steps[..program.steps.len() - usize::from(program.double_buffer.is_some())];
        // The scratch offset in the program, and the one in the free half that replaces it for this tile.
        let staged = program.double_buffer.map(|[first, second]| {
            let half = if self.waiting.is_some_and(|(_, at)| at < second) { second } else { first };
            // Match the destination's offset in a page, so loads do not 4K-alias the latest stores.
            let (span, at) = start(operands, 0, tile);
            let ahead = span.address().wrapping_add_signed(at).next_multiple_of(LINE);
            (first, half + ahead.wrapping_sub(scratch.address() + half) % ALIASED)
        });
        let cursor = |buffer| -> Cursor {
            match buffer {
                Buffer::Operand(i) => start(operands, i, tile),
                Buffer::Scratch(at) => (
                    scratch,
                    staged.filter(|&(named, _)| named == at).map_or(at, |(_, used)| used) as isize,
                ),
            }
        };
        let ahead = [0, 1].map(|side| {
            next.map_or((0, &[][..]), |next| {
                let (span, at) = start(operands, side, next);
                let distance = next.origin[side].abs_diff(tile.origin[side]);
                (span.address().wrapping_add_signed(at), program.prefetch[side].lines(distance))
            })
        });
        let deferred = self.waiting.take().map(|(last, at)| {
            (&program.steps[steps.len()].pass, [start(operands, 0, last), (scratch, at as isize)])
        });
        let mut background = Background::new(ahead, deferred, program.work);
        let previous = self.previous.filter(|previous| previous.kind == tile.kind);
        for step in steps {
            let unchanged = |i: usize| previous.is_some_and(|p| p.origin[i] == tile.origin[i]);
            if !step.reusable.is_some_and(unchanged) {
                let ends = [step.dst, step.src].map(cursor);
                let factors = step.factors.map(|buffers| buffers.map(cursor));
                self.runner.run(&step.pass, ends, factors, &mut background);
            }
        }
        self.runner.finish(background);
        self.waiting = staged.map(|(_, at)| (tile, at));
    }

    /// Runs the deferred write, if there is one. The copy is incomplete until then.
    pub fn flush(&mut self) {
        if let Some((tile, at)) = self.waiting.take() {
            let last = self.plan.program(tile).steps.last().expect("its last step waits");
            let scratch = self.scratch.as_ref().expect("taken only on drop").span();
            let ends = [start(self.operands, 0, tile), (scratch, at as isize)];
            self.runner.run(&last.pass, ends, None, &mut Background::default());
        }
    }
}

/// Where the tile starts in operand `i`.
#[inline]
fn start<'a>(operands: &[Cursor<'a>], i: usize, tile: Tile) -> Cursor<'a> {
    (operands[i].0, operands[i].1 + tile.origin[i])
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        let _ = SCRATCH
            .try_with(|kept| kept.set(self.scratch.take().filter(|it| it.len() >= SCRATCH_BYTES)));
    }
}
