"""Lets NumPy convert what the copy engine does not: Python values, text, dates and records."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from strideview._errors import DTypeError, LayoutError


def assigned(value: Any, dtype: np.dtype[Any], shape: list[int]) -> NDArray[Any]:
    """`value` as the right-hand side of an assignment to an array of `dtype` and `shape`."""
    if isinstance(value, np.generic):
        # np.array would cast it unchecked.
        array = np.zeros((), dtype)
        array[...] = value
        return array
    array = np.array(value, dtype)
    if array.ndim > len(shape) and isinstance(value, list | tuple):
        raise LayoutError(f"cannot assign a sequence of shape {array.shape} to {tuple(shape)}")
    return array


def copied(
    value: Any,
    dtype: np.dtype[Any],
    casting: Literal["no", "equiv", "safe", "same_kind", "unsafe"],
) -> NDArray[Any]:
    """`value` as the source of np.copyto to an array of `dtype`."""
    source = value if np.isscalar(value) else np.asarray(value)
    array = np.zeros(np.shape(source), dtype)
    try:
        np.copyto(array, source, casting=casting)
    except TypeError as error:
        raise DTypeError(str(error)) from None
    return array
