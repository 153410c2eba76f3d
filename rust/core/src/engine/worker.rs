//! One thread's part in a copy: its scratch, its compiled programs, and the tile loop.

use std::{cell::Cell, ops::Range};

use crate::{
    plan::{Buffer, Job, Pass, Program, SCRATCH_BYTES, Tile},
    raw::{
        Region, Span,
        kernel::{Background, Cursor, Isa, Measured, Runner},
    },
};

thread_local! {
    /// Kept between copies. Only the pages that have been used are resident.
    static SCRATCH: Cell<Option<Region>> = const { Cell::new(None) };
}

pub(super) struct Worker<'a> {
    job: &'a Job,
    operands: &'a [Span<'a>],
    runner: Runner,
    scratch: Option<Region>,
    /// One for each tile shape met so far: whole tiles, and a few kinds at the edges.
    compiled: Vec<Compiled>,
    /// The tile whose intermediate results the scratch holds.
    previous: Option<Tile>,
    /// The program whose last step waits for the next tile, with where it writes and reads.
    waiting: Option<(usize, isize, usize)>,
}

struct Compiled {
    lens: Vec<usize>,
    program: Program<Measured>,
}

impl<'a> Worker<'a> {
    pub fn new(job: &'a Job, operands: &'a [Span<'a>], isa: Isa) -> Option<Self> {
        let kept = SCRATCH.try_with(Cell::take).ok().flatten();
        let scratch = Some(kept.or_else(|| Region::zeroed(SCRATCH_BYTES).ok())?);
        Some(Self {
            job,
            operands,
            runner: Runner::new(isa),
            scratch,
            compiled: Vec::new(),
            previous: None,
            waiting: None,
        })
    }

    /// Copies the tiles `numbers`. This thread is likely to go on with those before `horizon`.
    pub fn run(&mut self, numbers: Range<usize>, horizon: usize) {
        let mut tile = self.job.tile(numbers.start);
        for number in numbers {
            let next = (number + 1 < horizon).then(|| self.job.tile(number + 1));
            self.copy(&tile, next.as_ref());
            let Some(next) = next else { return self.previous = Some(tile) };
            self.previous = Some(std::mem::replace(&mut tile, next));
        }
    }

    fn copy(&mut self, tile: &Tile, next: Option<&Tile>) {
        let known = self.compiled.iter().position(|known| known.lens[..] == tile.lens[..]);
        let index = known.unwrap_or_else(|| {
            let program = self.job.compile(&tile.lens).map(Measured::<Pass>::new);
            self.compiled.push(Compiled { lens: tile.lens.to_vec(), program });
            self.compiled.len() - 1
        });
        // Another program uses the scratch in another way.
        if self.waiting.is_some_and(|(other, ..)| other != index) {
            self.flush();
        }
        let program = &self.compiled[index].program;
        let scratch = self.scratch.as_ref().expect("taken only on drop").span();
        let (steps, staged) = match program.twins {
            Some([first, second]) => {
                let is_taken = self.waiting.is_some_and(|(.., at)| at == first);
                (
                    &program.steps[..program.steps.len() - 1],
                    Some((first, if is_taken { second } else { first })),
                )
            }
            None => (&program.steps[..], None),
        };
        let cursor = |buffer| -> Cursor {
            match buffer {
                Buffer::Operand(i) => (self.operands[i], tile.origin[i]),
                Buffer::Scratch(at) => {
                    (scratch, staged.filter(|twin| twin.0 == at).map_or(at, |twin| twin.1) as isize)
                }
            }
        };
        let (base, lines) = next.map_or((0, &[][..]), |next| {
            (self.operands[1].address().wrapping_add_signed(next.origin[1]), &program.lines)
        });
        let stream = self.waiting.take().map(|(_, dst, src)| {
            (&program.steps[steps.len()].pass, [(self.operands[0], dst), (scratch, src as isize)])
        });
        let mut background = Background::new(base, lines, stream, program.work);
        let previous = self.previous.as_ref().filter(|previous| previous.lens == tile.lens);
        for step in steps {
            let unchanged = |i: usize| previous.is_some_and(|p| p.origin[i] == tile.origin[i]);
            if !step.reusable.is_some_and(unchanged) {
                let factors = step.factors.map(|buffers| buffers.map(cursor));
                self.runner.run(
                    &step.pass,
                    [step.dst, step.src].map(cursor),
                    factors,
                    &mut background,
                );
            }
        }
        self.runner.finish(background);
        self.waiting = staged.map(|(_, at)| (index, tile.origin[0], at));
    }

    /// Writes out the tile that is waiting. The copy is not whole before this.
    pub fn flush(&mut self) {
        if let Some((index, dst, src)) = self.waiting.take() {
            let last = self.compiled[index].program.steps.last().expect("it streams");
            let scratch = self.scratch.as_ref().expect("taken only on drop").span();
            self.runner.run(
                &last.pass,
                [(self.operands[0], dst), (scratch, src as isize)],
                None,
                &mut Background::default(),
            );
        }
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        let _ = SCRATCH.try_with(|kept| kept.set(self.scratch.take()));
    }
}
