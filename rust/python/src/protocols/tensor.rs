//! Reads plain PyTorch tensors through DLPack's table of C functions, which makes no capsule.
//!
//! Whatever is unusual about a tensor makes these give up, and `_frameworks/foreign.py` then says why.

use std::{
    ffi::{c_int, c_void},
    mem::MaybeUninit,
    ops::Range,
    slice,
};

use pyo3::{ffi, prelude::*, sync::PyOnceLock, types::PyType};
use strideview::{DType, MAX_RANK};

use super::{
    Loan,
    dlpack::{self, Tensor},
};
use crate::{
    base::{
        args::{Any, Dims},
        glue::imported,
    },
    capi::{
        calls,
        objects::{cached, intern},
    },
};

/// Fills in a tensor that borrows from the object, or raises and returns -1.
type Describe = unsafe extern "C" fn(*mut ffi::PyObject, *mut Tensor) -> c_int;

/// The head of `DLPackExchangeAPI`, which is the same in every version 1.
#[repr(C)]
struct Table {
    version: [u32; 2],
    previous: *const c_void,
    others: [*const c_void; 3],
    describe: Option<Describe>,
}

/// Exactly `torch.Tensor`, of a version that has the table.
pub(super) struct Class {
    class: Py<PyType>,
    describe: Describe,
}

/// Where a tensor's elements were at one moment. Only its storage can say that they are valid.
pub(super) struct Described {
    pub first: *mut u8,
    pub dtype: DType,
    pub shape: Dims<usize>,
    pub strides: Dims<isize>,
}

impl Class {
    #[inline]
    pub fn of(object: &Any) -> Option<&'static Self> {
        static FOUND: PyOnceLock<Class> = PyOnceLock::new();
        let class = match FOUND.get(object.py()) {
            Some(class) => class,
            None => {
                Self::find(object).and_then(|new| cached(object.py(), &FOUND, || Ok(new)).ok())?
            }
        };
        (object.get_type_ptr().cast() == class.class.as_ptr()).then_some(class)
    }

    fn find(object: &Any) -> Option<Self> {
        let class = object.get_type();
        let ask = || {
            imported!(object.py(), "strideview._frameworks.storages", "exchange_table")
                .call1((&class,))
        };
        let (capsule, name) = (ask().ok()?, c"dlpack_exchange_api".as_ptr());
        // SAFETY: a capsule of this name points at a table that lasts as long as the process.
        let describe = unsafe {
            if ffi::PyCapsule_IsValid(capsule.as_ptr(), name) == 0 {
                return None;
            }
            let table = ffi::PyCapsule_GetPointer(capsule.as_ptr(), name).cast::<Table>();
            ((*table).version[0] == 1).then(|| (*table).describe)??
        };
        Some(Self { class: class.unbind(), describe })
    }

    /// The elements of a tensor on the CPU whose bytes are its values.
    #[inline(always)]
    pub fn describe(&self, object: &Any) -> Option<Described> {
        let py = object.py();
        let is_not =
            |name| calls::method(object, name).and_then(|is| is.is_truthy()).ok() == Some(false);
        // PyTorch negates and conjugates lazily, and exports neither fact.
        if !is_not(intern!(py, "is_neg").ok()?)
            || object.get_type_ptr().cast() != self.class.as_ptr()
        {
            return None;
        }
        let mut tensor = MaybeUninit::uninit();
        // SAFETY: the object is of the table's class, and success fills in the tensor.
        let tensor = unsafe {
            if (self.describe)(object.as_ptr(), tensor.as_mut_ptr()) != 0 {
                PyErr::take(py);
                return None;
            }
            tensor.assume_init()
        };
        let (ndim, code) = (tensor.ndim as usize, tensor.dtype);
        let dtype = DType::from(dlpack::scalars().find(|(known, _)| *known == code)?.1);
        if ndim > MAX_RANK || (ndim > 0 && tensor.strides.is_null()) || tensor.data.is_null() {
            return None;
        }
        let [shape, strides] = [tensor.shape, tensor.strides].map(|table| match ndim {
            0 => &[],
            // SAFETY: it has `ndim` entries, which are copied before any Python code can run.
            _ => unsafe { slice::from_raw_parts(table, ndim) },
        });
        let bytes = |&by: &i64| (by as isize).saturating_mul(dtype.itemsize() as isize);
        let (shape, strides) =
            (shape.iter().map(|&len| len as usize).collect(), strides.iter().map(bytes).collect());
        let first = tensor.data.wrapping_add(tensor.byte_offset as usize);
        let is_plain = tensor.device[0] == dlpack::CPU
            && (code.code != dlpack::COMPLEX || is_not(intern!(py, "is_conj").ok()?));
        is_plain.then_some(Described { first, dtype, shape, strides })
    }
}

pub(super) fn storage<'py>(tensor: &Any<'py>) -> Option<Any<'py>> {
    calls::method(tensor, intern!(tensor.py(), "untyped_storage").ok()?).ok()
}

/// Whether the storage has these addresses now. This neither lets go of the GIL, nor makes an object
/// to collect.
#[inline]
pub(super) fn holds(storage: &Any, bytes: &Range<usize>) -> bool {
    let (py, number) =
        (storage.py(), |name: PyResult<_>| calls::method(storage, name.ok()?).ok()?.extract().ok());
    let extent: Option<(usize, usize)> =
        number(intern!(py, "data_ptr")).zip(number(intern!(py, "nbytes")));
    extent.is_some_and(|(start, len)| 0 < start && start <= bytes.start && bytes.end - start <= len)
}

/// The elements of a plain tensor, and a guard that keeps them valid. It `lasts` if that is for more
/// than one call.
pub(crate) fn tensor_loan<'py>(object: &Any<'py>, lasts: bool) -> Option<Loan<'py>> {
    let (py, class) = (object.py(), Class::of(object)?);
    if object.getattr(intern!(py, "requires_grad").ok()?).ok()?.is_truthy().ok()? {
        return None;
    }
    let (Described { first, dtype, shape, strides }, storage) =
        (class.describe(object)?, storage(object)?);
    let hold = || {
        imported!(py, "strideview._frameworks.storages", "Guard").call1((&storage, object, lasts))
    };
    // SAFETY: the loan is kept only if its bytes lie in the storage, which the guard then holds still.
    let loan = unsafe { Loan::new(first, dtype, (&shape, Some(&strides)), true, hold().ok()?) };
    loan.ok().filter(|loan| holds(&storage, &loan.addresses()))
}
