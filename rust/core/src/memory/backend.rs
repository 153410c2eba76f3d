//! Memory that the CPU reaches only by asking its owner.

use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    thread,
    time::Duration,
};

use super::{Inner, Memory, Site, Storage};
use crate::{
    error::{Error, ErrorKind, Result, bail},
    lease::{Location, Mode},
    raw::{sync::this_thread, sys::fork},
};

/// The owner of bytes that need a call before and after the CPU touches them.
///
/// It hands out *pins*: host [`Memory`]s, which an implementor makes with
/// [`Memory::from_raw_parts`]. That is where the promise about the pointer is made, so the trait
/// itself is safe.
///
/// ```
/// use std::{ops::Range, sync::Mutex};
/// use strideview::{Backend, Memory, Mode, Result, View};
///
/// struct Remote(Mutex<Vec<u8>>);
///
/// impl Backend for Remote {
///     fn nbytes(&self) -> usize {
///         4
///     }
///     fn pin(&self, bytes: Range<usize>, _: Mode) -> Result<Memory> {
///         Ok(Memory::from_vec(self.0.lock().unwrap()[bytes].to_vec()))
///     }
///     fn unpin(&self, pin: Memory, bytes: Range<usize>, _: Mode) -> Result<()> {
///         View::from(pin).read_into(&mut self.0.lock().unwrap()[bytes])
///     }
/// }
///
/// let view = View::from(Memory::from_backend(Remote(Mutex::new(vec![1, 2, 3, 4]))));
/// let mut window = view.index(&[(2..).into()])?.map(Mode::Write)?;
/// window.as_mut_slice::<u8>()?.reverse();
/// window.unmap()?;
/// assert_eq!(view.to_vec::<u8>()?, [1, 2, 4, 3]);
/// # Ok::<(), strideview::Error>(())
/// ```
pub trait Backend: Send + Sync + 'static {
    /// The length in bytes. It is asked once.
    fn nbytes(&self) -> usize;

    /// Host memory that starts with the current contents of `bytes`, writable if `mode` is.
    fn pin(&self, bytes: Range<usize>, mode: Mode) -> Result<Memory>;

    /// Ends the access that [`pin`](Self::pin) began. It is called exactly once for each pin.
    fn unpin(&self, pin: Memory, bytes: Range<usize>, mode: Mode) -> Result<()> {
        let _ = (pin, bytes, mode);
        Ok(())
    }

    /// Whether pins are the bytes themselves, can be held several at once and for long, and stay
    /// valid memory afterwards. Then a window is a pin. Otherwise there is one pin at a time, for
    /// the length of one transfer, and a window is a copy that is written back. It is asked once.
    fn lends(&self) -> bool {
        false
    }
}

impl Error {
    /// The failure of a [`Backend`].
    pub fn device(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Device, message)
    }
}

/// A backend, and whose turn it is to use it.
pub(crate) struct Gate {
    backend: Box<dyn Backend>,
    pub(super) nbytes: usize,
    /// Asked once, since leases are taken on the strength of the answer.
    lends: bool,
    /// The lock of a backend that allows one pin at a time: zero, or the holding thread with its fork
    /// generation in the top 16 bits. A mutex would stay locked for ever in a forked child.
    holder: AtomicU64,
}

impl Gate {
    pub(super) fn new(backend: impl Backend) -> Self {
        let (nbytes, lends) = (backend.nbytes().min(isize::MAX as usize), backend.lends());
        Self { backend: Box::new(backend), nbytes, lends, holder: AtomicU64::new(0) }
    }

    fn wait_for_pin(&self) -> Result<()> {
        let own = u64::from(fork::generation()) << 48 | this_thread() as u64;
        loop {
            let holder = self.holder.load(SeqCst);
            if holder == own {
                bail!(
                    Device,
                    "a backend used a view of its own memory in the middle of a transfer"
                );
            }
            let is_free = holder == 0 || holder >> 48 != own >> 48;
            if is_free && self.holder.compare_exchange(holder, own, SeqCst, SeqCst).is_ok() {
                return Ok(());
            }
            thread::sleep(Duration::from_micros(100));
        }
    }
}

/// An access that has begun. Dropping it ends the access too, but cannot report a failure.
pub(crate) struct Pin {
    owner: Memory,
    /// Taken when the access ends.
    host: Option<Memory>,
    bytes: Range<usize>,
    mode: Mode,
}

impl Memory {
    /// Memory that `backend` owns. Views of it are read and written by copies and through windows.
    pub fn from_backend(backend: impl Backend) -> Self {
        let gate = Box::new(Gate::new(backend));
        // Its own address tells its bytes from all others.
        let location = Location::of(&raw const *gate);
        let mut inner = Inner::new(Storage::Backend(gate));
        inner.home.location = location;
        inner.into()
    }

    fn gate(&self) -> Option<&Gate> {
        if let Site::Backend(gate) = self.site() { Some(gate) } else { None }
    }

    pub(crate) fn lends(&self) -> bool {
        self.gate().is_some_and(|gate| gate.lends)
    }

    /// Begins an access. It may wait for another thread's, so the caller runs detached.
    pub(crate) fn pin(&self, bytes: Range<usize>, mode: Mode) -> Result<Pin> {
        let gate = self.gate().expect("only a backend is pinned");
        if !gate.lends {
            gate.wait_for_pin()?;
        }
        let mut pin = Pin { owner: self.clone(), host: None, bytes: bytes.clone(), mode };
        let host = pin.host.insert(gate.backend.pin(bytes.clone(), mode)?);
        if host.nbytes() < bytes.len() || !host.is_host_visible() {
            bail!(
                Device,
                "a backend gave {} bytes of host memory for {}",
                host.span().len(),
                bytes.len()
            );
        }
        if mode == Mode::Write && !host.is_writable() {
            bail!(Device, "a backend gave read-only memory for writing");
        }
        Ok(pin)
    }
}

impl Pin {
    pub fn host(&self) -> &Memory {
        self.host.as_ref().expect("the access has not ended")
    }

    pub fn end(mut self) -> Result<()> {
        self.unpin()
    }

    fn unpin(&mut self) -> Result<()> {
        match self.host.take().zip(self.owner.gate()) {
            Some((host, gate)) => gate.backend.unpin(host, self.bytes.clone(), self.mode),
            None => Ok(()),
        }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let _ = self.unpin();
        if let Some(gate) = self.owner.gate() {
            gate.holder.store(0, SeqCst);
        }
    }
}
