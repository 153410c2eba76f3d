//! Reports what a cast could not represent, as NumPy does.

use pyo3::prelude::*;
use strideview::embed::Faults;

use super::{error::Result, glue::imported};

/// Runs `work`, and then warns or raises for its casts as `np.errstate` says.
#[inline(always)]
pub(crate) fn reported<T>(py: Python, work: impl FnOnce() -> Result<T>) -> Result<T> {
    Faults::take();
    let result = work()?;
    match Faults::take() {
        Faults::NONE => Ok(result),
        faults => report(py, faults).map(|()| result),
    }
}

/// NumPy is given a cast with the same fault, so that every setting of its own applies.
#[cold]
fn report(py: Python, faults: Faults) -> Result<()> {
    for (fault, value, dtype) in
        [(Faults::OVERFLOW, 1e300, "f4"), (Faults::INVALID, f64::NAN, "i4")]
    {
        if faults.has(fault) {
            let array = imported!(py, "numpy", "array").call1(([value],))?;
            imported!(py, "numpy", "asarray").call1((array, dtype))?;
        }
    }
    Ok(())
}
