//! Prints each new plan to stderr, if `STRIDEVIEW_EXPLAIN` is 1.

use std::{
    fmt::Display,
    io::Write,
    sync::atomic::{AtomicU8, Ordering::Relaxed},
};

use super::Operation;
use crate::{error::Tuple, plan::Pass, raw::kernel::Isa};

const UNKNOWN: u8 = 2;

/// The variable is read once. A `OnceLock` could be caught half done by a fork.
static WANTED: AtomicU8 = AtomicU8::new(UNKNOWN);

#[inline]
pub(super) fn is_wanted() -> bool {
    #[cold]
    fn read() -> bool {
        let wanted = std::env::var_os("STRIDEVIEW_EXPLAIN").is_some_and(|value| value == "1");
        WANTED.store(wanted.into(), Relaxed);
        wanted
    }
    match WANTED.load(Relaxed) {
        UNKNOWN => read(),
        known => known == 1,
    }
}

#[cold]
pub(super) fn print(operation: &Operation, isa: Isa, threads: usize, plan: &dyn Display) {
    let (dst, src, isa) = (operation.dst, operation.src, isa.name());
    let (shape, plural) = (Tuple(dst.layout.shape()), if threads == 1 { "" } else { "s" });
    let text = format!(
        "strideview: {shape} {} to {}, {isa}, {threads} thread{plural}\n{plan}",
        src.dtype, dst.dtype
    );
    // One write keeps threads' plans apart, and a closed stderr is no reason to fail a copy.
    let _ = std::io::stderr().write_all(text.as_bytes());
}

#[cold]
pub(super) fn print_untiled(operation: &Operation, isa: Isa, passes: &[Pass]) {
    let [dst, src] = [operation.dst, operation.src].map(|side| Tuple(side.layout.strides()));
    let passes = String::from_iter(
        passes.iter().map(|pass| format!("  pass from source to destination: {pass}\n")),
    );
    let plan = format_args!("  axes as given; strides {dst} from {src}\n  no tiles\n{passes}");
    print(operation, isa, 1, &plan);
}
