//! How the core runs inside this interpreter.

use pyo3::prelude::*;
use strideview::{ErrorKind, embed};

use crate::base::{
    args::{self, Any},
    error::{Error, Result},
};

/// Set how many threads a large copy may use, the caller's included: 1 to 1024.
#[pyfunction]
pub(crate) fn set_num_threads(n: &Any) -> Result<()> {
    Ok(strideview::set_num_threads(args::unsigned(n, "thread count")?)?)
}

/// How many threads a large copy may use.
///
/// Until it is set, that is STRIDEVIEW_NUM_THREADS, or else the CPUs that the process's affinity
/// and cgroup allow.
#[pyfunction]
pub(crate) fn get_num_threads() -> Result<usize> {
    Ok(strideview::num_threads()?)
}

/// The instruction set that copies use: the best that the CPU has and STRIDEVIEW_SIMD allows.
#[pyfunction]
pub(crate) fn instruction_set() -> Result<&'static str> {
    Ok(strideview::instruction_set()?)
}

/// Wait for a CUDA device, or for all that are in use, without spoiling a graph's capture.
#[pyfunction]
pub(crate) fn drain_cuda(device: Option<usize>) -> Result<()> {
    Ok(embed::drain_cuda(device)?)
}

pub(crate) fn release_the_gil_when_blocking() {
    embed::set_blocking(embed::Blocking {
        detach: |work| {
            // While the interpreter shuts down there is nobody to make way for.
            if Python::try_attach(|py| py.detach(&mut *work)).is_none() {
                work();
            }
        },
        poll: || match Python::try_attach(|py| py.check_signals()) {
            Some(Err(signal)) => {
                Err(strideview::Error::new(ErrorKind::Interrupted, "interrupted")
                    .with_source(signal))
            }
            _ => Ok(()),
        },
        report: |error| {
            Python::try_attach(|py| {
                // The destructor may run while another exception is on its way.
                let pending = PyErr::take(py);
                PyErr::from(Error::from(error)).write_unraisable(py, None);
                pending.into_iter().for_each(|raised| raised.restore(py));
            });
        },
    });
}
