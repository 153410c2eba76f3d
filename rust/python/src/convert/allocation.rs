//! The `memory` and `order` arguments.

use strideview::{Allocation, View};

use crate::base::{
    args,
    error::{Result, bail},
};

/// Where a `memory` argument says to allocate.
pub(crate) fn allocation(memory: &str, order: &str) -> Result<Allocation> {
    let allocation = Allocation::from(args::order(order)?);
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
                "memory must be 'heap', 'shared', 'dmabuf', 'cuda', 'cuda:N' or 'pinned', not \
                 '{memory}'"
            ),
        },
    }
}

/// `allocation`, on the CUDA device that has `view` if one does.
pub(crate) fn beside(view: &View, allocation: Allocation) -> Allocation {
    view.memory().cuda_device().map_or(allocation, |device| allocation.cuda(Some(device)))
}
