"""The exception classes. Each is also the built-in class that a Python user would catch."""

from collections.abc import Sequence

import numpy as np

from strideview._reports import Conflict

MESSAGE_END = 1200
"""The characters kept at each end of a long message, where its cause and its remedy are."""


class Error(Exception):
    """The base of every error that strideview defines."""

    def __str__(self) -> str:
        # A message quotes its input, which can be of any length.
        text = super().__str__()
        if len(text) <= 2 * MESSAGE_END:
            return text
        return f"{text[:MESSAGE_END]} ... {text[-MESSAGE_END:]}"


class LayoutError(Error, ValueError):
    """A bad shape, axis, bound, byte count, mode, axis map or pattern, or an overflow."""


class AxisError(LayoutError, np.exceptions.AxisError):
    """An axis that the view does not have."""


class NeedsCopyError(Error, ValueError):
    """The operation is possible only by copying."""


class DTypeError(Error, TypeError):
    """An unknown type, or a refused cast."""


class DTypeBufferError(DTypeError, BufferError):
    """The same, met by a protocol that must refuse with a BufferError."""


class CastOverflowError(Error, OverflowError):
    """A value that the type it is cast to cannot hold."""


class MappingError(OSError, MemoryError):
    """The system's refusal of a mapping, for want of memory or of addresses."""


class ReadOnlyError(Error, ValueError):
    """A write through a read-only view."""


class ClosedError(Error, ValueError):
    """An unmapped window, a closed stream, a stale handle, or memory lost in transit."""


class ClosedBufferError(ClosedError, BufferError):
    """The same, met by a protocol that must refuse with a BufferError."""


class FormatError(Error, ValueError):
    """A file, a pickle or an arena's shared state that is not what it should be."""


class NotHostError(Error, TypeError):
    """Host access to memory that needs a window."""


class NotHostBufferError(NotHostError, BufferError):
    """The same, met by a protocol that must refuse with a BufferError."""


class AliasError(Error, RuntimeError):
    """Other leases hold the bytes, and `conflicts` lists them. Or the table of leases is full."""

    def __init__(self, message: str, conflicts: Sequence[Conflict] = ()) -> None:
        super().__init__(message)
        self.conflicts = list(conflicts)


class TooHardError(Error, np.exceptions.TooHardError):
    """The overlap solver ran out of steps."""


class DeviceError(Error, RuntimeError):
    """A device is missing, or failed."""


def of_source(error: BaseException, number: int) -> BaseException:
    """`error`, now saying which of a batch's sources caused it."""
    if len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"source {number}: {error.args[0]}",)
    else:
        error.add_note(f"in source {number}")
    return error


# Tracebacks and pickles name a public class by where users import it from.
for _class in [Error, *Error.__subclasses__()]:
    if _class is not CastOverflowError:
        _class.__module__ = "strideview"
