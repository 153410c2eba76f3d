//! CUDA, through the driver API, which is loaded when it is first needed.
//!
//! Everything runs in the device's primary context, which PyTorch, CuPy and JAX share. There is one
//! rule of ordering: an operation starts after all the work in that context has finished, and
//! returns after its own has. So no stream handle is ever taken on trust. A [`Queue`] keeps that rule.
//!
//! A release is different, because a garbage collector can cause one while any thread is capturing a
//! graph. It makes only calls that leave a capture whole: see [`Device::drain`].

mod allocation;
mod device;
mod driver;
mod launch;
mod pinned;
mod queue;
mod region;

pub(crate) use device::Device;
pub(crate) use pinned::{is_pinned, pinned};
pub(crate) use queue::Queue;
pub(crate) use region::{End, Region};
