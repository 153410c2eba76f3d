"""Pickles by value.

Stored pickles name `restore` in this module, and every later release must read them: add a
version, and never change what an old one means.
"""

import pickle
from collections.abc import Callable, Iterator
from typing import Any, Never

from strideview._errors import FormatError
from strideview._native import AxisMap, DType, Encoded, Layout, NamedView, View, view

VERSION = 1

Reduced = tuple[Callable[..., Any], tuple[Any, ...]]


def reduced(kind: str, *state: Any) -> Reduced:
    """What `__reduce__` returns for something that `RESTORERS[kind]` rebuilds from `state`."""
    return restore, (VERSION, kind, *state)


def restore(version: int, kind: str, *state: Any) -> Any:
    if version != VERSION or kind not in RESTORERS:
        raise FormatError(
            f"this is a pickled {kind} of version {version}, from a newer strideview; "
            f"this one reads version {VERSION}"
        )
    return RESTORERS[kind](*state)


def reduce_view(source: View, protocol: int, copies: bool = False) -> tuple[Any, ...]:
    """Unless it `copies`, protocol 5 lends the view's own bytes if it can."""
    source._check_travels()
    # A write to the copy of a shared view would be lost to the other processes.
    readonly = source.readonly or source.memory._has_handle
    # Fortran order is kept, which also lets it go out of band with no copy.
    transposed = source.f_contiguous and not source.c_contiguous and source.dtype.block_size == 1
    rows = source.T if transposed else source
    state = "view", source.dtype, rows.shape, transposed
    if protocol < 5:
        return reduced(*state, rows.tobytes(), readonly, False)
    is_lent = not copies and rows.c_contiguous and rows.memory.host_visible
    flat = (rows if is_lent else rows.copy(memory="heap")).byte_view()
    parts = reduced(
        *state, pickle.PickleBuffer(flat.as_readonly() if readonly else flat), readonly, True
    )
    return (*parts, None, _until_written(flat._hold())) if is_lent else parts


def _until_written(hold: object) -> Iterator[Never]:
    """No items. A pickler asks for them once it has written the buffer, and that ends the hold."""
    del hold
    yield from ()


def _restore_view(
    dtype: DType, shape: tuple[int, ...], transposed: bool, data: Any, readonly: bool, lent: bool
) -> View:
    rows = view(data, dtype, shape, readonly=readonly)
    # Old protocols carry immutable bytes. A lent buffer is used as it is, read-only or not.
    if not readonly and not lent:
        rows = rows.copy()
    elif rows.readonly and rows.memory.kind == "foreign":
        rows.memory._note_came_by_value()
    return rows.T if transposed else rows


RESTORERS: dict[str, Callable[..., Any]] = {
    "axis map": lambda text, sizes: AxisMap(text, **sizes),
    "dtype": DType,
    "encoded": Encoded._restore,
    "layout": Layout._blocked,
    "named view": NamedView._restore,
    "view": _restore_view,
}
