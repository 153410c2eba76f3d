//! Slow work inside an embedding interpreter: releasing its lock, and answering its signals.
//!
//! A signal handler can run any code, including code that wants the bytes which the interrupted
//! operation has leased. So an operation is never interrupted on its own thread. A long one runs
//! [`supervised`] on another, where it goes on while handlers run, and is told if one raises.

use std::{
    cell::{Cell, RefCell},
    io,
    mem::ManuallyDrop,
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use super::{
    Faults,
    sys::{self, fork},
};
use crate::error::{Error, Result, bail};

/// How the embedding program wants slow work run.
pub struct Blocking {
    /// Calls its argument exactly once, on this thread, with the interpreter's lock released.
    pub detach: fn(&mut (dyn FnMut() + Send)),
    /// Runs pending signal handlers. An error ends the operation that asked.
    pub poll: fn() -> Result<()>,
    /// Tells the user of a failure in a destructor, which has no caller to return it to.
    pub report: fn(Error),
}

/// The longest that a signal waits for its handler.
pub(crate) const POLL_EVERY: Duration = Duration::from_millis(50);

/// The stack that planning and running a copy may take, with a margin of about two.
const STACK_NEEDED: usize = 64 << 10;

static HOOKS: OnceLock<Blocking> = OnceLock::new();

thread_local! {
    /// Set while a thread does supervised work. A destructor would allocate on first use.
    static STOP: ManuallyDrop<RefCell<Option<Stop>>> = const { ManuallyDrop::new(RefCell::new(None)) };
    /// The lowest address of this thread's stack; zero until it is first needed.
    static STACK_END: Cell<usize> = const { Cell::new(0) };
}

/// Installs the hooks. The first call wins.
pub fn set_blocking(hooks: Blocking) {
    HOOKS.get_or_init(|| hooks);
}

/// How supervised work learns that its result is no longer wanted.
#[derive(Clone, Default)]
pub(crate) struct Stop(Arc<AtomicBool>);

impl Stop {
    /// This thread's, if its work is supervised.
    pub fn current() -> Option<Self> {
        STOP.with(|stop| stop.borrow().clone())
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// Fails if this thread's work is supervised and should stop. It runs no handler, so it is safe
/// under a lease.
pub(crate) fn check_stop() -> Result<()> {
    if Stop::current().is_some_and(|stop| stop.is_set()) {
        bail!(Interrupted, "interrupted");
    }
    Ok(())
}

/// The hooks, unless this thread is one of the library's own.
fn hooks() -> Option<&'static Blocking> {
    HOOKS.get().filter(|_| Stop::current().is_none())
}

/// Runs `work` with the interpreter's lock released.
pub(crate) fn detached<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let Some(hooks) = hooks() else { return work() };
    let (mut work, mut result) = (Some(work), None);
    (hooks.detach)(&mut || result = work.take().map(|work| work()));
    result.expect("the detach hook calls its argument once")
}

/// Runs pending signal handlers. The caller holds no lease.
pub(crate) fn poll() -> Result<()> {
    hooks().map_or_else(check_stop, |hooks| (hooks.poll)())
}

/// Passes on a failure in a destructor, if there is a program to tell.
pub(crate) fn report(outcome: Result<()>) {
    if let (Err(error), Some(hooks)) = (outcome, HOOKS.get()) {
        (hooks.report)(error);
    }
}

/// Runs `work` on another thread while this one answers signals. If a handler raises, [`check_stop`]
/// fails there, and the handler's error is returned once the work has given up.
#[cold]
pub(crate) fn supervised<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    if hooks().is_none() { work() } else { elsewhere(work, true) }
}

/// Runs `work`, which needs a deep stack: on another thread if this one has little left.
#[inline(always)]
pub(crate) fn with_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let here = (&raw const work).addr();
    let end = match STACK_END.get() {
        0 => find_stack_end(),
        end => end,
    };
    // On a stack that is not the thread's own, such as a coroutine's, the difference is vast.
    if here.wrapping_sub(end) < STACK_NEEDED { elsewhere(work, false) } else { work() }
}

#[cold]
fn find_stack_end() -> usize {
    STACK_END.set(sys::stack_bounds().map_or(1, |stack| stack.start));
    STACK_END.get()
}

/// A thread that borrows from its starter's stack, and so is joined even if that unwinds.
struct Borrower<T> {
    thread: Option<JoinHandle<T>>,
    generation: u32,
}

impl<T> Borrower<T> {
    /// `None` in a child that a signal handler forked: it has no such thread.
    fn join(&mut self) -> Option<thread::Result<T>> {
        let thread = ManuallyDrop::new(self.thread.take()?);
        (self.generation == fork::generation()).then(|| ManuallyDrop::into_inner(thread).join())
    }
}

impl<T> Drop for Borrower<T> {
    fn drop(&mut self) {
        self.join();
    }
}

#[cold]
#[inline(never)]
fn elsewhere<T: Send>(work: impl FnOnce() -> Result<T> + Send, polls: bool) -> Result<T> {
    let (work, stop) = (Mutex::new(Some(work)), Stop::default());
    let run = || {
        let work = work.lock().unwrap_or_else(PoisonError::into_inner).take();
        work.expect("only one thread runs it")()
    };
    let (running, finished) = mpsc::channel::<()>();
    let job = || {
        let _running = running;
        STOP.with(|own| own.replace(Some(stop.clone())));
        let result = run();
        STOP.with(|own| own.take());
        (result, Faults::take())
    };
    // SAFETY: `Borrower` joins the thread before anything that `job` borrows is dropped. A forked
    // child skips that, and has no thread to outlive them.
    let Ok(thread) = start(job, |builder, job| unsafe { builder.spawn_unchecked(job) }) else {
        if !polls {
            bail!(OutOfMemory, "this thread's stack is too small to copy, and no other can start");
        }
        return detached(run);
    };
    let mut thread = Borrower { thread: Some(thread), generation: fork::generation() };
    let waited = if polls { wait(finished) } else { Ok(()) };
    stop.0.store(waited.is_err(), Relaxed);
    let joined = if polls { detached(|| thread.join()) } else { thread.join() };
    let result = joined.map(|ended| ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
    waited?;
    let (result, faults) = result.expect("a forked child's wait has failed");
    faults.note();
    result
}

/// Runs `work`, a system call that cannot be cut short. If a signal handler raises meanwhile, the
/// work is left to finish by itself.
pub(crate) fn abandonable<T: Send + 'static>(
    work: impl Fn() -> T + Clone + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    let job = work.clone();
    if hooks().is_none() || spawn(move || _ = sender.send(job())).is_err() {
        return Ok(detached(work));
    }
    Ok(receive(receiver)?.expect("the work does not panic"))
}

/// Starts a thread that nobody joins.
pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    start(work, |builder, work| builder.spawn(work)).map(drop)
}

/// Starts every thread of the library's.
///
/// The C library aborts if it cannot allocate a new thread's thread-locals. So under a limit on address
/// space this checks for spare room, and waits for the thread to start so as not to use that up.
fn start<'a, T: 'a, H>(
    work: impl FnOnce() -> T + Send + 'a,
    spawn: impl FnOnce(thread::Builder, Box<dyn FnOnce() -> T + Send + 'a>) -> io::Result<H>,
) -> io::Result<H> {
    const STACK: usize = 2 << 20;
    /// Also enough for the caller's own scratch, which matters more than a helper.
    const SPARE: usize = 6 << 20;
    let builder = thread::Builder::new().name("strideview".into()).stack_size(STACK);
    if !sys::has_mapping_limit() {
        return spawn(builder, Box::new(work));
    }
    memmap2::MmapMut::map_anon(STACK + SPARE).map_err(|_| sys::out_of_memory())?;
    let has_started = Arc::new(AtomicBool::new(false));
    let started = has_started.clone();
    let work = move || {
        started.store(true, Relaxed);
        work()
    };
    let handle = spawn(builder, Box::new(work))?;
    while !has_started.load(Relaxed) {
        thread::yield_now();
    }
    Ok(handle)
}

/// Answers signals until the sender has gone.
fn wait(finished: Receiver<()>) -> Result<()> {
    receive(finished).map(drop)
}

/// Answers signals until a message comes or its sender has gone.
fn receive<T: Send>(receiver: Receiver<T>) -> Result<Option<T>> {
    // A forked child must not touch the channel, which another thread may have been inside.
    let (mut receiver, generation) = (ManuallyDrop::new(receiver), fork::generation());
    let outcome = loop {
        let inner = &mut *receiver;
        match detached(move || inner.recv_timeout(POLL_EVERY)) {
            Err(RecvTimeoutError::Timeout) => {}
            received => break Ok(received.ok()),
        }
        let polled = poll();
        if generation != fork::generation() {
            polled?;
            bail!(Closed, "a signal handler forked in the middle of this operation, the parent's");
        }
        if let Err(error) = polled {
            break Err(error);
        }
    };
    drop(ManuallyDrop::into_inner(receiver));
    outcome
}
