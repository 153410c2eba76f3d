//! `strideview.Queue`, `Topic` and `Subscription`.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use pyo3::{
    exceptions::PyTypeError,
    prelude::*,
    types::{PyDict, PyList, PyTuple},
};
use strideview::{
    Arena, Queue, Subscription, Topic,
    embed::{self, Message, Receiver},
};

use crate::{
    base::{
        args::{self, Any},
        error::{Error, Result, bail},
        glue::{Imported, imported},
    },
    classes::{
        arena::{self, Arrived, PyArena},
        wakeup::{PyWakeupSocket, PyWatch},
    },
    convert::message,
};

const CLOSED: &str = "it is closed";

/// Something that one thread may close while others use it. The lock is held only to clone or swap.
struct End<T> {
    what: &'static str,
    state: Mutex<Arrived<Arc<T>>>,
}

impl<T> End<T> {
    fn new(what: &'static str, value: Arrived<T>) -> Self {
        Self { what, state: Mutex::new(value.map(Arc::new)) }
    }

    #[inline]
    fn get(&self) -> Result<Arc<T>> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner).clone();
        state.map_err(|why| arena::closed(self.what, &why))
    }

    /// Returns what it had, which is so not dropped under the lock.
    fn set(&self, value: Arrived<T>) -> Option<Arc<T>> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut *state, value.map(Arc::new)).ok()
    }

    fn close(&self) -> Option<Arc<T>> {
        self.set(Err(CLOSED.into()))
    }

    fn is_closed(&self) -> bool {
        matches!(&*self.state.lock().unwrap_or_else(PoisonError::into_inner), Err(why) if why == CLOSED)
    }

    /// For `__new__`. A subclass's takes its own arguments, so the work is left to `__init__`.
    fn unopened(what: &'static str) -> Self {
        Self::new(what, Err("its __init__ has not been called".into()))
    }
}

/// What `__reduce__` returns for a queue or a topic. A subclass's instance keeps its class and attributes.
fn reduce<'py>(object: &Any<'py>, kind: &str, arena: &Arena) -> Result<Any<'py>> {
    let reduced = arena::reduce(object.py(), kind, arena)?;
    Ok(imported!(object.py(), "strideview._processes.tokens", "of_instance")
        .call1((object, reduced))?)
}

/// How long to wait, from the arguments that the standard library's queues take.
#[inline]
fn patience(block: bool, timeout: Option<f64>) -> Result<Option<Duration>> {
    Ok(match timeout {
        _ if !block => Some(Duration::ZERO),
        Some(seconds) if seconds.is_nan() => {
            bail!(Layout, "timeout must be None or a number, not nan")
        }
        // As in multiprocessing, a deadline that has passed is no error.
        Some(seconds) => Duration::try_from_secs_f64(seconds.max(0.0)).ok(),
        None => None,
    })
}

#[inline]
fn received<'py>(py: Python<'py>, end: &Receiver, item: Option<Message>) -> Result<Any<'py>> {
    match item {
        Some(item) => message::deliver(py, item, end),
        None => Err(PyErr::from_value(imported!(py, "queue", "Empty").call0()?).into()),
    }
}

/// A truth value, as the standard library's `block` is.
struct Truth(bool);

impl FromPyObject<'_, '_> for Truth {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        object.is_truthy().map(Self)
    }
}

/// A queue between any number of processes and threads, like multiprocessing.Queue.
///
/// An item is anything that pickles, and its arrays and tensors are snapshots. Only these go by reference:
/// views of shared memory, what this process allocated from `arena`, and tensors that PyTorch shares.
/// `nbytes` caps the arena.
/// Processes of one user that give the same `name` get the same queue, while any holds it.
#[pyclass(name = "Queue", module = "strideview", frozen, weakref, subclass, generic)]
pub(crate) struct PyQueue(End<Queue>);

#[pymethods]
impl PyQueue {
    #[new]
    #[pyo3(signature = (*_args, **_keywords), text_signature = "(maxsize=0, *, name=None, nbytes=None, ctx=None)")]
    fn new(_args: &Bound<PyTuple>, _keywords: Option<&Bound<PyDict>>) -> Self {
        Self(End::unopened("queue"))
    }

    /// `ctx` is multiprocessing's, and makes no difference.
    #[pyo3(signature = (maxsize=None, *, name=None, nbytes=None, ctx=None))]
    fn __init__(
        &self,
        maxsize: Option<&Any>,
        name: Option<&str>,
        nbytes: Option<&Any>,
        ctx: Option<&Any>,
    ) -> PyResult<()> {
        let _ = ctx;
        let maxsize = maxsize.map(args::clamped).transpose()?.filter(|&most| most > 0);
        let queue = Queue::builder().name(name).max_len(maxsize.map(isize::cast_unsigned));
        let queue = queue.max_bytes(arena::cap(nbytes)?).open();
        self.0.set(Ok(queue.map_err(Error::from)?));
        Ok(())
    }

    /// Add an item. The sender may reuse what was copied as soon as this returns.
    ///
    /// If the queue or its arena is full, it waits, and raises queue.Full after `timeout` seconds.
    #[pyo3(signature = (item, block=Truth(true), timeout=None), text_signature = "($self, item, block=True, timeout=None)")]
    fn put(&self, item: &Any, block: Truth, timeout: Option<f64>) -> Result<()> {
        let (queue, timeout) = (self.0.get()?, patience(block.0, timeout)?);
        message::pack(item, false, |views, payload| queue.put_message(views, payload, timeout))
    }

    /// Take the oldest item. It waits for one, and raises queue.Empty after `timeout` seconds.
    #[pyo3(signature = (block=Truth(true), timeout=None), text_signature = "($self, block=True, timeout=None)")]
    fn get<'py>(&self, py: Python<'py>, block: Truth, timeout: Option<f64>) -> Result<Any<'py>> {
        let queue = self.0.get()?;
        received(py, &queue.end, queue.get_message(patience(block.0, timeout)?, |_| Ok(()))?)
    }

    /// put(item, block=False)
    fn put_nowait(slf: &Bound<Self>, item: &Any) -> Result<()> {
        match slf.is_exact_instance_of::<Self>() {
            true => slf.get().put(item, Truth(false), None),
            false => Ok(Imported(&slf.getattr("put")?).call1((item, false)).map(drop)?),
        }
    }

    /// get(block=False)
    fn get_nowait<'py>(slf: &Bound<'py, Self>) -> Result<Any<'py>> {
        match slf.is_exact_instance_of::<Self>() {
            true => slf.get().get(slf.py(), Truth(false), None),
            false => Ok(Imported(&slf.getattr("get")?).call1((false,))?),
        }
    }

    /// put, as a coroutine. One that is cancelled has put no item, so use asyncio.timeout.
    fn aput<'py>(slf: &Bound<'py, Self>, item: &Any<'py>) -> PyResult<Any<'py>> {
        imported!(slf.py(), "strideview._processes.awaiting", "aput").call1((slf, item))
    }

    /// get, as a coroutine. One that is cancelled has taken no item, so use asyncio.timeout.
    fn aget<'py>(slf: &Bound<'py, Self>) -> PyResult<Any<'py>> {
        imported!(slf.py(), "strideview._processes.awaiting", "aget").call1((slf,))
    }

    fn __aiter__(slf: Bound<Self>) -> Bound<Self> {
        slf
    }

    fn __anext__<'py>(slf: &Bound<'py, Self>) -> PyResult<Any<'py>> {
        imported!(slf.py(), "strideview._processes.awaiting", "anext").call1((slf,))
    }

    fn _is_closed(&self) -> bool {
        self.0.is_closed()
    }

    fn _watch(&self, wakeup: &PyWakeupSocket, number: u64, for_room: bool) -> Result<PyWatch> {
        let (queue, waker) = (self.0.get()?, wakeup.waker(number));
        Ok(if for_room { queue.watch_room(waker) } else { queue.end.watch(waker) }?.into())
    }

    /// Do nothing: an item is in the queue once put has returned, so there is no thread to wait for.
    fn join_thread(&self) {}

    /// Do nothing, as join_thread does. No item is lost by it.
    fn cancel_join_thread(&self) {}

    /// How many items it has now.
    fn qsize(&self) -> Result<usize> {
        Ok(self.0.get()?.len()?)
    }

    /// Whether it has no item now.
    fn empty(&self) -> Result<bool> {
        Ok(self.0.get()?.is_empty()?)
    }

    /// Whether it has `maxsize` items now.
    fn full(&self) -> Result<bool> {
        Ok(self.0.get()?.is_full()?)
    }

    /// The Arena that items lie in. What is allocated there is sent with no copy.
    #[getter]
    fn arena(&self) -> Result<PyArena> {
        Ok(PyArena(Ok(self.0.get()?.arena().clone())))
    }

    /// Let go of it. Its items stay for other holders, and what has been received stays valid.
    fn close(&self) {
        self.0.close().inspect(|queue| queue.end.interrupt());
    }

    fn __enter__(slf: Bound<Self>) -> Result<Bound<Self>> {
        slf.get().0.get().map(|_| slf)
    }

    #[pyo3(signature = (*_args))]
    fn __exit__(&self, _args: &Bound<PyTuple>) {
        self.close();
    }

    fn __reduce__<'py>(slf: &Bound<'py, Self>) -> Result<Any<'py>> {
        reduce(slf, "sent queue", slf.get().0.get()?.arena())
    }

    fn _attach(&self, token: &[u8]) {
        self.0.set(arena::arrive(token, Queue::attach));
    }
}

/// Items for every subscriber, such as frames or weights. Publishing never waits for any of them.
///
/// Items, `name` and `nbytes` are as for a Queue, but only what lies in `arena` goes by reference.
#[pyclass(name = "Topic", module = "strideview", frozen, weakref, subclass, generic)]
pub(crate) struct PyTopic(End<Topic>);

#[pymethods]
impl PyTopic {
    #[new]
    #[pyo3(signature = (*_args, **_keywords), text_signature = "(*, name=None, nbytes=None)")]
    fn new(_args: &Bound<PyTuple>, _keywords: Option<&Bound<PyDict>>) -> Self {
        Self(End::unopened("topic"))
    }

    #[pyo3(signature = (*, name=None, nbytes=None))]
    fn __init__(&self, name: Option<&str>, nbytes: Option<&Any>) -> PyResult<()> {
        let topic = Topic::builder().name(name).max_bytes(arena::cap(nbytes)?).open();
        self.0.set(Ok(topic.map_err(Error::from)?));
        Ok(())
    }

    /// Send an item to whoever subscribes now.
    ///
    /// If the arena is full, the oldest unread items are dropped. If that makes no room, it raises MemoryError.
    fn publish(&self, item: &Any) -> Result<()> {
        let topic = self.0.get()?;
        message::pack(item, true, |views, payload| topic.publish_message(views, payload))
    }

    /// A Subscription to the latest `depth` of the items that are published from now on.
    #[pyo3(signature = (depth=None), text_signature = "($self, depth=1)")]
    fn subscribe(&self, depth: Option<&Any>) -> Result<PySubscription> {
        let depth = depth.map_or(Ok(1), |depth| args::unsigned(depth, "depth"))?;
        Ok(PySubscription(End::new("subscription", Ok(self.0.get()?.subscribe(depth)?))))
    }

    /// The Arena that items lie in. What is allocated there is sent with no copy.
    #[getter]
    fn arena(&self) -> Result<PyArena> {
        Ok(PyArena(Ok(self.0.get()?.arena().clone())))
    }

    /// Let go of it. Subscriptions go on, and what has been received stays valid.
    fn close(&self) {
        self.0.close();
    }

    fn __enter__(slf: Bound<Self>) -> Result<Bound<Self>> {
        slf.get().0.get().map(|_| slf)
    }

    #[pyo3(signature = (*_args))]
    fn __exit__(&self, _args: &Bound<PyTuple>) {
        self.close();
    }

    fn __reduce__<'py>(slf: &Bound<'py, Self>) -> Result<Any<'py>> {
        reduce(slf, "sent topic", slf.get().0.get()?.arena())
    }

    fn _attach(&self, token: &[u8]) {
        self.0.set(arena::arrive(token, Topic::attach));
    }
}

/// One subscriber's end of a Topic. Arrays arrive read-only, and tensors as read-only views.
#[pyclass(name = "Subscription", module = "strideview", frozen, weakref, generic)]
pub(crate) struct PySubscription(End<Subscription>);

#[pymethods]
impl PySubscription {
    /// Take the oldest item that it still has. It waits, and raises queue.Empty after `timeout`.
    #[pyo3(signature = (block=Truth(true), timeout=None), text_signature = "($self, block=True, timeout=None)")]
    fn get<'py>(&self, py: Python<'py>, block: Truth, timeout: Option<f64>) -> Result<Any<'py>> {
        let own = self.0.get()?;
        received(py, &own.end, own.get_message(patience(block.0, timeout)?, |_| Ok(()))?)
    }

    /// get(block=False)
    fn get_nowait<'py>(&self, py: Python<'py>) -> Result<Any<'py>> {
        self.get(py, Truth(false), None)
    }

    /// get, as a coroutine. One that is cancelled has taken no item, so use asyncio.timeout.
    fn aget<'py>(slf: &Bound<'py, Self>) -> PyResult<Any<'py>> {
        imported!(slf.py(), "strideview._processes.awaiting", "aget").call1((slf,))
    }

    fn __aiter__(slf: Bound<Self>) -> Bound<Self> {
        slf
    }

    fn __anext__<'py>(slf: &Bound<'py, Self>) -> PyResult<Any<'py>> {
        imported!(slf.py(), "strideview._processes.awaiting", "anext").call1((slf,))
    }

    fn _is_closed(&self) -> bool {
        self.0.is_closed()
    }

    fn _watch(&self, wakeup: &PyWakeupSocket, number: u64, for_room: bool) -> Result<PyWatch> {
        let _ = for_room;
        Ok(self.0.get()?.own_end()?.watch(wakeup.waker(number))?.into())
    }

    /// How many items it has missed, because later ones came before it asked, or needed their room.
    #[getter]
    fn dropped(&self) -> Result<u64> {
        Ok(self.0.get()?.dropped()?)
    }

    /// Stop subscribing. What has been received stays valid.
    fn close(&self) {
        self.0.close().inspect(|subscription| subscription.end.interrupt());
    }

    fn __enter__(slf: Bound<Self>) -> Result<Bound<Self>> {
        slf.get().0.get().map(|_| slf)
    }

    #[pyo3(signature = (*_args))]
    fn __exit__(&self, _args: &Bound<PyTuple>) {
        self.close();
    }

    fn __reduce__(&self) -> PyResult<()> {
        Err(PyTypeError::new_err(
            "a subscription cannot leave its process. Send the Topic, and subscribe there.",
        ))
    }
}

/// Wait until any of some queues and subscriptions has an item, and list those that have.
///
/// It takes no item, so another consumer of a queue may be first. After `timeout` seconds it gives [].
#[pyfunction]
#[pyo3(signature = (streams, timeout=None))]
pub(crate) fn wait<'py>(streams: &Any<'py>, timeout: Option<f64>) -> Result<Bound<'py, PyList>> {
    enum Open {
        Queue(Arc<Queue>),
        Subscription(Arc<Subscription>),
    }
    let (mut objects, mut all) = (Vec::new(), Vec::new());
    for object in streams.try_iter()? {
        let object = object?;
        all.push(if let Ok(queue) = object.cast::<PyQueue>() {
            Open::Queue(queue.get().0.get()?)
        } else if let Ok(subscription) = object.cast::<PySubscription>() {
            Open::Subscription(subscription.get().0.get()?)
        } else {
            let kind = object.get_type().name()?;
            let message = format!("wait takes queues and subscriptions, not a {kind}");
            return Err(PyTypeError::new_err(message).into());
        });
        objects.push(object);
    }
    let timeout = patience(true, timeout)?;
    if all.is_empty() && timeout.is_none() {
        bail!(Layout, "with no streams and no timeout, wait would never return");
    }
    let ends = all.iter().map(|open| match open {
        Open::Queue(queue) => Ok(&queue.end),
        Open::Subscription(subscription) => subscription.own_end(),
    });
    let ready = embed::wait_for_any(&ends.collect::<strideview::Result<Vec<_>>>()?, timeout)?;
    Ok(PyList::new(streams.py(), ready.into_iter().map(|i| &objects[i]))?)
}
