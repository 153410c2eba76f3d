//! CUDA, through the driver API, which is loaded when it is first needed.
//!
//! Everything runs in the device's primary context, which PyTorch, CuPy and JAX share. There is one
//! rule of ordering: an operation starts after all the work in that context has finished, and
//! returns after its own has. So no stream handle is ever taken on trust.

mod device;
mod launch;
mod region;

pub(crate) use device::Device;
pub(crate) use region::{Cursor, End, Region, pinned, transfer};
