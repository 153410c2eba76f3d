"""Views that cross to other processes by reference: handles, and the picklers of worker pools."""

import contextlib
import os
import sys
import threading
import warnings
import weakref
from dataclasses import dataclass, field
from multiprocessing import current_process, parent_process, util
from multiprocessing.reduction import ForkingPickler
from typing import Any

from strideview import _native
from strideview._native import DType, Memory, View
from strideview._pickling import RESTORERS, Reduced, reduce_view, reduced
from strideview._processes.tokens import SENDERS, attached, beyond_picklers, module_of, reduced_with

EXIT_WAIT_SECONDS = 5
"""How long a process that exits normally waits for the views it sent to be received."""

WAITER = "strideview: waiting for receivers"

Geometry = tuple[DType, tuple[int, ...], tuple[int, ...], int, bool]


def _geometry(source: View) -> Geometry:
    return source.dtype, source.shape, source.strides, source.offset, source.readonly


@dataclass(frozen=True)
class Handle:
    """A picklable token for a view. View.handle makes one, and attach opens it."""

    _token: bytes = field(repr=False)
    _geometry: Geometry

    def __reduce__(self) -> Reduced:
        return reduced("handle", self._token, self._geometry)


def handle_of(source: View, token: bytes) -> Handle:
    return Handle(token, _geometry(source))


def attach(handle: Handle) -> View:
    """Open the view that `handle`, from View.handle, names.

    Raises ClosedError if neither the handle's maker nor the memory's holds the memory still.
    """
    if not isinstance(handle, Handle):
        raise TypeError(f"attach takes what View.handle() gives, not a {type(handle).__name__}")
    return _native.open_handle(handle._token)._lay_out(*handle._geometry)


class _Parcel:
    """A memory on its way. A pickler reduces an object once, so a message needs only one ticket."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory

    def __reduce__(self) -> Reduced:
        token = self.memory._send()
        if util.is_exiting():
            # A thread that outlasts its process's target has missed the usual wait.
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=_wait, name=WAITER, daemon=False).start()
        return reduced_with("sent memory", token)


# Only the memo of a pickler at work keeps a parcel alive.
_parcels: "weakref.WeakValueDictionary[Memory, _Parcel]" = weakref.WeakValueDictionary()


def _reduce_for_process(source: View) -> tuple[Any, ...]:
    source._check_travels()
    if not source.memory._has_handle:
        return reduce_view(source.as_readonly(), 4)
    parcel = _parcels.setdefault(source.memory, _Parcel(source.memory))
    return reduced("sent view", parcel, *_geometry(source))


def reduce(source: View, protocol: int) -> tuple[Any, ...]:
    """`View.__reduce_ex__`.

    Each pool has its own table of reducers, and may be imported before or after this package.
    Asking who is pickling works for all of them, with no hook on imports.
    """
    frame = sys._getframe().f_back
    # A pickler written in Python copies the bytes anyway. If it fails, its frames live on in the
    # traceback, and would keep a lease on them.
    pickler = frame.f_locals.get("self") if frame and module_of(frame) == "pickle" else None
    copies = getattr(pickler, "_buffer_callback", False) is None
    if (sender := beyond_picklers(frame)) and module_of(sender).endswith(SENDERS):
        return _reduce_for_process(source)
    return reduce_view(source, protocol, copies)


def _receive(token: bytes) -> Memory:
    """It never raises, since that would hang a Pool."""
    memory, trouble = _native.receive(token)
    if trouble:
        try:
            warnings.warn(f"a view was lost in transit: {trouble}", RuntimeWarning, 2)
        except RuntimeWarning as warning:
            warnings.showwarning(warning, RuntimeWarning, __file__, 0)
    return memory


def _wait() -> None:
    # A DataLoader stops its workers only once it wants nothing more from them.
    target = getattr(current_process(), "_target", None)
    if not str(getattr(target, "__module__", "")).startswith("torch.utils.data."):
        _native.wait_for_receivers(EXIT_WAIT_SECONDS)


def _other_threads() -> list[threading.Thread]:
    """Those of the program's that the process will wait for."""
    own = threading.main_thread(), threading.current_thread()
    alive = (t for t in threading.enumerate() if t.is_alive() and t.name != WAITER)
    return [t for t in alive if not (t.daemon or t in own)]


def _finish() -> None:
    while threads := _other_threads():
        threads[0].join()
    _native.leave_spares()
    _wait()
    # A forked worker ends without finalising, which is when the native module does this.
    if parent_process():
        _native.before_exit()


def _exit() -> None:
    # A worker's threads may go on after its target. Some end only once this has returned.
    if _other_threads():
        with contextlib.suppress(RuntimeError):
            return threading.Thread(target=_finish, daemon=False).start()
        return _wait()
    return _finish()


def _wait_at_exit(_: Any = None) -> None:
    # The priority puts it after the threads that flush queues have been joined.
    util.Finalize(None, _exit, exitpriority=-100)


RESTORERS["handle"] = Handle
RESTORERS["sent memory"] = _receive
RESTORERS["sent arena"] = _native.Arena._receive
RESTORERS["sent queue"] = RESTORERS["sent topic"] = attached
RESTORERS["sent view"] = Memory._lay_out
ForkingPickler.register(View, _reduce_for_process)
_wait_at_exit()
# A child runs none of its parent's finalizers, and multiprocessing then clears the child's own.
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_wait_at_exit)
    os.register_at_fork(after_in_child=_native.after_fork)
util.register_after_fork(_wait_at_exit, _wait_at_exit)
