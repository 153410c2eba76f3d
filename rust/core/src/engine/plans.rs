//! Planned copies, and each thread's memory of its recent ones.
//!
//! Programs often repeat one *geometry*: a shape, strides and types. A new one gets a hasty plan. Once
//! its copies have cost about as much as thorough planning, it gets a thorough plan, which is cached.

use std::{
    cell::RefCell,
    rc::Rc,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use smallvec::SmallVec;

use super::{Operand, Operation};
use crate::{
    plan::{
        self, Caching, Effort, Job, LINE, Pass, Program, Step,
        tuning::{HASTY_PLAN_BYTES, REMEMBERED, THOROUGH_PLAN_BYTES},
    },
    raw::kernel::{Isa, Measured},
};

/// When a geometry gets a plan that is kept.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Remember {
    /// Once its copies have cost as much as a thorough plan.
    WhenRepaid,
    /// At its first copy, so that later ones allocate nothing.
    AtOnce,
    /// As `WhenRepaid`, for a piece of a batch, which has decided on threads and caching itself.
    Piece(Caching),
}

/// A job, with a program for each kind of tile that has been met.
pub(super) struct Plan {
    pub job: Job,
    programs: Vec<OnceLock<Program<Measured>>>,
    is_used: AtomicBool,
}

impl Plan {
    pub fn new(operation: &Operation, isa: Isa, caching: Caching, effort: Effort) -> Self {
        let planned =
            operation.map(|&Operand { layout, dtype, .. }| plan::Operand { layout, dtype });
        let job = Job::new(&planned, addresses(operation), isa.caps(), caching, effort);
        Self {
            programs: (0..job.kinds()).map(|_| OnceLock::new()).collect(),
            job,
            is_used: false.into(),
        }
    }

    pub fn is_first_use(&self) -> bool {
        !self.is_used.swap(true, Relaxed)
    }

    /// The steps and their origin, if the copy is one tile that needs no scratch, and so no worker.
    #[inline]
    pub fn direct(&self) -> Option<(&[Step<Measured>], [isize; 2])> {
        let tile = (self.job.tiles() == 1).then(|| self.job.tile(0))?;
        let program = self.program(tile);
        program.is_direct().then_some((&program.steps, [tile.origin[0], tile.origin[1]]))
    }

    #[inline]
    pub fn program(&self, tile: plan::Tile) -> &Program<Measured> {
        let slot = &self.programs[tile.kind];
        // Two threads may both compile it: waiting for the other would mean sleeping.
        slot.get().unwrap_or_else(|| {
            let program = self.job.program(tile).map(Measured::<Pass>::new);
            slot.get_or_init(|| program)
        })
    }
}

fn addresses(operation: &Operation) -> [usize; 2] {
    [operation.dst, operation.src].map(|side| side.span.address() + side.layout.offset())
}

/// The shape, the strides and the types.
type Geometry = SmallVec<[isize; 48]>;

#[inline]
pub(super) fn geometry(operation: &Operation) -> Geometry {
    let (first, mut geometry) = (operation.dst.layout, Geometry::new());
    geometry.push(first.ndim() as isize);
    geometry.extend(first.axes().map(|(len, _)| len as isize));
    for Operand { layout, dtype, .. } in operation.operands() {
        geometry.push(dtype.key());
        layout.strides().iter().for_each(|&stride| geometry.push(stride));
    }
    geometry
}

pub(super) struct Entry {
    geometry: Geometry,
    /// What its copies have cost so far, in bytes.
    spent: usize,
    plan: Option<Rc<Plan>>,
}

thread_local! {
    /// The most recent first.
    pub(super) static RECENT: RefCell<Vec<Entry>> = const { RefCell::new(Vec::new()) };
}

/// The kept plan for this operation. `make` is called for it when `remember` says so.
pub(super) fn recall(
    operation: &Operation,
    caching: Caching,
    remember: Remember,
    make: impl FnOnce() -> Plan,
) -> Option<Rc<Plan>> {
    let (mut geometry, at_once) = (geometry(operation), remember == Remember::AtOnce);
    // Where a large copy starts in a cache line decides where its tiles are best cut.
    if caching != Caching::OnDemand {
        geometry.push(caching as isize);
        if remember == Remember::WhenRepaid {
            geometry.extend(addresses(operation).map(|address| (address % LINE) as isize));
        }
    }
    let recall = |recent: &RefCell<Vec<Entry>>| {
        let mut recent = recent.borrow_mut();
        match recent.iter().position(|known| known.geometry == geometry) {
            Some(age) => (0..age).rev().for_each(|i| recent.swap(i, i + 1)),
            None => {
                recent.truncate(REMEMBERED - 1);
                recent.insert(0, Entry { geometry, spent: 0, plan: None });
            }
        }
        let entry = &mut recent[0];
        if entry.plan.is_none() && !at_once && entry.spent < THOROUGH_PLAN_BYTES {
            entry.spent += HASTY_PLAN_BYTES + operation.dst.layout.nbytes();
            return None;
        }
        Some(Rc::clone(entry.plan.get_or_insert_with(|| make().into())))
    };
    RECENT.try_with(recall).ok().flatten()
}
