//! The `strideview._native` module. It converts arguments and delegates to the core crate.

// A folder imports only those above it, as the core's `tests/structure.rs` checks.
mod capi;

mod base;

mod classes;

mod protocols;

mod convert;

mod ops;

#[global_allocator]
static ALLOCATOR: strideview::embed::WithReserve = strideview::embed::WithReserve;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        base::layout::PyLayout,
        classes::{
            arena::PyArena,
            dtype::{PyDType, describe_opaque, is_scalar},
            encoded::PyEncoded,
            memory::PyMemory,
            pattern::PyPattern,
            view::PyView,
            wakeup::{PyWakeupSocket, PyWatch},
        },
        ops::{
            alias::{overlap, shares_memory},
            backend::backend_bytes,
            batch::{concatenate, pad, stack, take},
            copy::{ascontiguousarray, copyto},
            files::{
                find_checkpoint, format_named, format_of, measure_pickle, name_of_file, read_index,
                read_tensors, weights,
            },
            frames::{placement, plane, resize, rgb},
            make::{empty, from_fd, map_file, planes, shared, view, zeros},
            named::{PyAxisMap, PyNamedView},
            save::write_tensors,
            settings::{drain_cuda, get_num_threads, instruction_set, set_num_threads},
            share::{
                PyHold, after_fork, before_exit, leave_spares, open_handle, receive, unsend,
                wait_for_receivers,
            },
            streams::{PyQueue, PySubscription, PyTopic, wait},
            window::{PyWindow, lease_stats},
        },
        protocols::ArrayBase,
    };

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    const DEBUG_BUILD: bool = cfg!(debug_assertions);

    #[pymodule_init]
    fn init() {
        crate::capi::calls::after_finalising(strideview::before_exit);
        crate::ops::settings::release_the_gil_when_blocking();
    }
}
