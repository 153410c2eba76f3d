//! Objects as the messages of a queue or a topic: views, and a payload that says what they are part of.
//!
//! A bare view has no payload, and a bare ndarray one byte. Everything else is pickled.

use pyo3::{
    prelude::*,
    types::{PyBool, PyBytes, PyFloat, PyInt, PyList, PyString},
};
use smallvec::SmallVec;
use strideview::{
    View,
    embed::{self, Meaning, Message, Receiver},
};

use super::{
    array::to_array,
    source::is_numpys,
    wrap::{Purpose::Read, Wrapped, wrap},
};
use crate::{
    base::{args::Any, error::Result, glue::imported},
    capi::objects,
    classes::view::PyView,
    protocols::Array,
};

const NDARRAY: &[u8] = b"n";

/// What goes before the four bytes of a pickled integer, and after them. Answers and tokens are
/// mostly such, and calling `pickle` would be a tenth of their round trip.
const BEFORE_INT: [u8; 3] = *b"\x80\x05J";
const AFTER_INT: u8 = b'.';

/// Whether it can have no array in it, and so needs no pickler of ours.
#[inline]
fn is_atom(object: &Any) -> bool {
    object.is_none()
        || object.is_exact_instance_of::<PyInt>()
        || object.is_exact_instance_of::<PyBool>()
        || object.is_exact_instance_of::<PyFloat>()
        || object.is_exact_instance_of::<PyString>()
        || object.is_exact_instance_of::<PyBytes>()
}

/// An array that came from `get` is a value, even if this process once allocated its memory.
#[inline]
fn meaning(array: &Wrapped, given: Meaning) -> Meaning {
    match array {
        Wrapped::Traced(_, origin)
            if given == Meaning::Array && origin.get().memory.get().is_received =>
        {
            Meaning::Value
        }
        _ => given,
    }
}

/// Calls `send` with the views in `object`, each with its meaning, and the payload.
#[inline]
pub(crate) fn pack(
    object: &Any,
    for_many: bool,
    send: impl FnOnce(&[(&View, Meaning)], &[u8]) -> strideview::Result<()>,
) -> Result<()> {
    if let Ok(view) = object.cast::<PyView>()
        && !is_numpys(view.get().inner.dtype())
    {
        return Ok(send(&[(&view.get().inner, Meaning::View)], &[])?);
    }
    if let Some(number) = object.cast_exact::<PyInt>().ok().and_then(|int| int.extract().ok()) {
        let mut payload = [AFTER_INT; 8];
        payload[..3].copy_from_slice(&BEFORE_INT);
        payload[3..7].copy_from_slice(&i32::to_le_bytes(number));
        return Ok(send(&[], &payload)?);
    }
    if is_atom(object) {
        let payload = imported!(object.py(), "pickle", "dumps").call1((object, 5))?;
        return Ok(send(&[], payload.cast::<PyBytes>().map_err(PyErr::from)?.as_bytes())?);
    }
    if let Some(array) = Array::of(object)?
        && !array.is_of_subclass()?
        && let Ok(view) = wrap(object, Read)
        && !is_numpys(view.dtype())
    {
        return Ok(send(&[(&view, meaning(&view, Meaning::Array))], NDARRAY)?);
    }
    /// As `_processes/messages.py` numbers them.
    const MEANINGS: [Meaning; 4] =
        [Meaning::Value, Meaning::Array, Meaning::View, Meaning::Reference];
    type Bytes<'py> = Bound<'py, PyBytes>;
    let (arrays, payload, tokens): (Vec<(Any, usize)>, Bytes, Vec<Bytes>) =
        imported!(object.py(), "strideview._processes.messages", "pack")
            .call1((object, for_many))?
            .extract()?;
    let attempt = || -> Result<()> {
        let wrapped =
            arrays.iter().map(|(array, _)| wrap(array, Read)).collect::<Result<Vec<_>>>()?;
        let views = wrapped
            .iter()
            .zip(&arrays)
            .map(|(view, &(_, number))| (&**view, meaning(view, MEANINGS[number])));
        Ok(send(&SmallVec::<[_; 4]>::from_iter(views), payload.as_bytes())?)
    };
    let sent = attempt();
    // Nobody may ever read a topic's message, so what is in it lasts only while its publisher holds that.
    if sent.is_err() || for_many {
        tokens.iter().for_each(|token| embed::unsend(token.as_bytes()));
    }
    sent
}

/// The object that a message is. If a signal handler raises or memory runs out meanwhile, the message goes back to
/// `end`: the fault is not the message's.
#[inline]
pub(crate) fn deliver<'py>(
    py: Python<'py>,
    mut message: Message,
    end: &Receiver,
) -> Result<Any<'py>> {
    let earlier = message.unpacked.take().and_then(|object| object.downcast::<Py<PyAny>>().ok());
    let object =
        match earlier.map_or_else(|| unpack(py, &message), |object| Ok(object.into_bound(py))) {
            Ok(object) => object,
            Err(error) => {
                let error = PyErr::from(error);
                let ask = || {
                    imported!(py, "strideview._processes.messages", "is_lasting")
                        .call1((error.clone_ref(py).into_value(py),))?
                        .is_truthy()
                };
                if !ask().unwrap_or(false) {
                    end.give_back(message);
                }
                return Err(error.into());
            }
        };
    drop(message);
    // A signal that came during the call would otherwise raise just after it, before the result is stored.
    match py.check_signals() {
        Ok(()) => Ok(object),
        Err(raised) => {
            end.give_back(Message {
                unpacked: Some(Box::new(object.unbind())),
                ..Message::default()
            });
            Err(raised.into())
        }
    }
}

#[inline]
fn unpack<'py>(py: Python<'py>, Message { views, payload, .. }: &Message) -> Result<Any<'py>> {
    let object = |view: &View| -> Result<_> {
        Ok(Bound::new(py, PyView::first(py, view.clone(), None, true)?)?)
    };
    if let ([view], true) = (&views[..], payload.len() <= NDARRAY.len()) {
        return if payload.is_empty() {
            Ok(object(view)?.into_any())
        } else {
            to_array(&object(view)?)
        };
    }
    if let Some(&[a, b, c, d, AFTER_INT]) = payload.strip_prefix(&BEFORE_INT) {
        return Ok(objects::int(py, i32::from_le_bytes([a, b, c, d]).into())?);
    }
    let payload = objects::bytes(py, payload)?;
    if views.is_empty() {
        return Ok(imported!(py, "pickle", "loads").call1((payload,))?);
    }
    let list: Bound<PyList> = objects::list(py)?;
    views.iter().try_for_each(|view| -> Result<()> { Ok(list.append(object(view)?)?) })?;
    Ok(imported!(py, "strideview._processes.messages", "unpack").call1((list, payload))?)
}
