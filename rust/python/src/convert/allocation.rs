//! The `memory` and `order` arguments.

use pyo3::prelude::*;
use strideview::{Allocation, View};

use crate::{
    base::{
        args::{self, Any},
        error::{Result, bail},
    },
    classes::arena::PyArena,
};

/// Where a `memory` argument says to allocate.
#[inline]
pub(crate) fn allocation(memory: Option<&Any>, order: &str) -> Result<Allocation> {
    let allocation = Allocation::from(args::order(order)?);
    match memory.map(|memory| (memory, memory.cast_exact::<PyArena>())) {
        None => Ok(allocation),
        Some((_, Ok(arena))) => Ok(allocation.arena(arena.get().inner()?)),
        Some((name, _)) => named(name.extract()?, allocation),
    }
}

pub(crate) fn named(memory: &str, allocation: Allocation) -> Result<Allocation> {
    match memory {
        "heap" => Ok(allocation),
        "shared" => Ok(allocation.shared()),
        "dmabuf" => Ok(allocation.dma_buf()),
        "pinned" => Ok(allocation.pinned()),
        "cuda" => Ok(allocation.cuda(None)),
        _ => match memory.strip_prefix("cuda:").and_then(|device| device.parse().ok()) {
            Some(device) => Ok(allocation.cuda(Some(device))),
            None => bail!(
                Layout,
                "memory must be 'heap', 'shared', 'dmabuf', 'cuda', 'cuda:N', 'pinned' or an Arena, \
                 not '{memory}'"
            ),
        },
    }
}

/// `allocation`, on the CUDA device that has `view` if one does.
pub(crate) fn beside(view: &View, allocation: Allocation) -> Allocation {
    match view.memory().cuda_device() {
        device @ Some(_) => allocation.cuda(device),
        None => allocation,
    }
}
