"""Tokens in pickled messages. Each holds some memory until it is received, or its pickle fails."""

import io
import sys
from types import FrameType
from typing import Any

from strideview import _native
from strideview._pickling import Reduced, reduced

PICKLERS = "pickle", "cloudpickle", "dill"
SENDERS = "loky.backend.reduction", "joblib.pool", "multiprocess.reduction", "billiard.reduction"
"""The modules in which pools other than multiprocessing's pickle for a worker on this machine."""


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).removeprefix("joblib.externals.")


def beyond_picklers(frame: FrameType | None) -> FrameType | None:
    """The nearest frame that is neither a pickler's nor this package's."""
    while frame and module_of(frame).split(".")[0] in (*PICKLERS, "strideview"):
        frame = frame.f_back
    return frame


def _pools_buffer() -> io.BytesIO | None:
    """What a pool is pickling into, if that is the caller."""
    frame = beyond_picklers(sys._getframe())
    if not frame or not module_of(frame).endswith((*SENDERS, "multiprocessing.reduction")):
        return None
    buffers = [value for value in frame.f_locals.values() if type(value) is io.BytesIO]
    return buffers[0] if len(buffers) == 1 else None


class Token:
    """It pickles as its bytes. The pickler's memo then keeps it until the pickler is done with."""

    buffer: io.BytesIO | None = None

    def __init__(self, data: bytes) -> None:
        self.data = data

    def __reduce__(self) -> Reduced:
        self.buffer = _pools_buffer()
        return bytes, (self.data,)

    def __del__(self) -> None:
        if self.buffer is not None and not self.buffer.closed:
            with self.buffer.getbuffer() as written:
                # Every whole pickle ends so.
                if bytes(written[-1:]) != b".":
                    _native.unsend(self.data)


def reduced_with(kind: str, token: bytes) -> Reduced:
    return reduced(kind, Token(token))


def of_instance(stream: Any, parts: Reduced) -> tuple[Any, ...]:
    """Adds a queue's or a topic's class, and a subclass's attributes."""
    restore, arguments = parts
    kind = type(stream)
    state = None if kind in (_native.Queue, _native.Topic) else stream.__getstate__()
    return restore, (*arguments, kind), state


def attached(token: bytes, kind: Any) -> Any:
    stream = kind.__new__(kind)
    stream._attach(token)
    return stream
