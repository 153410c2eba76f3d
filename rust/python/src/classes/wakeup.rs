//! How a stream's watch wakes an event loop, from a thread that never takes the GIL.

use std::{
    io::Write,
    net::TcpStream,
    sync::{Arc, Mutex, PoisonError, Weak},
    task::{Wake, Waker},
};

use pyo3::prelude::*;
use strideview::embed::Watch;

use crate::{base::args::Any, capi::descriptors};

struct WakeupSocket {
    socket: TcpStream,
    due: Mutex<Vec<u64>>,
}

/// A waker. Its hold is weak, so that a watch does not keep the socket open after the loop has closed.
struct Caller(Weak<WakeupSocket>, u64);

impl Wake for Caller {
    fn wake(self: Arc<Self>) {
        let Some(wakeup) = self.0.upgrade() else { return };
        let mut due = wakeup.due.lock().unwrap_or_else(PoisonError::into_inner);
        due.push(self.1);
        let is_first = due.len() == 1;
        drop(due);
        if is_first {
            // It fails only if the loop has gone.
            let _ = (&wakeup.socket).write(&[0]);
        }
    }
}

/// Notes the numbers of the watches that are due, and sends a byte to `socket` for the first of them.
#[pyclass(name = "WakeupSocket", module = "strideview._native", frozen)]
pub(crate) struct PyWakeupSocket(Arc<WakeupSocket>);

impl PyWakeupSocket {
    pub fn waker(&self, number: u64) -> Waker {
        Arc::new(Caller(Arc::downgrade(&self.0), number)).into()
    }
}

#[pymethods]
impl PyWakeupSocket {
    #[new]
    fn new(socket: &Any) -> PyResult<Self> {
        let socket = descriptors::duplicate_socket(socket)?;
        // Only on Windows is a pair of sockets TCP's, which would hold a byte back.
        let _ = socket.set_nodelay(true);
        Ok(Self(Arc::new(WakeupSocket { socket, due: Mutex::default() })))
    }

    /// Take the numbers. Read the socket before this, or the byte for a later number could be swallowed.
    fn take_due(&self) -> Vec<u64> {
        std::mem::take(&mut self.0.due.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Writes to a WakeupSocket once, at a stream's next change.
#[pyclass(name = "Watch", module = "strideview._native", frozen)]
pub(crate) struct PyWatch(Mutex<Option<Watch>>);

impl From<Watch> for PyWatch {
    fn from(watch: Watch) -> Self {
        Self(Mutex::new(Some(watch)))
    }
}

#[pymethods]
impl PyWatch {
    /// Let go of the stream now, even if a traceback keeps this object.
    fn cancel(&self) {
        let watch = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        drop(watch);
    }
}
