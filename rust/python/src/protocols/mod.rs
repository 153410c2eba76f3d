//! The C protocols through which memory comes and goes. With `capi`, all of the binding's unsafe code.

#![allow(unsafe_code)]

mod buffer_export;
mod buffer_import;
mod derive;
mod dlpack;
mod dlpack_export;
mod dlpack_import;
mod gathering;
mod loan;
mod ndarray;
pub(crate) mod small;
mod tensor;

pub(crate) use buffer_export::ArrayBase;
pub(crate) use buffer_import::{buffer_loan, has_buffer};
pub(crate) use dlpack_export::{Capsule, dlpack_device, dlpack_refusal};
pub(crate) use dlpack_import::{dlpack_loan, is_capsule};
pub(crate) use gathering::Gathering;
pub(crate) use loan::Loan;
pub(crate) use ndarray::{Array, scalar_bytes};
pub(crate) use tensor::tensor_loan;
