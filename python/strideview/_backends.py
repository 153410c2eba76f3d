"""Memory that some other object owns, and lends for the length of a transfer."""

import weakref
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, SupportsIndex

from strideview import _native
from strideview._errors import DeviceError
from strideview._native import Memory, View

# Views of one backend share one memory, so that their leases see each other.
_memories: "weakref.WeakValueDictionary[int, Memory]" = weakref.WeakValueDictionary()


class _Buffer:
    """Shows a backend's buffer as the backend's own, which keeps the backend alive."""

    def __init__(self, backend: Any, data: View) -> None:
        self._backend, self._data = backend, data
        self.__array_interface__ = data.numpy().__array_interface__


def from_backend(
    backend: Any,
    dtype: object = "uint8",
    shape: SupportsIndex | Iterable[SupportsIndex] | None = None,
) -> View:
    """View memory that this library knows nothing about.

    `backend` has `name`, `nbytes` and `map(offset, nbytes, mode)`: a context manager that yields a
    buffer with the current contents of those bytes. It is entered only for the length of one
    transfer, one at a time. If `backend` has `buffer`, that is host memory, and is used directly.
    """
    if (buffer := getattr(backend, "buffer", None)) is not None:
        whole = _native.view(_Buffer(backend, _bytes(backend, buffer, backend.nbytes)))
    else:
        if missing := [name for name in ("name", "nbytes", "map") if not hasattr(backend, name)]:
            raise TypeError(f"a backend needs {' and '.join(missing)}")
        fresh = _native.backend_bytes(backend, backend.nbytes)
        whole = _memories.setdefault(id(backend), fresh.memory)._bytes()
    return _native.view(whole, dtype, shape, offset=0)


def _bytes(backend: Any, buffer: object, nbytes: int) -> View:
    data = _native.view(buffer)
    if data.nbytes < nbytes or not data.c_contiguous:
        raise DeviceError(
            f"backend {backend.name!r} gave {data!r}, of {data.nbytes} bytes, "
            f"where {nbytes} contiguous bytes were needed"
        )
    return data.byte_view(nbytes)


def enter(backend: Any, offset: int, nbytes: int, mode: str) -> tuple[Callable[[], None], View]:
    """Begins a transfer. Returns the call that ends it, and the bytes."""
    with ExitStack() as stack:
        buffer = stack.enter_context(backend.map(offset, nbytes, mode))
        try:
            data = _bytes(backend, buffer, nbytes)
        except (DeviceError, TypeError) as error:
            # Its traceback would keep the buffer lent while the backend closes it.
            failure = DeviceError(str(error))
        else:
            return stack.pop_all().close, data
    raise failure
