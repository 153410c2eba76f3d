//! Views of other libraries' objects.

use pyo3::{
    exceptions::PyTypeError,
    prelude::*,
    types::{PyList, PyMemoryView, PyTuple, PyType},
};
use strideview::{Encoded, Error, ErrorKind, Source, View, embed};

use crate::{
    base::{args::Any, error::Result, glue::imported},
    capi::{calls, objects::intern},
    classes::{encoded::PyEncoded, memory::Lender, view::PyView},
    protocols::{self, Array, ArrayBase, Loan},
};

/// A view of some object, for the length of one call or to be kept.
pub(crate) enum Wrapped<'a, 'py> {
    Same(&'a PyView),
    /// In the memory of a view that the object came from.
    Traced(View, Bound<'py, PyView>),
    New(View, Option<Lender>),
}

impl std::ops::Deref for Wrapped<'_, '_> {
    type Target = View;

    #[inline]
    fn deref(&self) -> &View {
        match self {
            Self::Same(view) => &view.inner,
            Self::Traced(view, _) | Self::New(view, _) => view,
        }
    }
}

impl Wrapped<'_, '_> {
    #[inline(always)]
    pub fn kept(self, py: Python) -> Result<PyView> {
        match self {
            Self::Same(same) => Ok(same.with(py, same.inner.clone())),
            Self::Traced(view, origin) => Ok(origin.get().with(py, view)),
            Self::New(view, lender) => PyView::new(py, view, lender),
        }
    }

    /// Keeps `view`, which was derived from this one.
    pub fn keep(self, py: Python, view: View) -> Result<PyView> {
        match self {
            Self::Same(same) => Ok(same.with(py, view)),
            Self::Traced(_, origin) => Ok(origin.get().with(py, view)),
            Self::New(_, lender) => PyView::new(py, view, lender),
        }
    }
}

/// Why an object is wrapped. `_frameworks/foreign.py` knows these by number.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// For a view that the user gets.
    Keep,
    /// For its values, once, so a copy would do.
    Read,
    Write,
    /// For its addresses alone.
    Locate,
    /// As `Read`, but the user may get an array of the same memory.
    Share,
}

#[inline]
pub(crate) fn wrap<'a, 'py>(object: &'a Any<'py>, purpose: Purpose) -> Result<Wrapped<'a, 'py>> {
    match try_wrap(object, purpose)? {
        Some(wrapped) => Ok(wrapped),
        None if purpose == Purpose::Read
            && object.get_type().hasattr(intern!(object.py(), "__array__")?)? =>
        {
            let array =
                imported!(object.py(), "strideview._values", "as_array").call1((object,))?;
            Ok(Wrapped::New(wrap(&array, purpose)?.clone(), None))
        }
        None => Err(PyTypeError::new_err(format!(
            "cannot view a {}: it offers no buffer, DLPack or array interface. Use np.asarray \
             first.",
            object.get_type().name()?
        ))
        .into()),
    }
}

/// `None` if the object has no memory to show, like a number or a list.
#[inline]
pub(crate) fn try_wrap<'a, 'py>(
    object: &'a Any<'py>,
    purpose: Purpose,
) -> Result<Option<Wrapped<'a, 'py>>> {
    match object.cast::<PyView>() {
        Ok(view) => Ok(Some(Wrapped::Same(view.get()))),
        Err(_) => match Array::of(object)? {
            Some(array) => of_array(object, &array, purpose).map(Some),
            None => borrow(object, purpose),
        },
    }
}

#[inline(always)]
fn of_array<'a, 'py>(
    object: &Any<'py>,
    array: &Array<'_, 'py>,
    purpose: Purpose,
) -> Result<Wrapped<'a, 'py>> {
    if matches!(purpose, Purpose::Keep | Purpose::Read | Purpose::Share)
        && array.is_of_subclass()?
    {
        imported!(object.py(), "strideview._values.masks", "check").call1((object,))?;
    }
    let loan = array.loan()?;
    if array.root().is_none() {
        let (view, lender) = loan.into_view()?;
        return Ok(Wrapped::New(view, Some(lender)));
    }
    settle(object, loan)
}

/// Why an encoded array cannot be wrapped.
pub(crate) fn refusal(encoded: &Encoded, purpose: Purpose) -> Error {
    let (kind, verb) = match purpose {
        Purpose::Write => (ErrorKind::ReadOnly, "write to"),
        _ => (ErrorKind::NeedsCopy, "view"),
    };
    let encoding = encoded.encoding();
    Error::new(
        kind,
        format!(
            "cannot {verb} an encoded array: its values are computed from {encoding}. Use .copy()."
        ),
    )
}

fn borrow<'a, 'py>(object: &Any<'py>, purpose: Purpose) -> Result<Option<Wrapped<'a, 'py>>> {
    let py = object.py();
    if object.is_exact_instance_of::<PyList>() || object.is_exact_instance_of::<PyTuple>() {
        return Ok(None);
    }
    if let Ok(encoded) = object.cast_exact::<PyEncoded>() {
        return match (&encoded.get().inner, purpose) {
            (inner, Purpose::Read | Purpose::Share) => {
                Ok(Some(Wrapped::New(inner.as_source().clone(), None)))
            }
            (inner, _) => Err(refusal(inner, purpose).into()),
        };
    }
    // The buffers of NumPy's scalars do not all say what they are.
    let is_scalar = object.get_type().is_subclass(&*imported!(py, "numpy", "generic"))?;
    if !is_scalar && protocols::has_buffer(object) {
        match protocols::buffer_loan(object) {
            // JAX has no buffer for bfloat16, nor for an array on a device.
            Err(_) if object.hasattr(intern!(object.py(), "__dlpack__")?)? => {}
            loan => return settle(object, loan?).map(Some),
        }
    }
    if let Some(loan) =
        protocols::tensor_loan(object, matches!(purpose, Purpose::Keep | Purpose::Share))
    {
        return settle(object, loan).map(Some);
    }
    let shown =
        imported!(py, "strideview._frameworks.foreign", "show").call1((object, purpose as u8))?;
    let loan = if let Some(array) = Array::of(&shown)? {
        return of_array(&shown, &array, purpose).map(Some);
    } else if shown.is_none() {
        return Ok(None);
    } else if protocols::is_capsule(&shown) {
        protocols::dlpack_loan(&shown, false)?
    } else if shown.is_instance_of::<PyTuple>() {
        Loan::of_interface(&shown)?
    } else {
        let loan = protocols::dlpack_loan(&shown.getattr(intern!(py, "capsule")?)?, true);
        if loan.is_err() {
            calls::method(&shown, intern!(py, "explain")?)?;
        }
        loan?.guarded_by(shown)?
    };
    settle(object, loan.checked()?).map(Some)
}

#[inline(always)]
fn settle<'a, 'py>(object: &Any<'py>, mut loan: Loan<'py>) -> Result<Wrapped<'a, 'py>> {
    let addresses = loan.addresses();
    if let Some(origin) = trace(object)? {
        let (view, memory) = (&origin.get().inner, origin.get().memory.get());
        if let Some(start) = loan.start_in(view.memory()) {
            if memory.lender.is_none() || view.is_in_window() {
                let traced = embed::inside(loan.within(view.memory().clone(), start)?, view);
                return Ok(Wrapped::Traced(traced, origin));
            }
            // Wrapping in circles need not build a chain of owners.
            loan.lend_from(memory);
        }
    }
    Ok(match embed::memory_containing(&addresses) {
        Some((memory, start)) => Wrapped::New(loan.within(memory, start)?, None),
        None => {
            let (view, lender) = loan.into_view()?;
            Wrapped::New(view, Some(lender))
        }
    })
}

/// The view that an array or a memoryview was exported from, if its chain of bases shows one.
pub(super) fn trace<'py>(object: &Any<'py>) -> Result<Option<Bound<'py, PyView>>> {
    /// NumPy collapses chains of arrays, so real ones are a few links long.
    const MAX_LINKS: usize = 64;
    let (py, mut link) = (object.py(), object.clone());
    for _ in 0..MAX_LINKS {
        let next = if let Some(array) = Array::of(&link)? {
            array.base()
        } else if let Ok(view) = link.cast::<PyView>() {
            return Ok(Some(view.clone()));
        } else if let Ok(base) = link.cast_exact::<ArrayBase>() {
            return Ok(Some(base.get().0.bind(py).clone()));
        } else if link.is_instance_of::<PyMemoryView>() {
            link.getattr(intern!(object.py(), "obj")?).ok()
        } else if is_stride_trick(&link.get_type()) {
            link.getattr(intern!(object.py(), "base")?).ok()
        } else {
            None
        };
        match next {
            Some(next) => link = next,
            None => break,
        }
    }
    Ok(None)
}

/// `as_strided` and `sliding_window_view` put an object of this class in the chain.
fn is_stride_trick(class: &Bound<PyType>) -> bool {
    class.name().is_ok_and(|name| name == "DummyArray")
}
