"""Lets NumPy convert, compare and print what the copy engine only moves."""

import datetime
import numbers
import operator
import reprlib
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from strideview import _native
from strideview._errors import AxisError, DTypeError, Error, LayoutError
from strideview._native import View
from strideview._values import masks

# In the order of CPython's numbers for them.
COMPARISONS = operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge
VALUES = numbers.Number, Sequence, datetime.date, datetime.timedelta
LISTED_AT_ONCE = 1 << 17


def as_array(value: Any, dtype: Any = None) -> NDArray[Any]:
    array = np.asanyarray(value, dtype)
    if array.dtype.hasobject and hasattr(value, "planes"):
        raise DTypeError("a video frame is not an array. Use sv.frame(frame).")
    is_nest = isinstance(value, Sequence) and not array.dtype.hasobject
    masks.check(value if is_nest else array)
    return np.asarray(array)


def as_unsigned(value: Any) -> NDArray[Any] | None:
    """Sequences of integers that all fit uint64, which NumPy makes floats of if some fit int64."""
    items = np.array(value, object)
    fit = all(isinstance(item, numbers.Integral) and 0 <= int(item) < 2**64 for item in items.flat)
    return items.astype(np.uint64) if fit else None


def contiguous(value: Any, dtype: Any) -> NDArray[Any]:
    return np.ascontiguousarray(as_array(value, dtype))


def assigned(value: Any, dtype: np.dtype[Any], shape: list[int]) -> NDArray[Any]:
    """`value` as the right-hand side of an assignment to an array of `dtype` and `shape`."""
    if isinstance(value, np.generic):
        # np.array would cast it unchecked.
        array = np.zeros((), dtype)
        array[...] = value
        return array
    array = as_array(value, dtype)
    if array.ndim > len(shape) and isinstance(value, list | tuple):
        raise LayoutError(f"cannot assign a sequence of shape {array.shape} to {tuple(shape)}")
    return array


def copied(
    value: Any,
    dtype: np.dtype[Any],
    casting: Literal["no", "equiv", "safe", "same_kind", "unsafe"],
) -> NDArray[Any]:
    """`value` as the source of np.copyto to an array of `dtype`."""
    source = value if np.isscalar(value) else as_array(value)
    array = np.zeros(np.shape(source), dtype)
    try:
        np.copyto(array, source, casting=casting)
    except TypeError as error:
        raise DTypeError(str(error)) from None
    return array


def indices(value: Any, assigns: bool) -> NDArray[Any]:
    """Nested lists of indices as an array. An assignment also gets a mask, to refuse."""
    array = as_array(value)
    if array.dtype.kind in "iu" or (assigns and array.dtype.kind == "b"):
        return array
    for position, item in enumerate(np.array(value, object).flat):
        if not isinstance(item, numbers.Integral) or isinstance(item, bool):
            message = f"indices must be integers, but position {position} has {reprlib.repr(item)}"
            raise IndexError(message) if assigns else DTypeError(message)
        if not -(2**63) <= int(item) < 2**63:
            raise IndexError(f"the index at position {position} does not fit 64 bits")
    return np.array(value, np.int64)


def pad_widths(given: Any, ndim: int) -> list[list[int]]:
    """np.pad's `pad_width` as a pair for each axis."""
    if isinstance(given, dict):
        pairs = [[0, 0]] * ndim
        for axis, width in given.items():
            if not -ndim <= operator.index(axis) < ndim:
                raise AxisError(axis, ndim)
            pairs[axis] = pad_widths(width, 1)[0]
        return pairs
    try:
        widths = np.broadcast_to(given if ndim or np.size(given) else 0, (ndim, 2))
    except ValueError:
        raise LayoutError(f"pad_width {reprlib.repr(given)} does not fit {ndim} axes") from None
    if widths.dtype.kind not in "iu":
        raise DTypeError(f"pad_width must be integers of up to 64 bits, not {reprlib.repr(given)}")
    if (widths < 0).any():
        raise LayoutError(f"pad_width {reprlib.repr(given)} is negative")
    return list(widths.tolist())


def _snapshot(view: View) -> NDArray[Any]:
    """The values at one moment, wherever they are, with or without ml_dtypes."""
    try:
        view.dtype.dtype  # noqa: B018
    except DTypeError:
        return view.copy(dtype="float32", memory="heap").numpy()
    return view.copy(memory="heap").numpy()


def listed(array: NDArray[Any]) -> Any:
    """`tolist`, in steps between which Ctrl-C is answered."""
    if array.size <= LISTED_AT_ONCE:
        return array.tolist()
    if not (rows := LISTED_AT_ONCE * len(array) // array.size):
        return [listed(row) for row in array]
    items = []
    for start in range(0, len(array), rows):
        items += array[start : start + rows].tolist()
    return items


def compared(view: View, other: Any, number: int) -> Any:
    if isinstance(other, str | bytes):
        if getattr(view.dtype, "kind", "V") not in "SUMm":
            return NotImplemented
    elif isinstance(other, bytearray | memoryview):
        # They compare with any buffer by themselves.
        return NotImplemented
    elif isinstance(other, View):
        other = _snapshot(other)
    elif hasattr(other, "__dlpack__") and not isinstance(other, np.ndarray):
        other = _snapshot(_native.stack([other])[0, ...])
    elif not (isinstance(other, VALUES) or hasattr(type(other), "__array__")):
        other = _shown(other)
        if other is None:
            return NotImplemented
    return COMPARISONS[number](_snapshot(view), other)


def _shown(value: object) -> NDArray[Any] | None:
    """The values of whatever else can be viewed, such as an image."""
    try:
        return _snapshot(_native.view(value))
    except TypeError:
        return None


def printed(view: View) -> str:
    options = np.get_printoptions()
    try:
        if view.size <= options["threshold"] or not view.ndim:
            return str(_snapshot(view))
        # Each long axis becomes two, so that one copy reads both of its ends.
        edge, ends = max(1, options["edgeitems"]), view
        long = [axis for axis, length in enumerate(view.shape) if length > 2 * edge]
        for axis in reversed(long):
            ends = ends.sliding_window(edge, axis, view.shape[axis] - edge).moveaxis(-1, axis + 1)
        array = _snapshot(ends).reshape([min(length, 2 * edge) for length in view.shape])
    except Error:
        return repr(view)
    # NumPy shows the ellipsis only in place of something.
    for axis in long:
        array = array.take([*range(edge), 0, *range(edge, 2 * edge)], axis)
    with np.printoptions(threshold=0):
        return str(array)
