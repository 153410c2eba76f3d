//! The `strideview._native` module. It converts arguments and delegates to the core crate.

mod alias;
mod args;
mod backend;
mod copy;
mod dtype;
mod error;
mod export;
mod ffi;
mod files;
mod geometry;
mod glue;
mod index;
mod layout;
mod make;
mod memory;
mod named;
mod pattern;
mod scalar;
mod settings;
mod share;
mod view;
mod window;
mod wrap;

#[global_allocator]
static ALLOCATOR: strideview::embed::WithReserve = strideview::embed::WithReserve;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        alias::{overlap, shares_memory},
        backend::backend_bytes,
        copy::{ascontiguousarray, copyto},
        dtype::{PyDType, describe_opaque, is_scalar},
        ffi::Pin,
        files::{read_tensors, save},
        layout::PyLayout,
        make::{empty, from_fd, map_file, planes, view, zeros},
        memory::PyMemory,
        named::{PyAxisMap, PyNamedView},
        pattern::PyPattern,
        settings::{get_num_threads, instruction_set, set_num_threads},
        share::{PyHold, open_handle, receive, wait_for_receivers},
        view::PyView,
        window::{PyWindow, lease_stats},
    };

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    const DEBUG_BUILD: bool = cfg!(debug_assertions);

    #[pymodule_init]
    fn init() {
        crate::settings::release_the_gil_when_blocking();
    }
}
